// DataCopy and DataCopyPad.
#include "copies.h"

#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

constexpr int64_t kMostBursts = 4095;

uint32_t element_bytes(const Call& call, Type type) {
  if (one_of(type, Type::Other, Type::Bool))
    unsupported_type(call, type, "numbers of 8 to 64 bits; for bool, use uint8_t");
  return ceil_div(width(type), 8);
}

// The two sides of a DataCopy, whose lengths and gaps are in units of `unit` bytes.
struct Bursts {
  Rows src, dst;
};

Bursts bursts_of(const Call& call, const DataCopyParams* given, int64_t count, Type type,
                 uint32_t unit = kBlock) {
  if (given) {
    require_range(call, "blockCount", given->blockCount, 1, kMostBursts);
    require_range(call, "blockLen", given->blockLen, 1, UINT16_MAX);
    const uint64_t length = given->blockLen * uint64_t(unit);
    return {{length, given->blockCount, length + given->srcStride * kBlock},
            {length, given->blockCount, length + given->dstStride * uint64_t(unit)}};
  }
  require_range(call, "count", count, 1, int64_t(UINT16_MAX) * unit * 8 / width(type));
  const uint64_t length = count * width(type) / 8;
  if (count * width(type) % (unit * 8)) {
    fault(Fault::Alignment, call.site,
          text("DataCopy would drop the last %lu of its %lu bytes\nIt moves whole blocks of %u bytes. "
               "DataCopyPad is exact to the byte.",
               length % unit, length, unit));
  }
  return {{length, 1, length}, {length, 1, length}};
}

void issue_load(const Call& call, const Pointer& pointer, const Global& src, const Rows& from,
                const Local& dst, const Rows& to, std::function<void(const Local&)> pad, uint32_t left) {
  require_inside(call, dst, to.extent());
  require_inside(call, src, from.extent());
  timing::Instruction instruction = copy_instruction(PIPE_MTE2, dst.type, from.count, from.length);
  instruction.traits = pointer.bypasses_l2 ? timing::kBypassesL2 : 0;
  instruction.dst = dst.timed(to.pitch), instruction.src[0] = src.timed(from.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, to);
    step.read(src, from);
    for (uint64_t burst = 0; machine.computes() && burst < from.count; ++burst) {
      const Local row = dst + burst * to.pitch;
      step.load(src + burst * from.pitch, row.data + left, row.known + left, from.length);
      if (pad) pad(row);
    }
  });
}

// `from` may be longer than `to`, by the rest of its last block.
void issue_store(const Call& call, const Pointer& pointer, const Global& dst, const Rows& to,
                 const Local& src, const Rows& from) {
  require_inside(call, src, from.extent());
  require_inside(call, dst, to.extent());
  const Landing landing = Landing::now(call, src.memory);
  timing::Instruction instruction = copy_instruction(PIPE_MTE3, src.type, to.count, to.length);
  instruction.traits = landing.traits(pointer);
  instruction.dst = dst.timed(to.pitch), instruction.src[0] = src.timed(from.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, to, landing.use);
    step.read(src, {to.length, from.count, from.pitch});
    for (uint64_t burst = 0; machine.computes() && burst < to.count; ++burst) {
      const Local row = src + burst * from.pitch;
      step.store(dst + burst * to.pitch, row.data, row.known, to.length, landing.use, landing.type,
                 [&](size_t at) { return step.describe_undefined(row, at); });
    }
  });
}

void require_padded(const Call& call, const DataCopyExtParams& p, uint32_t size) {
  require_range(call, "blockCount", p.blockCount, 1, kMostBursts);
  require_range(call, "blockLen", p.blockLen, 1, 2097151);
  if (p.blockLen % size == 0) return;
  fault(Fault::Alignment, call.site,
        text("DataCopyPad has blockLen = %u bytes, which is not a whole number of %u-byte elements",
             p.blockLen, size));
}

void copy_in_ub(const Call& call, const Local& dst, const Local& src, const Bursts& bursts) {
  const uint32_t repeats = bursts.dst.count * ceil_div(bursts.dst.length, kRepeat);
  timing::Instruction instruction = vector_instruction(Sweep::whole(128, repeats), 16);
  const auto timed = [](const Local& at, const Rows& rows) -> timing::Operand {
    return {at.address, kBlock, rows.length > kRepeat ? kRepeat : rows.pitch,
            uint8_t(std::min<uint64_t>(rows.length / kBlock, 8)), Memory::UB};
  };
  instruction.dst = timed(dst, bursts.dst), instruction.src[0] = timed(src, bursts.src);
  running->issue(call, instruction, [=](Step& step) {
    step.may_overlap_itself =
        dst.address == src.address && (bursts.dst.count == 1 || bursts.dst.pitch == bursts.src.pitch);
    step.write(dst, bursts.dst);
    step.read(src, bursts.src);
    for (uint64_t burst = 0; machine.computes() && burst < bursts.dst.count; ++burst) {
      const Local to = dst + burst * bursts.dst.pitch, from = src + burst * bursts.src.pitch;
      std::memmove(to.data, from.data, bursts.dst.length);
      std::memmove(to.known, from.known, bursts.dst.length);
    }
  });
}

