// CreateVecIndex, as the vendor's library builds it: scalar stores, then a chain of Adds.
#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

// Stores first, first + 1 ... in the lanes of `mask`, through float as the vendor's library does.
void store_indices(const Call& call, const Strided& dst, uint64_t first, LaneMask mask) {
  const Type type = dst.at.type;
  for_runs(mask, [&](uint32_t start, uint32_t count) {
    for (uint32_t lane = start; lane < start + count; ++lane) {
      const float value = as_float(type, first) + lane;
      uint32_t bits = 0;
      one_of(type, Type::F16, Type::F32) ? narrow(type, &bits, &value, 1)
                                         : cast(type, Type::F32, RoundMode::CAST_TRUNC, &bits, &value, 1);
      const Local at = dst.at + dst.offset(lane);
      const uint32_t size = dst.bits / 8;
      require_inside(call, at, size);
      timing::Instruction instruction;
      instruction.kind = timing::Kind::ScalarStore;
      instruction.dst = at.timed(0);
      running->issue(call, instruction, [=](Step& step) {
        step.write(at, {size});
        std::memcpy(at.data, &bits, size);
        std::memset(at.known, kKnown, size);
      });
    }
  });
  running->library_flag(call, PIPE_S, PIPE_V);
}

// One link of CreateVecIndex's chain: the lanes of `mask` at `to` become those at `from` plus `increase`.
void add_to_indices(const Call& call, const Strided& dst, uint64_t to, uint64_t from, float increase,
                    LaneMask mask) {
  const Type type = dst.at.type;
  Formula formula = {Op::Adds, type, type, 0, uint64_t(increase)};
  if (one_of(type, Type::F16, Type::F32)) narrow(type, &(formula.scalar = 0), &increase, 1);
  const Sweep sweep = {kRepeat * 8 / dst.bits, 1, mask, mask, timing::kSetsMask};
  Strided target = dst, source = dst;
  target.at = dst.at + to, source.at = dst.at + from;
  timing::Instruction instruction = vector_instruction(sweep, dst.bits);
  instruction.name = "Adds";
  instruction.dst = target.timed(sweep), instruction.src[0] = source.timed(sweep);
  running->issue(call, instruction, [=](Step& step) {
    step.may_overlap_itself = true;
    target.declare(step, sweep, Use::Write);
    source.declare(step, sweep, Use::Read);
    alignas(64) uint8_t row[kRepeat] = {};
    source.gather(source.at.data, 0, mask, row);
    compute(formula, row, row, nullptr, sweep.lanes);
    target.scatter(target.at.data, 0, mask, row);
    std::memset(row, kKnown, kRepeat);
    target.scatter(target.at.known, 0, mask, row);
  });
  running->barrier(call, PIPE_V);
}

}  // namespace

void vector::create_index(const View& view, uint64_t first, const Lanes& lanes, Site site) {
  const Call call = {"CreateVecIndex", site};
  vector_core(call);
  if (!one_of(view.type, Type::F16, Type::F32, Type::I16, Type::I32)) {
    unsupported_type(call, view.type, "half, float, int16_t and int32_t");
  }
  require_range(call, "dstBlkStride", lanes.block[0], 0, UINT16_MAX);
  require_range(call, "dstRepStride", lanes.repeat[0], 0, UINT8_MAX);
  const Sweep sweep = resolve(call, lanes, width(view.type));
  const Strided dst = strided(call, "dst", view, lanes, 0, sweep, width(view.type));
  if (sweep.repeats == 0) return;
  const uint32_t per_block = 256 / dst.bits;
  if (lanes.mask.words) {
    store_indices(call, dst, first, sweep.mask);
  } else {
    store_indices(call, dst, first, first_lanes(per_block) & (lanes.is_count ? ~LaneMask{0} : sweep.mask));
    for (uint32_t lane = per_block; lane < lane_end(sweep.mask); lane += per_block) {
      add_to_indices(call, dst, dst.offset(lane), dst.offset(lane - per_block), per_block,
                     sweep.mask >> lane & first_lanes(per_block));
    }
  }
  for (uint32_t repeat = 1; repeat < sweep.repeats; ++repeat) {
    add_to_indices(call, dst, dst.offset(repeat, 0), dst.offset(repeat - 1, 0), sweep.lanes,
                   sweep.mask_of(repeat));
  }
}

}  // namespace halo
