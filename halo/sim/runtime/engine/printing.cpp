// printf, DumpTensor and the calls that stop a kernel.
#include <cstdio>

#include "arithmetic.h"
#include "core.h"

namespace halo {
namespace {

// What is printed is held in memory, which an endless loop would fill.
bool has_room_to_print() {
  constexpr long kMostBytes = 64 << 20;
  static bool is_full = false;
  if (!is_full && (is_full = std::ftell(stdout) > kMostBytes))
    std::puts("\n[The kernel has printed 64 MiB. The rest is left out.]");
  return !is_full;
}

// `flags` is all of a conversion but its length and its letter, such as "%-8.3".
void print_value(const std::string& flags, char letter, const Printable& value) {
  const float real = __builtin_bit_cast(float, uint32_t(value.bits));
  if (std::strchr("feEgG", letter)) {
    std::printf((flags + letter).c_str(),
                value.kind == Printable::Real ? double(real) : double(int64_t(value.bits)));
  } else if (letter == 's' && value.kind == Printable::Address) {
    std::printf((flags + 's').c_str(), reinterpret_cast<const char*>(value.bits));
  } else if (letter == 'c') {
    std::putchar(int(value.bits));
  } else if (std::strchr("diuxXo", letter)) {
    std::printf((flags + 'l' + letter).c_str(),
                value.kind == Printable::Real ? int64_t(real) : int64_t(value.bits));
  } else {
    std::printf("%#lx", value.bits);
  }
}

std::string element_text(Type type, const uint8_t* bytes) {
  const uint32_t bits = std::max(width(type), 8u);
  uint64_t raw = 0;
  std::memcpy(&raw, bytes, bits / 8);
  if (one_of(type, Type::F16, Type::BF16, Type::F32)) return text("%g", as_float(type, raw));
  if (!one_of(type, Type::I8, Type::I16, Type::I32, Type::I64)) return text("%lu", raw);
  return text("%ld", int64_t(raw << (64 - bits)) >> (64 - bits));
}

}  // namespace

void debug::print(const char* format, const Printable* arguments, int count) {
  if (!has_room_to_print()) return;
  for (const char* at = format; *at; ++at) {
    if (*at != '%' || *++at == '%') {
      std::putchar(*at);
      continue;
    }
    const std::string flags = '%' + std::string(at, std::strspn(at, "-+ #0123456789."));
    at += flags.size() - 1;
    at += std::strspn(at, "hlzjt");
    if (!*at) break;
    if (count-- > 0) print_value(flags, *at, *arguments++);
  }
}

// An undefined element prints as "?". Like the vendor's, it first waits for all pipes.
void debug::dump(const View* local, const Pointer* global, uint32_t label, int64_t count,
                 const ShapeInfo* shape, Site site) {
  const Call call = {"DumpTensor", site};
  running->barrier(call, PIPE_ALL);
  const Type type = local ? local->type : global->type;
  if (one_of(type, Type::Other, Type::I4, Type::F64))
    unsupported_type(call, type, "numbers of 8 bits or more");
  const uint32_t size = width(type) / 8;
  std::vector<uint8_t> data, known;
  Memory memory = Memory::GM;
  if (local) {
    const Local from = locate(call, "tensor", *local);
    require_inside(call, from, count * size);
    data.assign(from.data, from.data + count * size), known.assign(from.known, from.known + count * size);
    memory = from.memory;
  } else {
    const Global from = locate(call, global->address);
    require_inside(call, from, count * size);
    data.resize(count * size), known.resize(count * size);
    Step(*running, call, {}, {}, 0).load(from, data.data(), known.data(), data.size());
  }
  if (!has_room_to_print()) return;
  std::printf("DumpTensor: desc=%u, data_type=%s, position=%s, on %s\n[", label, name_of(type),
              name_of(memory), running->name);
  const uint32_t row = shape && shape->shapeDim ? shape->shape[std::min<int>(shape->shapeDim, 8) - 1] : 0;
  for (int64_t i = 0; i < count; ++i) {
    const bool is_known = machine.computes() && all_known(&known[i * size], size);
    std::printf("%s%s",
                i == 0                ? ""
                : row && i % row == 0 ? ",\n "
                                      : ", ",
                is_known ? element_text(type, &data[i * size]).c_str() : "?");
  }
  std::printf("]\n");
}

void debug::trap(const char* reason, Site site) { fault(Fault::Crash, site, reason); }

void debug::not_modelled(const char* call, Site site) {
  fault(Fault::Unsupported, site, text("The simulator does not model this call\n%s.", call));
}

}  // namespace halo