// From L1 to the bias table or the Fixpipe buffer. The table widens half to float.
void copy_to_table(const Call& call, const Local& dst, const Local& src, const Bursts& bursts) {
  const bool widens = dst.type != src.type;
  timing::Instruction instruction = copy_instruction(dst.memory == Memory::BT ? PIPE_MTE1 : PIPE_FIX,
                                                     dst.type, bursts.dst.count, bursts.dst.length);
  instruction.dst = dst.timed(bursts.dst.pitch), instruction.src[0] = src.timed(bursts.src.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, bursts.dst);
    step.read(src, bursts.src);
    for (uint64_t burst = 0; machine.computes() && burst < bursts.dst.count; ++burst) {
      const Local to = dst + burst * bursts.dst.pitch, from = src + burst * bursts.src.pitch;
      if (widens) {
        widen(Type::F16, reinterpret_cast<float*>(to.data), from.data, bursts.src.length / 2);
        for (uint64_t i = 0; i < bursts.dst.length; ++i)
          to.known[i] = all_known(from.known + i / 4 * 2, 2) ? kKnown : 0;
      } else {
        std::memcpy(to.data, from.data, bursts.dst.length);
        std::memcpy(to.known, from.known, bursts.dst.length);
      }
    }
  });
}

}  // namespace

timing::Instruction copy_instruction(int pipe, Type type, uint32_t bursts, uint32_t burst_bytes) {
  timing::Instruction instruction;
  instruction.kind = timing::Kind::Copy;
  instruction.pipe = timing::Pipe(pipe);
  instruction.element_bits = width(type);
  instruction.repeats = bursts;
  instruction.burst_bytes = burst_bytes;
  return instruction;
}

Landing Landing::now(const Call& call, Memory from) {
  const Registers& registers = running->registers;
  constexpr Use kUses[] = {Use::Write, Use::AtomicAdd, Use::AtomicMax, Use::AtomicMin};
  if (one_of(registers.atomic, Atomic::Max, Atomic::Min) && from != Memory::UB) {
    fault(Fault::Unsupported, call.site,
          text("An atomic maximum or minimum must come from UB, not from %s", name_of(from)));
  }
  return {kUses[int(registers.atomic)], registers.atomic_type};
}

void fill_with(const Local& at, uint64_t element, uint32_t size, uint64_t bytes) {
  if (element == 0) {
    std::memset(at.data, 0, bytes);
  } else {
    for (uint64_t i = 0; i < bytes; i += size) std::memcpy(at.data + i, &element, size);
  }
  std::memset(at.known, kKnown, bytes);
}

void copy::in(const View& view, const Pointer& pointer, const DataCopyParams* p, int64_t count, Site site) {
  const Call call = {"DataCopy", site};
  const Local dst = locate(call, "dst", view);
  if (!one_of(dst.memory, Memory::UB, Memory::L1)) no_such_path(call, Memory::GM, dst.memory);
  const Global src = locate(call, pointer.address);
  require_aligned(call, src, element_bytes(call, view.type));
  require_aligned(call, dst, kBlock);
  const Bursts bursts = bursts_of(call, p, count, view.type);
  issue_load(call, pointer, src, bursts.src, dst, bursts.dst, nullptr, 0);
}

void copy::out(const Pointer& pointer, const View& view, const DataCopyParams* p, int64_t count, Site site) {
  const Call call = {"DataCopy", site};
  const Local src = locate(call, "src", view);
  if (!one_of(src.memory, Memory::UB, Memory::L1)) no_such_path(call, src.memory, Memory::GM);
  const Global dst = locate(call, pointer.address);
  require_aligned(call, dst, element_bytes(call, view.type));
  require_aligned(call, src, kBlock);
  const Bursts bursts = bursts_of(call, p, count, view.type);
  issue_store(call, pointer, dst, bursts.dst, src, bursts.src);
}

