// What the scalar unit does by itself: facts about the launch, conversions, bit counts and the data cache.
#pragma once

#include "tensor.h"

// The compiler's own scalar functions.
HALO_INLINE int64_t get_block_num() { return halo::scalar::ask(halo::CoreFact::BlockNum); }
HALO_INLINE int64_t get_subblockid() { return halo::scalar::ask(halo::CoreFact::SubBlockIdx); }
HALO_INLINE int64_t get_subblockdim() { return halo::scalar::ask(halo::CoreFact::SubBlockNum); }
HALO_INLINE int64_t get_block_idx() {
  return halo::scalar::ask(halo::CoreFact::BlockIdx) / get_subblockdim();
}
namespace halo {
template <int64_t (*read)()>
struct BuiltinVariable {
  HALO_INLINE operator int64_t() const { return read(); }
};
}  // namespace halo
constexpr halo::BuiltinVariable<get_block_idx> block_idx;
constexpr halo::BuiltinVariable<get_block_num> block_num;
template <class T, std::enable_if_t<std::is_same_v<T, float>, int> = 0>
HALO_INLINE T sqrt(T value) {
  return __builtin_sqrtf(value);
}

namespace AscendC {

HALO_INLINE int64_t GetBlockIdx() { return halo::scalar::ask(halo::CoreFact::BlockIdx); }
HALO_INLINE int64_t GetBlockNum() { return get_block_num(); }
HALO_INLINE int64_t GetSubBlockIdx() { return get_subblockid(); }
HALO_INLINE int64_t GetSubBlockNum() { return get_subblockdim(); }
HALO_INLINE int64_t GetTaskRation() { return halo::scalar::ask(halo::CoreFact::TaskRatio); }
HALO_INLINE int64_t GetTaskRatio() { return GetTaskRation(); }
HALO_INLINE int64_t GetSystemCycle() { return halo::scalar::ask(halo::CoreFact::Cycle); }
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
HALO_INLINE void InitSocState() { halo::scalar::reset_state(); }

HALO_INLINE uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace + RESERVED_WORKSPACE; }
HALO_INLINE void SetSysWorkspace(uint8_t* workspace) {
  halo::scalar::system_workspace() = uint64_t(workspace);
}

// Templates, so that a kernel's own function of the same name comes first.
template <class = void>
HALO_INLINE constexpr int32_t DivCeil(int32_t a, int32_t b) {
  return (a + b - 1) / b;
}
template <class = void>
HALO_INLINE constexpr int32_t CeilDivision(int32_t a, int32_t b) {
  return b == 0 ? 0 : (a + b - 1) / b;
}
template <class = void>
HALO_INLINE constexpr uint32_t Ceil(uint32_t a, uint32_t b) {
  return (a + b - 1) / b;
}
template <class T, class... Rest>
HALO_CALL void Ceil(const LocalTensor<T>&, halo::OperandOf<LocalTensor<T>> src, Rest...) {
  halo::debug::not_modelled("Ceil of a tensor, which is library code", src.site);
}
template <class = void>
HALO_INLINE constexpr uint32_t AlignUp(uint32_t a, uint32_t b) {
  return (a + b - 1) / b * b;
}

template <class From, class To, RoundMode mode>
HALO_CALL To ScalarCast(From value, HALO_SITE) {
  const uint64_t bits =
      halo::scalar::convert(halo::kType<To>, halo::kType<From>, halo::bits_of(value), mode, site);
  To result;
  __builtin_memcpy(static_cast<void*>(&result), &bits, sizeof(To));
  return result;
}
HALO_INLINE float ToFloat(const bfloat16_t& value) {
  return __builtin_bit_cast(float, uint32_t(value.halo_bits) << 16);
}
// Rounds, as CANN does from 8.5 on.
HALO_CALL bfloat16_t ToBfloat16(const float& value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value);
  return __builtin_bit_cast(bfloat16_t,
                            uint16_t(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16));
}

template <int bit>
HALO_CALL int64_t ScalarGetCountOfValue(uint64_t value) {
  return __builtin_popcountll(bit ? value : ~value);
}
template <int bit>
HALO_CALL int64_t ScalarGetSFFValue(uint64_t value) {
  return __builtin_ffsll(bit ? value : ~value) - 1;
}
HALO_CALL int64_t ScalarCountLeadingZero(uint64_t value) { return value ? __builtin_clzll(value) : 64; }
HALO_CALL int64_t CountBitsCntSameAsSignBit(int64_t value) {
  return value == 0 || value == -1 ? -1 : __builtin_clrsbll(value);
}

// The names that these have from CANN 9.0 on.
template <class From, class To, RoundMode mode>
HALO_INLINE To Cast(From value, HALO_SITE) {
  return ScalarCast<From, To, mode>(value, site);
}
HALO_INLINE float Cast(const bfloat16_t& value) { return ToFloat(value); }
HALO_INLINE bfloat16_t Cast(const float& value) { return ToBfloat16(value); }
template <int bit>
HALO_INLINE int64_t GetBitCount(uint64_t value) {
  return ScalarGetCountOfValue<bit>(value);
}
template <int bit>
HALO_INLINE int64_t GetSFFValue(uint64_t value) {
  return ScalarGetSFFValue<bit>(value);
}
HALO_INLINE int64_t CountLeadingZero(uint64_t value) { return ScalarCountLeadingZero(value); }

template <class T, CacheLine lines, DcciDst = DcciDst::CACHELINE_ALL>
HALO_CALL void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, HALO_SITE) {
  halo::scalar::flush_cache(tensor.halo_pointer.address, lines == CacheLine::ENTIRE_DATA_CACHE, site);
}
template <class T>
HALO_CALL T ReadGmByPassDCache(T* address, HALO_SITE) {
  T value;
  halo::scalar::load(uint64_t(address), &value, sizeof(T), false, site);
  return value;
}
template <class T>
HALO_CALL void WriteGmByPassDCache(T* address, T value, HALO_SITE) {
  halo::scalar::store(uint64_t(address), &value, sizeof(T), false, site);
}

// Hints to the caches, the profiler and the fusion of launches. They cost a call, and change nothing.
#define HALO_HINT(name) halo::scalar::set_register(#name, halo::Register::Other, 0, site)
HALO_INLINE void ICachePreLoad(int64_t, HALO_SITE) { HALO_HINT(ICachePreLoad); }
HALO_INLINE int64_t GetICachePreloadStatus(HALO_SITE) { return HALO_HINT(GetICachePreloadStatus), 0; }
template <class T>
HALO_INLINE void DataCachePreload(const GlobalTensor<uint64_t>&, T, HALO_SITE) {
  HALO_HINT(DataCachePreload);
}
HALO_INLINE void MetricsProfStart(HALO_SITE) { HALO_HINT(MetricsProfStart); }
HALO_INLINE void MetricsProfStop(HALO_SITE) { HALO_HINT(MetricsProfStop); }
HALO_INLINE void PrintTimeStamp(uint32_t, HALO_SITE) { HALO_HINT(PrintTimeStamp); }
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_FIX>
HALO_INLINE void SetNextTaskStart(HALO_SITE) {
  HALO_HINT(SetNextTaskStart);
}
HALO_INLINE void WaitPreTaskEnd(HALO_SITE) { HALO_HINT(WaitPreTaskEnd); }
#undef HALO_HINT

}  // namespace AscendC

HALO_INLINE uint8_t* GetSysWorkSpacePtr() {
  return reinterpret_cast<uint8_t*>(halo::scalar::system_workspace());
}
