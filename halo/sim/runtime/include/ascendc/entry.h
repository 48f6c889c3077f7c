// The words that the vendor's compiler adds to C++, and how the engine finds and calls an entry.
#pragma once

#include "engine_calls.h"

#define __CCE_AICORE__ 220
#define __NPU_ARCH__ 2201
#define __global__ __attribute__((noinline))
#define __aicore__
#define __host__
#define __host_aicore__
#define __vector__
#define __cube__
#define __mix__(cubes, vectors)
#define __schedmode__(mode)
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __forceinline__ inline
#define GM_ADDR __gm__ uint8_t*

#ifdef __DAV_C220_CUBE__
constexpr int32_t g_coreType = AscendC::AIC;
#else
constexpr int32_t g_coreType = AscendC::AIV;
#endif
#define ASCEND_IS_AIC constexpr(g_coreType == AscendC::AIC)
#define ASCEND_IS_AIV constexpr(g_coreType == AscendC::AIV)
#define ASCEND_IS_NOT_AIC constexpr(g_coreType != AscendC::AIC)
#define ASCEND_IS_NOT_AIV constexpr(g_coreType != AscendC::AIV)

// The driver reads the task type from the name of this variable, which holds the entry's name too.
#define HALO_TASK_TYPE(key, type) [[gnu::used]] static const KernelMetaType halo_task_##key##_##type = type
#define KERNEL_TASK_TYPE_DEFAULT(type) HALO_TASK_TYPE(default, type)
#define KERNEL_TASK_TYPE(key, type) HALO_TASK_TYPE(key, type)

// The driver puts one of these after the source for each entry that it launches.
#define HALO_ENTRY(number, ...)                                                   \
  extern "C" [[gnu::used]] const ::halo::Entry halo_entry_##number HALO_VISIBLE = \
      ::halo::EntryOf<&__VA_ARGS__>::description;
#ifdef __clang__
#define HALO_VISIBLE
#else
#define HALO_VISIBLE __attribute__((externally_visible))
#endif

namespace halo {

template <class T>
constexpr Parameter parameter() {
  static_assert(std::is_trivially_copyable_v<T>, "an entry takes pointers, numbers and plain structs only");
  return {std::is_pointer_v<T> ? Parameter::Address : Parameter::Value, kType<T>, sizeof(T)};
}

template <auto entry, class Signature = decltype(entry)>
struct EntryOf {
  static_assert(sizeof(Signature) == 0, "an entry must be a function that returns void");
};

template <auto entry, class... Parameters>
struct EntryOf<entry, void (*)(Parameters...)> {
  struct Call {
    HALO_CALL Call(Parameters... arguments) { entry(arguments...); }
  };
  // Braces evaluate from left to right, which the arguments of a function need not.
  HALO_CALL static void call([[maybe_unused]] void* const* next) {
    Call{*static_cast<Parameters*>(*next++)...};
  }

  static constexpr Parameter parameters[] = {parameter<Parameters>()..., {}};
  static constexpr Entry description = {sizeof...(Parameters), parameters, call};
};

}  // namespace halo
