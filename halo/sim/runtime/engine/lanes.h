// Masks, repeats and strides: which bytes a Vector instruction covers.
#pragma once

#include "core.h"

namespace halo {

using LaneMask = unsigned __int128;

inline LaneMask first_lanes(uint32_t count) {
  return count >= 128 ? ~LaneMask{0} : (LaneMask{1} << count) - 1;
}
inline bool is_prefix(LaneMask mask) { return (mask & (mask + 1)) == 0; }
// One past the highest lane that is on.
inline uint32_t lane_end(LaneMask mask) {
  const uint64_t high = mask >> 64, low = mask;
  return high ? 128 - __builtin_clzll(high) : low ? 64 - __builtin_clzll(low) : 0;
}

// Calls each(first lane, count) for every run of lanes that are on.
template <class Each>
void for_runs(LaneMask mask, Each&& each) {
  while (mask) {
    const LaneMask lowest = mask & -mask, run = mask & ~(mask + lowest);
    const uint32_t first = lane_end(lowest) - 1;
    each(first, lane_end(run) - first);
    mask ^= run;
  }
}

// The lanes of each repeat. Only a count can make the last repeat shorter.
struct Sweep {
  uint32_t lanes, repeats;
  LaneMask mask, last_mask;
  uint16_t traits;

  static Sweep whole(uint32_t lanes, uint32_t repeats) {
    return {lanes, repeats, first_lanes(lanes), first_lanes(lanes), 0};
  }
  static Sweep counted(uint32_t lanes, uint64_t count);

  LaneMask mask_of(uint32_t repeat) const { return repeat + 1 == repeats ? last_mask : mask; }
  // The elements covered, if they are the first of the repeats laid end to end; else 0.
  uint64_t dense_count() const {
    const bool is_dense = (repeats == 1 || mask == first_lanes(lanes)) && is_prefix(last_mask);
    return repeats && is_dense ? uint64_t(repeats - 1) * lanes + lane_end(last_mask) : 0;
  }
};

// Checks the mask and repeat arguments, and leaves in the mask register what the call does. `bits` is the
// width of the widest operand.
Sweep resolve(const Call&, const Lanes&, uint32_t bits, int64_t most_repeats = MAX_REPEAT_TIMES);

// An operand in UB and how the lanes lie in it. Strides are in bytes.
struct Strided {
  Local at;
  uint32_t bits, block, repeat;

  uint32_t offset(uint32_t lane) const { return lane * bits / 256 * block + lane * bits % 256 / 8; }
  uint64_t offset(uint32_t repeat_number, uint32_t lane) const {
    return uint64_t(repeat_number) * repeat + offset(lane);
  }
  uint32_t bytes(uint32_t lanes) const { return ceil_div(lanes * bits, 8); }
  bool has_dense_repeats(const Sweep& sweep) const {
    return block == kBlock || lane_end(sweep.mask) * bits <= 256;
  }
  bool is_dense(const Sweep& sweep) const {
    return has_dense_repeats(sweep) && (sweep.repeats == 1 || repeat == bytes(sweep.lanes));
  }

  uint64_t extent(const Sweep&) const;
  timing::Operand timed(const Sweep&) const;
  void declare(Step&, const Sweep&, Use) const;

  // Between the blocks of a repeat and 256 bytes in a row. Only lanes that are on are touched in UB.
  void gather(const uint8_t* base, uint32_t repeat_number, LaneMask, uint8_t* row) const;
  void scatter(uint8_t* base, uint32_t repeat_number, LaneMask, const uint8_t* row) const;

  // Calls each(offset in the repeat, first lane, count) for the runs of lanes whose bytes are in a row.
  template <class Each>
  void for_pieces(LaneMask mask, Each&& each) const {
    const uint32_t per_block = 256 / bits;
    for_runs(mask, [&](uint32_t lane, uint32_t count) {
      for (const uint32_t end = lane + count; lane < end;) {
        const uint32_t next = block == kBlock ? end : std::min(end, (lane | (per_block - 1)) + 1);
        each(offset(lane), lane, next - lane);
        lane = next;
      }
    });
  }
};

// Operand `index` of `lanes`, checked for its memory, alignment and bounds. Index 0 is the destination.
Strided strided(const Call&, const char* role, const View&, const Lanes&, int index, const Sweep&,
                uint32_t bits);

// Faults if `dst` overlaps `src` in a way that the chip does not allow. With `folds`, a repeat may read what
// an earlier one wrote.
void check_overlap(const Call&, const Strided& dst, const Strided& src, const Sweep&, bool folds = false);

// For the calls that the vendor's library lets write in the top 8 KiB of UB. Check the operands first.
void require_scratch_free(const Call&);

timing::Instruction vector_instruction(const Sweep&, uint32_t bits);

}  // namespace halo
