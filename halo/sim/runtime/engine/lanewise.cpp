// The Vector calls that work lane by lane: their types, and how undefined bits pass through them.
#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

#define HALO_NAME(name) #name,
const char* const kNames[] = {HALO_LANEWISE_CALLS(HALO_NAME)};
#undef HALO_NAME

struct Types {
  uint32_t set;
  const char* names;
};

template <class... Members>
constexpr uint32_t set_of(Members... members) {
  return ((1u << int(members)) | ...);
}

Types types_of(Op op) {
  using T = Type;
  switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Max:
    case Op::Min:
    case Op::Adds:
    case Op::Muls:
    case Op::Maxs:
    case Op::Mins: return {set_of(T::F16, T::F32, T::I16, T::I32), "half, float, int16_t and int32_t"};
    case Op::Relu: return {set_of(T::F16, T::F32, T::I32), "half, float and int32_t"};
    case Op::AddRelu:
    case Op::SubRelu: return {set_of(T::F16, T::F32, T::I16), "half, float and int16_t"};
    case Op::And:
    case Op::Or:
    case Op::Not: return {set_of(T::I16, T::U16), "int16_t and uint16_t"};
    case Op::ShiftLeft:
    case Op::ShiftRight: return {set_of(T::I16, T::U16, T::I32, T::U32), "integers of 16 and 32 bits"};
    case Op::Duplicate:
    case Op::Copy:
      return {set_of(T::F16, T::BF16, T::F32, T::I16, T::U16, T::I32, T::U32), "types of 16 and 32 bits"};
    default: return {set_of(T::F16, T::F32), "half and float"};
  }
}

// The rounding modes in which Cast turns `from` into `to`.
uint32_t cast_modes(Type to, Type from) {
  using R = RoundMode;
  using T = Type;
  constexpr uint32_t kNone = set_of(R::CAST_NONE);
  constexpr uint32_t kFive = set_of(R::CAST_RINT, R::CAST_FLOOR, R::CAST_CEIL, R::CAST_ROUND, R::CAST_TRUNC);
  switch (from) {
    case T::F32:
      return to == T::F16                                          ? kFive | kNone | set_of(R::CAST_ODD)
             : one_of(to, T::BF16, T::I16, T::I32, T::I64, T::F32) ? kFive
                                                                   : 0;
    case T::F16:
      return to == T::F32                      ? kNone
             : one_of(to, T::I8, T::U8, T::I4) ? kFive | kNone
             : one_of(to, T::I16, T::I32)      ? kFive
                                               : 0;
    case T::BF16: return to == T::F32 ? kNone : to == T::I32 ? kFive : 0;
    case T::I8:
    case T::U8:
    case T::I4: return to == T::F16 ? kNone : 0;
    case T::I16: return to == T::F16 ? kFive | kNone : to == T::F32 ? kNone : 0;
    case T::I32:
      return to == T::F32 ? kFive | kNone : one_of(to, T::I16, T::I64) ? kNone : to == T::F16 ? ~0u : 0;
    case T::I64: return to == T::I32 ? kNone : to == T::F32 ? kFive : 0;
    default: return 0;
  }
}

void require_cast(const Call& call, const Formula& f) {
  static const char* const kModes[] = {"CAST_NONE",  "CAST_RINT",  "CAST_FLOOR", "CAST_CEIL",
                                       "CAST_ROUND", "CAST_TRUNC", "CAST_ODD"};
  require_range(call, "roundMode", f.mode, 0, std::size(kModes) - 1);
  const uint32_t modes = cast_modes(f.to, f.from);
  if (modes >> f.mode & 1) return;
  std::string message = text("Atlas A2 has no Cast from %s to %s", name_of(f.from), name_of(f.to));
  if (modes) message += text(" with %s\nThe modes for this pair are:", kModes[f.mode]);
  for (size_t mode = 0; mode < std::size(kModes); ++mode) {
    if (modes >> mode & 1) message += text(" %s", kModes[mode]);
  }
  fault(Fault::Unsupported, call.site, message);
}

