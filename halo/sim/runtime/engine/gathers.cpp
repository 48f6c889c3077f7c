// Brcb and the gathers. Each element takes with it what is known of it.
#include "lanes.h"

namespace halo {
namespace {

uint32_t require_b16_or_b32(const Call& call, Type type) {
  vector_core(call);
  if (!one_of(width(type), 16u, 32u)) unsupported_type(call, type, "types of 16 and 32 bits");
  return width(type) / 8;
}

inline void move_element(const Local& to, uint64_t at, const Local& from, uint64_t offset, uint32_t size) {
  if (size == 4) {
    std::memcpy(to.data + at, from.data + offset, 4), std::memcpy(to.known + at, from.known + offset, 4);
  } else if (size == 2) {
    std::memcpy(to.data + at, from.data + offset, 2), std::memcpy(to.known + at, from.known + offset, 2);
  } else {
    std::memmove(to.data + at, from.data + offset, size);
    std::memmove(to.known + at, from.known + offset, size);
  }
}

// The byte of `src` that the offset at `at` in `offsets` names, if the offset is known.
std::optional<uint64_t> follow_offset(Step& step, const Local& src, int64_t base, const Local& offsets,
                                      uint64_t at, uint32_t size) {
  const Call& call = step.call;
  if (read_as<uint32_t>(offsets.known + at) != UINT32_MAX) {
    if (machine.checks()) {
      suspect(
          Fault::Uninitialized, call.site,
          text("%s uses an undefined offset\n%s", call.name, step.describe_undefined(offsets, at).c_str()));
    }
    return {};
  }
  const uint64_t offset = uint64_t(read_as<uint32_t>(offsets.data + at)) + base;
  if (offset & (size - 1)) {
    fault(Fault::Alignment, call.site,
          text("Offset %lu of %s is %lu bytes, which is not a multiple of %u", at / 4, call.name, offset,
               size));
  }
  if (src.address + offset + size > src.end) {
    fault(
        Fault::Bounds, call.site,
        text("Offset %lu of %s points outside its src\nIt is %lu bytes, and src has %ld from %s on.", at / 4,
             call.name, offset, int64_t(src.end) - src.address, describe(src, src.address).c_str()));
  }
  return offset;
}

// Moves pieces of `size` bytes from where their offsets point, and at the end declares what it read.
struct Gathering {
  Step& step;
  const Local &dst, &src, &offsets;
  int64_t base;
  uint32_t size;
  Scattered touched{src, size};
  uint64_t reach = 0;

  void move(uint64_t to, uint64_t offset_at) {
    if (const auto offset = follow_offset(step, src, base, offsets, offset_at, size)) {
      move_element(dst, to, src, *offset, size);
      touched.add(*offset);
      reach = std::max(reach, *offset + size);
    } else {
      std::memset(dst.known + to, 0, size);
    }
  }

