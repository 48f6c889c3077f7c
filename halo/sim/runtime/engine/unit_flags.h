// Unit flags: each fractal of L0C is empty or full, and Mmad and Fixpipe wait on that in place of flags.
#pragma once

#include "core.h"

namespace halo {

constexpr uint32_t kResultFractal = 1024;  // 16 x 16 results of 4 bytes.

// The part of L0C that an instruction with a unitFlag covers.
struct UnitSpan {
  uint8_t flag;  // 0: none. 2: waits. 3: waits, then flips.
  bool fills;    // Mmad waits for empty units; Fixpipe for full ones.
  uint32_t address;
  Rows rows;
  uint32_t matrices = 1, matrix_pitch = 0;

  template <class Each>
  void for_units(Each&& each) const {
    if (!flag) return;
    std::vector<Unit>& units = running->units;
    units.resize(ceil_div(machine.capacity[int(Memory::L0C)], kResultFractal));
    for (uint64_t piece = 0; piece < matrices * rows.count; ++piece) {
      const uint64_t low = address + piece / rows.count * matrix_pitch + piece % rows.count * rows.pitch;
      for (uint64_t unit = low / kResultFractal; unit * kResultFractal < low + rows.length; ++unit)
        each(units[unit]);
    }
  }

  bool is_ready() const {
    bool ready = true;
    for_units([&](const Unit& unit) { ready &= unit.is_full != fills; });
    return ready;
  }

  // Before the instruction touches L0C. An empty unit only says that Fixpipe has read it, not that the data
  // has arrived where it was going.
  void acquire(Core& core) const {
    for_units([&](const Unit& unit) {
      Progress carried = unit.carried;
      if (fills) core.unit_seen = std::max(core.unit_seen, std::exchange(carried.of[PIPE_FIX], 0));
      core.seen[fills ? PIPE_M : PIPE_FIX].join(carried);
    });
  }

  void release(Step& step) const {
    if (flag != 3) return;
    const int pipe = fills ? PIPE_M : PIPE_FIX;
    Progress carried = step.core.seen[pipe];
    carried.of[pipe] = step.core.issued.of[pipe];
    for_units([&](Unit& unit) { unit = {fills, step.call, carried}; });
  }
};

inline void require_unit_flag(const Call& call, uint8_t flag) {
  if (one_of(flag, 0, 2, 3)) return;
  fault(Fault::Range, call.site, text("%s has unitFlag = %u, which must be 0, 2 or 3", call.name, flag));
}

}  // namespace halo
