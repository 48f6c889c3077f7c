#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace halo::timing {

// A first-in, first-out queue that allocates nothing while it is unused, as most flags are.
template <class T>
class Ring {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  T& front() { return items_[head_]; }

  void pop() {
    head_ = (head_ + 1) & (capacity_ - 1);
    --size_;
  }

  void push(const T& item) { extend() = item; }

  // A new last item, with whatever its place held.
  T& extend() {
    if (size_ == capacity_) grow();
    return items_[(head_ + size_++) & (capacity_ - 1)];
  }

 private:
  __attribute__((noinline)) void grow() {
    std::vector<T> larger(items_.empty() ? 4 : 2 * items_.size());
    for (size_t i = 0; i < size_; ++i) larger[i] = items_[(head_ + i) & (items_.size() - 1)];
    items_.swap(larger);
    head_ = 0, capacity_ = items_.size();
  }

  std::vector<T> items_;
  uint32_t head_ = 0, size_ = 0, capacity_ = 0;
};

}  // namespace halo::timing
