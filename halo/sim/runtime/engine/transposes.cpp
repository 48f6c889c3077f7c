// Transpose and TransDataTo5HD.
#include "lanes.h"

namespace halo {
namespace {

// Rows are blocks. 16 x 16 elements, or 16 x 8 if they are of 32 bits; 8-bit elements fill half a block.
template <class T>
void transpose_rows(uint8_t* const dst[16], const uint8_t* const src[16], uint32_t dst_half,
                    uint32_t src_half) {
  constexpr uint32_t kColumns = sizeof(T) == 4 ? 8 : 16;
  T in[16][kColumns], out[kColumns][16];
  for (int row = 0; row < 16; ++row) std::memcpy(in[row], src[row] + src_half, sizeof in[row]);
  for (uint32_t column = 0; column < kColumns; ++column) {
    for (int row = 0; row < 16; ++row) out[column][row] = in[row][column];
  }
  constexpr size_t kBytes = sizeof out / 16;
  for (int row = 0; row < 16; ++row)
    std::memcpy(dst[row] + dst_half, reinterpret_cast<char*>(out) + row * kBytes, kBytes);
}

struct BlockTranspose {
  Local dst[16], src[16];
  uint32_t size, repeats, dst_pitch, src_pitch, dst_half, src_half;

  void operator()(Step& step) const {
    const uint32_t bytes = size == 1 ? kBlock / 2 : kBlock;
    step.may_overlap_itself = true;
    for (const Local& row : dst) step.write(row + dst_half, {bytes, repeats, dst_pitch});
    // Lists that are the same transpose in place. Others must stay apart.
    step.may_overlap_itself =
        std::equal(dst, dst + 16, src,
                   [](const Local& a, const Local& b) { return a.address == b.address; }) &&
        (repeats == 1 || dst_pitch == src_pitch);
    for (const Local& row : src) step.read(row + src_half, {bytes, repeats, src_pitch});
    if (!machine.computes()) return;
    const auto transpose = size == 1   ? transpose_rows<uint8_t>
                           : size == 2 ? transpose_rows<uint16_t>
                                       : transpose_rows<uint32_t>;
    for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
      for (uint8_t* Local::* plane : {&Local::data, &Local::known}) {
        uint8_t *to[16], *from[16];
        for (int row = 0; row < 16; ++row) {
          to[row] = dst[row].*plane + repeat * dst_pitch, from[row] = src[row].*plane + repeat * src_pitch;
        }
        transpose(to, from, dst_half, src_half);
      }
    }
  }

  void issue(const Call& call) const {
    for (int row = 0; row < 16; ++row) {
      require_inside(call, dst[row], Rows{kBlock, repeats, dst_pitch}.extent());
      require_inside(call, src[row], Rows{kBlock, repeats, src_pitch}.extent());
    }
    // To the clock, 16 blocks are two repeats of 8, as far apart as the first two rows.
    timing::Instruction instruction =
        vector_instruction(Sweep::whole(128, 2 * repeats), std::max(size, 2u) * 8);
    const auto timed = [](const Local* rows, uint32_t pitch) -> timing::Operand {
      const uint32_t gap =
          std::max(rows[0].address, rows[1].address) - std::min(rows[0].address, rows[1].address);
      return {rows[0].address, gap, pitch, 8, Memory::UB};
    };
    instruction.dst = timed(dst, dst_pitch), instruction.src[0] = timed(src, src_pitch);
    running->issue(call, instruction, *this);
  }
};

void require_transposable(const Call& call, Type type) {
  if (!one_of(type, Type::I8, Type::U8, Type::I16, Type::U16, Type::F16, Type::I32, Type::U32, Type::F32)) {
    unsupported_type(call, type, "half, float and integers of up to 32 bits");
  }
}

}  // namespace

void vector::transpose(const View& dst_view, const View& src_view, Site site) {
  const Call call = {"Transpose", site};
  vector_core(call);
  if (!one_of(dst_view.type, Type::F16, Type::I16, Type::U16)) {
    unsupported_type(call, dst_view.type, "half, int16_t and uint16_t");
  }
  const Local dst = locate(call, "dst", dst_view, Memory::UB, kBlock),
              src = locate(call, "src", src_view, Memory::UB, kBlock);
  require_inside(call, dst, kFractal);
  require_inside(call, src, kFractal);
  BlockTranspose work = {{}, {}, 2, 1, kRepeat, kRepeat, 0, 0};
  for (int row = 0; row < 16; ++row) work.dst[row] = dst + row * kBlock, work.src[row] = src + row * kBlock;
  work.issue(call);
}

