// The reducing instructions, and the calls that the vendor's library builds from them.
#include <cmath>

#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

struct Result {
  float value;
  uint32_t index;
  bool is_known;
};

void round_as(Type type, float* values, size_t count) {
  if (type == Type::F32) return;
  uint16_t halves[128];
  narrow(type, halves, values, count);
  widen(type, values, halves, count);
}

// Whether `value` replaces `best`. The first of equals stays, and so does the first NaN.
bool beats(Fold fold, float value, float best) {
  if (best != best) return false;
  const float winner = fold == Fold::Max ? maximum(value, best) : minimum(value, best);
  return __builtin_bit_cast(uint32_t, winner) != __builtin_bit_cast(uint32_t, best);
}

// One repeat of a source, reduced over each group of `group` lanes.
class Groups {
 public:
  Groups(Fold fold, const Strided& src, uint32_t repeat, LaneMask mask, uint32_t group)
      : fold_(fold), size_(src.bits / 8), group_(group), mask_(mask) {
    const uint32_t lanes = kRepeat / size_;
    alignas(64) uint8_t data[kRepeat];
    src.gather(src.at.data, repeat, mask, data);
    src.gather(src.at.known, repeat, mask, known_);
    const float neutral = fold == Fold::Sum ? -0.f : fold == Fold::Max ? -INFINITY : INFINITY;
    widen(src.at.type, values_, data, lanes);
    for_runs(~mask & first_lanes(lanes), [&](uint32_t lane, uint32_t count) {
      std::fill_n(values_ + lane, count, neutral);
      std::memset(known_ + lane * size_, kKnown, count * size_);
    });
    // A balanced tree over neighbours, each level rounded to the element type.
    const float* level = values_;
    for (uint32_t count = lanes / 2, span = 2; span <= group; count /= 2, span *= 2) {
      float* next = tree_ + lanes - 2 * count;
      if (fold == Fold::Sum) {
        HALO_EACH_LANE(i, count) next[i] = level[2 * i] + level[2 * i + 1];
        round_as(src.at.type, next, count);
      } else if (fold == Fold::Max) {
        HALO_EACH_LANE(i, count) next[i] = maximum(level[2 * i], level[2 * i + 1]);
      } else {
        HALO_EACH_LANE(i, count) next[i] = minimum(level[2 * i], level[2 * i + 1]);
      }
      level = results_ = next;
    }
  }

  bool has(uint32_t number) const { return (mask_ >> number * group_ & first_lanes(group_)) != 0; }

  Result result(uint32_t number, bool with_index) const {
    Result result = {results_[number], 0, all_known(known_ + number * group_ * size_, group_ * size_)};
    if (!with_index) return result;
    while (!(mask_ >> result.index & 1) || beats(fold_, result.value, values_[result.index])) ++result.index;
    return result;
  }

 private:
  Fold fold_;
  uint32_t size_, group_;
  LaneMask mask_;
  alignas(64) float values_[128], tree_[128];
  alignas(64) uint8_t known_[kRepeat];
  const float* results_ = nullptr;
};

void put(const Local& at, uint64_t bits, uint32_t size, bool is_known) {
  std::memcpy(at.data, &bits, size);
  std::memset(at.known, is_known ? kKnown : 0, size);
}

uint64_t bits_as(Type type, float value) {
  uint64_t bits = 0;
  narrow(type, &bits, &value, 1);
  return bits;
}

// Folds the next repeat's result into that of the repeats before it.
void accumulate(Fold fold, Type type, Result& all, Result next) {
  all.is_known &= next.is_known;
  if (fold == Fold::Sum) {
    all.value += next.value;
    round_as(type, &all.value, 1);
  } else if (beats(fold, next.value, all.value)) {
    all.value = next.value, all.index = next.index;
  }
}

void keep(Registers& registers, Type type, const Result& result) {
  registers.reduced = bits_as(type, result.value);
  registers.reduced_index = result.index;
  registers.reduced_is_known = result.is_known;
}

