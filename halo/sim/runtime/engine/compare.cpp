// Compare and Select, and the register that they share.
#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

// One repeat of an operand, or a scalar in every lane.
struct Repeat {
  alignas(64) uint8_t data[kRepeat], known[kRepeat];

  void load(const Strided& operand, uint32_t repeat, LaneMask mask) {
    operand.gather(operand.at.data, repeat, mask, data);
    operand.gather(operand.at.known, repeat, mask, known);
  }
  void fill(uint64_t scalar, uint32_t size, bool is_known) {
    for (uint32_t at = 0; at < kRepeat; at += size) std::memcpy(data + at, &scalar, size);
    std::memset(known, is_known ? kKnown : 0, kRepeat);
  }
  LaneMask known_lanes(uint32_t size) const {
    if (all_known(known, kRepeat)) return ~LaneMask{0};
    LaneMask lanes = 0;
    for (uint32_t lane = 0; lane < kRepeat / size; ++lane)
      lanes |= LaneMask(all_known(known + lane * size, size)) << lane;
    return lanes;
  }
};

// Every comparison with a NaN is false, NE too.
template <class T>
LaneMask compare_lanes(CMPMODE mode, const T* a, const T* b, uint32_t lanes) {
  const bool less = one_of(mode, CMPMODE::LT, CMPMODE::LE, CMPMODE::NE);
  const bool equal = one_of(mode, CMPMODE::EQ, CMPMODE::LE, CMPMODE::GE);
  const bool greater = one_of(mode, CMPMODE::GT, CMPMODE::GE, CMPMODE::NE);
  uint8_t holds[128], packed[16] = {};
  HALO_EACH_LANE(i, lanes)
    holds[i] = (less & (a[i] < b[i])) | (equal & (a[i] == b[i])) | (greater & (a[i] > b[i]));
  // The product moves the low bit of each of eight bytes into the top byte.
  for (uint32_t i = 0; i < lanes / 8; ++i)
    packed[i] = read_as<uint64_t>(holds + 8 * i) * 0x0102040810204080 >> 56;
  return read_as<LaneMask>(packed);
}

LaneMask compare_repeat(Type type, CMPMODE mode, const Repeat& a, const Repeat& b, uint32_t lanes) {
  if (type == Type::I32) {
    return compare_lanes(mode, reinterpret_cast<const int32_t*>(a.data),
                         reinterpret_cast<const int32_t*>(b.data), lanes);
  }
  float x[128], y[128];
  widen(type, x, a.data, lanes);
  widen(type, y, b.data, lanes);
  return compare_lanes(mode, x, y, lanes);
}

template <class T>
void blend(uint8_t* out, const uint8_t* a, const uint8_t* b, LaneMask bits) {
  constexpr uint32_t kLanes = kRepeat / sizeof(T);
  for (uint32_t first = 0; first < kLanes; first += 32, bits >>= 32) {
    const uint32_t word = uint32_t(bits);
    T* to = reinterpret_cast<T*>(out) + first;
    const T *x = reinterpret_cast<const T*>(a) + first, *y = reinterpret_cast<const T*>(b) + first;
    HALO_EACH_LANE(i, 32) to[i] = y[i] ^ ((x[i] ^ y[i]) & T(-(word >> uint32_t(i) & 1)));
  }
}

// Compare ignores its mask: it covers whole repeats.
Sweep whole_repeats(const Call& call, const Lanes& lanes, uint32_t bits) {
  const uint32_t per_repeat = kRepeat * 8 / bits;
  if (!lanes.is_count) {
    const Sweep masked = resolve(call, lanes, bits);
    Sweep sweep = Sweep::whole(per_repeat, running->registers.counts ? masked.repeats : lanes.repeats);
    sweep.traits = masked.traits;
    return sweep;
  }
  require_range(call, "count", lanes.mask.lanes, 0, INT32_MAX);
  if (lanes.mask.lanes % per_repeat) {
    fault(Fault::Alignment, call.site,
          text("%s would drop the last %lu of its %lu elements\nIts count must be a multiple of %u, which is "
               "256 bytes.",
               call.name, lanes.mask.lanes % per_repeat, lanes.mask.lanes, per_repeat));
  }
  return Sweep::whole(per_repeat, lanes.mask.lanes / per_repeat);
}

struct Selection {
  Sweep sweep;
  Strided dst, a, b;
  std::optional<Local> bits;
  bool has_b, reuses_bits, scalar_in_register;
  uint64_t scalar;