void copy::within(const View& dst_view, const View& src_view, const DataCopyParams* p, int64_t count,
                  Site site) {
  const Call call = {"DataCopy", site};
  const Local dst = locate(call, "dst", dst_view), src = locate(call, "src", src_view);
  const bool in_ub = dst.memory == Memory::UB && src.memory == Memory::UB;
  if (!in_ub && !(src.memory == Memory::L1 && one_of(dst.memory, Memory::BT, Memory::FB))) {
    no_such_path(call, src.memory, dst.memory);
  }
  element_bytes(call, src.type);
  const bool widens = dst.memory == Memory::BT && dst.type == Type::F32 && src.type == Type::F16;
  if (!widens &&
      (dst.type != src.type || (dst.memory == Memory::BT && !one_of(dst.type, Type::F32, Type::I32)))) {
    fault(Fault::Unsupported, site,
          text("Atlas A2 has no DataCopy from %s to %s in %s", name_of(src.type), name_of(dst.type),
               name_of(dst.memory)));
  }
  const uint32_t unit = in_ub ? kBlock : dst.memory == Memory::BT ? 64 : 128;
  require_aligned(call, dst, unit);
  require_aligned(call, src, kBlock);
  Bursts bursts = bursts_of(call, p, count, src.type, unit);
  if (widens) bursts.dst.pitch += bursts.dst.length, bursts.dst.length *= 2;
  require_inside(call, dst, bursts.dst.extent());
  require_inside(call, src, bursts.src.extent());
  in_ub ? copy_in_ub(call, dst, src, bursts) : copy_to_table(call, dst, src, bursts);
}

void copy::padded_in(const View& view, const Pointer& pointer, const DataCopyExtParams& p,
                     const DataCopyPadParams& pad, Site site) {
  const Call call = {"DataCopyPad", site};
  const Local dst = locate(call, "dst", view, Memory::UB, kBlock);
  const uint32_t size = element_bytes(call, view.type);
  require_padded(call, p, size);
  require_range(call, "leftPadding", pad.leftPadding, 0, kBlock / size);
  require_range(call, "rightPadding", pad.rightPadding, 0, kBlock / size);
  if (size == 8 && pad.isPad) require_range(call, "paddingValue", pad.paddingValue, 0, 0);
  const uint32_t left = pad.leftPadding * size, end = left + p.blockLen;
  const uint64_t length = round_up(end + pad.rightPadding * size, kBlock);
  // With no padding on either side, the rest of the last block is filler whatever isPad says.
  std::optional<uint64_t> value = pad.isPad ? pad.paddingValue : running->registers.copy_padding;
  if (!pad.leftPadding && !pad.rightPadding) value.reset();
  std::function<void(const Local&)> pad_row;
  if (machine.computes() && length != p.blockLen) {
    pad_row = [=](const Local& row) {
      if (value) {
        fill_with(row, *value, size, left);
        fill_with(row + end, *value, size, length - end);
      } else {
        std::memset(row.known, 0, left);
        std::memset(row.known + end, 0, length - end);
      }
    };
  }
  issue_load(call, pointer, locate(call, pointer.address),
             {p.blockLen, p.blockCount, uint64_t(p.blockLen) + p.srcStride}, dst,
             {length, p.blockCount, length + uint64_t(p.dstStride) * kBlock}, std::move(pad_row), left);
}

void copy::padded_out(const Pointer& pointer, const View& view, const DataCopyExtParams& p, Site site) {
  const Call call = {"DataCopyPad", site};
  const Local src = locate(call, "src", view, Memory::UB, kBlock);
  require_padded(call, p, element_bytes(call, view.type));
  const uint64_t length = round_up(p.blockLen, kBlock);
  issue_store(call, pointer, locate(call, pointer.address),
              {p.blockLen, p.blockCount, uint64_t(p.blockLen) + p.dstStride}, src,
              {length, p.blockCount, length + uint64_t(p.srcStride) * kBlock});
}

