#include "machine.h"

#include <sys/mman.h>

#include <cerrno>

#include "faults.h"

namespace halo {

Machine machine;

uint8_t* reserve(uint64_t bytes, bool is_accessible) {
  void* memory = mmap(nullptr, bytes, is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<uint8_t*>(memory);
}

void Machine::reserve_addresses() {
  uint64_t largest = 1 << 16, device_address = 1 << 20;
  for (const Tensor& tensor : tensors) largest = std::max(largest, tensor.bytes);
  slots_ = tensors.size();
  // Slots of 128 GiB hold any 32-bit index that has wrapped. A host with fewer addresses gets smaller ones.
  for (slot_shift_ = std::max(37, 65 - __builtin_clzll(largest));; --slot_shift_) {
    if (largest > uint64_t{1} << (slot_shift_ - 1)) {
      fault(Fault::Argument, {}, "This machine has too little address space for the tensors");
    }
    first_slot_ = uint64_t(reserve((slots_ + 1) << slot_shift_, false));
    if (first_slot_) break;
  }
  for (size_t slot = 0; slot < slots_; ++slot) {
    tensors[slot].address = first_slot_ + ((2 * slot + 1) << (slot_shift_ - 1));
    tensors[slot].device_address = device_address;
    device_address += round_up(tensors[slot].bytes + 1, 512);
  }
}

void Machine::map(Tensor& tensor) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (is_instrumented ? MAP_FIXED : 0);
  void* wanted = is_instrumented ? reinterpret_cast<void*>(tensor.address) : nullptr;
  void* memory = mmap(wanted, std::max<uint64_t>(tensor.bytes, 1), PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) {
    fault(Fault::Argument, {},
          text("A tensor of %lu bytes cannot be mapped: %s", tensor.bytes, std::strerror(errno)));
  }
  // Large pages halve the time of a memory-bound kernel. A workspace may be used too sparsely for them.
  if (tensor.has_data || (tensor.is_output && checks())) madvise(memory, tensor.bytes, MADV_HUGEPAGE);
  tensor.contents.place(static_cast<uint8_t*>(memory), tensor.bytes);
  if (!tensor.is_array) tensor.written.reset(tensor.bytes);
}

}  // namespace halo
