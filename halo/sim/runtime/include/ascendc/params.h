// The parameter structs. They have constructors, as the vendor's do, so braces follow the constructor's
// order, need every argument and refuse a wider variable.
#pragma once

#include "types.h"

// The vendor's constructors are not constexpr, so no constexpr struct may compile here either.
#define HALO_DEFAULT(Struct) \
  HALO_INLINE Struct() {}

namespace AscendC {

struct DataCopyParams {
  HALO_DEFAULT(DataCopyParams)
  HALO_INLINE DataCopyParams(uint16_t count, uint16_t length, uint16_t src, uint16_t dst)
      : blockCount(count), blockLen(length), srcStride(src), dstStride(dst) {}
  uint16_t blockCount = 1, blockLen = 0;
  union {
    uint16_t srcStride = 0;
    uint16_t srcGap;
  };
  union {
    uint16_t dstStride = 0;
    uint16_t dstGap;
  };
};

struct DataCopyExtParams {
  HALO_DEFAULT(DataCopyExtParams)
  HALO_INLINE DataCopyExtParams(uint16_t count, uint32_t length, uint32_t src, uint32_t dst,
                                uint32_t reserved)
      : blockCount(count), blockLen(length), srcStride(src), dstStride(dst), rsv(reserved) {}
  uint16_t blockCount = 1;
  uint32_t blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;
};

// A2 has none of the paths that these fields steer.
enum class BlockMode : uint8_t {
  BLOCK_MODE_NORMAL,
  BLOCK_MODE_MATRIX,
  BLOCK_MODE_VECTOR,
  BLOCK_MODE_SMALL_CHANNEL,
  BLOCK_MODE_DEPTHWISE
};
struct DataCopyEnhancedParams {
  HALO_DEFAULT(DataCopyEnhancedParams)
  BlockMode blockMode = BlockMode::BLOCK_MODE_NORMAL;
  uint64_t deqValue = 0, padValue = 0, deqTensorAddr = 0;
  uint8_t sidStoreMode = 0;
  bool isRelu = false;
  pad_t padMode = PAD_NONE;
};

struct SliceInfo {
  HALO_DEFAULT(SliceInfo)
  HALO_INLINE SliceInfo(uint32_t first, uint32_t last, uint32_t gap, uint32_t blocks, uint32_t size = 0)
      : startIndex(first), endIndex(last), stride(gap), burstLen(blocks), shapeValue(size) {}
  uint32_t startIndex = 0, endIndex = 31, stride = 0, burstLen = 32, shapeValue = 0;
};

struct DataCopyPadParams {
  HALO_DEFAULT(DataCopyPadParams)
  HALO_INLINE DataCopyPadParams(bool pad, uint8_t left, uint8_t right, uint64_t value)
      : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}
  bool isPad = false;
  uint8_t leftPadding = 0, rightPadding = 0;
  uint64_t paddingValue = 0;
};

template <class T>
struct DataCopyPadExtParams {
  HALO_DEFAULT(DataCopyPadExtParams)
  HALO_INLINE DataCopyPadExtParams(bool pad, uint8_t left, uint8_t right, T value)
      : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}
  bool isPad = false;
  uint8_t leftPadding = 0, rightPadding = 0;
  T paddingValue{};
};

struct Nd2NzParams {
  HALO_DEFAULT(Nd2NzParams)
  HALO_INLINE Nd2NzParams(uint16_t matrices, uint16_t rows, uint16_t columns, uint16_t srcMatrix,
                          uint16_t srcRow, uint16_t dstGroup, uint16_t dstRow, uint16_t dstMatrix)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(srcMatrix),
        srcDValue(srcRow),
        dstNzC0Stride(dstGroup),
        dstNzNStride(dstRow),
        dstNzMatrixStride(dstMatrix) {}
  uint16_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
  uint16_t dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
};

