// LoadData in its 2D form, LoadDataWithTranspose and InitConstValue.
#include "copies.h"

namespace halo {
namespace {

// A square of `side` rows lies as fractals of 16 rows and 32 bytes, one after another. `second` is where the
// second one goes.
template <class T>
void transpose_square(uint8_t* first, uint8_t* second, const uint8_t* src) {
  constexpr uint32_t kSide = sizeof(T) == 1 ? 32 : 16, kWidth = kBlock / sizeof(T);
  const auto index = [](uint32_t row, uint32_t column) {
    return column / kWidth * kSide * kWidth + row * kWidth + column % kWidth;
  };
  T in[kSide * kSide], out[kSide * kSide];
  std::memcpy(in, src, sizeof in);
  for (uint32_t row = 0; row < kSide; ++row) {
    for (uint32_t column = 0; column < kSide; ++column) out[index(row, column)] = in[index(column, row)];
  }
  std::memcpy(first, out, kFractal);
  if (sizeof out > kFractal) std::memcpy(second, reinterpret_cast<char*>(out) + kFractal, kFractal);
}

void transpose(uint32_t bits, const Local& first, const Local& second, const Local& src) {
  const auto turn = bits == 8    ? transpose_square<uint8_t>
                    : bits == 16 ? transpose_square<uint16_t>
                                 : transpose_square<uint32_t>;
  turn(first.data, second.data, src.data);
  if (all_known(src.known, bits == 16 ? kFractal : 2 * kFractal)) {
    std::memset(first.known, kKnown, kFractal);
    std::memset(second.known, kKnown, kFractal);
  } else {
    turn(first.known, second.known, src.known);
  }
}

void require_2d(const Call& call, const LoadData2DParams& p) {
  require_range(call, "repeatTimes", p.repeatTimes, 1, UINT8_MAX);
  require_range(call, "sid", p.sid, 0, 0);
  require_range(call, "addrMode", p.addrMode, 0, 0);
}

}  // namespace

uint32_t require_operand_type(const Call& call, Type type) {
  cube_core(call);
  if (type == Type::Other || type == Type::Bool || width(type) > 32)
    unsupported_type(call, type, "numbers of up to 32 bits");
  return width(type);
}

Local locate_l0(const Call& call, const View& view, Memory from) {
  const Local dst = locate(call, "dst", view);
  if (!one_of(dst.memory, Memory::L0A, Memory::L0B)) no_such_path(call, from, dst.memory);
  require_aligned(call, dst, kFractal);
  return dst;
}

void cube::load(const View& dst_view, const View& src_view, const LoadData2DParams& p, Site site) {
  const Call call = {"LoadData", site};
  const uint32_t bits = require_operand_type(call, dst_view.type);
  const Local src = locate(call, "src", src_view, Memory::L1, kBlock) + p.startIndex * kFractal;
  const Local dst = locate_l0(call, dst_view, Memory::L1);
  require_2d(call, p);
  if (p.ifTranspose && bits != 16) {
    unsupported_type({"LoadData with ifTranspose", site}, dst.type,
                     "16-bit types; use LoadDataWithTranspose for the others");
  }
  const Rows from = {kFractal, p.repeatTimes, p.srcStride * kFractal},
             to = {kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal};
  require_inside(call, dst, to.extent());
  require_inside(call, src, from.extent());
  timing::Instruction instruction = copy_instruction(PIPE_MTE1, dst.type, p.repeatTimes, kFractal);
  instruction.dst = dst.timed(to.pitch), instruction.src[0] = src.timed(from.pitch);
  running->issue(call, instruction, [=, transposes = p.ifTranspose](Step& step) {
    step.write(dst, to);
    step.read(src, from);
    for (uint64_t repeat = 0; machine.computes() && repeat < to.count; ++repeat) {
      const Local out = dst + repeat * to.pitch, in = src + repeat * from.pitch;
      if (transposes) {
        transpose(bits, out, out, in);
      } else {
        std::memcpy(out.data, in.data, kFractal);
        std::memcpy(out.known, in.known, kFractal);
      }
    }
  });
}

void cube::load(const View& view, const Pointer& pointer, const LoadData2DParams& p, Site site) {
  const Call call = {"LoadData", site};
  require_operand_type(call, view.type);
  const bool to_l1 = locate(call, "dst", view).memory == Memory::L1;
  const Local dst = to_l1 ? locate(call, "dst", view, Memory::L1, kBlock) : locate_l0(call, view, Memory::GM);
  const Global src = locate(call, pointer.address) + p.startIndex * kFractal;
  require_2d(call, p);
  if (p.ifTranspose) fault(Fault::Unsupported, site, "LoadData transposes only from L1");
  const Rows from = {kFractal, p.repeatTimes, p.srcStride * kFractal},
             to = {kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal};
  require_inside(call, dst, to.extent());
  require_inside(call, src, from.extent());
  timing::Instruction instruction = copy_instruction(PIPE_MTE2, dst.type, p.repeatTimes, kFractal);
  instruction.traits = pointer.bypasses_l2 ? timing::kBypassesL2 : 0;
  instruction.dst = dst.timed(to.pitch), instruction.src[0] = src.timed(from.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, to);
    step.read(src, from);
    for (uint64_t repeat = 0; machine.computes() && repeat < to.count; ++repeat) {
      step.load(src + repeat * from.pitch, dst.data + repeat * to.pitch, dst.known + repeat * to.pitch,
                kFractal);
    }
  });
}

