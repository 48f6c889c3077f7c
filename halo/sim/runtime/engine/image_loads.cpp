// LoadData in its 3D form: img2col.
#include "copies.h"

namespace halo {
namespace {

// An image in L1 as a matrix: a row for each output pixel, and columns by channel group, filter tap and
// channel.
struct ImageLoad {
  Local dst, src;
  ImageWindow w;
  uint32_t size, filter_w, filter_h, out_w, out_h;
  uint64_t padding;
  bool transposes;
  uint32_t padded_rows, padded_columns;  // Of the window, in the destination.
  uint32_t boundary;                     // Addresses in L1 wrap here, unless it is 0.

  uint32_t per_block() const { return kBlock / size; }
  uint32_t columns() const { return w.channelSize * filter_w * filter_h; }
  uint64_t bytes() const { return uint64_t(padded_rows) * padded_columns * size; }

  // Part of a row of the matrix, at most a block.
  template <class T>
  void put(uint32_t row, uint32_t column, const Local& from, uint32_t count, bool keeps_known) const {
    constexpr uint32_t c0 = kBlock / sizeof(T);
    if (!transposes) {
      const uint64_t at = (row / 16 * (padded_columns / c0) + column / c0) * kFractal + row % 16 * kBlock +
                          column % c0 * sizeof(T);
      // A constant length, which is the usual one, spares a call.
      count == c0 ? std::memcpy(dst.data + at, from.data, kBlock)
                  : std::memcpy(dst.data + at, from.data, count * sizeof(T));
      if (!keeps_known) std::memcpy(dst.known + at, from.known, count * sizeof(T));
      return;
    }
    const uint32_t fractal = dst.memory == Memory::L0A ? column / 16 * (padded_rows / c0) + row / c0
                                                       : row / c0 * (padded_columns / 16) + column / 16;
    const auto spread = [at = fractal * kFractal + column % 16 * kBlock + row % c0 * sizeof(T), count](
                            uint8_t* to, const uint8_t* in) {
      for (uint32_t i = 0; i < count; ++i) write_as(to + at + i * kBlock, read_as<T>(in + i * sizeof(T)));
    };
    spread(dst.data, from.data);
    if (!keeps_known) spread(dst.known, from.known);
  }

  template <class T>
  void expand(Step& step) const {
    constexpr uint32_t c0 = kBlock / sizeof(T);
    uint8_t constant[kBlock], constant_known[kBlock];
    const Local pad = {constant, constant_known};
    fill_with(pad, padding, size, kBlock);
    const uint32_t taps = filter_w * filter_h, whole_groups = w.channelSize / c0;
    const uint32_t rows = std::min<uint32_t>(w.mExtension, out_w * out_h - w.mStartPt);
    const uint32_t end = std::min<uint32_t>(w.kStartPt + w.kExtension, columns());
    // Where the window fills its fractals, only the undefined pieces need marking.
    const bool is_full = rows == padded_rows && end - w.kStartPt == padded_columns;
    std::memset(dst.known, is_full ? kKnown : 0, bytes());
    const uint32_t unit = w.channelSize % c0 ? w.channelSize % c0 * size : kBlock;
    Local memory = src;
    if (boundary) memory = src + -uint64_t(src.address), memory.end = boundary;
    Scattered touched(memory, unit);
    for (uint32_t k = w.kStartPt, channels; k < end; k += channels) {
      // The last group of channels may be narrower than a block.
      const uint32_t group = std::min(k / (taps * c0), whole_groups);
      channels = group < whole_groups ? c0 : w.channelSize % c0;
      const uint32_t tap = (k - group * taps * c0) / channels, piece = channels * sizeof(T);
      const int64_t top = int64_t(tap / filter_w) * w.dilationFilterH - w.padList[2];
      const int64_t left = int64_t(tap % filter_w) * w.dilationFilterW - w.padList[0];
      for (uint32_t row = 0, y = w.mStartPt / out_w, x = w.mStartPt % out_w; row < rows; ++row) {
        const int64_t h = top + y * w.strideH, v = left + x * w.strideW;
        if (++x == out_w) x = 0, ++y;
        if (h < 0 || h >= w.l1H || v < 0 || v >= w.l1W) {
          put<T>(row, k - w.kStartPt, pad, channels, is_full);
          continue;
        }
        uint64_t at = uint64_t(group) * w.l1H * w.l1W * kBlock + (h * w.l1W + v) * piece;
        if (boundary) at = (src.address + at) % boundary;
        if (memory.address + at + piece > memory.end) require_inside(step.call, memory, at + piece);
        put<T>(row, k - w.kStartPt, memory + at, channels, is_full && all_known(memory.known + at, piece));
        for (uint32_t part = 0; part < piece; part += unit) touched.add(at + part);
      }
    }
    // The columns that round the matrix up to a fractal are zero.
    fill_with(pad, 0, size, kBlock);
    for (uint32_t row = 0; end % c0 && end == columns() && row < rows; ++row) {
      put<T>(row, end - w.kStartPt, pad, c0 - end % c0, false);
    }
    if (step.core.tracks()) touched.read(step);
  }

