// Mmad, on the fractals that lie in L0A, L0B and L0C.
#include "arithmetic.h"
#include "unit_flags.h"

namespace halo {
namespace {

constexpr uint32_t kSide = 16;
// A result of undefined operands. Unlike a byte that was never written, it may be accumulated into.
constexpr uint8_t kTainted = 0x0f;
// So many products of 8-bit integers still add up exactly in a float.
constexpr uint32_t kExactDepth = 1024;

#if defined(__AVX512F__)
constexpr uint32_t kLanes = 16, kRows = 8;
#elif defined(__AVX__)
constexpr uint32_t kLanes = 8, kRows = 4;
#else
constexpr uint32_t kLanes = 4, kRows = 2;
#endif
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

// sums[kRows][16] = a[kRows][depth] x b[depth][16]. The product of two 16-bit numbers is exact, so fusing
// it with the sum gives the same bits as not; only float operands can differ from host to host.
#if defined(__clang__)
#pragma clang fp contract(fast)
#else
__attribute__((optimize("fp-contract=fast")))
#endif
void multiply(float* sums, const float* a, size_t pitch, const float* b, uint32_t depth) {
  constexpr uint32_t kParts = kSide / kLanes;
  Floats total[kRows][kParts] = {};
  for (uint32_t k = 0; k < depth; ++k) {
    Floats row[kParts];
#pragma GCC unroll 4
    for (uint32_t part = 0; part < kParts; ++part) row[part] = read_as<Floats>(b + k * kSide + part * kLanes);
#pragma GCC unroll 8
    for (uint32_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (uint32_t part = 0; part < kParts; ++part) total[i][part] += a[i * pitch + k] * row[part];
    }
  }
  std::memcpy(sums, total, sizeof total);
}

// HF32 keeps 11 bits after the leading one.
void round_to_hf32(float* values, size_t count, bool ties_toward_zero) {
  for (size_t i = 0; i < count; ++i) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, values[i]);
    const uint32_t rounding = values[i] != values[i] ? 0 : 0x7ff + (ties_toward_zero ? 0 : bits >> 12 & 1);
    values[i] = __builtin_bit_cast(float, (bits + rounding) & ~0xfffu);
  }
}

struct Mmad {
  Local c, a, b;
  std::optional<Local> bias;
  uint32_t m, n, k, bits;
  uint32_t k1, a_k1;  // Fractals along K, in B and in A.
  bool accumulates, is_hf32, hf32_ties_toward_zero;
  UnitSpan units;
  bool is_sparse;  // B holds two of every four elements along K.

  uint32_t k0() const { return 256 / bits; }
  uint32_t m1() const { return ceil_div(m, kSide); }
  uint32_t n1() const { return ceil_div(n, kSide); }
  uint64_t a_bytes() const { return m == 1 ? k1 * kBlock : uint64_t(m1()) * a_k1 * kFractal; }
  uint64_t b_bytes() const { return ceil_div(k1, is_sparse ? 2 : 1) * n1() * kFractal; }
  uint64_t c_bytes() const { return uint64_t(m1()) * n1() * kResultFractal; }
  // Of the block that holds row `i` of A, or column `j` of B, in the fractal `part` along K. With one row,
  // A is read as a plain vector.
  uint64_t a_block(uint32_t i, uint32_t part) const {
    return m == 1 ? part * kBlock : (i / kSide * a_k1 + part) * kFractal + i % kSide * kBlock;
  }
  uint64_t b_block(uint32_t j, uint32_t part) const {
    return (part * n1() + j / kSide) * kFractal + j % kSide * kBlock;
  }
  uint64_t c_row(uint32_t group, uint32_t i) const { return (group * m1() * kSide + i) * kSide * 4; }

  void operator()(Step& step) const {
    units.acquire(step.core);
    step.is_long_mmad = (m / kSide) * (n / kSide) >= 10;
    step.write(c, {c_bytes()});
    step.read(a, {a_bytes()});
    step.read(b, {b_bytes()});
    if (bias) step.read(*bias, {n * 4});
    units.release(step);
    if (machine.checks()) require_start(step);
    // A timing run follows only the values that come from the caller's arrays.
    if (machine.mode == Mode::Follow && (!a.known[0] || !b.known[0])) {
      std::memset(c.known, 0, c_bytes());
    } else if (machine.computes()) {
      is_sparse ? compute_sparse(step.core.sparse_indices) : compute();
    }
  }

  // Of a pair, the first index counts from the first of its four places, and the second from the next.
  void compute_sparse(const std::vector<uint8_t>& indices) const {
    Mmad dense = *this;
    dense.is_sparse = false;
    std::vector<uint8_t> data(dense.b_bytes()), known(dense.b_bytes(), kKnown);
    dense.b.data = data.data(), dense.b.known = known.data();
    for (uint32_t j = 0; j < n; ++j) {
      for (uint32_t kept = 0; kept < ceil_div(k, 4) * 2; ++kept) {
        const uint64_t from = b_block(j, kept / kBlock) + kept % kBlock;
        const uint8_t index = indices.empty() ? kNoIndex : indices[b.address + from];
        const uint32_t place = kept / 2 * 4 + (index > 2 ? 0 : kept % 2 + index);
        const uint64_t to = b_block(j, place / kBlock) + place % kBlock;
        data[to] += b.data[from];
        known[to] &= index > 2 ? 0 : b.known[from];
      }
    }
    dense.compute();
  }