struct Reduction {
  Fold fold;
  Span span;
  ReduceOrder order;
  Sweep sweep;
  Strided src;
  Local dst;
  uint32_t pitch;  // Of the repeats' results, in bytes.

  uint32_t size() const { return src.bits / 8; }
  uint32_t group() const {
    return span == Span::Pair ? 2 : span == Span::Block ? kBlock / size() : sweep.lanes;
  }
  uint32_t result_bytes() const {
    return order == ReduceOrder::ORDER_ONLY_VALUE   ? size()
           : order == ReduceOrder::ORDER_ONLY_INDEX ? 4
                                                    : 2 * size();
  }
  uint32_t repeat_bytes() const { return sweep.lanes / group() * result_bytes(); }
  // The groups that have a lane on. The others leave their results unwritten.
  LaneMask groups_of(LaneMask mask) const {
    if (is_prefix(mask)) return first_lanes(ceil_div(lane_end(mask), group()));
    LaneMask groups = 0;
    for_runs(mask, [&](uint32_t lane, uint32_t count) {
      groups |= first_lanes((lane + count - 1) / group() + 1) & ~first_lanes(lane / group());
    });
    return groups;
  }
  uint64_t extent() const {
    const auto end_of = [&](uint32_t repeat) {
      return uint64_t(repeat) * pitch + lane_end(groups_of(sweep.mask_of(repeat))) * result_bytes();
    };
    return sweep.repeats ? std::max(end_of(sweep.repeats - 1), end_of(std::max(sweep.repeats, 2u) - 2)) : 0;
  }

  void declare(Step& step) const {
    step.may_overlap_itself = true;
    const auto write = [&](uint32_t first, uint32_t repeats) {
      for_runs(groups_of(sweep.mask_of(first)), [&](uint32_t number, uint32_t count) {
        step.write(dst + (first * pitch + number * result_bytes()), {count * result_bytes(), repeats, pitch});
      });
    };
    const uint32_t alike = sweep.repeats - (sweep.last_mask != sweep.mask);
    write(0, alike);
    if (alike != sweep.repeats) write(alike, 1);
    src.declare(step, sweep, Use::Read);
  }

  void store(const Local& at, const Result& result) const {
    const uint64_t value = bits_as(src.at.type, result.value);
    switch (order) {
      case ReduceOrder::ORDER_ONLY_VALUE: return put(at, value, size(), result.is_known);
      case ReduceOrder::ORDER_ONLY_INDEX: return put(at, result.index, 4, result.is_known);
      case ReduceOrder::ORDER_VALUE_INDEX:
        return put(at, value | uint64_t(result.index) << src.bits, 2 * size(), result.is_known);
      default: return put(at, result.index | value << src.bits, 2 * size(), result.is_known);
    }
  }

  void operator()(Step& step) const {
    if (sweep.repeats == 0) return;
    if (step.core.tracks()) declare(step);
    if (!machine.computes()) return;
    Result all = {};
    for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      const Groups groups(fold, src, repeat, sweep.mask_of(repeat), group());
      for (uint32_t number = 0; number < sweep.lanes / group(); ++number) {
        if (!groups.has(number)) continue;
        Result result = groups.result(number, order != ReduceOrder::ORDER_ONLY_VALUE);
        store(dst + (repeat * pitch + number * result_bytes()), result);
        if (span != Span::Repeat) continue;
        if (fold != Fold::Sum && (repeat == 0 || beats(fold, result.value, all.value))) {
          result.index = groups.result(0, true).index + repeat * src.repeat / size();
        }
        repeat ? accumulate(fold, src.at.type, all, result) : void(all = result);
      }
    }
    if (span == Span::Repeat) keep(step.core.registers, src.at.type, all);
  }
};

