// What the copies share with the Cube's loads and with Fixpipe.
#pragma once

#include "core.h"

namespace halo {

timing::Instruction copy_instruction(int pipe, Type, uint32_t bursts, uint32_t burst_bytes);

// How a copy to GM lands, by the atomic register as it is when the copy is issued.
struct Landing {
  Use use;
  Type type;

  static Landing now(const Call&, Memory from);
  uint16_t traits(const Pointer& to) const {
    return (use != Use::Write ? timing::kAtomic : 0) | (to.bypasses_l2 ? timing::kBypassesL2 : 0);
  }
};

// For a load of the Cube's: the width of its elements, and its destination in L0A or L0B.
uint32_t require_operand_type(const Call&, Type);
Local locate_l0(const Call&, const View&, Memory from);

// Repeats an element over `bytes` of an operand.
void fill_with(const Local&, uint64_t element, uint32_t element_bytes, uint64_t bytes);

}  // namespace halo
