// The engine as a process: the kernels that it loads, and the signals that stop them.
#pragma once

#include "basics.h"

namespace halo {

// Modules are numbered as they are loaded. Module -1 has no entries.
void load_module(const std::string& path);
const Entry* find_entry(int64_t module, int64_t number);

// Where the code at `address` stands in the kernel, as a module's path and an offset in it. No file if it is
// not the kernel's code.
Site site_of_code(uint64_t address);

// From now on a signal is reported as a fault, and the process ends when `parent` does.
void catch_signals(int64_t parent);
// A timeout after so long. 0 cancels it.
void set_alarm(int64_t microseconds);

}  // namespace halo