struct Nz2NdParamsFull {
  HALO_DEFAULT(Nz2NdParamsFull)
  HALO_INLINE Nz2NdParamsFull(uint16_t matrices, uint16_t rows, uint16_t columns, uint16_t srcMatrix,
                              uint16_t srcGroup, uint16_t dstRow, uint16_t dstMatrix)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(srcMatrix),
        srcNStride(srcGroup),
        dstDStride(dstRow),
        dstNdMatrixStride(dstMatrix) {}
  uint16_t ndNum = 1, nValue = 0, dValue = 0, srcNdMatrixStride = 1, srcNStride = 0, dstDStride = 0;
  uint16_t dstNdMatrixStride = 1;
};

struct DataCopyCO12DstParams {
  HALO_DEFAULT(DataCopyCO12DstParams)
  HALO_INLINE DataCopyCO12DstParams(uint16_t n, uint16_t m, uint32_t dst, uint16_t src, QuantMode_t quant,
                                    uint8_t relu, bool split, bool toRows)
      : nSize(n),
        mSize(m),
        dstStride(dst),
        srcStride(src),
        quantPre(quant),
        reluPre(relu),
        channelSplit(split),
        nz2ndEn(toRows) {}
  uint16_t nSize = 0, mSize = 0;
  uint32_t dstStride = 0;
  uint16_t srcStride = 0;
  QuantMode_t quantPre = NoQuant;
  uint8_t reluPre = 0, sid = 0, unitFlag = 0, clipReluPre = 0, eltWiseOp = 0;
  bool channelSplit = false, nz2ndEn = false;
};

struct CopyRepeatParams {
  HALO_DEFAULT(CopyRepeatParams)
  HALO_INLINE CopyRepeatParams(uint16_t dstBlock, uint16_t srcBlock, uint16_t dstRepeat, uint16_t srcRepeat)
      : dstStride(dstBlock), srcStride(srcBlock), dstRepeatSize(dstRepeat), srcRepeatSize(srcRepeat) {}
  uint16_t dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8;
};

struct BinaryRepeatParams {
  HALO_DEFAULT(BinaryRepeatParams)
  HALO_INLINE BinaryRepeatParams(uint8_t dstBlock, uint8_t src0Block, uint8_t src1Block, uint8_t dstRepeat,
                                 uint8_t src0Repeat, uint8_t src1Repeat)
      : dstBlkStride(dstBlock),
        src0BlkStride(src0Block),
        src1BlkStride(src1Block),
        dstRepStride(dstRepeat),
        src0RepStride(src0Repeat),
        src1RepStride(src1Repeat) {}
  uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
  uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
  bool repeatStrideMode = false, strideSizeMode = false;
  uint32_t blockNumber = 8;
};

struct UnaryRepeatParams {
  HALO_DEFAULT(UnaryRepeatParams)
  HALO_INLINE UnaryRepeatParams(uint16_t dstBlock, uint16_t srcBlock, uint8_t dstRepeat, uint8_t srcRepeat,
                                bool isHalfBlock = false)
      : dstBlkStride(dstBlock),
        srcBlkStride(srcBlock),
        dstRepStride(dstRepeat),
        srcRepStride(srcRepeat),
        halfBlock(isHalfBlock) {}
  uint16_t dstBlkStride = 1, srcBlkStride = 1;
  uint8_t dstRepStride = 8, srcRepStride = 8;
  bool halfBlock = false, repeatStrideMode = false, strideSizeMode = false;
  uint32_t blockNumber = 8;
};

struct BrcbRepeatParams {
  HALO_DEFAULT(BrcbRepeatParams)
  HALO_INLINE BrcbRepeatParams(uint16_t dstBlock, uint16_t dstRepeat)
      : dstBlkStride(dstBlock), dstRepStride(dstRepeat) {}
  uint16_t dstBlkStride = 1, dstRepStride = 8;
};