  uint32_t bit_bytes() const {
    if (sweep.repeats == 0) return 0;
    if (reuses_bits) return ceil_div(lane_end(sweep.mask), 8);
    return (sweep.repeats - 1) * sweep.lanes / 8 + ceil_div(lane_end(sweep.last_mask), 8);
  }

  void operator()(Step& step) const {
    step.may_overlap_itself = true;
    dst.declare(step, sweep, Use::Write);
    a.declare(step, sweep, Use::Read);
    if (has_b) b.declare(step, sweep, Use::Read);
    // A repeat has read its own bits before it writes, but not those of the next.
    step.may_overlap_itself = sweep.repeats == 1 && bits && bits->address == dst.at.address;
    if (bits) step.read(*bits, {bit_bytes()});
    if (!machine.computes()) return;
    const Registers& registers = step.core.registers;
    const uint32_t size = dst.bits / 8;
    const auto mix = size == 2 ? blend<uint16_t> : blend<uint32_t>;
    Repeat x, y, out;
    if (scalar_in_register) {
      y.fill(read_as<uint64_t>(registers.compare_mask), size, all_known(registers.compare_known, size));
    } else if (!has_b) {
      y.fill(scalar, size, true);
    }
    for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      const LaneMask mask = sweep.mask_of(repeat);
      const uint32_t at = reuses_bits ? 0 : repeat * sweep.lanes / 8, bytes = ceil_div(lane_end(mask), 8);
      LaneMask chosen = 0, known = 0;
      std::memcpy(&chosen, bits ? bits->data + at : registers.compare_mask, bytes);
      std::memcpy(&known, bits ? bits->known + at : registers.compare_known, bytes);
      x.load(a, repeat, mask);
      if (has_b) y.load(b, repeat, mask);
      mix(out.data, x.data, y.data, chosen);
      mix(out.known, x.known, y.known, chosen);
      for_runs(mask & ~known,
               [&](uint32_t lane, uint32_t count) { std::memset(out.known + lane * size, 0, count * size); });
      dst.scatter(dst.at.data, repeat, mask, out.data);
      dst.scatter(dst.at.known, repeat, mask, out.known);
    }
  }
};

// The form of Select without a bits operand finds their address in the register.
Local bits_from_register(const Call& call) {
  if (!machine.computes()) start_again("values");
  const Registers& registers = running->registers;
  running->require_unblocked(PIPE_V);
  if (!all_known(registers.compare_known, sizeof(uint32_t))) {
    fault(Fault::Uninitialized, call.site,
          "Select has no address for its bits\nGive it one with SetCmpMask first.");
  }
  return locate_in_ub(call, "selMask", read_as<uint32_t>(registers.compare_mask), Type::U8);
}

}  // namespace

void vector::compare(const View* dst, const View& a, const View* b, uint64_t scalar, CMPMODE mode,
                     const Lanes& lanes, Site site) {
  const Call call = {b ? "Compare" : "CompareScalar", site};
  Core& core = vector_core(call);
  const Type type = a.type;
  if (!one_of(type, Type::F16, Type::F32) && (type != Type::I32 || mode != CMPMODE::EQ)) {
    unsupported_type(call, type, "half and float, and int32_t with CMPMODE::EQ only");
  }
  if (dst && !one_of(dst->type, Type::U8, Type::I8)) unsupported_type(call, dst->type, "uint8_t as its dst");
  const uint32_t bits = width(type);
  const Sweep sweep = whole_repeats(call, lanes, bits);
  const Strided x = strided(call, "src0", a, lanes, 1, sweep, bits);
  const Strided y = b ? strided(call, "src1", *b, lanes, 2, sweep, bits) : x;
  const uint32_t row = sweep.lanes / 8;
  timing::Instruction instruction = vector_instruction(sweep, bits);
  std::optional<Local> out;
  if (dst) {
    out = locate(call, "dst", *dst, Memory::UB, kBlock);
    require_inside(call, *out, sweep.repeats * row);
    instruction.dst = {out->address, kBlock, row, 1, Memory::UB};
  }
  instruction.src[0] = x.timed(sweep);
  if (b) instruction.src[1] = y.timed(sweep);
  core.issue(call, instruction, [=, has_b = b != nullptr](Step& step) {
    // The result may take the place of a source that starts where it does, and moves on.
    const auto read = [&](const Strided& src) {
      step.may_overlap_itself = out && out->address == src.at.address && (src.repeat || sweep.repeats == 1);
      src.declare(step, sweep, Use::Read);
    };
    if (out) step.write(*out, {sweep.repeats * row});
    read(x);
    if (has_b) read(y);
    if (!machine.computes()) return;
    Repeat left, right;
    if (!has_b) right.fill(scalar, bits / 8, true);
    for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      left.load(x, repeat, sweep.mask);
      if (has_b) right.load(y, repeat, sweep.mask);
      const LaneMask result = compare_repeat(type, mode, left, right, sweep.lanes);
      const LaneMask known = left.known_lanes(bits / 8) & right.known_lanes(bits / 8);
      std::memcpy(out ? out->data + repeat * row : step.core.registers.compare_mask, &result, row);
      std::memcpy(out ? out->known + repeat * row : step.core.registers.compare_known, &known, row);
    }
  });
}

