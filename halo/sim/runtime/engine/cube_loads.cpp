// LoadData in its 2D and 3D forms, LoadDataWithTranspose and InitConstValue.
#include "copies.h"

namespace halo {
namespace {

uint32_t require_operand_type(const Call& call, Type type) {
  cube_core(call);
  if (type == Type::Other || type == Type::Bool || width(type) > 32) unsupported_type(call, type, "numbers of up to 32 bits");
  return width(type);
}

Local locate_l0(const Call& call, const View& view, Memory from) {
  const Local dst = locate(call, "dst", view);
  if (!one_of(dst.memory, Memory::L0A, Memory::L0B)) no_such_path(call, from, dst.memory);
  require_aligned(call, dst, kFractal);
  return dst;
}

// A square of `side` rows lies as fractals of 16 rows and 32 bytes, one after another. `second` is where the
// second one goes.
template <class T>
void transpose_square(uint8_t* first, uint8_t* second, const uint8_t* src) {
  constexpr uint32_t kSide = sizeof(T) == 1 ? 32 : 16, kWidth = kBlock / sizeof(T);
  const auto index = [](uint32_t row, uint32_t column) { return column / kWidth * kSide * kWidth + row * kWidth + column % kWidth; };
  T in[kSide * kSide], out[kSide * kSide];
  std::memcpy(in, src, sizeof in);
  for (uint32_t row = 0; row < kSide; ++row) {
    for (uint32_t column = 0; column < kSide; ++column) out[index(row, column)] = in[index(column, row)];
  }
  std::memcpy(first, out, kFractal);
  if (sizeof out > kFractal) std::memcpy(second, reinterpret_cast<char*>(out) + kFractal, kFractal);
}

void transpose(uint32_t bits, const Local& first, const Local& second, const Local& src) {
  const auto turn = bits == 8 ? transpose_square<uint8_t> : bits == 16 ? transpose_square<uint16_t> : transpose_square<uint32_t>;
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

// An image in L1 as a matrix: a row for each output pixel, and columns by channel group, filter tap and channel.
struct ImageLoad {
  Local dst, src;
  ImageWindow w;
  uint32_t size, filter_w, filter_h, out_w, out_h;
  uint64_t padding;
  bool transposes;

  uint32_t per_block() const { return kBlock / size; }
  uint32_t columns() const { return w.channelSize * filter_w * filter_h; }
  // The window's rows and columns are padded to these in the destination.
  uint32_t padded_rows() const { return round_up(w.mExtension, dst.memory == Memory::L0B ? per_block() : 16); }
  uint32_t padded_columns() const { return round_up(w.kExtension, transposes ? 16 : per_block()); }
  uint64_t bytes() const { return uint64_t(padded_rows()) * padded_columns() * size; }

  uint64_t place_of(uint32_t row, uint32_t column) const {
    const uint32_t c0 = per_block();
    if (!transposes) return (row / 16 * (padded_columns() / c0) + column / c0) * kFractal + row % 16 * kBlock + column % c0 * size;
    const uint32_t fractal = dst.memory == Memory::L0A ? column / 16 * (padded_rows() / c0) + row / c0
                                                       : row / c0 * (padded_columns() / 16) + column / 16;
    return fractal * kFractal + column % 16 * kBlock + row % c0 * size;
  }

  void put(uint32_t row, uint32_t column, const uint8_t* data, const uint8_t* known, uint32_t count) const {
    const uint64_t at = place_of(row, column);
    if (!transposes) {
      std::memcpy(dst.data + at, data, count * size);
      std::memcpy(dst.known + at, known, count * size);
      return;
    }
    const auto spread = [&](auto element) {
      for (uint32_t i = 0; i < count; ++i) {
        std::memcpy(dst.data + at + i * kBlock, data + i * sizeof element, sizeof element);
        std::memcpy(dst.known + at + i * kBlock, known + i * sizeof element, sizeof element);
      }
    };
    size == 2 ? spread(uint16_t{}) : spread(uint32_t{});
  }

  void operator()(Step& step) const {
    step.write(dst, {bytes()});
    if (!machine.computes()) return;
    uint8_t pad[kBlock], pad_known[kBlock];
    fill_with({pad, pad_known}, padding, size, kBlock);
    std::memset(dst.known, 0, bytes());
    const uint32_t c0 = per_block(), taps = filter_w * filter_h, whole_groups = w.channelSize / c0;
    const uint32_t rows = std::min<uint32_t>(w.mExtension, out_w * out_h - w.mStartPt);
    const uint32_t end = std::min<uint32_t>(w.kStartPt + w.kExtension, columns());
    const uint32_t unit = w.channelSize % c0 ? w.channelSize % c0 * size : kBlock;
    Scattered touched(src, unit);
    for (uint32_t k = w.kStartPt, channels; k < end; k += channels) {
      // The last group of channels may be narrower than a block.
      const uint32_t group = std::min(k / (taps * c0), whole_groups);
      channels = group < whole_groups ? c0 : w.channelSize % c0;
      const uint32_t tap = (k - group * taps * c0) / channels;
      const int64_t top = int64_t(tap / filter_w) * w.dilationFilterH - w.padList[2];
      const int64_t left = int64_t(tap % filter_w) * w.dilationFilterW - w.padList[0];
      for (uint32_t row = 0, y = w.mStartPt / out_w, x = w.mStartPt % out_w; row < rows; ++row) {
        const int64_t h = top + y * w.strideH, v = left + x * w.strideW;
        if (++x == out_w) x = 0, ++y;
        if (h < 0 || h >= w.l1H || v < 0 || v >= w.l1W) {
          put(row, k - w.kStartPt, pad, pad_known, channels);
          continue;
        }
        const uint64_t at = uint64_t(group) * w.l1H * w.l1W * kBlock + (h * w.l1W + v) * channels * size;
        if (src.address + at + channels * size > src.end) require_inside(step.call, src, at + channels * size);
        put(row, k - w.kStartPt, src.data + at, src.known + at, channels);
        for (uint32_t part = 0; part < channels * size; part += unit) touched.add(at + part);
      }
    }
    // The columns that round the matrix up to a fractal are zero.
    const uint8_t zeros[kBlock] = {};
    for (uint32_t row = 0; end % c0 && end == columns() && row < rows; ++row) {
      put(row, end - w.kStartPt, zeros, pad_known, c0 - end % c0);
    }
    if (step.core.tracks()) touched.read(step);
  }
};

void require_filter(const Call& call, const ImageWindow& w, uint32_t c0) {
  require_range(call, "strideW", w.strideW, 1, 63);
  require_range(call, "strideH", w.strideH, 1, 63);
  require_range(call, "filterW", w.filterW, !w.filterSizeW, UINT8_MAX);
  require_range(call, "filterH", w.filterH, !w.filterSizeH, UINT8_MAX);
  require_range(call, "dilationFilterW", w.dilationFilterW, 1, UINT8_MAX);
  require_range(call, "dilationFilterH", w.dilationFilterH, 1, UINT8_MAX);
  require_range(call, "enSmallK", w.enSmallK, 0, 0);
  require_range(call, "channelSize", w.channelSize, 1, UINT16_MAX);
  if (!one_of(w.channelSize % c0, 0u, 4u, 8u, 16u)) {
    fault(Fault::Range, call.site, text("LoadData has channelSize = %u, which must be a multiple of %u, or 4, 8 or 16 "
                                        "more than one", w.channelSize, c0));
  }
}

void require_window(const Call& call, const ImageLoad& load) {
  const ImageWindow& w = load.w;
  const int64_t rows = int64_t(load.out_w) * load.out_h, columns = load.columns(), c0 = load.per_block();
  require_range(call, "mStartPt", w.mStartPt, 0, std::min<int64_t>(rows - 1, INT16_MAX));
  require_range(call, "kStartPt", w.kStartPt, 0, columns - 1);
  require_multiple(call, "kStartPt", w.kStartPt, c0);
  require_range(call, "mExtension", w.mExtension, 1, round_up(rows - w.mStartPt, 16));
  require_range(call, "kExtension", w.kExtension, 1, round_up(columns - w.kStartPt, load.transposes ? std::max<int64_t>(c0, 16) : c0));
  // Only a window that reaches the last fractal may end inside one.
  if (round_up(w.kStartPt + w.kExtension, c0) < uint64_t(columns)) require_multiple(call, "kExtension", w.kExtension, c0);
  if (load.size != 4 && w.mStartPt + round_up(w.mExtension, 16) < uint64_t(rows)) {
    require_multiple(call, "mExtension", w.mExtension, 16);
  }
}

}  // namespace

void cube::load(const View& dst_view, const View& src_view, const LoadData2DParams& p, Site site) {
  const Call call = {"LoadData", site};
  const uint32_t bits = require_operand_type(call, dst_view.type);
  const Local src = locate(call, "src", src_view, Memory::L1, kBlock) + p.startIndex * kFractal;
  const Local dst = locate_l0(call, dst_view, Memory::L1);
  require_2d(call, p);
  if (p.ifTranspose && bits != 16) {
    unsupported_type({"LoadData with ifTranspose", site}, dst.type, "16-bit types; use LoadDataWithTranspose for the others");
  }
  const Rows from = {kFractal, p.repeatTimes, p.srcStride * kFractal}, to = {kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal};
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
  const Rows from = {kFractal, p.repeatTimes, p.srcStride * kFractal}, to = {kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal};
  require_inside(call, dst, to.extent());
  require_inside(call, src, from.extent());
  timing::Instruction instruction = copy_instruction(PIPE_MTE2, dst.type, p.repeatTimes, kFractal);
  instruction.traits = pointer.bypasses_l2 ? timing::kBypassesL2 : 0;
  instruction.dst = dst.timed(to.pitch), instruction.src[0] = src.timed(from.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, to);
    step.read(src, from);
    for (uint64_t repeat = 0; machine.computes() && repeat < to.count; ++repeat) {
      step.load(src + repeat * from.pitch, dst.data + repeat * to.pitch, dst.known + repeat * to.pitch, kFractal);
    }
  });
}

