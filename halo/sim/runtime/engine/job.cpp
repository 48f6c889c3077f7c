#include "job.h"

#include <optional>

#include "machine.h"

namespace halo {
namespace {

template <class T>
std::string bytes_of(T value) {
  return std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

// The kind of NumPy scalar that has this type, given the right size.
char kind_of(Type type) {
  return type == Type::BF16 ? 'b' : one_of(type, Type::F16, Type::F32, Type::F64) ? 'f' : 'i';
}

// A Python number has no width of its own, so it takes the parameter's if it fits.
std::optional<std::string> adapt(char kind, const std::string& given, const Parameter& parameter) {
  const double real = kind == 'F' ? read_as<double>(given.data()) : double(read_as<int64_t>(given.data()));
  if (parameter.type == Type::F32) return bytes_of(float(real));
  if (parameter.type == Type::F16) return bytes_of(half(float(real)));
  if (kind == 'F' || kind_of(parameter.type) != 'i' || parameter.type == Type::Other) return {};
  const bool is_signed = one_of(parameter.type, Type::I8, Type::I16, Type::I32, Type::I64);
  const int bits = parameter.type == Type::Bool ? 1 : width(parameter.type) - is_signed;
  const int64_t value = read_as<int64_t>(given.data());
  if ((value < 0 && !is_signed) || (bits < 63 && (value >> bits) != 0 && (value >> bits) != -1)) return {};
  return given.substr(0, parameter.bytes);
}

}  // namespace

// Kinds: a tensor, a null pointer, a struct, a NumPy integer, float or bfloat16, a Python int or float.
std::string read_argument(Job& job, const Parameter& parameter) {
  const char kind = job.string()[0];
  const std::string name = job.string(), description = job.string(), given = job.string();
  std::optional<std::string> bytes;
  if (parameter.kind == Parameter::Address) {
    if (kind == 'n') bytes = bytes_of(uint64_t{0});
    if (kind == 't') {
      Tensor& tensor = machine.tensors[read_as<int64_t>(given.data())];
      tensor.name = name;
      bytes = bytes_of(tensor.address);
      // After its own number a list has those of its members, and it ends in a pointer to each.
      const size_t members = given.size() / 8 - 1;
      for (size_t i = 0; i < members; ++i) {
        Tensor& member = machine.tensors[read_as<int64_t>(given.data() + 8 + 8 * i)];
        member.name = text("%s[%zu]", name.c_str(), i);
        write_as(tensor.contents.to_write(tensor.bytes - 8 * (members - i), 8), member.address);
      }
    }
  } else if (one_of(kind, 'I', 'F')) {
    bytes = adapt(kind, given, parameter);
  } else if (kind == 's' || kind == kind_of(parameter.type) ||
             (parameter.type == Type::Other && one_of(kind, 'f', 'b'))) {
    if (given.size() == parameter.bytes) bytes = given;
  }
  if (bytes) return *bytes;
  const std::string wanted = parameter.kind == Parameter::Address ? "a pointer, which takes an array"
                             : parameter.type == Type::Other ? text("a struct of %u bytes", parameter.bytes)
                                                             : name_of(parameter.type);
  fault(Fault::Argument, {},
        text("The argument for %s is %s, and the parameter is %s", name.c_str(), description.c_str(),
             wanted.c_str()));
}

}  // namespace halo