void copy::to_fractals(const View& view, const Pointer& pointer, const Nd2NzParams& p, Site site) {
  const Call call = {"DataCopy", site};
  const Local base = locate(call, "dst", view);
  if (!one_of(base.memory, Memory::UB, Memory::L1)) no_such_path(call, Memory::GM, base.memory);
  const uint64_t size = element_bytes(call, view.type);
  if (size > 4) unsupported_type({"copy from ND to NZ", site}, view.type, "types of up to 32 bits");
  require_range(call, "ndNum", p.ndNum, 0, 4095);
  require_range(call, "nValue", p.nValue, 0, 16384);
  require_range(call, "srcDValue", p.srcDValue, 1, UINT16_MAX);
  require_range(call, "dstNzC0Stride", p.dstNzC0Stride, 1, 16384);
  require_range(call, "dstNzNStride", p.dstNzNStride, 1, 16384);
  const Global origin = locate(call, pointer.address);
  require_aligned(call, origin, size);
  if (!p.ndNum || !p.nValue || !p.dValue) return running->issue_scalar(call);

  const Rows from = {p.dValue * size, p.nValue, p.srcDValue * size};
  const uint64_t groups = ceil_div(from.length, kBlock), group_pitch = p.dstNzC0Stride * kBlock;
  const Rows column = {kBlock, p.nValue, p.dstNzNStride * kBlock};
  const uint64_t dst_pitch = p.dstNzMatrixStride * size, src_pitch = p.srcNdMatrixStride * size;
  require_aligned(call, base, kBlock);
  if (p.ndNum > 1) require_aligned(call, base + dst_pitch, kBlock);
  require_inside(call, base, (p.ndNum - 1) * dst_pitch + (groups - 1) * group_pitch + column.extent());
  require_inside(call, origin, (p.ndNum - 1) * src_pitch + from.extent());

  timing::Instruction instruction = copy_instruction(PIPE_MTE2, view.type, p.ndNum * from.count, from.length);
  instruction.traits = timing::kReformats | (pointer.bypasses_l2 ? timing::kBypassesL2 : 0);
  instruction.dst = base.timed(column.pitch);
  instruction.src[0] = origin.timed(p.nValue == 1 ? src_pitch : from.pitch);
  // The clock takes evenly spaced rows, so matrices that lie apart go to it one by one.
  const bool is_even = p.nValue == 1 || src_pitch == from.count * from.pitch;
  if (!is_even) instruction.repeats = from.count;
  running->issue(call, instruction, [=](Step& step) {
    if (!machine.computes() && !step.core.tracks()) return;
    std::vector<uint8_t> data(groups * kBlock), known(groups * kBlock, kKnown);
    for (uint32_t matrix = 0; matrix < p.ndNum; ++matrix) {
      const Local dst = base + matrix * dst_pitch;
      const Global src = origin + matrix * src_pitch;
      for (uint64_t group = 0; group < groups; ++group) step.write(dst + group * group_pitch, column);
      step.read(src, from);
      for (uint64_t row = 0; machine.computes() && row < from.count; ++row) {
        step.load(src + row * from.pitch, data.data(), known.data(), from.length);
        for (uint64_t group = 0, at = row * column.pitch; group < groups; ++group, at += group_pitch) {
          std::memcpy(dst.data + at, &data[group * kBlock], kBlock);
          std::memcpy(dst.known + at, &known[group * kBlock], kBlock);
        }
      }
    }
  });
  for (uint32_t matrix = 1; !is_even && matrix < p.ndNum; ++matrix) {
    instruction.src[0].address += src_pitch;
    running->tell_clock(call, instruction);
  }
}

// The vendor's library does this with one copy for each group of 16 columns.
void copy::from_fractals(const Pointer& pointer, const View& view, const Nz2NdParamsFull& p, Site site) {
  const Call call = {"DataCopy", site};
  const Local src = locate(call, "src", view, Memory::UB, kBlock);
  const uint64_t size = element_bytes(call, view.type), row = BLOCK_CUBE * size;
  if (!one_of(size, 2u, 4u))
    unsupported_type({"copy from NZ to ND", site}, view.type, "types of 16 and 32 bits");
  require_range(call, "ndNum", p.ndNum, 0, 4095);
  require_range(call, "nValue", p.nValue, 1, 8192);
  require_range(call, "dValue", p.dValue, 1, 8192);
  require_multiple(call, "dValue", p.dValue, BLOCK_CUBE);
  require_range(call, "srcNStride", p.srcNStride, 0, 4096);
  require_range(call, "dstDStride", p.dstDStride, 1, UINT16_MAX);
  const Global dst = locate(call, pointer.address);
  for (uint64_t matrix = 0; matrix < p.ndNum; ++matrix) {
    for (uint64_t group = 0; group < p.dValue / BLOCK_CUBE; ++group) {
      issue_store(call, pointer, dst + (matrix * p.dstNdMatrixStride * size + group * row),
                  {row, p.nValue, p.dstDStride * size},
                  src + (matrix * p.srcNdMatrixStride * BLOCK_CUBE + group * p.srcNStride) * row,
                  {row, p.nValue, row});
    }
  }
}

}  // namespace halo
