// Unit flags let Fixpipe follow Mmad through L0C fractal by fractal, and the next Mmad follow Fixpipe.
#pragma once

#include <array>

#include "pricing.h"

namespace halo::timing {

class UnitFlags {
 public:
  struct Times {
    double start = 0, end = 0;
  };

  // Numbers `op`, and ties it to the latest operation of the other pipe that flipped the flags of its bytes.
  void link(const Instruction& in, Operation& op) {
    bool is_mmad = in.kind == Kind::Mmad;
    if (in.mode < kHolds || !(is_mmad || (in.kind == Kind::Copy && in.pipe == Pipe::Fixpipe))) return;
    uint64_t low = is_mmad ? in.dst.address : in.src[0].address;
    uint64_t results = is_mmad ? uint64_t(in.m) * in.n : uint64_t(op.amount) * 8 / std::max<int>(in.element_bits, 8);
    uint64_t high = low + 4 * results;
    for (const Flip& flip : flips_[!is_mmad]) {
      if (flip.low < high && low < flip.high) op.after_unit = std::max(op.after_unit, flip.unit);
    }
    if (in.mode != kFlips) return;
    op.unit = ++units_;
    flips_[is_mmad][flip_count_[is_mmad]++ % kRemembered] = {op.unit, low, high};
  }

  // Each pipe finishes its operations in order, so the newest number tells of all before it.
  bool is_ready(const Operation& op) const { return op.after_unit <= finished_[op.kind != Kind::Mmad]; }

  Times leader(const Operation& op) const {
    for (const Finished& each : times_[op.kind != Kind::Mmad]) {
      if (each.unit == op.after_unit) return each.times;
    }
    return {};
  }

  void finish(const Operation& op, Times times) {
    bool is_mmad = op.kind == Kind::Mmad;
    finished_[is_mmad] = op.unit;
    times_[is_mmad][finished_count_[is_mmad]++ % kRemembered] = {op.unit, times};
  }

 private:
  static constexpr uint8_t kHolds = 2, kFlips = 3;
  static constexpr size_t kRemembered = 8;
  struct Flip {
    uint32_t unit = 0;
    uint64_t low = 0, high = 0;
  };
  struct Finished {
    uint32_t unit = 0;
    Times times;
  };

  // Each is for Fixpipe, then for Mmad.
  std::array<Flip, kRemembered> flips_[2];
  std::array<Finished, kRemembered> times_[2];
  uint32_t flip_count_[2] = {}, finished_count_[2] = {}, finished_[2] = {};
  uint32_t units_ = 0;
};

}  // namespace halo::timing
