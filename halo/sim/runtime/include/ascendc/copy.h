// DataCopy and DataCopyPad, and the registers that change what they do.
#pragma once

#include "tensor.h"

namespace AscendC {

template <class T>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, int64_t count, HALO_SITE) {
  halo::copy::in(dst.halo_view, src.halo_pointer, nullptr, count, site);
}
template <class T>
HALO_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, int64_t count, HALO_SITE) {
  halo::copy::out(dst.halo_pointer, src.halo_view, nullptr, count, site);
}
template <class T>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count, HALO_SITE) {
  halo::copy::within(dst.halo_view, src.halo_view, nullptr, count, site);
}

template <class T>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& p,
                        HALO_SITE) {
  halo::copy::in(dst.halo_view, src.halo_pointer, &p, -1, site);
}
template <class T>
HALO_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& p,
                        HALO_SITE) {
  halo::copy::out(dst.halo_pointer, src.halo_view, &p, -1, site);
}
template <class T, class U = T>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyParams& p,
                        HALO_SITE) {
  halo::copy::within(dst.halo_view, src.halo_view, &p, -1, site);
}

template <class Dst, class Src>
HALO_INLINE void DataCopy(const Dst& dst, const Src& src, const DataCopyParams& p,
                          const DataCopyEnhancedParams&, HALO_SITE) {
  DataCopy(dst, src, p, site);
}

template <class T>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& p,
                        HALO_SITE) {
  halo::copy::to_fractals(dst.halo_view, src.halo_pointer, p, site);
}
template <class T>
HALO_CALL void DataCopy(const LocalTensor<T>&, const LocalTensor<T>&, const Nd2NzParams&, HALO_SITE) {
  halo::debug::not_modelled("DataCopy from UB to L1, which the vendor's library sends through GM", site);
}
template <class T>
HALO_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Nz2NdParamsFull& p,
                        HALO_SITE) {
  halo::copy::from_fractals(dst.halo_pointer, src.halo_view, p, site);
}

template <class T>
HALO_CALL void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& p,
                           const DataCopyPadExtParams<T>& pad, HALO_SITE) {
  halo::copy::padded_in(dst.halo_view, src.halo_pointer, p,
                        {pad.isPad, pad.leftPadding, pad.rightPadding, halo::bits_of(pad.paddingValue)},
                        site);
}
template <class T>
HALO_CALL void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& p,
                           const DataCopyPadParams& pad, HALO_SITE) {
  halo::copy::padded_in(dst.halo_view, src.halo_pointer,
                        {p.blockCount, p.blockLen, p.srcStride, p.dstStride, 0}, pad, site);
}
template <class T>
HALO_CALL void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& p,
                           HALO_SITE) {
  halo::copy::padded_out(dst.halo_pointer, src.halo_view, p, site);
}
template <class T>
HALO_CALL void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& p,
                           HALO_SITE) {
  halo::copy::padded_out(dst.halo_pointer, src.halo_view,
                         {p.blockCount, p.blockLen, p.srcStride, p.dstStride, 0}, site);
}
template <class T>
HALO_CALL void DataCopyPad(const LocalTensor<T>&, const LocalTensor<T>&, const DataCopyExtParams&,
                           const Nd2NzParams&, HALO_SITE) {
  halo::debug::not_modelled("DataCopyPad from UB to L1, which the vendor's library sends through GM", site);
}
template <class T, TPosition = TPosition::MAX>
HALO_CALL void SetPadValue(T value, HALO_SITE) {
  halo::scalar::set_register("SetPadValue", halo::Register::CopyPadding, halo::bits_of(value), site);
}

template <class T>
HALO_CALL void SetAtomicAdd(HALO_SITE) {
  halo::scalar::set_atomic("SetAtomicAdd", halo::Atomic::Add, halo::kType<T>, site);
}
template <class T>
HALO_CALL void SetAtomicMax(HALO_SITE) {
  halo::scalar::set_atomic("SetAtomicMax", halo::Atomic::Max, halo::kType<T>, site);
}
template <class T>
HALO_CALL void SetAtomicMin(HALO_SITE) {
  halo::scalar::set_atomic("SetAtomicMin", halo::Atomic::Min, halo::kType<T>, site);
}
template <class T>
HALO_CALL void SetAtomicType(HALO_SITE) {
  halo::scalar::set_atomic_type(halo::kType<T>, site);
}
HALO_INLINE void SetAtomicNone(HALO_SITE) {
  halo::scalar::set_atomic("SetAtomicNone", halo::Atomic::None, halo::Type::F32, site);
}
HALO_INLINE void DisableDmaAtomic(HALO_SITE) { SetAtomicNone(site); }

}  // namespace AscendC
