// Fixpipe: results leave L0C for GM or L1, converted on the way.
#include "arithmetic.h"
#include "copies.h"
#include "unit_flags.h"

namespace halo {
namespace {

constexpr uint32_t kSide = 16, kSourceRow = kSide * 4;

bool scales_by_column(QuantMode_t mode) { return one_of(mode, VDEQF16, VQF322B8_PRE, VREQ8); }
bool scales_by_scalar(QuantMode_t mode) { return one_of(mode, DEQF16, QF322B8_PRE, REQ8); }

void require_conversion(const Call& call, QuantMode_t mode, Type to, Type from, bool to_l1) {
  const bool to_bytes = one_of(to, Type::I8, Type::U8);
  bool exists = false;
  switch (mode) {
    case NoQuant: exists = to == from && one_of(from, Type::F32, Type::I32) && !to_l1; break;
    case F322F16: exists = from == Type::F32 && to == Type::F16; break;
    case F322BF16: exists = from == Type::F32 && to == Type::BF16; break;
    case DEQF16:
    case VDEQF16: exists = from == Type::I32 && to == Type::F16; break;
    case QF322B8_PRE:
    case VQF322B8_PRE: exists = from == Type::F32 && to_bytes; break;
    case REQ8:
    case VREQ8: exists = from == Type::I32 && to_bytes; break;
  }
  if (exists) return;
  fault(Fault::Unsupported, call.site,
        text("%s cannot turn %s into %s in %s with this quantPre\nThe mode is never inferred from the types: "
             "float to half needs F322F16, and NoQuant goes to GM only.",
             call.name, name_of(from), name_of(to), to_l1 ? "L1" : "GM"));
}

struct Fixpipe {
  std::optional<Global> global;
  std::optional<Local> local, scales;
  Local src;
  FixpipeParamsV220 p;
  Type type;
  bool to_rows;
  Landing landing;
  UnitSpan units;

  uint32_t size() const { return width(type) / 8; }
  // The columns that lie together in the destination. In NZ, 8-bit results fill a block with two groups.
  uint32_t strip() const { return to_rows ? p.nSize : p.isChannelSplit ? 8 : size() == 1 ? 32 : kSide; }
  uint64_t source_of(uint32_t matrix) const { return uint64_t(matrix) * p.srcNdStride * kResultFractal; }

  // Calls each(matrix, first column, offset in the destination, rows there) for every strip.
  template <class Each>
  void for_strips(Each&& each) const {
    for (uint32_t matrix = 0; matrix < p.ndNum; ++matrix) {
      for (uint32_t first = 0; first < p.nSize; first += strip()) {
        const uint64_t length = std::min(strip(), p.nSize - first) * size();
        const uint64_t offset = to_rows ? uint64_t(matrix) * p.dstNdStride * size()
                                        : uint64_t(first / strip()) * p.dstStride * kBlock;
        each(matrix, first, offset, Rows{length, p.mSize, to_rows ? uint64_t(p.dstStride) * size() : length});
      }
    }
  }

  void operator()(Step& step) const {
    units.acquire(step.core);
    for_strips([&](uint32_t, uint32_t, uint64_t offset, const Rows& rows) {
      global ? step.write(*global + offset, rows, landing.use) : step.write(*local + offset, rows);
    });
    for (uint32_t matrix = 0; step.core.tracks() && matrix < p.ndNum; ++matrix) {
      step.read(src + source_of(matrix), units.rows);
    }
    if (scales) step.read(*scales, {p.nSize * sizeof(uint64_t)});
    units.release(step);
    if (!machine.computes()) return;
    std::vector<uint8_t> data(strip() * size()), known(strip() * size());
    for_strips([&](uint32_t matrix, uint32_t first, uint64_t offset, const Rows& rows) {
      const uint32_t columns = rows.length / size();
      for (uint32_t row = 0; row < rows.count; ++row, offset += rows.pitch) {
        const auto source = [&](uint32_t column) {
          return src +
                 (source_of(matrix) + (column / kSide * p.srcStride + row) * kSourceRow + column % kSide * 4);
        };
        uint8_t* out = local ? local->data + offset : data.data();
        uint8_t* out_known = local ? local->known + offset : known.data();
        for (uint32_t done = 0; done < columns; done += kSide) {
          convert(out + done * size(), out_known + done * size(), source(first + done), first + done,
                  std::min(kSide, columns - done));
        }
        if (!global) continue;
        step.store(*global + offset, out, out_known, rows.length, landing.use, landing.type,
                   [&](size_t at) { return step.describe_undefined(source(first + at / size()), 0); });
      }
    });
  }

