// The bytes of a tensor in GM.
//
// A large array stays in the driver's memory, on loan: making room for a copy would take longer than most
// kernels do. Only the pages that are changed, or read again or piecemeal, are brought here.
#pragma once

#include <vector>

#include "basics.h"

namespace halo {

class Contents {
 public:
  // `memory` is zeroed room for all of them.
  void place(uint8_t* memory, uint64_t bytes) { memory_ = memory, bytes_ = bytes; }
  // The array is at `address` in the process `owner`. Unless `has_data`, what it holds now does not count.
  void borrow(int owner, uint64_t address, bool has_data);
  bool is_borrowed() const { return address_; }
  // Writes the changed pages to the owner's array. False if that fails.
  bool give_back() const;

  void read(uint64_t offset, void* to, uint64_t bytes) {
    if (!is_borrowed() || !read_from_owner(offset, to, bytes)) std::memcpy(to, memory_ + offset, bytes);
  }
  // Room for new bytes, all of which must then be written.
  uint8_t* to_write(uint64_t offset, uint64_t bytes) {
    if (is_borrowed() && bytes) change(offset, offset + bytes);
    return memory_ + offset;
  }
  uint8_t* to_update(uint64_t offset, uint64_t bytes) {
    if (is_borrowed()) fetch(offset, offset + bytes);
    return to_write(offset, bytes);
  }

 private:
  enum class Page : uint8_t { Away, Here, Changed };

  // If it returns false, the bytes are in `memory_`.
  bool read_from_owner(uint64_t offset, void* to, uint64_t bytes);
  void copy_from_owner(uint64_t offset, void* to, uint64_t bytes) const;
  void fetch(uint64_t low, uint64_t high);
  void change(uint64_t low, uint64_t high);

  uint8_t* memory_ = nullptr;
  uint64_t bytes_ = 0, address_ = 0, read_in_place_ = 0;
  int owner_ = 0;
  std::vector<Page> pages_;
};

}  // namespace halo