void require_types(const Call& call, const Formula& f) {
  const auto is = [&](Type to, Type from) { return f.to == to && f.from == from; };
  bool exists;
  switch (f.op) {
    case Op::Cast: return require_cast(call, f);
    case Op::Axpy:
    case Op::MulAddDst:
      exists = is(Type::F16, Type::F16) || is(Type::F32, Type::F32) || is(Type::F32, Type::F16);
      break;
    case Op::MulCast: exists = is(Type::I8, Type::F16) || is(Type::U8, Type::F16); break;
    case Op::AddReluCast:
    case Op::SubReluCast:
      exists = is(Type::I8, Type::F16) || is(Type::F16, Type::F32) || is(Type::I8, Type::I16);
      break;
    case Op::AddDeqRelu: exists = is(Type::F16, Type::I32); break;
    default:
      if (!(types_of(f.op).set >> int(f.to) & 1)) unsupported_type(call, f.to, types_of(f.op).names);
      return;
  }
  if (exists) return;
  fault(Fault::Unsupported, call.site,
        text("Atlas A2 has no %s from %s to %s", call.name, name_of(f.from), name_of(f.to)));
}

void require_arguments(const Call& call, Formula& f, const Lanes& lanes) {
  if (one_of(f.op, Op::ShiftLeft, Op::ShiftRight)) {
    const int64_t shift = f.to == Type::I16   ? int16_t(f.scalar)
                          : f.to == Type::I32 ? int32_t(f.scalar)
                                              : int64_t(f.scalar);
    require_range(call, "a shift", shift, 0, width(f.to));
  } else if (f.op == Op::Duplicate) {
    require_range(call, "dstBlockStride", lanes.block[0], 0, UINT16_MAX);
    require_range(call, "dstRepeatStride", lanes.repeat[0], 0, UINT8_MAX);
  } else if (f.op == Op::Copy) {
    require_range(call, "dstRepeatSize", lanes.repeat[0], 0, 4095);
    require_range(call, "srcRepeatSize", lanes.repeat[1], 0, 4095);
  } else if (f.from == Type::I32 && f.to == Type::F16) {
    if (!running->registers.deq_scale) {
      fault(Fault::Uninitialized, call.site,
            text("%s from int32_t to half needs a scale\nCall SetDeqScale first.", call.name));
    }
    f.scalar = uint16_t(*running->registers.deq_scale);
  }
}

bool reads_dst(Op op) { return one_of(op, Op::Axpy, Op::MulAddDst, Op::FusedMulAdd, Op::FusedMulAddRelu); }

// A row of an operand's lanes. Null if the call has no such operand.
struct Row {
  uint8_t *data, *known;
};

// Bitwise calls keep each bit apart, since they are how the masks from Compare are combined.
bool propagate_bits(const Formula& f, Row dst, Row a, Row b, size_t count) {
  const size_t bytes = count * width(f.to) / 8;
  if (one_of(f.op, Op::Copy, Op::Not)) {
    std::memmove(dst.known, a.known, bytes);
  } else if (one_of(f.op, Op::And, Op::Or)) {
    const uint8_t flip = f.op == Op::And ? 0xff : 0;  // A known 0 decides an And, a known 1 an Or.
    for (size_t i = 0; i < bytes; ++i) {
      dst.known[i] =
          (a.known[i] & b.known[i]) | (a.known[i] & (a.data[i] ^ flip)) | (b.known[i] & (b.data[i] ^ flip));
    }
  } else if (one_of(f.op, Op::ShiftLeft, Op::ShiftRight) && !f.mode) {
    for (size_t i = 0; i < bytes; ++i) dst.known[i] = ~a.known[i];
    compute(f, dst.known, dst.known, nullptr, count);
    for (size_t i = 0; i < bytes; ++i) dst.known[i] = ~dst.known[i];
  } else {
    return false;
  }
  return true;
}

