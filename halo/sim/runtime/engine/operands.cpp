#include "operands.h"

#include "core.h"

namespace halo {
namespace {

std::string buffer_name(const Local& operand) {
  const Buffer& buffer = running->buffers[operand.buffer];
  return buffer.site.file ? buffer_at(buffer.site) : name_of(operand.memory);
}

}  // namespace

std::string describe(const Local& operand, uint64_t address) {
  const Buffer& buffer = running->buffers[operand.buffer];
  if (!buffer.site.file) return text("byte %lu of %s", address, name_of(operand.memory));
  return text("byte %ld of %s (%s address %lu)", int64_t(address - buffer.begin),
              buffer_at(buffer.site).c_str(), name_of(operand.memory), address);
}

std::string describe(const Tensor& tensor, int64_t offset) {
  return text("byte %ld of %s (GM)", offset, tensor.name.c_str());
}

Local locate(const Call& call, const char* role, const View& view) {
  if (view.buffer == 0 || view.buffer >= running->buffers.size()) {
    fault(Fault::State, call.site,
          text("The %s of %s has no memory\nTake it from AllocTensor, DeQue or TBuf::Get.", role, call.name));
  }
  const Buffer& buffer = running->buffers[view.buffer];
  if (buffer.state == Buffer::Free) {
    fault(Fault::State, call.site,
          text("%s uses its %s after it was freed\nFreeTensor at %s gave it back to %s.", call.name, role,
               line_of(buffer.freed_at).c_str(), buffer_at(buffer.site).c_str()));
  }
  if (running->is_cube == (buffer.memory == Memory::UB)) {
    fault(Fault::Unsupported, call.site,
          text("The %s of %s is in %s, which a %s core does not have\nGuard the call with `if %s`, or change "
               "the task type.",
               role, call.name, name_of(buffer.memory), running->is_cube ? "Cube" : "Vector",
               running->is_cube ? "ASCEND_IS_AIV" : "ASCEND_IS_AIC"));
  }
  return {buffer.data + view.address,
          buffer.known + view.address,
          view.address,
          view.end,
          buffer.memory,
          view.buffer,
          view.type,
          role};
}

Local locate(const Call& call, const char* role, const View& view, Memory required, uint32_t alignment) {
  const Local operand = locate(call, role, view);
  if (operand.memory != required) {
    fault(Fault::Unsupported, call.site,
          text("The %s of %s is in %s, and must be in %s", role, call.name, name_of(operand.memory),
               name_of(required)));
  }
  require_aligned(call, operand, alignment);
  return operand;
}

Local locate_in_ub(const Call& call, const char* role, uint64_t address, Type type) {
  const uint32_t offset = uint32_t(address);
  for (size_t number = running->buffers.size() - 1; number > 0; --number) {
    const Buffer& buffer = running->buffers[number];
    if (buffer.memory == Memory::UB && buffer.begin <= offset && offset < buffer.end) {
      return locate(call, role, {offset, buffer.end, buffer.end, uint16_t(number), type});
    }
  }
  fault(Fault::Bounds, call.site,
        text("The %s of %s is at UB address %u, which is in no buffer", role, call.name, offset));
}

Global locate(const Call& call, uint64_t address) {
  if (Tensor* tensor = machine.tensor_near(address)) return {tensor, int64_t(address - tensor->address)};
  const char* advice =
      address >> 32 ? ""
                    : "\nIts pointer is null: call SetGlobalBuffer first, on an argument that is not null.";
  fault(Fault::Bounds, call.site,
        text("%s uses a GM address that is in none of the kernel's arrays%s", call.name, advice));
}

void require_aligned(const Call& call, const Local& operand, uint32_t alignment) {
  if ((operand.address & (alignment - 1)) == 0) return;
  fault(Fault::Alignment, call.site,
        text("The %s of %s must start on a multiple of %u bytes\nIt starts at %s.", operand.role, call.name,
             alignment, describe(operand, operand.address).c_str()));
}

void require_aligned(const Call& call, const Global& operand, uint32_t alignment) {
  if ((operand.offset & (alignment - 1)) == 0) return;
  fault(Fault::Alignment, call.site,
        text("The GM address of %s must be a multiple of %u bytes\nIt is %s.", call.name, alignment,
             describe(*operand.tensor, operand.offset).c_str()));
}

void require_inside(const Call& call, const Local& operand, uint64_t extent) {
  if (extent == 0) return;
  const Buffer& buffer = running->buffers[operand.buffer];
  if (operand.address >= buffer.begin && operand.address + extent <= operand.end) {
    uint32_t& reach = running->memory(operand.memory).reach;
    reach = std::max<uint32_t>(reach, operand.address + extent);
    return;
  }
  const int64_t first = int32_t(operand.address - buffer.begin);
  const char* holder = operand.end < buffer.end ? "the tensor ends at byte" : "its size is";
  fault(Fault::Bounds, call.site,
        text("The %s of %s runs outside its buffer\nIt covers bytes %ld to %ld of %s, and %s %u.",
             operand.role, call.name, first, first + int64_t(extent) - 1, buffer_name(operand).c_str(),
             holder, operand.end - buffer.begin));
}

void require_inside(const Call& call, const Global& operand, uint64_t extent) {
  if (extent == 0 || (operand.offset >= 0 && operand.offset + extent <= operand.tensor->bytes)) return;
  fault(Fault::Bounds, call.site,
        text("%s runs outside %s in GM\nIt covers bytes %ld to %ld, and the array has %lu.", call.name,
             operand.tensor->name.c_str(), operand.offset, operand.offset + int64_t(extent) - 1,
             operand.tensor->bytes));
}

void no_such_path(const Call& call, Memory from, Memory to) {
  fault(Fault::Unsupported, call.site,
        text("Atlas A2 has no %s from %s to %s", call.name, name_of(from), name_of(to)));
}

}  // namespace halo