void vector::select(const View& dst, const View* bits, const View& a, const View* b, uint64_t scalar,
                    SELMODE mode, const Lanes& lanes, Site site) {
  const Call call = {"Select", site};
  Core& core = vector_core(call);
  if (!one_of(dst.type, Type::F16, Type::F32)) unsupported_type(call, dst.type, "half and float");
  if (bits && !one_of(bits->type, Type::U8, Type::U16, Type::U32, Type::U64)) {
    unsupported_type(call, bits->type, "unsigned integers as its selMask");
  }
  if ((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == (b != nullptr)) {
    fault(Fault::Unsupported, site,
          "Select takes a scalar in VSEL_TENSOR_SCALAR_MODE, and a tensor in the other modes");
  }
  Selection work;
  const uint32_t element = width(dst.type);
  const Sweep& sweep = work.sweep = resolve(call, lanes, element);
  work.has_b = b, work.scalar = scalar;
  work.reuses_bits = mode == SELMODE::VSEL_CMPMASK_SPR;
  work.scalar_in_register = !b && !lanes.sets_mask;
  work.dst = strided(call, "dst", dst, lanes, 0, sweep, element);
  work.a = strided(call, "src0", a, lanes, 1, sweep, element);
  work.b = b ? strided(call, "src1", *b, lanes, 2, sweep, element) : work.a;
  if (bits) work.bits = locate(call, "selMask", *bits, Memory::UB, kBlock);
  if (!bits && !work.reuses_bits) work.bits = bits_from_register(call);
  if (work.bits) require_inside(call, *work.bits, work.bit_bytes());
  check_overlap(call, work.dst, work.a, sweep);
  if (b) check_overlap(call, work.dst, work.b, sweep);

  // The vendor's library first passes the scalar, or the address of the bits, through the top of UB.
  if (lanes.sets_mask && !work.reuses_bits) {
    require_scratch_free(call);
    timing::Instruction fill = vector_instruction(Sweep::whole(sweep.lanes, 1), element);
    core.issue({"Duplicate", site}, fill, [](Step&) {});
    core.barrier(call, PIPE_V);
  }
  timing::Instruction instruction = vector_instruction(sweep, element);
  instruction.dst = work.dst.timed(sweep);
  instruction.src[0] = work.a.timed(sweep);
  if (b) instruction.src[1] = work.b.timed(sweep);
  core.issue(call, instruction, work);
}

void vector::move_compare_mask(const View& view, bool to_register, Site site) {
  const Call call = {to_register ? "SetCmpMask" : "GetCmpMask", site};
  constexpr uint32_t kBytes = sizeof(Registers::compare_mask);
  Core& core = vector_core(call);
  const Local at = locate(call, to_register ? "src" : "dst", view, Memory::UB, kBytes);
  require_inside(call, at, kBytes);
  timing::Instruction instruction = vector_instruction(Sweep::whole(128, 1), 16);
  core.issue(call, instruction, [=](Step& step) {
    Registers& registers = step.core.registers;
    if (to_register) {
      step.read(at, {kBytes});
      std::memcpy(registers.compare_mask, at.data, kBytes);
      std::memcpy(registers.compare_known, at.known, kBytes);
    } else {
      step.write(at, {kBytes});
      std::memcpy(at.data, registers.compare_mask, kBytes);
      std::memcpy(at.known, registers.compare_known, kBytes);
    }
  });
}

}  // namespace halo