// Calls each(0 as the unsigned type of so many bits).
template <class Each>
void with_word(size_t bits, Each&& each) {
  bits == 8    ? each(uint8_t{})
  : bits == 16 ? each(uint16_t{})
  : bits == 32 ? each(uint32_t{})
               : each(uint64_t{});
}

// A lane of dst is defined if all the bits that it is computed from are.
void propagate_lanes(const Formula& f, Row dst, Row a, Row b, size_t count) {
  constexpr size_t kChunk = 256;
  const size_t pair = std::min(width(f.to), width(f.from)) < 8 ? 2 : 1;  // Two int4b_t count as one lane.
  const size_t to = width(f.to) * pair, from = width(f.from) * pair;
  for (size_t first = 0; first < count / pair; first += kChunk) {
    const size_t lanes = std::min(kChunk, count / pair - first);
    uint8_t is_known[kChunk];
    std::memset(is_known, 1, kChunk);
    const auto require = [&](Row row, size_t bits) {
      with_word(bits, [&](auto zero) {
        using Word = decltype(zero);
        const Word* known = reinterpret_cast<const Word*>(row.known) + first;
        HALO_EACH_LANE(i, lanes) is_known[i] &= known[i] == Word(~zero);
      });
    };
    if (a.known) require(a, from);
    if (b.known) require(b, from);
    if (reads_dst(f.op)) require(dst, to);
    with_word(to, [&](auto zero) {
      using Word = decltype(zero);
      Word* known = reinterpret_cast<Word*>(dst.known) + first;
      HALO_EACH_LANE(i, lanes) known[i] = zero - is_known[i];
    });
  }
}

void propagate(const Formula& f, Row dst, Row a, Row b, size_t count) {
  const size_t to = ceil_div(count * width(f.to), 8), from = ceil_div(count * width(f.from), 8);
  const auto is_known = [](Row row, size_t bytes) { return !row.known || all_known(row.known, bytes); };
  if (is_known(a, from) && is_known(b, from) && (!reads_dst(f.op) || is_known(dst, to))) {
    std::memset(dst.known, kKnown, to);
  } else if (!propagate_bits(f, dst, a, b, count)) {
    propagate_lanes(f, dst, a, b, count);
  }
}

struct Lanewise {
  Formula formula;
  Sweep sweep;
  Strided operands[3];
  int count;  // Of operands.

  void operator()(Step& step) const {
    step.may_overlap_itself = true;
    for (int i = 0; i < count; ++i) operands[i].declare(step, sweep, i ? Use::Read : Use::Write);
    if (!machine.computes() || sweep.repeats == 0) return;
    const auto all = [&](auto holds) { return std::all_of(operands, operands + count, holds); };
    if (sweep.dense_count() && all([&](const Strided& each) { return each.is_dense(sweep); })) {
      return run_in_place(0, sweep.dense_count());
    }
    const bool in_rows = is_prefix(sweep.mask) && operands[0].has_dense_repeats(sweep);
    for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      run_gathered(repeat, in_rows);
    }
  }

  Row row_of(int index, uint32_t repeat) const {
    if (index >= count) return {};
    const Local at = operands[index].at + uint64_t(repeat) * operands[index].repeat;
    return {at.data, at.known};
  }

  void run(const Row rows[3], size_t lanes) const {
    propagate(formula, rows[0], rows[1], rows[2], lanes);
    compute(formula, rows[0].data, rows[1].data, rows[2].data, lanes);
  }

  void run_in_place(uint32_t repeat, size_t lanes) const {
    const Row rows[] = {row_of(0, repeat), row_of(1, repeat), row_of(2, repeat)};
    run(rows, lanes);
  }

  // Operands whose blocks are not in a row are copied into one. `dst_in_place` spares the destination that.
  void run_gathered(uint32_t repeat, bool dst_in_place) const {
    alignas(64) uint8_t data[3][kRepeat], known[3][kRepeat];
    const LaneMask mask = sweep.mask_of(repeat);
    Row rows[3] = {};
    for (int i = 0; i < count; ++i) {
      const Strided& operand = operands[i];
      rows[i] = row_of(i, repeat);
      if (i == 0 ? dst_in_place : operand.has_dense_repeats(sweep)) continue;
      rows[i] = {data[i], known[i]};
      if (i == 0 && !reads_dst(formula.op)) continue;
      operand.gather(operand.at.data, repeat, mask, data[i]);
      operand.gather(operand.at.known, repeat, mask, known[i]);
    }
    run(rows, lane_end(mask));
    if (dst_in_place) return;
    operands[0].scatter(operands[0].at.data, repeat, mask, data[0]);
    operands[0].scatter(operands[0].at.known, repeat, mask, known[0]);
  }
};

