// The scalar unit's own loads and stores.
#pragma once

#include "basics.h"

namespace halo {

// Whether a kernel that is not instrumented has trapped by following a pointer into GM or UB.
bool is_simulated_address(uint64_t address);

}  // namespace halo
