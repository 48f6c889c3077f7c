// The words that all of the engine shares.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "../include/ascendc/engine_calls.h"
#include "../timing/timing.h"

namespace halo {

using namespace AscendC;
using timing::Memory;

constexpr uint32_t kBlock = 32, kRepeat = 256, kFractal = 512;
// Beside each byte on chip lies one whose set bits are those that are defined.
constexpr uint8_t kKnown = 0xff;

// An Ascend C call, as reports name it.
struct Call {
  const char* name;
  Site site;
};

constexpr uint64_t ceil_div(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
constexpr uint64_t round_up(uint64_t a, uint64_t b) { return ceil_div(a, b) * b; }

template <class T, class... Options>
constexpr bool one_of(T value, Options... options) {
  return ((value == options) || ...);
}

template <class T>
T read_as(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

template <class T>
void write_as(void* bytes, T value) {
  std::memcpy(bytes, &value, sizeof(T));
}

inline bool all_known(const uint8_t* known, size_t bytes) {
  uint64_t all = ~uint64_t{0};
  size_t i = 0;
  for (; i + 32 <= bytes; i += 32) {
    all &= read_as<uint64_t>(known + i) & read_as<uint64_t>(known + i + 8) &
           read_as<uint64_t>(known + i + 16) & read_as<uint64_t>(known + i + 24);
  }
  for (; i < bytes; ++i) all &= ~uint64_t{kKnown} | known[i];
  return all == ~uint64_t{0};
}

constexpr uint32_t width(Type type) {
  constexpr uint8_t kBits[] = {0, 8, 4, 8, 8, 16, 16, 32, 32, 64, 64, 16, 16, 32, 64};
  return kBits[int(type)];
}

inline const char* name_of(Type type) {
  static const char* const kNames[] = {"a struct", "bool",     "int4b_t",    "int8_t",   "uint8_t",
                                       "int16_t",  "uint16_t", "int32_t",    "uint32_t", "int64_t",
                                       "uint64_t", "half",     "bfloat16_t", "float",    "double"};
  return kNames[int(type)];
}

inline const char* name_of(Memory memory) {
  static const char* const kNames[] = {
      "no memory", "GM", "UB", "L1", "L0A", "L0B", "L0C", "the bias table", "the Fixpipe buffer"};
  return kNames[int(memory)];
}

// The last is the scalar unit's path to GM, which has a clock of its own.
inline const char* pipe_name(int pipe) {
  static const char* const kNames[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "S"};
  return kNames[pipe];
}

__attribute__((format(printf, 1, 2))) std::string text(const char* format, ...);

}  // namespace halo