// A reduction may write over its source, but never ahead of the repeats that are still to read it.
void check_overtaking(const Call& call, const Reduction& work) {
  const Strided& src = work.src;
  const uint64_t begin = work.dst.address, end = begin + work.extent();
  if (!machine.checks() || end <= src.at.address || begin >= src.at.address + src.extent(work.sweep)) return;
  std::vector<bool> written(end - begin);
  for (uint32_t repeat = 0; repeat < work.sweep.repeats; ++repeat) {
    const LaneMask mask = work.sweep.mask_of(repeat);
    src.for_pieces(mask, [&](uint32_t offset, uint32_t, uint32_t lanes) {
      const uint64_t low = src.at.address + uint64_t(repeat) * src.repeat + offset;
      for (uint64_t at = std::max(low, begin); at < std::min(low + src.bytes(lanes), end); ++at) {
        if (!written[at - begin]) continue;
        fault(Fault::Race, call.site,
              text("The dst of %s overlaps its src\nBoth cover %s.\nA repeat may not read what an earlier "
                   "one wrote.",
                   call.name, describe(src.at, at).c_str()));
      }
    });
    for_runs(work.groups_of(mask), [&](uint32_t number, uint32_t count) {
      std::fill_n(written.begin() + repeat * work.pitch + number * work.result_bytes(),
                  count * work.result_bytes(), true);
    });
  }
}

const char* call_name(Fold fold, Span span) {
  static const char* const kNames[3][3] = {{"PairReduceSum"},
                                           {"BlockReduceSum", "BlockReduceMax", "BlockReduceMin"},
                                           {"WholeReduceSum", "WholeReduceMax", "WholeReduceMin"}};
  return kNames[int(span)][int(fold)];
}

Strided source_of(const Call& call, const View& src, const Lanes& lanes, int64_t most_repeats, Sweep& sweep) {
  vector_core(call);
  if (!one_of(src.type, Type::F16, Type::F32)) unsupported_type(call, src.type, "half and float");
  require_range(call, "srcBlkStride", lanes.block[1], 0, UINT16_MAX);
  require_range(call, "srcRepStride", lanes.repeat[1], 0, UINT16_MAX);
  sweep = resolve(call, lanes, width(src.type), most_repeats);
  return strided(call, "src", src, lanes, 1, sweep, width(src.type));
}

// The clock prices the instructions inside a library call by their own name.
void issue_as(const char* priced_as, const Call& call, timing::Instruction instruction,
              std::function<void(Step&)> run) {
  instruction.name = priced_as;
  running->issue(call, instruction, run);
}

void store_by_scalar(const Call& call, const Local& dst, uint32_t size, bool with_index) {
  running->library_flag(call, PIPE_V, PIPE_S);
  timing::Instruction instruction;
  instruction.kind = timing::Kind::ScalarStore;
  instruction.dst = dst.timed(0);
  running->issue(call, instruction, [=](Step& step) {
    const Registers& registers = step.core.registers;
    step.write(dst, {size << with_index});
    put(dst, registers.reduced | registers.reduced_index << size * 8, size << with_index,
        registers.reduced_is_known);
  });
  running->library_flag(call, PIPE_S, PIPE_V);
  running->library_flag(call, PIPE_S, PIPE_MTE3);
}

}  // namespace

void vector::reduce(Fold fold, Span span, const View& dst, const View& src, ReduceOrder order,
                    const Lanes& lanes, Site site) {
  const Call call = {call_name(fold, span), site};
  Reduction work = {fold, span, order};
  work.src = source_of(call, src, lanes, MAX_REPEAT_TIMES, work.sweep);
  require_range(call, "dstRepStride", lanes.repeat[0], 0, UINT16_MAX);
  work.pitch = lanes.repeat[0] * work.repeat_bytes();
  work.dst = locate(call, "dst", dst, Memory::UB, std::min(work.repeat_bytes(), kBlock));
  require_inside(call, work.dst, work.extent());
  check_overtaking(call, work);
  timing::Instruction instruction = vector_instruction(work.sweep, work.src.bits);
  instruction.dst = {work.dst.address, kBlock, work.pitch, uint8_t(ceil_div(work.repeat_bytes(), kBlock)),
                     Memory::UB};
  instruction.src[0] = work.src.timed(work.sweep);
  running->issue(call, instruction, work);
}