  void convert(uint8_t* out, uint8_t* known, const Local& from, uint32_t column, uint32_t count) const {
    const bool is_known =
        all_known(from.known, count * 4) && (!scales || all_known(scales->known + column * 8, count * 8));
    std::memset(known, kKnown, count * size());
    for (uint32_t i = 0; !is_known && i < count; ++i) {
      if (all_known(from.known + i * 4, 4) && (!scales || all_known(scales->known + (column + i) * 8, 8)))
        continue;
      std::memset(known + i * size(), 0, size());
    }
    if (type == Type::I32) {
      for (uint32_t i = 0; i < count; ++i) {
        write_as(out + i * 4, std::max(read_as<int32_t>(from.data + i * 4), p.reluEn ? 0 : INT32_MIN));
      }
      return;
    }
    float values[kSide];
    widen(src.type, values, from.data, count);
    for (uint32_t i = 0; p.reluEn && i < count; ++i) values[i] = values[i] <= 0 ? 0 : values[i];
    for (uint32_t i = 0; (scales || scales_by_scalar(p.quantPre)) && i < count; ++i) {
      const uint64_t word = scales ? read_as<uint64_t>(scales->data + (column + i) * 8) : p.deqScalar;
      values[i] = dequantized(values[i], word, size() == 1);
    }
    cast(type, Type::F32, RoundMode::CAST_RINT, out, values, type == Type::F32 ? 0 : count);
    if (type == Type::F32) std::memcpy(out, values, count * 4);
  }
};

void require_sizes(const Call& call, const Fixpipe& work) {
  const FixpipeParamsV220& p = work.p;
  require_range(call, "nSize", p.nSize, 1, 4095);
  require_range(call, "mSize", p.mSize, 1, work.to_rows ? 8192 : UINT16_MAX);
  require_range(call, "dstStride", p.dstStride, 1, UINT32_MAX);
  require_unit_flag(call, p.unitFlag);
  if (!work.to_rows) require_multiple(call, "nSize", p.nSize, p.isChannelSplit ? 8 : kSide);
  if (p.ndNum > 1) {
    require_range(call, "srcNdStride", p.srcNdStride, 1, 512);
    require_range(call, "dstNdStride", p.dstNdStride, 1, UINT16_MAX);
  }
  if (p.isChannelSplit && (work.to_rows || work.type != Type::F32 || p.unitFlag)) {
    fault(Fault::Unsupported, call.site,
          "Channels are split only for float results in NZ, without unit flags");
  }
}

void issue_fixpipe(const Call& call, const Pointer* global, const View* local, const View& src,
                   const std::optional<Local>& scales, bool to_rows, const FixpipeParamsV220& p) {
  Fixpipe work = {{},
                  {},
                  scales,
                  locate(call, "src", src, Memory::L0C, kSourceRow),
                  p,
                  global ? global->type : local->type,
                  to_rows && global};
  if (local) {
    const Memory memory = locate(call, "dst", *local).memory;
    if (memory != Memory::L1) no_such_path(call, Memory::L0C, memory);
    work.local = locate(call, "dst", *local, Memory::L1, kBlock);
  } else {
    work.global = locate(call, global->address);
    require_aligned(call, *work.global, work.to_rows ? 1 : kBlock);
    work.landing = Landing::now(call, Memory::L0C);
  }
  if (!work.to_rows) work.p.ndNum = 1;
  require_conversion(call, p.quantPre, work.type, src.type, local);
  if (scales_by_column(p.quantPre) != scales.has_value()) {
    fault(Fault::Unsupported, call.site,
          text("%s takes a tensor of scales in the V modes, and only in those", call.name));
  }
  require_sizes(call, work);
  if (work.p.ndNum == 0) return running->issue_scalar(call);
  const Rows columns = {p.mSize * kSourceRow, ceil_div(p.nSize, kSide), p.srcStride * kSourceRow};
  require_inside(call, work.src, work.source_of(work.p.ndNum - 1) + columns.extent());
  if (scales) require_inside(call, *scales, p.nSize * sizeof(uint64_t));
  uint64_t extent = 0, strips = 0;
  work.for_strips([&](uint32_t, uint32_t, uint64_t offset, const Rows& rows) {
    extent = std::max(extent, offset + rows.extent()), ++strips;
  });
  global ? require_inside(call, *work.global, extent) : require_inside(call, *work.local, extent);
  work.units = {p.unitFlag, false, work.src.address, columns, work.p.ndNum, uint32_t(work.source_of(1))};

  const uint32_t row_bytes = std::min<uint32_t>(work.strip(), p.nSize) * work.size();
  const uint64_t pitch = uint64_t(p.dstStride) * (work.to_rows ? work.size() : kBlock);
  timing::Instruction instruction = work.to_rows
                                        ? copy_instruction(PIPE_FIX, work.type, strips * p.mSize, row_bytes)
                                        : copy_instruction(PIPE_FIX, work.type, strips, p.mSize * row_bytes);
  instruction.mode = p.unitFlag;
  instruction.m = p.mSize, instruction.n = p.nSize;
  instruction.traits = (work.to_rows ? timing::kReformats : 0) | (global ? work.landing.traits(*global) : 0);
  instruction.dst = global ? work.global->timed(pitch) : work.local->timed(pitch);
  instruction.src[0] = work.src.timed(columns.pitch);
  running->issue_when(call, instruction, [units = work.units] { return units.is_ready(); }, work);
}

}  // namespace

void cube::fixpipe(const Pointer* global, const View* local, const View& src, const View* scales,
                   CO2Layout layout, const FixpipeParamsV220& p, Site site) {
  const Call call = {"Fixpipe", site};
  cube_core(call);
  std::optional<Local> in_l1;
  if (scales) in_l1 = locate(call, "cbufWorkspace", *scales, Memory::L1, kBlock);
  issue_fixpipe(call, global, local, src, in_l1, layout == CO2Layout::ROW_MAJOR, p);
}

void cube::copy_out(const Pointer* global, const View* local, const View& src,
                    const DataCopyCO12DstParams& given, Site site) {
  const Call call = {"DataCopy", site};
  const Registers& registers = cube_core(call).registers;
  if (given.reluPre > 1 || given.clipReluPre || given.eltWiseOp) {
    debug::not_modelled("DataCopy from L0C with an activation other than ReLU", site);
  }
  const auto require_set = [&](const auto& value, const char* setter) {
    if (!value)
      fault(Fault::Uninitialized, site,
            text("DataCopy uses a register that was never set\nCall %s first.", setter));
    return *value;
  };
  FixpipeParamsV220 p(given.nSize, given.mSize, given.srcStride, given.dstStride, given.reluPre);
  p.quantPre = given.quantPre, p.unitFlag = given.unitFlag, p.isChannelSplit = given.channelSplit;
  if (scales_by_scalar(p.quantPre))
    p.deqScalar = require_set(registers.quant_scale, "SetFixpipePreQuantFlag");
  if (given.nz2ndEn) {
    const uint64_t batch = require_set(registers.nz_to_nd, "SetFixpipeNz2ndFlag");
    p.ndNum = batch, p.srcNdStride = batch >> 16, p.dstNdStride = batch >> 32;
  }
  std::optional<Local> scales;
  if (scales_by_column(p.quantPre)) scales = require_set(registers.quant_scales, "SetFixPipeConfig");
  issue_fixpipe(call, global, local, src, scales, given.nz2ndEn, p);
}

void cube::set_scales(const View& scales, bool empties_units, Site site) {
  const Call call = {"SetFixPipeConfig", site};
  Core& core = cube_core(call);
  if (!empties_units || locate(call, "preData", scales).memory == Memory::FB) {
    core.registers.quant_scales = locate(call, "preData", scales, Memory::FB, 128);
  }
  if (empties_units) {
    running->require_unblocked(PIPE_FIX);
    for (Unit& unit : running->units) unit.is_full = false;
  }
  running->issue_scalar(call);
}

}  // namespace halo
