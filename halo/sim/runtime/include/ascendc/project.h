// What a kernel of an operator project is told by its host: tiling data, types and formats.
#pragma once

#include "engine_calls.h"

#define TILING_KEY_VAR uint64_t(::halo::scalar::ask(::halo::CoreFact::TilingKey))
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#define REGISTER_TILING_DEFAULT(Struct) using halo_tiling_struct [[maybe_unused]] = Struct
#define REGISTER_TILING_FOR_TILINGKEY(condition, Struct) static_assert(sizeof(Struct) > 0)
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(halo_tiling_struct, name, address)
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name;                                             \
  ::halo::scalar::load(uint64_t(address), &name, sizeof(name), true, ::halo::Site::here())
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
  GET_TILING_DATA_WITH_STRUCT(decltype(Struct::member), name, uint64_t(address) + offsetof(Struct, member))

// Kernels compare ORIG_DTYPE_X and FORMAT_X with these in #if, where two unknown names would be equal.
#define DT_FLOAT 0
#define DT_FLOAT16 1
#define DT_INT8 2
#define DT_INT32 3
#define DT_UINT8 4
#define DT_INT16 6
#define DT_UINT16 7
#define DT_UINT32 8
#define DT_INT64 9
#define DT_UINT64 10
#define DT_DOUBLE 11
#define DT_BOOL 12
#define DT_COMPLEX64 16
#define DT_BF16 27
#define DT_INT4 29
#define DT_COMPLEX32 33
#define DT_HIFLOAT8 34
#define DT_FLOAT8_E5M2 35
#define DT_FLOAT8_E4M3FN 36
#define DT_FLOAT8_E8M0 37

#define FORMAT_NCHW 0
#define FORMAT_NHWC 1
#define FORMAT_ND 2
#define FORMAT_NC1HWC0 3
#define FORMAT_FRACTAL_Z 4
#define FORMAT_HWCN 16
#define FORMAT_NDHWC 27
#define FORMAT_FRACTAL_NZ 29
#define FORMAT_NCDHW 30
#define FORMAT_NDC1HWC0 32
#define FORMAT_FRACTAL_Z_3D 33
