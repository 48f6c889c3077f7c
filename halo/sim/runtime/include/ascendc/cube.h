// Loads into L0A and L0B, Mmad and Fixpipe.
#pragma once

#include "tensor.h"

namespace AscendC {

template <class T>
HALO_CALL void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& p,
                        HALO_SITE) {
  halo::cube::load(dst.halo_view, src.halo_view, p, site);
}
template <class T>
HALO_CALL void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const LoadData2DParams& p,
                        HALO_SITE) {
  halo::cube::load(dst.halo_view, src.halo_pointer, p, site);
}
template <class T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG, class U = T,
          std::enable_if_t<std::is_same_v<T, U>, bool> = true>
HALO_CALL void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<U>& p,
                        HALO_SITE) {
  halo::cube::load_image(dst.halo_view, src.halo_view, p, halo::bits_of(p.padValue), config, site);
}
template <class T>
HALO_CALL void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2Pro& p,
                        HALO_SITE) {
  const auto window = [&](int field) { return uint16_t(p.extConfig >> 16 * field); };
  const auto filter = [&](int field) { return uint8_t(p.filterConfig >> 8 * field); };
  // clang-format off
  const halo::ImageWindow unpacked = {
      {}, 0, 0, p.channelSize, window(0), window(1), window(2), window(3),
      filter(0), filter(1), filter(2), filter(3), filter(4), filter(5),
      p.enTranspose, p.enSmallK, p.filterSizeW, p.filterSizeH, p.fMatrixCtrl};
  // clang-format on
  halo::cube::load_image(dst.halo_view, src.halo_view, unpacked, 0, {false, false}, site);
}
template <class T = int8_t, class U = uint8_t,
          std::enable_if_t<std::is_same_v<T, int8_t> && std::is_same_v<U, uint8_t>, bool> = true>
HALO_CALL void LoadDataWithSparse(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                  const LocalTensor<U>& indices, const LoadData2DParams& p, HALO_SITE) {
  halo::cube::load_sparse(dst.halo_view, src.halo_view, indices.halo_view, p, site);
}
HALO_INLINE void SetLoadDataBoundary(uint32_t bytes, HALO_SITE) {
  halo::scalar::set_register("SetLoadDataBoundary", halo::Register::ImageBoundary, bytes, site);
}
HALO_INLINE void SetLoadDataRepeat(const LoadDataRepeatParam& p, HALO_SITE) {
  halo::scalar::set_register("SetLoadDataRepeat", halo::Register::ImageRepeats, p.repeatTime, site);
}
template <class T>
HALO_CALL void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                     const LoadData2dTransposeParams& p, HALO_SITE) {
  halo::cube::load_transposed(dst.halo_view, src.halo_view, p, site);
}
HALO_INLINE void SetFmatrix(int64_t height, int64_t width, const uint8_t pads[4], FmatrixMode mode,
                            HALO_SITE) {
  halo::cube::set_image(height, width, pads, mode, site);
}
template <class T>
HALO_CALL void SetLoadDataPaddingValue(T value, HALO_SITE) {
  halo::scalar::set_register("SetLoadDataPaddingValue", halo::Register::LoadPadding, halo::bits_of(value),
                             site);
}

template <class T, class U = T, std::enable_if_t<std::is_same_v<T, U>, bool> = true>
HALO_CALL void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<U>& p, HALO_SITE) {
  halo::cube::fill(dst.halo_view, p.repeatTimes, p.blockNum, p.dstGap, halo::bits_of(p.initValue), site);
}
template <class T, class U = T>
HALO_INLINE void Fill(const LocalTensor<T>& dst, const InitConstValueParams<U>& p, HALO_SITE) {
  InitConstValue(dst, p, site);
}

template <class C, class A, class B>
HALO_CALL void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
                    const MmadParams& p, HALO_SITE) {
  halo::cube::mmad(c.halo_view, a.halo_view, b.halo_view, nullptr, p, false, site);
}
template <class C, class A, class B, class Bias>
HALO_CALL void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
                    const LocalTensor<Bias>& bias, const MmadParams& p, HALO_SITE) {
  halo::cube::mmad(c.halo_view, a.halo_view, b.halo_view, &bias.halo_view, p, false, site);
}
template <class C = int32_t, class A = int8_t,
          std::enable_if_t<std::is_same_v<C, int32_t> && std::is_same_v<A, int8_t>, bool> = true>
