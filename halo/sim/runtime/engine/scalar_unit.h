// The scalar unit's own loads and stores.
#pragma once

#include "basics.h"

namespace halo {

// Whether a kernel that is not instrumented has trapped by following a pointer into GM or UB.
bool is_simulated_address(uint64_t address);

// Where the code at `address` stands in the kernel, as a module's path and an offset in it. No file if it is
// not the kernel's code.
Site site_of_code(uint64_t address);

}  // namespace halo