  void require_start(Step& step) const {
    if (bias && !bias->known[0]) {
      suspect(Fault::Uninitialized, step.call.site,
              "Mmad starts from a bias that was never set\n" + step.describe_undefined(*bias, 0));
    }
    const void* unwritten = accumulates ? std::memchr(c.known, 0, c_bytes()) : nullptr;
    if (!unwritten) return;
    suspect(Fault::Uninitialized, step.call.site,
            text("Mmad accumulates into L0C that was never written\nThe first such is %s. Start with "
                 "cmatrixInitVal = true.",
                 describe(c, c.address + (static_cast<const uint8_t*>(unwritten) - c.known)).c_str()));
  }

  void unpack(float* values, const uint8_t* from, size_t count) const {
    widen(a.type, values, from, count);
    if (is_hf32) round_to_hf32(values, count, hf32_ties_toward_zero);
  }

  void compute() const {
    static std::vector<float> left, right;
    const uint32_t depth = k1 * k0(), width = k0();
    left.resize(std::max<size_t>(left.size(), size_t(m1()) * kSide * depth));
    right.resize(std::max<size_t>(right.size(), size_t(depth) * kSide));
    alignas(64) float fractal[kFractal * 2], sums[kRows * kSide];
    if (m == 1) unpack(left.data(), a.data, depth);
    for (uint32_t i = 0; m > 1 && i < m; i += kSide) {
      for (uint32_t part = 0; part < k1; ++part) {
        unpack(fractal, a.data + a_block(i, part), kSide * width);
        for (uint32_t row = 0; row < kSide; ++row)
          std::copy_n(fractal + row * width, width, &left[(i + row) * depth + part * width]);
      }
    }
    for (uint32_t group = 0; group < n1(); ++group) {
      for (uint32_t part = 0; part < k1; ++part) {
        unpack(fractal, b.data + b_block(group * kSide, part), kSide * width);
        float* rows = &right[part * width * kSide];
        for (uint32_t row = 0; row < width; ++row) {
          for (uint32_t j = 0; j < kSide; ++j) rows[row * kSide + j] = fractal[j * width + row];
        }
      }
      for (uint32_t i = 0; i < m; i += kRows) {
        uint8_t* results = c.data + c_row(group, i);
        if (!accumulates) start(results, group);
        const uint32_t chunk = c.type == Type::I32 ? kExactDepth : k;
        for (uint32_t done = 0; done < k; done += chunk) {
          multiply(sums, &left[i * depth + done], depth, &right[done * kSide], std::min(chunk, k - done));
          add(results, sums);
        }
      }
    }
    mark_undefined();
  }

  void start(uint8_t* results, uint32_t group) const {
    std::memset(results, 0, kRows * kSide * 4);
    for (uint32_t row = 0; bias && row < kRows; ++row)
      std::memcpy(results + row * kSide * 4, bias->data + group * kSide * 4, kSide * 4);
  }

  void add(uint8_t* results, const float* sums) const {
    if (c.type == Type::F32) {
      HALO_EACH_LANE(i, kRows * kSide) reinterpret_cast<float*>(results)[i] += sums[i];
      return;
    }
    int32_t* totals = reinterpret_cast<int32_t*>(results);
    HALO_EACH_LANE(i, kRows * kSide) {
      totals[i] = int32_t(std::clamp<double>(double(totals[i]) + sums[i], INT32_MIN, INT32_MAX));
    }
  }

  // Whether the first k elements of a row of A, or of a column of B, are all defined.
  template <class Block>
  bool is_line_known(const Local& operand, Block block) const {
    for (uint32_t part = 0; part < k1; ++part) {
      if (!all_known(operand.known + block(part),
                     std::min<uint32_t>(kBlock, ceil_div(k * bits, 8) - part * kBlock)))
        return false;
    }
    return true;
  }

  // Among integers a known 0 makes a product known, whatever the other factor is.
  bool zeros_hide_undefined(uint32_t i, uint32_t j) const {
    for (uint32_t byte = 0; byte < ceil_div(k * bits, 8); ++byte) {
      const uint64_t x = a_block(i, byte / kBlock) + byte % kBlock,
                     y = b_block(j, byte / kBlock) + byte % kBlock;
      const bool has_x = a.known[x] == kKnown, has_y = b.known[y] == kKnown;
      if (!(has_x && (has_y || !a.data[x])) && !(has_y && !b.data[y])) return false;
    }
    return true;
  }

