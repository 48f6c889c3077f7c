// Runs the blocks of one launch, each core as a coroutine.
#pragma once

#include <vector>

#include "basics.h"

namespace halo {

// The entry as it was compiled for each kind of core, and a pointer to each argument's bytes.
struct Kernel {
  const Entry *on_cube, *on_vector;
  std::vector<void*> arguments;
};

// The shape of the launch is machine.launch.
void run_launch(const Kernel&);

}  // namespace halo
