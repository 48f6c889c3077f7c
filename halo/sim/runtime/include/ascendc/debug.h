// printf, DumpTensor and assertions.
#pragma once

#include "tensor.h"

namespace halo {

template <class T>
HALO_INLINE Printable printable(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return {Printable::Address, uint64_t(value)};
  } else if constexpr (kType<T> == Type::BF16) {
    return {Printable::Real, uint64_t(value.halo_bits) << 16};
  } else if constexpr (kType<T> == Type::F16 || kType<T> == Type::F32) {
    return {Printable::Real, bits_of(float(value))};
  } else {
    static_assert(kType<T> != Type::F64, "printf cannot take a double");
    return {std::is_unsigned_v<T> ? Printable::Unsigned : Printable::Signed, uint64_t(value)};
  }
}

}  // namespace halo

namespace AscendC {

template <class... Arguments>
HALO_CALL void printf(const char* format, Arguments... arguments) {
  const halo::Printable values[] = {halo::printable(arguments)..., {}};
  halo::debug::print(format, values, sizeof...(Arguments));
}
template <class... Arguments>
HALO_INLINE void PRINTF(const char* format, Arguments... arguments) {
  AscendC::printf(format, arguments...);
}

template <class T>
HALO_CALL void DumpTensor(const LocalTensor<T>& tensor, uint32_t label, uint32_t count, HALO_SITE) {
  halo::debug::dump(&tensor.halo_view, nullptr, label, count, nullptr, site);
}
template <class T>
HALO_CALL void DumpTensor(const GlobalTensor<T>& tensor, uint32_t label, uint32_t count, HALO_SITE) {
  halo::debug::dump(nullptr, &tensor.halo_pointer, label, count, nullptr, site);
}
template <class T>
HALO_CALL void DumpTensor(const LocalTensor<T>& tensor, uint32_t label, uint32_t count,
                          const ShapeInfo& shape, HALO_SITE) {
  halo::debug::dump(&tensor.halo_view, nullptr, label, count, &shape, site);
}
template <class T>
HALO_CALL void DumpTensor(const GlobalTensor<T>& tensor, uint32_t label, uint32_t count,
                          const ShapeInfo& shape, HALO_SITE) {
  halo::debug::dump(nullptr, &tensor.halo_pointer, label, count, &shape, site);
}
template <class Tensor>
HALO_INLINE void DumpAccChkPoint(const Tensor& tensor, uint32_t label, uint32_t offset, uint32_t count,
                                 HALO_SITE) {
  DumpTensor(tensor[offset], label, count, site);
}

HALO_INLINE void Trap(HALO_SITE) { halo::debug::trap("The kernel called Trap()", site); }

}  // namespace AscendC

using AscendC::PRINTF;
using AscendC::printf;

// The vendor's release build drops ASSERT; here a false one stops the kernel, as it does on their CPU model.
#define HALO_ASSERT(condition, ...)                                                     \
  do {                                                                                  \
    if (!(condition)) {                                                                 \
      __VA_ARGS__;                                                                      \
      ::halo::debug::trap("The assertion " #condition " failed", ::halo::Site::here()); \
    }                                                                                   \
  } while (false)
#define ASSERT(condition) HALO_ASSERT(condition, )
#define ASCENDC_ASSERT(condition, ...) HALO_ASSERT(condition, __VA_ARGS__)
#define ascendc_assert(condition, ...) HALO_ASSERT(condition, __VA_OPT__(::AscendC::printf(__VA_ARGS__)))
#ifndef assert
#define assert ascendc_assert
#endif
#define KERNEL_LOG(level, ...) ::AscendC::printf(__VA_ARGS__)
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
