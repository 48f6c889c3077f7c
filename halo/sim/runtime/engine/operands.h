// From a tensor argument to bytes of a memory, with the checks on the way.
#pragma once

#include "faults.h"
#include "machine.h"

namespace halo {

// Rows of `length` bytes, from the start of an operand.
struct Rows {
  uint64_t length;
  uint64_t count = 1;
  uint64_t pitch = 0;

  uint64_t extent() const { return count && length ? (count - 1) * pitch + length : 0; }
};

// An operand on chip.
struct Local {
  uint8_t *data, *known;  // At its first byte.
  uint32_t address, end;
  Memory memory;
  uint16_t buffer;
  Type type;
  const char* role;  // "dst", "src0" ...

  Local operator+(uint64_t bytes) const {
    Local moved = *this;
    moved.data += bytes, moved.known += bytes, moved.address += bytes;
    return moved;
  }
  timing::Operand timed(uint64_t stride) const { return {address, kBlock, stride, 8, memory}; }
};

// An operand in GM.
struct Global {
  Tensor* tensor;
  int64_t offset;

  Global operator+(uint64_t bytes) const { return {tensor, offset + int64_t(bytes)}; }
  void read(void* to, uint64_t bytes) const { tensor->contents.read(offset, to, bytes); }
  void write(const void* from, uint64_t bytes) const {
    std::memcpy(tensor->contents.to_write(offset, bytes), from, bytes);
  }
  timing::Operand timed(uint64_t stride) const {
    return {tensor->device_address + offset, 0, stride, 0, Memory::GM};
  }
};

// These fault unless the tensor has memory, and this core has that memory.
Local locate(const Call&, const char* role, const View&);
Local locate(const Call&, const char* role, const View&, Memory required, uint32_t alignment);
Global locate(const Call&, uint64_t address);
// An address that the kernel worked out from GetPhyAddr.
Local locate_in_ub(const Call&, const char* role, uint64_t address, Type);

void require_aligned(const Call&, const Local&, uint32_t alignment);
void require_aligned(const Call&, const Global&, uint32_t alignment);
void require_inside(const Call&, const Local&, uint64_t extent);
void require_inside(const Call&, const Global&, uint64_t extent);
[[noreturn]] void no_such_path(const Call&, Memory from, Memory to);

// Such as `byte 64 of inQueueX (UB 4160)`.
std::string describe(const Local&, uint64_t address);
std::string describe(const Tensor&, int64_t offset);

}  // namespace halo