struct GatherRepeatParams {
  HALO_DEFAULT(GatherRepeatParams)
  HALO_INLINE GatherRepeatParams(uint8_t dstBlock, uint8_t dstRepeat)
      : dstBlkStride(dstBlock), dstRepStride(dstRepeat) {}
  uint8_t dstBlkStride = 1;
  uint16_t dstRepStride = 8;
};

struct GatherMaskParams {
  HALO_DEFAULT(GatherMaskParams)
  HALO_INLINE GatherMaskParams(uint8_t src0Block, uint16_t repeats, uint16_t src0Repeat, uint8_t src1Repeat)
      : src0BlockStride(src0Block),
        repeatTimes(repeats),
        src0RepeatStride(src0Repeat),
        src1RepeatStride(src1Repeat) {}
  uint8_t src0BlockStride = 1;
  uint16_t repeatTimes = 0, src0RepeatStride = 8;
  uint8_t src1RepeatStride = 8;
};

struct TransDataTo5HDParams {
  constexpr TransDataTo5HDParams() = default;
  HALO_INLINE constexpr TransDataTo5HDParams(bool dstHigh, bool srcHigh, uint8_t repeats, uint16_t dstRepeat,
                                             uint16_t srcRepeat)
      : dstHighHalf(dstHigh),
        srcHighHalf(srcHigh),
        repeatTimes(repeats),
        dstRepStride(dstRepeat),
        srcRepStride(srcRepeat) {}
  bool dstHighHalf = false, srcHighHalf = false;
  uint8_t repeatTimes = 1;
  uint16_t dstRepStride = 0, srcRepStride = 0;
};

enum class TransposeType : uint8_t {
  TRANSPOSE_TYPE_NONE,
  TRANSPOSE_ND2ND_B16 = 10,
  TRANSPOSE_NCHW2NHWC,
  TRANSPOSE_NHWC2NCHW
};
struct TransposeParamsExt {
  constexpr TransposeParamsExt() = default;
  HALO_INLINE constexpr TransposeParamsExt(uint16_t n, uint16_t c, uint16_t h, uint16_t w, TransposeType type)
      : nSize(n), cSize(c), hSize(h), wSize(w), transposeType(type) {}
  uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
  TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

struct VdeqInfo {
  HALO_DEFAULT(VdeqInfo)
  HALO_CALL VdeqInfo(const float scales[16], const int16_t offsets[16], const bool signs[16]) {
    for (int i = 0; i < 16; ++i)
      vdeqScale[i] = scales[i], vdeqOffset[i] = offsets[i], vdeqSignMode[i] = signs[i];
  }
  float vdeqScale[16] = {};
  int16_t vdeqOffset[16] = {};
  bool vdeqSignMode[16] = {};
};

struct MrgSort4Info {
  HALO_DEFAULT(MrgSort4Info)
  HALO_INLINE MrgSort4Info(const uint16_t lengths[4], bool suspends, uint16_t valid, uint16_t repeats)
      : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
        ifExhaustedSuspension(suspends),
        validBit(valid),
        repeatTimes(uint8_t(repeats)) {}
  uint16_t elementLengths[4] = {};
  bool ifExhaustedSuspension = false;
  uint16_t validBit = 0;
  uint8_t repeatTimes = 1;
};

struct LoadData2DParams {
  HALO_DEFAULT(LoadData2DParams)
  HALO_INLINE LoadData2DParams(uint16_t start, uint8_t repeats, uint16_t src, uint8_t id, uint16_t gap,
                               bool transpose, uint8_t mode)
      : startIndex(start),
        srcStride(src),
        dstGap(gap),
        repeatTimes(repeats),
        sid(id),
        addrMode(mode),
        ifTranspose(transpose) {}
  uint16_t startIndex = 0, srcStride = 0, dstGap = 0;
  uint8_t repeatTimes = 0, sid = 0, addrMode = 0;
  bool ifTranspose = false;
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
  HALO_DEFAULT(LoadData2dTransposeParams)
  HALO_INLINE LoadData2dTransposeParams(uint16_t start, uint8_t repeats, uint16_t src, uint16_t gap,
                                        uint16_t fractalGap, uint8_t mode = 0)
      : startIndex(start),
        srcStride(src),
        dstGap(gap),
        dstFracGap(fractalGap),
        repeatTimes(repeats),
        addrMode(mode) {}
  uint16_t startIndex = 0, srcStride = 0, dstGap = 0, dstFracGap = 0;
  uint8_t repeatTimes = 0, addrMode = 0;
};

}  // namespace AscendC

