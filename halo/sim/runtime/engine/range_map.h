// A number for every byte of a memory, stored once for each 1 KiB or 32 B over which it is the same.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "basics.h"

namespace halo {

class RangeMap {
 public:
  // Every byte starts as 0. Untouched pages of the table cost nothing.
  void reset(uint64_t bytes) {
    size_ = ceil_div(bytes, 1 << kTopShift);
    top_.reset(static_cast<uint32_t*>(std::calloc(size_ + 1, sizeof(uint32_t))));
    used_ = 0;
    spare_.clear();
  }

  uint64_t cells() const { return size_ + uint64_t(used_) * kFan; }

  // Replaces each value in [low, high) by change(value, an address that holds it).
  template <class Change>
  void update(uint64_t low, uint64_t high, Change&& change) {
    for (uint64_t i = low >> kTopShift; low < high; ++i) {
      const uint64_t end = std::min(high, (i + 1) << kTopShift);
      update_cell<kTopShift>(top_[i], low, end, change);
      low = end;
    }
  }

  // Calls see(value, low, high) for pieces that make up [low, high).
  template <class See>
  void visit(uint64_t low, uint64_t high, See&& see) const {
    for (uint64_t i = low >> kTopShift; low < high; ++i) {
      const uint64_t end = std::min(high, (i + 1) << kTopShift);
      visit_cell<kTopShift>(top_[i], low, end, see);
      low = end;
    }
  }

  // Replaces every value by rename(value), which must keep different values apart.
  template <class Rename>
  void rename_all(Rename&& rename) {
    for (uint64_t i = 0; i < size_; ++i) rename_cell(top_[i], rename);
  }

 private:
  static constexpr int kFanShift = 5, kFan = 1 << kFanShift, kTopShift = 2 * kFanShift;
  static constexpr uint32_t kSplit = 1u << 31;  // A cell with this bit holds the number of a Split.
  static constexpr uint32_t kChunk = 128;
  using Split = std::array<uint32_t, kFan>;

  Split& split(uint32_t cell) const { return chunks_[(cell & ~kSplit) / kChunk][cell % kChunk]; }

  uint32_t make_split(uint32_t value) {
    uint32_t cell;
    if (spare_.empty()) {
      if (used_ == chunks_.size() * kChunk) chunks_.emplace_back(new Split[kChunk]);
      cell = used_++ | kSplit;
    } else {
      cell = spare_.back();
      spare_.pop_back();
    }
    split(cell).fill(value);
    return cell;
  }

  void merge_if_even(uint32_t& cell) {
    const Split& parts = split(cell);
    uint32_t differences = parts[0] & kSplit;
    for (uint32_t part : parts) differences |= part ^ parts[0];
    if (differences) return;
    spare_.push_back(cell);
    cell = parts[0];
  }

  template <int shift, class Change>
  void update_cell(uint32_t& cell, uint64_t low, uint64_t high, Change& change) {
    if (!(cell & kSplit)) {
      const uint32_t value = change(cell, low);
      if (value != cell) assign<shift>(cell, low, high, value);
    } else if constexpr (shift > 0) {
      for_parts<shift>(cell, low, high, [&](uint32_t& part, uint64_t from, uint64_t to) {
        update_cell<shift - kFanShift>(part, from, to, change);
      });
      // Memory is mostly filled upwards, so a cell is likeliest to be even once its end is reached.
      if (high % (1 << shift) == 0) merge_if_even(cell);
    }
  }

  // `cell` must not be split.
  template <int shift>
  void assign(uint32_t& cell, uint64_t low, uint64_t high, uint32_t value) {
    if (high - low == 1 << shift) {
      cell = value;
    } else if constexpr (shift > 0) {
      cell = make_split(cell);
      for_parts<shift>(cell, low, high, [&](uint32_t& part, uint64_t from, uint64_t to) {
        assign<shift - kFanShift>(part, from, to, value);
      });
    }
  }

  template <int shift, class See>
  void visit_cell(uint32_t cell, uint64_t low, uint64_t high, See& see) const {
    if (!(cell & kSplit)) {
      see(cell, low, high);
    } else if constexpr (shift > 0) {
      for_parts<shift>(cell, low, high, [&](uint32_t part, uint64_t from, uint64_t to) {
        visit_cell<shift - kFanShift>(part, from, to, see);
      });
    }
  }

  template <class Rename>
  void rename_cell(uint32_t& cell, Rename& rename) {
    if (cell & kSplit) {
      for (uint32_t& part : split(cell)) rename_cell(part, rename);
    } else if (cell) {
      cell = rename(cell);
    }
  }

  template <int shift, class Each>
  void for_parts(uint32_t cell, uint64_t low, uint64_t high, Each&& each) const {
    constexpr int kPartShift = shift - kFanShift;
    Split& parts = split(cell);
    for (uint64_t i = low >> kPartShift; low < high; ++i) {
      const uint64_t end = std::min(high, (i + 1) << kPartShift);
      each(parts[i % kFan], low, end);
      low = end;
    }
  }

  struct Free {
    void operator()(uint32_t* table) const { std::free(table); }
  };
  std::unique_ptr<uint32_t[], Free> top_;
  uint64_t size_ = 0;
  std::vector<std::unique_ptr<Split[]>> chunks_;
  uint32_t used_ = 0;
  std::vector<uint32_t> spare_;
};

}  // namespace halo