HALO_CALL void MmadWithSparse(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<A>& b,
                              const MmadParams& p, HALO_SITE) {
  halo::cube::mmad(c.halo_view, a.halo_view, b.halo_view, nullptr, p, true, site);
}
HALO_INLINE void SetHF32Mode(bool on, HALO_SITE) {
  halo::scalar::set_register("SetHF32Mode", halo::Register::Hf32, on, site);
}
HALO_INLINE void SetHF32TransMode(bool towardZero, HALO_SITE) {
  halo::scalar::set_register("SetHF32TransMode", halo::Register::Hf32Rounding, towardZero, site);
}
HALO_INLINE void SetHF32Mode(HF32Mode mode, HALO_SITE) { SetHF32Mode(mode == HF32Mode::ENABLE, site); }
HALO_INLINE void SetHF32TransMode(HF32TransMode mode, HALO_SITE) {
  SetHF32TransMode(mode == HF32TransMode::NEAREST_ZERO, site);
}
// The order in which Mmad fills L0C changes no value.
HALO_INLINE void SetMMLayoutTransform(bool rowsFirst, HALO_SITE) {
  halo::scalar::set_register("SetMMLayoutTransform", halo::Register::Other, rowsFirst, site);
}
HALO_INLINE void SetMMRowMajor(HALO_SITE) { SetMMLayoutTransform(true, site); }
HALO_INLINE void SetMMColumnMajor(HALO_SITE) { SetMMLayoutTransform(false, site); }

template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>
HALO_CALL void Fixpipe(const GlobalTensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& p,
                       HALO_SITE) {
  halo::cube::fixpipe(&dst.halo_pointer, nullptr, src.halo_view, nullptr, config.format, p, site);
}
template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>
HALO_CALL void Fixpipe(const LocalTensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& p,
                       HALO_SITE) {
  halo::cube::fixpipe(nullptr, &dst.halo_view, src.halo_view, nullptr, config.format, p, site);
}
template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>
HALO_CALL void Fixpipe(const GlobalTensor<T>& dst, const LocalTensor<U>& src,
                       const LocalTensor<uint64_t>& scales, const FixpipeParamsV220& p, HALO_SITE) {
  halo::cube::fixpipe(&dst.halo_pointer, nullptr, src.halo_view, &scales.halo_view, config.format, p, site);
}
template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>
HALO_CALL void Fixpipe(const LocalTensor<T>& dst, const LocalTensor<U>& src,
                       const LocalTensor<uint64_t>& scales, const FixpipeParamsV220& p, HALO_SITE) {
  halo::cube::fixpipe(nullptr, &dst.halo_view, src.halo_view, &scales.halo_view, config.format, p, site);
}

// Fixpipe under another name, with its scales and its batch in the registers that the calls below set.
template <class T, class U>
HALO_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& p,
                        HALO_SITE) {
  halo::cube::copy_out(&dst.halo_pointer, nullptr, src.halo_view, p, site);
}
template <class T, class U>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& p,
                        HALO_SITE) {
  halo::cube::copy_out(nullptr, &dst.halo_view, src.halo_view, p, site);
}
template <class T, bool setRelu = false>
HALO_CALL void SetFixPipeConfig(const LocalTensor<T>& scales, bool isUnitFlag = false, HALO_SITE) {
  if (setRelu) halo::debug::not_modelled("SetFixPipeConfig with setRelu", site);
  halo::cube::set_scales(scales.halo_view, isUnitFlag, site);
}
HALO_INLINE void SetFixpipePreQuantFlag(uint64_t scale, HALO_SITE) {
  halo::scalar::set_register("SetFixpipePreQuantFlag", halo::Register::QuantScale, scale, site);
}
HALO_INLINE void SetFixpipeNz2ndFlag(uint16_t matrices, uint16_t srcPitch, uint16_t dstPitch, HALO_SITE) {
  const uint64_t packed = matrices | uint64_t(srcPitch) << 16 | uint64_t(dstPitch) << 32;
  halo::scalar::set_register("SetFixpipeNz2ndFlag", halo::Register::Nz2Nd, packed, site);
}

}  // namespace AscendC