  void operator()(Step& step) const {
    step.write(dst, {bytes()});
    if (!machine.computes()) return;
    size == 1 ? expand<uint8_t>(step) : size == 2 ? expand<uint16_t>(step) : expand<uint32_t>(step);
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
    fault(Fault::Range, call.site,
          text("LoadData has channelSize = %u, which must be a multiple of %u, or 4, 8 or 16 more than one",
               w.channelSize, c0));
  }
}

void require_window(const Call& call, const ImageLoad& load) {
  const ImageWindow& w = load.w;
  const int64_t rows = int64_t(load.out_w) * load.out_h, columns = load.columns(), c0 = load.per_block();
  require_range(call, "mStartPt", w.mStartPt, 0, std::min<int64_t>(rows - 1, INT16_MAX));
  require_range(call, "kStartPt", w.kStartPt, 0, columns - 1);
  require_multiple(call, "kStartPt", w.kStartPt, c0);
  require_range(call, "mExtension", w.mExtension, 1, round_up(rows - w.mStartPt, 16));
  require_range(call, "kExtension", w.kExtension, 1,
                round_up(columns - w.kStartPt, load.transposes ? std::max<int64_t>(c0, 16) : c0));
  // Only a window that reaches the last fractal may end inside one.
  if (round_up(w.kStartPt + w.kExtension, c0) < uint64_t(columns))
    require_multiple(call, "kExtension", w.kExtension, c0);
  if (load.size != 4 && w.mStartPt + round_up(w.mExtension, 16) < uint64_t(rows)) {
    require_multiple(call, "mExtension", w.mExtension, 16);
  }
}

}  // namespace

void cube::set_image(int64_t height, int64_t width, const uint8_t* pads, FmatrixMode mode, Site site) {
  const Call call = {"SetFmatrix", site};
  require_range(call, "l1H", height, 1, INT16_MAX);
  require_range(call, "l1W", width, 1, INT16_MAX);
  running->registers.images[mode == FmatrixMode::FMATRIX_RIGHT] = {
      uint16_t(height), uint16_t(width), {pads[0], pads[1], pads[2], pads[3]}};
  running->issue_scalar(call);
}

void cube::load_image(const View& dst, const View& src, const ImageWindow& window, uint64_t padding,
                      IsResetLoad3dConfig config, Site site) {
  const Call call = {"LoadData", site};
  const uint32_t bits = require_operand_type(call, dst.type);
  if (bits == 4) debug::not_modelled("The 3D LoadData of int4b_t", site);
  Registers& registers = running->registers;
  if (config.isSetFMatrix) set_image(window.l1H, window.l1W, window.padList, FmatrixMode::FMATRIX_LEFT, site);
  if (registers.image_repeats == 0) return running->issue_scalar(call);
  if (registers.image_repeats > 1) debug::not_modelled("The 3D LoadData with several repeats", site);
  if (config.isSetPadding) registers.load_padding = padding;
  const auto& image = registers.images[window.fMatrixCtrl];
  if (!image) fault(Fault::Uninitialized, site, "LoadData has no image size\nCall SetFmatrix first.");

  ImageLoad load = {locate_l0(call, dst, Memory::L1), locate(call, "src", src, Memory::L1, kBlock), window,
                    bits / 8};
  ImageWindow& w = load.w;
  w.l1H = image->height, w.l1W = image->width;
  std::copy_n(image->pads, 4, w.padList);
  require_filter(call, w, load.per_block());
  load.padding = registers.load_padding;
  if ((load.boundary = registers.image_boundary)) {
    require_range(call, "a boundary", load.boundary, std::max(1024u, load.src.address + 1),
                  machine.capacity[int(Memory::L1)]);
  }
  load.transposes = w.enTranspose || load.dst.memory == Memory::L0B;
  if (load.transposes && bits == 8)
    unsupported_type({"transposing 3D LoadData", site}, dst.type, "types of 16 and 32 bits");
  load.filter_w = w.filterW + 256 * w.filterSizeW, load.filter_h = w.filterH + 256 * w.filterSizeH;
  const int64_t spare_w =
      w.l1W + w.padList[0] + w.padList[1] - int64_t(w.dilationFilterW) * (load.filter_w - 1) - 1;
  const int64_t spare_h =
      w.l1H + w.padList[2] + w.padList[3] - int64_t(w.dilationFilterH) * (load.filter_h - 1) - 1;
  if (spare_w < 0 || spare_h < 0)
    fault(Fault::Range, site, "The filter of LoadData is larger than its padded image");
  load.out_w = spare_w / w.strideW + 1, load.out_h = spare_h / w.strideH + 1;
  require_window(call, load);
  load.padded_rows = round_up(w.mExtension, load.dst.memory == Memory::L0B ? load.per_block() : 16);
  load.padded_columns = round_up(w.kExtension, load.transposes ? 16 : load.per_block());
  require_inside(call, load.dst, load.bytes());
  require_inside(call, load.src, load.size);

  timing::Instruction instruction = copy_instruction(PIPE_MTE1, dst.type, load.bytes() / kFractal, kFractal);
  instruction.traits = timing::kImage;
  instruction.image_stride = w.strideW, instruction.image_width = std::min<uint32_t>(load.out_w, UINT16_MAX);
  instruction.dst = load.dst.timed(kFractal), instruction.src[0] = load.src.timed(kFractal);
  running->issue(call, instruction, load);
}

}  // namespace halo