namespace halo {

// The fields of LoadData3DParamsV2 that do not depend on the element type.
struct ImageWindow {
  uint8_t padList[4] = {};
  uint16_t l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
  uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1, dilationFilterH = 1;
  bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
};

}  // namespace halo

namespace AscendC {

template <class T>
struct LoadData3DParamsV2 : halo::ImageWindow {
  HALO_DEFAULT(LoadData3DParamsV2)
  HALO_INLINE LoadData3DParamsV2(const uint8_t pads[4], uint16_t height, uint16_t width, uint16_t channels,
                                 uint16_t k, uint16_t m, uint16_t kStart, uint16_t mStart, uint8_t stepW,
                                 uint8_t stepH, uint8_t sizeW, uint8_t sizeH, uint8_t dilationW,
                                 uint8_t dilationH, bool transpose, bool smallK, T value, bool wide,
                                 bool tall, bool control)
      : ImageWindow{{pads[0], pads[1], pads[2], pads[3]},
                    height,
                    width,
                    channels,
                    k,
                    m,
                    kStart,
                    mStart,
                    stepW,
                    stepH,
                    sizeW,
                    sizeH,
                    dilationW,
                    dilationH,
                    transpose,
                    smallK,
                    wide,
                    tall,
                    control},
        padValue(value) {}
  HALO_INLINE LoadData3DParamsV2(const uint8_t pads[4], uint16_t height, uint16_t width, uint16_t channels,
                                 uint16_t k, uint16_t m, uint16_t kStart, uint16_t mStart, uint8_t stepW,
                                 uint8_t stepH, uint8_t sizeW, uint8_t sizeH, uint8_t dilationW,
                                 uint8_t dilationH, bool transpose, bool smallK, T value)
      : LoadData3DParamsV2(pads, height, width, channels, k, m, kStart, mStart, stepW, stepH, sizeW, sizeH,
                           dilationW, dilationH, transpose, smallK, value, false, false, false) {}
  T padValue{};
};

// The window as four fields of 16 bits, and the filter as six of 8, each in the order of LoadData3DParamsV2.
struct LoadData3DParamsV2Pro {
  HALO_DEFAULT(LoadData3DParamsV2Pro)
  HALO_INLINE LoadData3DParamsV2Pro(uint16_t channels, bool transpose, bool smallK, bool wide, bool tall,
                                    bool control, uint64_t window, uint64_t filter)
      : channelSize(channels),
        enTranspose(transpose),
        enSmallK(smallK),
        filterSizeW(wide),
        filterSizeH(tall),
        fMatrixCtrl(control),
        extConfig(window),
        filterConfig(filter) {}
  uint16_t channelSize = 0;
  bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
  uint64_t extConfig = 0, filterConfig = 0x010101010101;
};

struct LoadDataRepeatParam {
  HALO_DEFAULT(LoadDataRepeatParam)
  HALO_INLINE LoadDataRepeatParam(uint16_t stride, uint8_t repeats, uint8_t mode)
      : repeatStride(stride), repeatTime(repeats), repeatMode(mode) {}
  uint16_t repeatStride = 0;
  uint8_t repeatTime = 1, repeatMode = 0;
};

struct IsResetLoad3dConfig {
  constexpr IsResetLoad3dConfig(bool image, bool padding) : isSetFMatrix(image), isSetPadding(padding) {}
  bool isSetFMatrix, isSetPadding;
};
inline constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG = {true, true};
enum class FmatrixMode : uint8_t { FMATRIX_LEFT, FMATRIX_RIGHT };

template <class T>
struct InitConstValueParams {
  HALO_DEFAULT(InitConstValueParams)
  HALO_INLINE InitConstValueParams(uint16_t repeats, uint16_t blocks, uint16_t gap, T value)
      : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}
  HALO_INLINE InitConstValueParams(uint16_t repeats, T value) : repeatTimes(repeats), initValue(value) {}
  uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
  T initValue{};
};

