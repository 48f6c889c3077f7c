#include "lanes.h"

namespace halo {
namespace {

constexpr int64_t kMostCount = INT32_MAX;

void set_register(const Call& call, const Mask& mask, uint32_t lanes) {
  uint64_t* words = running->registers.mask;
  if (mask.words) {
    const uint64_t high = mask.lanes > 64 ? mask.words[1] : 0;
    if (lanes > mask.lanes) {
      fault(Fault::Range, call.site, text("%s has %u lanes, so its mask needs two words", call.name, lanes));
    }
    if (lanes <= 64 && high != 0) {
      fault(Fault::Range, call.site, text("%s has %u lanes, so mask[1] must be 0", call.name, lanes));
    }
    words[0] = mask.words[0], words[1] = high;
  } else {
    require_range(call, "mask", mask.lanes, 0, lanes);
    words[0] = first_lanes(mask.lanes), words[1] = first_lanes(mask.lanes) >> 64;
  }
}

// One bit for each block of a repeat that has a lane on.
uint32_t blocks_of(LaneMask mask, uint32_t bits) {
  uint32_t blocks = 0;
  for (uint32_t block = 0, lanes = 256 / bits; mask; ++block, mask >>= lanes) {
    blocks |= uint32_t((mask & first_lanes(lanes)) != 0) << block;
  }
  return blocks;
}

template <class Each>
void for_blocks(const Strided& operand, uint32_t repeat, uint32_t blocks, Each&& each) {
  for (; blocks; blocks &= blocks - 1) {
    each((operand.at.address + repeat * operand.repeat + __builtin_ctz(blocks) * operand.block) / kBlock);
  }
}

[[noreturn]] void overlap(const Call& call, const Strided& src, uint32_t block, const char* rule) {
  fault(Fault::Race, call.site,
        text("The dst of %s overlaps its %s\nBoth cover %s.\n%s", call.name, src.at.role,
             describe(src.at, block * kBlock).c_str(), rule));
}

}  // namespace

Sweep Sweep::counted(uint32_t lanes, uint64_t count) {
  const uint32_t repeats = ceil_div(count, lanes);
  const LaneMask last = repeats ? first_lanes(count - uint64_t(repeats - 1) * lanes) : 0;
  return {lanes, repeats, repeats > 1 ? first_lanes(lanes) : last, last, 0};
}

Sweep resolve(const Call& call, const Lanes& given, uint32_t bits, int64_t most_repeats) {
  Registers& registers = vector_core(call).registers;
  const uint32_t lanes = kRepeat * 8 / std::max(bits, 16u);
  if (given.is_count && given.sets_mask) {
    require_range(call, "count", given.mask.lanes, 0, kMostCount);
    registers.counts = false;
    registers.mask[0] = registers.mask[1] = FULL_MASK;
    Sweep sweep = Sweep::counted(lanes, given.mask.lanes);
    sweep.traits = timing::kCountForm;
    return sweep;
  }
  require_range(call, "repeatTimes", given.repeats, 0, most_repeats);
  if (registers.counts) {
    if (given.sets_mask) {
      fault(Fault::State, call.site,
            text("%s sets a mask while the mask is in counter mode\nThat began at %s. Call SetMaskNorm() "
                 "first, or pass isSetMask = false.",
                 call.name, line_of(registers.counts_since).c_str()));
    }
    require_range(call, "a count in the mask register", registers.mask[0], 0, kMostCount);
    return Sweep::counted(lanes, registers.mask[0]);
  }
  if (given.sets_mask) set_register(call, given.mask, lanes);
  const LaneMask mask = (LaneMask(registers.mask[1]) << 64 | registers.mask[0]) & first_lanes(lanes);
  return {lanes, mask ? uint32_t(given.repeats) : 0, mask, mask,
          uint16_t(given.sets_mask ? timing::kSetsMask : 0)};
}

uint64_t Strided::extent(const Sweep& sweep) const {
  if (sweep.repeats == 0) return 0;
  const auto end_of = [&](uint32_t number) {
    const LaneMask mask = sweep.mask_of(number);
    const uint32_t last = lane_end(mask) - 1;
    // With a block stride of 0, an earlier block may have lanes further on than the last.
    const bool wraps = block == 0 && last * bits >= 256;
    if (!wraps) return offset(number, last) + bytes(1);
    uint64_t end = 0;
    for_pieces(mask, [&](uint32_t at, uint32_t, uint32_t count) {
      end = std::max<uint64_t>(end, at + bytes(count));
    });
    return uint64_t(number) * repeat + end;
  };
  return std::max(end_of(sweep.repeats - 1), sweep.repeats > 1 ? end_of(sweep.repeats - 2) : 0);
}

timing::Operand Strided::timed(const Sweep& sweep) const {
  const uint32_t blocks = is_prefix(sweep.mask) ? ceil_div(lane_end(sweep.mask) * bits, 256)
                                                : __builtin_popcount(blocks_of(sweep.mask, bits));
  return {at.address, block, repeat, uint8_t(blocks), Memory::UB};
}

void Strided::declare(Step& step, const Sweep& sweep, Use use) const {
  if (!step.core.tracks() || sweep.repeats == 0) return;
  const auto touch = [&](uint64_t start, const Rows& rows) {
    use == Use::Write ? step.write(at + start, rows) : step.read(at + start, rows);
  };
  if (const uint64_t count = sweep.dense_count(); count && is_dense(sweep))
    return touch(0, {ceil_div(count * bits, 8)});
  const auto touch_repeats = [&](uint32_t first, uint32_t count, LaneMask mask) {
    uint32_t previous = ~0u, previous_lanes = 0;
    for_pieces(mask, [&](uint32_t start, uint32_t, uint32_t lanes) {
      if (start != previous || lanes > previous_lanes)
        touch(uint64_t(first) * repeat + start, {bytes(lanes), count, repeat});
      previous = start, previous_lanes = lanes;
    });
  };
  const uint32_t alike = sweep.repeats - (sweep.last_mask != sweep.mask);
  touch_repeats(0, alike, sweep.mask);
  if (alike != sweep.repeats) touch_repeats(alike, 1, sweep.last_mask);
}

void Strided::gather(const uint8_t* base, uint32_t number, LaneMask mask, uint8_t* row) const {
  base += uint64_t(number) * repeat;
  // Whole blocks, since a memory ends on one.
  const uint32_t blocks = ceil_div(lane_end(mask) * bits, 256);
  for (uint32_t i = 0; i < blocks; ++i) std::memcpy(row + i * kBlock, base + i * block, kBlock);
}

void Strided::scatter(uint8_t* base, uint32_t number, LaneMask mask, const uint8_t* row) const {
  base += uint64_t(number) * repeat;
  for_pieces(mask, [&](uint32_t start, uint32_t lane, uint32_t count) {
    std::memcpy(base + start, row + lane * bits / 8, bytes(count));
  });
}

Strided strided(const Call& call, const char* role, const View& view, const Lanes& lanes, int index,
                const Sweep& sweep, uint32_t bits) {
  const uint32_t repeat = lanes.is_count ? sweep.lanes * bits / 8 : lanes.repeat[index] * kBlock;
  const Strided operand = {locate(call, role, view, Memory::UB, kBlock), bits,
                           uint32_t(lanes.block[index] * kBlock), repeat};
  if (index == 0 && operand.block == 0 && !operand.has_dense_repeats(sweep)) {
    fault(Fault::Range, call.site,
          text("%s has a dstBlkStride of 0, which the chip leaves undefined", call.name));
  }
  require_inside(call, operand.at, operand.extent(sweep));
  return operand;
}

void check_overlap(const Call& call, const Strided& dst, const Strided& src, const Sweep& sweep, bool folds) {
  if (!machine.checks()) return;
  const uint64_t low = std::max(dst.at.address, src.at.address);
  if (low >= dst.at.address + dst.extent(sweep) || low >= src.at.address + src.extent(sweep)) return;
  const bool starts_alike = dst.at.address == src.at.address && dst.bits <= src.bits;
  if (starts_alike && dst.is_dense(sweep) && src.is_dense(sweep)) return;

  // For each block of UB, the last repeat that wrote it. Repeats are numbered on from call to call.
  static std::vector<uint64_t> writer(machine.capacity[int(Memory::UB)] / kBlock + 1);
  static uint64_t next = 1;
  const uint64_t first = next;
  for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat, ++next) {
    const uint32_t written = blocks_of(sweep.mask_of(repeat), dst.bits),
                   read = blocks_of(sweep.mask_of(repeat), src.bits);
    for_blocks(src, repeat, read, [&](uint32_t block) {
      if (writer[block] >= first && !folds)
        overlap(call, src, block, "A repeat may not read what an earlier one wrote.");
    });
    for_blocks(dst, repeat, written, [&](uint32_t block) { writer[block] = next; });
    // A narrower result may take the place of its source.
    const bool coincide = dst.at.address + repeat * dst.repeat == src.at.address + repeat * src.repeat &&
                          dst.bits <= src.bits && (dst.block == src.block || read == 1);
    for_blocks(src, repeat, coincide ? 0 : read, [&](uint32_t block) {
      if (writer[block] == next)
        overlap(call, src, block, "Within a repeat they must coincide exactly, or not at all.");
    });
  }
}

void require_scratch_free(const Call& call) {
  const uint32_t reach = running->memory(Memory::UB).reach,
                 limit = machine.capacity[int(Memory::UB)] - TMP_UB_SIZE;
  if (reach <= limit) return;
  fault(Fault::Capacity, call.site,
        text("%s overwrites data at the top of UB\nIt uses the bytes from %u up, and the kernel has data up "
             "to %u.",
             call.name, limit, reach));
}

timing::Instruction vector_instruction(const Sweep& sweep, uint32_t bits) {
  timing::Instruction instruction;
  instruction.kind = timing::Kind::Vector;
  instruction.pipe = timing::Pipe::Vector;
  instruction.element_bits = bits;
  instruction.traits = sweep.traits;
  instruction.repeats = sweep.repeats;
  return instruction;
}

}  // namespace halo