void vector::reduce_all(Fold fold, const View& dst_view, const View& src_view, const View& work_view,
                        bool with_index, const Lanes& lanes, Site site) {
  const Call call = {fold == Fold::Sum ? "ReduceSum" : fold == Fold::Max ? "ReduceMax" : "ReduceMin", site};
  Sweep sweep;
  const Strided src = source_of(call, src_view, lanes, INT32_MAX, sweep);
  if (sweep.repeats == 0)
    fault(Fault::Range, site, text("%s has nothing to reduce: its count, mask or repeat is 0", call.name));
  const Type type = src.at.type;
  const uint32_t size = src.bits / 8, result_bytes = fold == Fold::Sum ? size : 2 * size;
  const Local dst = locate(call, "dst", dst_view, Memory::UB, size << with_index);
  require_inside(call, dst, size << with_index);
  // The count form of ReduceSum adds up in a register, and needs no scratch.
  const bool in_register = fold == Fold::Sum && lanes.is_count;
  const Local work = in_register ? dst : locate(call, "sharedTmpBuffer", work_view, Memory::UB, kBlock);
  const uint32_t work_bytes = in_register ? size : sweep.repeats * result_bytes;
  require_inside(call, work, work_bytes);

  const char* instruction_name = call_name(fold, Span::Repeat);
  timing::Instruction first = vector_instruction(sweep, src.bits);
  first.src[0] = src.timed(sweep);
  issue_as(instruction_name, call, first, [=](Step& step) {
    step.may_overlap_itself = true;
    step.write(work, {work_bytes});
    src.declare(step, sweep, Use::Read);
    if (!machine.computes()) return;
    std::vector<Result> results(sweep.repeats);
    for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      results[repeat] = Groups(fold, src, repeat, sweep.mask_of(repeat), sweep.lanes).result(0, with_index);
      results[repeat].index += repeat * src.repeat / size;
    }
    // The register takes the repeats in turn, while the later steps of the other forms are trees.
    for (size_t span = 1; span < results.size(); span = in_register ? span + 1 : span * 2) {
      for (size_t i = 0; i + span < results.size(); i += in_register ? results.size() : 2 * span) {
        accumulate(fold, type, results[i], results[i + span]);
      }
    }
    keep(step.core.registers, type, results[0]);
    std::memset(work.known, 0, work_bytes);
  });
  if (in_register || sweep.repeats == 1) return store_by_scalar(call, dst, size, with_index);

  // Only a sum of more repeats than one has lanes is written by the Vector unit.
  const bool ends_in_vector = fold == Fold::Sum && sweep.repeats > sweep.lanes;
  running->barrier(call, PIPE_V);
  timing::Instruction second = vector_instruction(Sweep::counted(sweep.lanes, work_bytes / size), src.bits);
  issue_as(instruction_name, call, second, [=](Step& step) {
    step.may_overlap_itself = true;
    step.write(ends_in_vector ? dst : work, {size});
    step.read(work, {work_bytes});
    if (ends_in_vector) put(dst, step.core.registers.reduced, size, step.core.registers.reduced_is_known);
  });
  if (!ends_in_vector) store_by_scalar(call, dst, size, with_index);
}

uint64_t vector::reduction_register(bool index, Site site) {
  const Call call = {"GetAccVal", site};
  Core& core = vector_core(call);
  need_values();
  core.library_flag(call, PIPE_V, PIPE_S);
  if (machine.checks() && !core.registers.reduced_is_known) {
    suspect(Fault::Uninitialized, site, "The register of the last reduction is undefined");
  }
  return index ? core.registers.reduced_index : core.registers.reduced;
}

}  // namespace halo