  void mark_undefined() const {
    if (!accumulates) std::memset(c.known, kKnown, c_bytes());
    const bool is_whole = m % kSide == 0 && n % kSide == 0;
    if (is_whole && !bias && all_known(a.known, a_bytes()) && all_known(b.known, b_bytes())) return;
    std::vector<uint8_t> rows(m1() * kSide), columns(n1() * kSide);
    for (uint32_t i = 0; i < m; ++i)
      rows[i] = is_line_known(a, [&](uint32_t part) { return a_block(i, part); });
    for (uint32_t j = 0; j < n; ++j)
      columns[j] = is_line_known(b, [&](uint32_t part) { return b_block(j, part); });
    for (uint32_t group = 0; group < n1(); ++group) {
      const uint32_t first = group * kSide;
      const bool is_sound = std::count(&columns[first], &columns[first] + kSide, 1) == kSide &&
                            (!bias || all_known(bias->known + first * 4, kSide * 4));
      for (uint32_t i = 0; i < rows.size(); ++i) {
        if (rows[i] && is_sound) continue;
        for (uint32_t j = first; j < first + kSide; ++j) {
          const bool is_known =
              i < m && j < n && (!bias || all_known(bias->known + j * 4, 4)) &&
              ((rows[i] && columns[j]) || (c.type == Type::I32 && zeros_hide_undefined(i, j)));
          if (!is_known) std::memset(c.known + c_row(group, i) + j % kSide * 4, kTainted, 4);
        }
      }
    }
  }
};

void require_types(const Call& call, Type c, Type a, Type b) {
  const bool exists = a == b && (c == Type::F32 ? one_of(a, Type::F16, Type::BF16, Type::F32)
                                                : c == Type::I32 && one_of(a, Type::I8, Type::I4));
  if (exists) return;
  fault(Fault::Unsupported, call.site,
        text("Atlas A2 has no Mmad of %s and %s into %s\nIt takes two of half, bfloat16_t or float into "
             "float, and two of int8_t or int4b_t into int32_t.",
             name_of(a), name_of(b), name_of(c)));
}

Local bias_of(const Call& call, const View* given, Type type) {
  const uint32_t capacity = machine.capacity[int(Memory::BT)];
  const View table = {0, capacity, capacity, running->add_buffer(Memory::BT, TPosition::C2, 0, capacity, {}),
                      type};
  const Local bias = locate(call, "bias", given ? *given : table, Memory::BT, 64);
  if (bias.type != type) unsupported_type(call, bias.type, "a bias of the same type as its dst");
  return bias;
}

}  // namespace

void cube::mmad(const View& c, const View& a, const View& b, const View* bias, const MmadParams& p,
                bool is_sparse, Site site) {
  const Call call = {is_sparse ? "MmadWithSparse" : "Mmad", site};
  Core& core = cube_core(call);
  require_types(call, c.type, a.type, b.type);
  require_range(call, "m", p.m, 0, 4095);
  require_range(call, "n", p.n, 0, 4095);
  require_range(call, "k", p.k, 0, 4095);
  require_unit_flag(call, p.unitFlag);
  if (p.enSsparse || p.enWinogradA || p.enWinogradB || p.fmOffset)
    debug::not_modelled("Mmad with its obsolete fields", site);
  Mmad work = {locate(call, "dst", c, Memory::L0C, kResultFractal),
               locate(call, "fm", a, Memory::L0A, kFractal),
               locate(call, "filter", b, Memory::L0B, kFractal),
               {},
               p.m,
               p.n,
               p.k,
               width(a.type)};
  if (!p.m || !p.n || !p.k) return core.issue_scalar(call);
  work.is_sparse = is_sparse;
  work.k1 = ceil_div(p.k, work.k0());
  work.a_k1 = p.kDirectionAlign && work.bits == 32 ? round_up(work.k1, 2) : work.k1;
  work.is_hf32 = core.registers.is_hf32 && work.bits == 32;
  work.hf32_ties_toward_zero = core.registers.hf32_ties_toward_zero;
  const bool starts_at_zero = p.cmatrixInitVal && !p.isBias;
  const bool from_table = bias ? locate(call, "bias", *bias).memory != Memory::L0C : p.cmatrixSource;
  work.accumulates = !starts_at_zero && !from_table;
  if (!starts_at_zero && from_table) work.bias = bias_of(call, bias, c.type);
  require_inside(call, work.c, work.c_bytes());
  require_inside(call, work.a, work.a_bytes());
  require_inside(call, work.b, work.b_bytes());
  if (work.bias) require_inside(call, *work.bias, p.n * 4);
  work.units = {p.unitFlag, true, work.c.address, {work.c_bytes()}};

  timing::Instruction instruction;
  instruction.kind = timing::Kind::Mmad;
  instruction.pipe = timing::Pipe::Cube;
  instruction.mode = p.unitFlag, instruction.element_bits = work.bits;
  instruction.traits = (work.accumulates ? timing::kReadsDst : 0) | (work.is_hf32 ? timing::kHf32 : 0);
  instruction.m = p.m, instruction.n = p.n, instruction.k = ceil_div(p.k, is_sparse ? 2 : 1);
  instruction.dst = work.c.timed(0);
  instruction.src[0] = work.a.timed(0), instruction.src[1] = work.b.timed(0);
  core.issue_when(call, instruction, [units = work.units] { return units.is_ready(); }, work);
}

}  // namespace halo