  // Without values the offsets are unknown, and all of the source stands in for them.
  void finish() const {
    if (!machine.computes()) return step.read(src, {src.end - src.address});
    require_inside(step.call, src, reach);
    if (step.core.tracks()) touched.read(step);
  }
};

bool pattern_keeps(int64_t pattern, uint32_t lane) {
  return pattern == 7 || (pattern <= 2 ? lane % 2 == pattern - 1 : lane % 4 == pattern - 3);
}

}  // namespace

void vector::broadcast_blocks(const View& dst_view, const View& src_view, int64_t repeats,
                              const BrcbRepeatParams& p, Site site) {
  const Call call = {"Brcb", site};
  const uint32_t size = require_b16_or_b32(call, dst_view.type);
  require_range(call, "repeatTimes", repeats, 0, MAX_REPEAT_TIMES);
  require_range(call, "dstRepStride", p.dstRepStride, 0, 4095);
  const Sweep sweep = Sweep::whole(kRepeat / size, repeats);
  const Strided dst =
      strided(call, "dst", dst_view, {false, uint64_t{0}, repeats, p.dstBlkStride, 1, p.dstRepStride, 8}, 0,
              sweep, size * 8);
  const Local src = locate(call, "src", src_view, Memory::UB, kBlock);
  require_inside(call, src, repeats * 8 * size);
  timing::Instruction instruction = vector_instruction(sweep, size * 8);
  instruction.dst = dst.timed(sweep);
  instruction.src[0] = {src.address, kBlock, 8 * size, 1, Memory::UB};
  running->issue(call, instruction, [=](Step& step) {
    dst.declare(step, sweep, Use::Write);
    step.read(src, {sweep.repeats * 8 * size});
    if (!machine.computes()) return;
    for (uint32_t element = 0; element < sweep.repeats * 8; ++element) {
      const uint64_t block = element / 8 * dst.repeat + element % 8 * dst.block;
      for (uint32_t at = 0; at < kBlock; at += size)
        move_element(dst.at, block + at, src, element * size, size);
    }
  });
}

void vector::gather(const View& dst_view, const View& src_view, const View& offsets_view, int64_t base,
                    const Lanes& lanes, Site site) {
  const Call call = {"Gather", site};
  const uint32_t size = require_b16_or_b32(call, dst_view.type);
  require_range(call, "srcBaseAddr", base, 0, UINT32_MAX);
  require_range(call, "dstRepStride", lanes.repeat[0], 0, UINT16_MAX);
  // The vendor's count form keeps its whole repeats in 8 bits.
  if (lanes.is_count) require_range(call, "count", lanes.mask.lanes, 0, 256 * kRepeat / size - 1);
  const Sweep sweep = resolve(call, lanes, size * 8);
  const Strided dst = strided(call, "dst", dst_view, lanes, 0, sweep, size * 8);
  const Local src = locate(call, "src", src_view, Memory::UB, kBlock);
  const Strided offsets = {locate(call, "srcOffset", offsets_view, Memory::UB, kBlock), 32, kBlock,
                           sweep.lanes * 4};
  require_inside(call, offsets.at, offsets.extent(sweep));
  if (sweep.repeats) require_inside(call, src, size);
  check_overlap(call, dst, offsets, sweep);
  timing::Instruction instruction = vector_instruction(sweep, size * 8);
  instruction.dst = dst.timed(sweep);
  instruction.src[0] = {src.address, kBlock, 0, 0, Memory::UB};
  running->issue(call, instruction, [=](Step& step) {
    if (sweep.repeats == 0) return;
    step.may_overlap_itself = true;
    dst.declare(step, sweep, Use::Write);
    offsets.declare(step, sweep, Use::Read);
    step.may_overlap_itself = false;
    Gathering gathering = {step, dst.at, src, offsets.at, base, size};
    for (uint32_t repeat = 0; machine.computes() && repeat < sweep.repeats; ++repeat) {
      for_runs(sweep.mask_of(repeat), [&](uint32_t first, uint32_t count) {
        for (uint32_t lane = first; lane < first + count; ++lane)
          gathering.move(uint64_t(repeat) * dst.repeat + lane * size, repeat * offsets.repeat + lane * 4);
      });
    }
    gathering.finish();
  });
}

void vector::gather_blocks(const View& dst_view, const View& src_view, const View& offsets_view,
                           int64_t repeats, const GatherRepeatParams& p, Site site) {
  const Call call = {"Gatherb", site};
  vector_core(call);
  if (!one_of(dst_view.type, Type::U16, Type::U32))
    unsupported_type(call, dst_view.type, "uint16_t and uint32_t");
  require_range(call, "repeatTimes", repeats, 0, MAX_REPEAT_TIMES);
  const uint32_t bits = width(dst_view.type);
  const Sweep sweep = Sweep::whole(kRepeat * 8 / bits, repeats);
  const Strided dst =
      strided(call, "dst", dst_view, {false, uint64_t{0}, repeats, p.dstBlkStride, 1, p.dstRepStride, 8}, 0,
              sweep, bits);
  const Local src = locate(call, "src", src_view, Memory::UB, kBlock);
  const Local offsets = locate(call, "offset", offsets_view, Memory::UB, kBlock);
  require_inside(call, offsets, repeats * kBlock);
  if (repeats) require_inside(call, src, kBlock);
  timing::Instruction instruction = vector_instruction(sweep, bits);
  instruction.dst = dst.timed(sweep);
  running->issue(call, instruction, [=](Step& step) {
    if (sweep.repeats == 0) return;
    dst.declare(step, sweep, Use::Write);
    step.read(offsets, {sweep.repeats * kBlock});
    Gathering gathering = {step, dst.at, src, offsets, 0, kBlock};
    for (uint32_t block = 0; machine.computes() && block < sweep.repeats * 8; ++block)
      gathering.move(block / 8 * dst.repeat + block % 8 * dst.block, block * 4);
    gathering.finish();
  });
}

uint64_t vector::gather_mask(const View& dst_view, const View& src_view, const View* bits_view,
                             int64_t pattern, bool counts, int64_t mask, const GatherMaskParams& p,
                             Site site) {
  const Call call = {"GatherMask", site};
  const uint32_t size = require_b16_or_b32(call, dst_view.type);
  if (bits_view && bits_view->type != (size == 2 ? Type::U16 : Type::U32)) {
    unsupported_type(call, bits_view->type,
                     "a pattern of uint16_t for 16-bit types, and of uint32_t for 32-bit types");
  }
  if (!bits_view) require_range(call, "src1Pattern", pattern, 1, 7);
  require_range(call, "mask", mask, 0, INT32_MAX);
  const uint32_t lanes = counts ? mask : kRepeat / size, repeats = lanes ? p.repeatTimes : 0;
  const Local dst = locate(call, "dst", dst_view, Memory::UB, kBlock);
  const Strided src = {locate(call, "src0", src_view, Memory::UB, kBlock), size * 8,
                       p.src0BlockStride * kBlock, p.src0RepeatStride * kBlock};
  const Sweep row = Sweep::counted(kRepeat / size, lanes);
  const Strided src_row = {src.at, src.bits, src.block, 8 * src.block};
  require_inside(call, src.at, Rows{src_row.extent(row), repeats, src.repeat}.extent());
  const Rows bit_rows = {ceil_div(lanes, 8), repeats, p.src1RepeatStride * uint64_t(kBlock)};
  const Local bits = bits_view ? locate(call, "src1Pattern", *bits_view, Memory::UB, kBlock) : dst;
  if (bits_view) require_inside(call, bits, bit_rows.extent());
  if (bits_view) need_values();
  running->require_unblocked(PIPE_V);
  Registers& registers = running->registers;
  registers.counts = false, registers.mask[0] = mask, registers.mask[1] = 0;

  std::vector<uint32_t> kept;
  std::optional<uint64_t> undefined;
  for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
    for (uint32_t lane = 0; lane < lanes; ++lane) {
      const uint64_t at = repeat * bit_rows.pitch + lane / 8;
      if (bits_view && !(bits.known[at] >> lane % 8 & 1) && !undefined) undefined = at;
      if (bits_view ? bits.data[at] >> lane % 8 & 1 : pattern_keeps(pattern, lane))
        kept.push_back(src.offset(repeat, lane));
    }
  }
  timing::Instruction instruction =
      vector_instruction(Sweep::whole(row.lanes, row.repeats * repeats), size * 8);
  instruction.src[0] = src.timed(row);
  running->issue(call, instruction, [&](Step& step) {
    step.may_overlap_itself = true;
    if (undefined && machine.checks()) {
      suspect(Fault::Uninitialized, site,
              "GatherMask uses an undefined pattern\n" + step.describe_undefined(bits, *undefined));
    }
    require_inside(call, dst, kept.size() * size);
    step.write(dst, {kept.size() * size});
    if (bits_view) step.read(bits, bit_rows);
    step.may_overlap_itself = dst.address == src.at.address;
    for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
      Strided{src.at + repeat * src.repeat, src.bits, src.block, src_row.repeat}.declare(step, row,
                                                                                         Use::Read);
    }
    for (size_t i = 0; machine.computes() && i < kept.size(); ++i)
      move_element(dst, i * size, src.at, kept[i], size);
  });
  return kept.size();
}

}  // namespace halo