struct MmadParams {
  HALO_DEFAULT(MmadParams)
  HALO_INLINE MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, uint8_t unit, bool source,
                         bool init)
      : m(rows), n(columns), k(depth), unitFlag(unit), cmatrixSource(source), cmatrixInitVal(init) {}
  HALO_INLINE MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, bool bias, int32_t offset,
                         bool sparse, bool winogradA, bool winogradB)
      : m(rows),
        n(columns),
        k(depth),
        isBias(bias),
        enSsparse(sparse),
        enWinogradA(winogradA),
        enWinogradB(winogradB),
        fmOffset(offset) {}
  uint16_t m = 0, n = 0, k = 0;
  uint8_t unitFlag = 0;
  bool cmatrixSource = false, cmatrixInitVal = true, kDirectionAlign = false;
  bool isBias = false, enSsparse = false, enWinogradA = false, enWinogradB = false;
  int32_t fmOffset = 0;
};

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR };
struct FixpipeConfig {
  CO2Layout format;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ}, CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};

struct FixpipeParamsV220 {
  HALO_DEFAULT(FixpipeParamsV220)
  HALO_INLINE FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t src, uint32_t dst, bool relu)
      : nSize(n), mSize(m), srcStride(src), dstStride(dst), reluEn(relu) {}
  HALO_INLINE FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t src, uint32_t dst, bool relu,
                                QuantMode_t quant, int64_t scale, uint16_t matrices, uint16_t srcMatrix,
                                uint16_t dstMatrix, uint8_t unit, bool split = false)
      : nSize(n),
        mSize(m),
        srcStride(src),
        dstStride(dst),
        reluEn(relu),
        quantPre(quant),
        deqScalar(scale),
        ndNum(matrices),
        srcNdStride(srcMatrix),
        dstNdStride(dstMatrix),
        unitFlag(unit),
        isChannelSplit(split) {}
  uint16_t nSize = 0, mSize = 0, srcStride = 0;
  uint32_t dstStride = 0;
  bool reluEn = false;
  QuantMode_t quantPre = NoQuant;
  uint64_t deqScalar = 0;
  uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
  uint8_t unitFlag = 0;
  bool isChannelSplit = false;
};

struct ShapeInfo {
  HALO_DEFAULT(ShapeInfo)
  HALO_CALL ShapeInfo(uint8_t rank, const uint32_t sizes[], uint8_t originalRank,
                      const uint32_t originalSizes[], DataFormat format)
      : shapeDim(rank), originalShapeDim(originalRank), dataFormat(format) {
    for (int i = 0; i < rank && i < 8; ++i) shape[i] = sizes[i];
    for (int i = 0; i < originalRank && i < 8; ++i) originalShape[i] = originalSizes[i];
  }
  HALO_INLINE ShapeInfo(uint8_t rank, const uint32_t sizes[], DataFormat format = DataFormat::ND)
      : ShapeInfo(rank, sizes, rank, sizes, format) {}
  uint8_t shapeDim = 0, originalShapeDim = 0;
  DataFormat dataFormat = DataFormat::ND;
  uint32_t shape[8] = {}, originalShape[8] = {};
};

HALO_CALL int GetShapeSize(const ShapeInfo& info) {
  int size = info.shapeDim > 0;
  for (int i = 0; i < info.shapeDim; ++i) size *= info.shape[i];
  return size;
}

}  // namespace AscendC

#undef HALO_DEFAULT