void vector::transpose_images(const View& dst_view, const View& src_view, const View& work_view,
                              const TransposeParamsExt& p, Site site) {
  const Call call = {"Transpose", site};
  if (p.transposeType == TransposeType::TRANSPOSE_TYPE_NONE) return;
  if (p.transposeType == TransposeType::TRANSPOSE_ND2ND_B16) {
    require_range(call, "hSize", p.hSize, 16, 16);
    require_range(call, "wSize", p.wSize, 16, 16);
    return transpose(dst_view, src_view, site);
  }
  vector_core(call);
  require_transposable(call, dst_view.type);
  const uint64_t size = width(dst_view.type) / 8, pixels = p.hSize * p.wSize, image = p.cSize * pixels * size;
  require_range(call, "cSize", p.cSize, 0, 4095);
  require_range(call, "hSize * wSize", pixels, 0, 4095);
  require_multiple(call, "hSize * wSize", pixels, kBlock / size);
  const bool from_planes = p.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC;
  const uint64_t rows = from_planes ? p.cSize : pixels, columns = from_planes ? pixels : p.cSize;
  const uint64_t bytes = p.nSize * image, squares = from_planes ? p.cSize + 2 : 2 * p.cSize + 1;
  const uint64_t work_bytes = p.cSize > 1 ? squares * kFractal * (size == 1 ? 2 : 1) : 0;
  const Local dst = locate(call, "dst", dst_view, Memory::UB, kBlock),
              src = locate(call, "src", src_view, Memory::UB, kBlock),
              work = locate(call, "sharedTmpBuffer", work_view, Memory::UB, kBlock);
  require_inside(call, dst, bytes);
  require_inside(call, src, bytes);
  require_inside(call, work, work_bytes);
  // The vendor's library transposes into the work space and back. The clock is told of two dense passes.
  timing::Instruction instruction = vector_instruction(Sweep::whole(128, 2 * ceil_div(bytes, kRepeat)), 16);
  instruction.dst = dst.timed(0), instruction.src[0] = src.timed(0);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, {bytes});
    step.write(work, {work_bytes});
    step.read(src, {bytes});
    if (!machine.computes()) return;
    std::memset(work.known, 0, work_bytes);
    for (uint64_t from = 0; from < bytes; from += size) {
      const uint64_t element = from % image / size;
      const uint64_t to = from - from % image + (element % columns * rows + element / columns) * size;
      std::memcpy(dst.data + to, src.data + from, size), std::memcpy(dst.known + to, src.known + from, size);
    }
  });
}

void vector::transpose_blocks(Type type, BlockList dst, BlockList src, const TransDataTo5HDParams& p,
                              Site site) {
  const Call call = {"TransDataTo5HD", site};
  vector_core(call);
  require_transposable(call, type);
  const uint32_t size = width(type) / 8, half = size == 1 ? kBlock / 2 : 0;
  BlockTranspose work = {{},
                         {},
                         size,
                         p.repeatTimes,
                         p.dstRepStride * kBlock,
                         p.srcRepStride * kBlock,
                         p.dstHighHalf * half,
                         p.srcHighHalf * half};
  const auto row_of = [&](const char* role, BlockList list, int row, uint32_t pitch) {
    const Local at = list.views ? locate(call, role, list.views[row], Memory::UB, kBlock)
                                : locate_in_ub(call, role, list.addresses[row], type);
    require_aligned(call, at, kBlock);
    // With one repeat, the chip adds the strides before it starts.
    return p.repeatTimes == 1 ? at + pitch : at;
  };
  for (int row = 0; row < 16; ++row) {
    work.dst[row] = row_of("dstList", dst, row, work.dst_pitch);
    work.src[row] = row_of("srcList", src, row, work.src_pitch);
  }
  work.issue(call);
}

}  // namespace halo