void check_overlaps(const Call& call, const Lanewise& work) {
  const Formula& f = work.formula;
  const Strided* operands = work.operands;
  if (work.count > 1) check_overlap(call, operands[0], operands[1], work.sweep);
  if (work.count > 2) {
    const bool folds = one_of(f.op, Op::Add, Op::Sub, Op::Mul, Op::Max, Op::Min, Op::AddRelu, Op::SubRelu) &&
                       one_of(f.to, Type::F16, Type::F32, Type::I32) &&
                       (!operands[0].repeat || !operands[2].repeat);
    check_overlap(call, operands[0], operands[2], work.sweep, folds);
  }
  if (reads_dst(f.op)) check_overlap(call, operands[0], operands[0], work.sweep);
}

}  // namespace

void vector::lanewise(Op op, const View& dst, const View* a, const View* b, uint64_t scalar, uint8_t mode,
                      const Lanes& lanes, Site site) {
  const Call call = {kNames[int(op)], site};
  Core& core = vector_core(call);
  Lanewise work;
  Formula& formula = work.formula = {op, dst.type, a ? a->type : dst.type, mode, scalar};
  // The count forms of And and Or take 32-bit integers, and still count 16-bit lanes.
  if (one_of(op, Op::And, Op::Or) && lanes.is_count && one_of(dst.type, Type::I32, Type::U32)) {
    formula.to = formula.from = Type::U16;
  }
  require_types(call, formula);
  require_arguments(call, formula, lanes);
  const uint32_t to = width(formula.to), from = width(formula.from), widest = std::max(to, from);
  const Sweep& sweep = work.sweep = resolve(call, lanes, widest);
  if (std::min(to, from) < 8 && ((sweep.last_mask ^ sweep.last_mask >> 1) & ~LaneMask{0} / 3)) {
    fault(Fault::Range, site, "Cast must cover int4b_t elements in pairs");
  }
  work.count = 1 + !!a + !!b;
  work.operands[0] = strided(call, "dst", dst, lanes, 0, sweep, to);
  if (a) work.operands[1] = strided(call, b ? "src0" : "src", *a, lanes, 1, sweep, from);
  if (b) work.operands[2] = strided(call, "src1", *b, lanes, 2, sweep, from);
  check_overlaps(call, work);
  if (op == Op::AddDeqRelu) require_scratch_free(call);

  timing::Instruction instruction = vector_instruction(sweep, widest);
  if (reads_dst(op)) instruction.traits |= timing::kReadsDst;
  if (!one_of(formula.from, Type::F16, Type::BF16, Type::F32)) instruction.traits |= timing::kInteger;
  instruction.dst = work.operands[0].timed(sweep);
  for (int i = 1; i < work.count; ++i) instruction.src[i - 1] = work.operands[i].timed(sweep);
  core.issue(call, instruction, work);
}

}  // namespace halo