void cube::load_transposed(const View& dst_view, const View& src_view, const LoadData2dTransposeParams& p,
                           Site site) {
  const Call call = {"LoadDataWithTranspose", site};
  const uint32_t bits = require_operand_type(call, dst_view.type);
  if (bits == 4) debug::not_modelled("LoadDataWithTranspose of int4b_t", site);
  const uint64_t fractals = bits == 16 ? 1 : 2, square = fractals * kFractal;
  const Local src = locate(call, "src", src_view, Memory::L1, kBlock) + p.startIndex * square;
  const Local dst = locate_l0(call, dst_view, Memory::L1);
  require_range(call, "addrMode", p.addrMode, 0, 0);
  const Local second = dst + (fractals - 1) * (1 + p.dstFracGap) * kFractal;
  const Rows from = {square, p.repeatTimes, p.srcStride * square},
             to = {kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal};
  require_inside(call, second, to.extent());
  require_inside(call, dst, to.extent());
  require_inside(call, src, from.extent());
  timing::Instruction instruction = copy_instruction(PIPE_MTE1, dst.type, p.repeatTimes * fractals, kFractal);
  instruction.dst = dst.timed(to.pitch), instruction.src[0] = src.timed(from.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, to);
    if (fractals == 2) step.write(second, to);
    step.read(src, from);
    for (uint64_t repeat = 0; machine.computes() && repeat < to.count; ++repeat) {
      transpose(bits, dst + repeat * to.pitch, second + repeat * to.pitch, src + repeat * from.pitch);
    }
  });
}

// Each element of B comes with two bits, which MmadWithSparse finds beside it in L0B.
void cube::load_sparse(const View& dst_view, const View& src_view, const View& indices_view,
                       const LoadData2DParams& p, Site site) {
  const Call call = {"LoadDataWithSparse", site};
  cube_core(call);
  const Local dst = locate(call, "dst", dst_view, Memory::L0B, kFractal);
  const Local src = locate(call, "src", src_view, Memory::L1, kBlock) + p.startIndex * kFractal;
  const Local indices = locate(call, "idx", indices_view, Memory::L1, kBlock) + p.startIndex * kFractal / 4;
  const uint64_t bytes = p.repeatTimes * kFractal;
  require_inside(call, dst, bytes);
  require_inside(call, src, bytes);
  require_inside(call, indices, bytes / 4);
  timing::Instruction instruction = copy_instruction(PIPE_MTE1, dst.type, p.repeatTimes, kFractal);
  instruction.dst = dst.timed(kFractal), instruction.src[0] = src.timed(kFractal);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, {bytes});
    step.read(src, {bytes});
    step.read(indices, {bytes / 4});
    if (!machine.computes()) return;
    std::memcpy(dst.data, src.data, bytes);
    std::memcpy(dst.known, src.known, bytes);
    std::vector<uint8_t>& kept = step.core.sparse_indices;
    kept.resize(machine.capacity[int(Memory::L0B)], kNoIndex);
    for (uint64_t i = 0; i < bytes; ++i)
      kept[dst.address + i] =
          indices.known[i / 4] == kKnown ? indices.data[i / 4] >> i % 4 * 2 & 3 : kNoIndex;
  });
}

void cube::fill(const View& view, uint16_t repeats, uint16_t blocks, uint16_t gap, uint64_t value,
                Site site) {
  const Call call = {"InitConstValue", site};
  const uint32_t bits = require_operand_type(call, view.type);
  if (bits < 16) unsupported_type(call, view.type, "types of 16 and 32 bits");
  const bool in_l1 = locate(call, "dst", view).memory == Memory::L1;
  const Local dst =
      in_l1 ? locate(call, "dst", view, Memory::L1, kBlock) : locate_l0(call, view, Memory::None);
  require_range(call, "repeatTimes", repeats, 0, INT16_MAX);
  require_range(call, "blockNum", blocks, 0, INT16_MAX);
  require_range(call, "dstGap", gap, 0, INT16_MAX);
  const uint64_t unit = in_l1 ? kBlock : kFractal;
  const Rows rows = {blocks * unit, repeats, (blocks + gap) * unit};
  require_inside(call, dst, rows.extent());
  timing::Instruction instruction =
      copy_instruction(in_l1 ? PIPE_MTE2 : PIPE_MTE1, view.type, repeats, rows.length);
  instruction.dst = dst.timed(rows.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, rows);
    for (uint64_t row = 0; machine.computes() && row < rows.count; ++row)
      fill_with(dst + row * rows.pitch, value, bits / 8, rows.length);
  });
}

}  // namespace halo