void cube::load_transposed(const View& dst_view, const View& src_view, const LoadData2dTransposeParams& p, Site site) {
  const Call call = {"LoadDataWithTranspose", site};
  const uint32_t bits = require_operand_type(call, dst_view.type);
  if (bits == 4) debug::not_modelled("LoadDataWithTranspose of int4b_t", site);
  const uint64_t fractals = bits == 16 ? 1 : 2, square = fractals * kFractal;
  const Local src = locate(call, "src", src_view, Memory::L1, kBlock) + p.startIndex * square;
  const Local dst = locate_l0(call, dst_view, Memory::L1);
  require_range(call, "addrMode", p.addrMode, 0, 0);
  const Local second = dst + (fractals - 1) * (1 + p.dstFracGap) * kFractal;
  const Rows from = {square, p.repeatTimes, p.srcStride * square}, to = {kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal};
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

void cube::set_image(int64_t height, int64_t width, const uint8_t* pads, FmatrixMode mode, Site site) {
  const Call call = {"SetFmatrix", site};
  require_range(call, "l1H", height, 1, INT16_MAX);
  require_range(call, "l1W", width, 1, INT16_MAX);
  running->registers.images[mode == FmatrixMode::FMATRIX_RIGHT] = {uint16_t(height), uint16_t(width), {pads[0], pads[1], pads[2], pads[3]}};
  running->issue_scalar(call);
}

void cube::load_image(const View& dst, const View& src, const ImageWindow& window, uint64_t padding,
                      IsResetLoad3dConfig config, Site site) {
  const Call call = {"LoadData", site};
  const uint32_t bits = require_operand_type(call, dst.type);
  if (bits == 4) debug::not_modelled("The 3D LoadData of int4b_t", site);
  Registers& registers = running->registers;
  if (config.isSetFMatrix) set_image(window.l1H, window.l1W, window.padList, FmatrixMode::FMATRIX_LEFT, site);
  if (config.isSetPadding) registers.load_padding = padding;
  const auto& image = registers.images[window.fMatrixCtrl];
  if (!image) fault(Fault::Uninitialized, site, "LoadData has no image size\nCall SetFmatrix first.");

  ImageLoad load = {locate_l0(call, dst, Memory::L1), locate(call, "src", src, Memory::L1, kBlock), window, bits / 8};
  ImageWindow& w = load.w;
  w.l1H = image->height, w.l1W = image->width;
  std::copy_n(image->pads, 4, w.padList);
  require_filter(call, w, load.per_block());
  load.padding = registers.load_padding;
  load.transposes = w.enTranspose || load.dst.memory == Memory::L0B;
  if (load.transposes && bits == 8) unsupported_type({"transposing 3D LoadData", site}, dst.type, "types of 16 and 32 bits");
  load.filter_w = w.filterW + 256 * w.filterSizeW, load.filter_h = w.filterH + 256 * w.filterSizeH;
  const int64_t spare_w = w.l1W + w.padList[0] + w.padList[1] - int64_t(w.dilationFilterW) * (load.filter_w - 1) - 1;
  const int64_t spare_h = w.l1H + w.padList[2] + w.padList[3] - int64_t(w.dilationFilterH) * (load.filter_h - 1) - 1;
  if (spare_w < 0 || spare_h < 0) fault(Fault::Range, site, "The filter of LoadData is larger than its padded image");
  load.out_w = spare_w / w.strideW + 1, load.out_h = spare_h / w.strideH + 1;
  require_window(call, load);
  require_inside(call, load.dst, load.bytes());
  require_inside(call, load.src, load.size);

  timing::Instruction instruction = copy_instruction(PIPE_MTE1, dst.type, load.bytes() / kFractal, kFractal);
  instruction.traits = timing::kImage;
  instruction.image_stride = w.strideW, instruction.image_width = std::min<uint32_t>(load.out_w, UINT16_MAX);
  instruction.dst = load.dst.timed(kFractal), instruction.src[0] = load.src.timed(kFractal);
  running->issue(call, instruction, load);
}

void cube::fill(const View& view, uint16_t repeats, uint16_t blocks, uint16_t gap, uint64_t value, Site site) {
  const Call call = {"InitConstValue", site};
  const uint32_t bits = require_operand_type(call, view.type);
  if (bits < 16) unsupported_type(call, view.type, "types of 16 and 32 bits");
  const bool in_l1 = locate(call, "dst", view).memory == Memory::L1;
  const Local dst = in_l1 ? locate(call, "dst", view, Memory::L1, kBlock) : locate_l0(call, view, Memory::None);
  require_range(call, "repeatTimes", repeats, 0, INT16_MAX);
  require_range(call, "blockNum", blocks, 0, INT16_MAX);
  require_range(call, "dstGap", gap, 0, INT16_MAX);
  const uint64_t unit = in_l1 ? kBlock : kFractal;
  const Rows rows = {blocks * unit, repeats, (blocks + gap) * unit};
  require_inside(call, dst, rows.extent());
  timing::Instruction instruction = copy_instruction(in_l1 ? PIPE_MTE2 : PIPE_MTE1, view.type, repeats, rows.length);
  instruction.dst = dst.timed(rows.pitch);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, rows);
    for (uint64_t row = 0; machine.computes() && row < rows.count; ++row) fill_with(dst + row * rows.pitch, value, bits / 8, rows.length);
  });
}

}  // namespace halo
