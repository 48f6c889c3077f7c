// Which lines of GM are in L2: least recently used out first.
//
// Lines are not listed in order of use. Each holds the number of the epoch in which it was last used,
// and each epoch counts its lines, so a use costs two counters and whole epochs leave at once.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "costs.h"

namespace halo::timing {

constexpr uint32_t kLineBytes = 512;

struct Line {
  double used = 0;  // When a core last asked for it.
  uint32_t epoch : 31, dirty : 1;
  uint16_t fill_cycles = 0;  // How long after `used` it was still on its way from HBM.
  uint16_t user = 0;         // 1 + the last core to ask; 0 if none has.
};

class L2 {
 public:
  explicit L2(const Costs& costs)
      : capacity_(costs.l2_bytes / kLineBytes),
        dirty_depth_(capacity_ * std::min(costs.dirty_share, 1.0)),
        epoch_lines_(capacity_ / kEpochs + 1) {}

  Line& line(uint64_t number) {
    uint64_t key = number / kPageLines;
    if (last_.key != key) last_ = find_page(key);
    return last_.page->lines[number % kPageLines];
  }

  bool holds(const Line& line) const { return line.epoch >= oldest_; }

  // Makes `line` the most recently used, bringing it in if need be.
  void use(Line& line, bool writes) {
    bool is_young = line.epoch >= oldest_unwritten_, is_dirty = is_young && line.dirty;
    if (holds(line)) {
      epochs_[line.epoch].lines -= 1;
      epochs_[line.epoch].dirty -= is_dirty;
    } else {
      ++resident_;
    }
    young_ += !is_young;
    line.epoch = epochs_.size() - 1;
    line.dirty = is_dirty || writes;
    epochs_.back().dirty += line.dirty;
    if (++epochs_.back().lines >= epoch_lines_) next_epoch();
  }

  // Lines that lie side by side, and how many of them had been in L2 before.
  struct Run {
    Line* first;
    uint32_t count, were_held;
  };

  // As `use` for up to `most` lines from `number` on, while they are neither held nor used since `since`.
  // Each becomes like `model`.
  Run bring_in(uint64_t number, uint64_t most, double since, Line model) {
    Run run = {&line(number), 0, 0};
    Epoch& epoch = epochs_.back();
    most = std::min({most, kPageLines - number % kPageLines, epoch_lines_ - epoch.lines});
    model.epoch = epochs_.size() - 1;
    const uint32_t gone = std::min(oldest_, oldest_unwritten_);
    for (; run.count < most; ++run.count) {
      Line& next = run.first[run.count];
      if (next.epoch >= gone || (next.user != 0 && next.used >= since)) break;
      run.were_held += next.epoch != 0;
      next = model;
    }
    resident_ += run.count, young_ += run.count;
    epoch.dirty += model.dirty * run.count;
    if ((epoch.lines += run.count) >= epoch_lines_) next_epoch();
    return run;
  }

  // Takes up to `most` of the dirty lines that have grown old enough to be written to HBM.
  uint64_t take_write_backs(uint64_t most) {
    uint64_t taken = std::min(most, write_backs_);
    write_backs_ -= taken;
    return taken;
  }

 private:
  static constexpr uint64_t kEpochs = 1024, kPageLines = 2048;
  struct Page {
    std::array<Line, kPageLines> lines;
    uint64_t key;
    uint32_t last_epoch;  // In which it was `last_`.
  };
  using LineBits = std::array<uint64_t, kPageLines / 64>;
  // A page that has left L2 altogether gives up its memory, and only which lines were ever in L2 is kept.
  // Who last used them no longer matters: L2 cannot turn over within the time of a collision.
  struct Entry {
    Page* page = nullptr;
    LineBits were_held = {};
  };
  struct Recent {
    uint64_t key = UINT64_MAX;
    Page* page = nullptr;
  };
  struct Epoch {
    uint32_t lines = 0, dirty = 0;
  };

  __attribute__((noinline)) Recent find_page(uint64_t key) {
    if (last_.page) last_.page->last_epoch = epochs_.size() - 1;
    Recent& recent = recent_[key % recent_.size()];
    if (recent.key != key) {
      Entry& entry = entries_[key];
      if (!entry.page) entry.page = new_page(key, entry.were_held);
      recent = {key, entry.page};
    }
    return recent;
  }

  Page* new_page(uint64_t key, const LineBits& were_held) {
    std::unique_ptr<Page> page = take_stale_page();
    if (!page) page = std::make_unique<Page>();
    page->key = key;
    // Epoch 1 is long gone by now.
    for (size_t word = 0; word < were_held.size(); ++word) {
      for (uint64_t bits = were_held[word]; bits; bits &= bits - 1) {
        page->lines[word * 64 + __builtin_ctzll(bits)].epoch = 1;
      }
    }
    return pages_.emplace_back(std::move(page)).get();
  }

  // Blank, or null unless the next in turn has left L2.
  std::unique_ptr<Page> take_stale_page() {
    for (size_t tries = std::min<size_t>(pages_.size(), 2); tries > 0; --tries) {
      std::unique_ptr<Page> page = std::move(pages_.front());
      pages_.pop_front();
      if (page->last_epoch >= oldest_) {
        pages_.push_back(std::move(page));
        continue;
      }
      Entry& entry = entries_[page->key];
      entry.page = nullptr;
      for (size_t word = 0; word < entry.were_held.size(); ++word) {
        uint64_t bits = 0;
        for (size_t i = 0; i < 64; ++i) bits |= uint64_t(page->lines[word * 64 + i].epoch != 0) << i;
        entry.were_held[word] = bits;
      }
      if (Recent& recent = recent_[page->key % recent_.size()]; recent.page == page.get()) recent = {};
      page->lines = {};
      return page;
    }
    return nullptr;
  }

  __attribute__((noinline)) void next_epoch() {
    epochs_.emplace_back();
    for (; young_ > dirty_depth_; ++oldest_unwritten_) {
      young_ -= epochs_[oldest_unwritten_].lines;
      write_backs_ += epochs_[oldest_unwritten_].dirty;
    }
    for (; resident_ > capacity_; ++oldest_) resident_ -= epochs_[oldest_].lines;
  }

  const uint64_t capacity_, dirty_depth_, epoch_lines_;
  uint64_t resident_ = 0, young_ = 0, write_backs_ = 0;
  uint32_t oldest_ = 1, oldest_unwritten_ = 1;  // Epoch 0 is for lines never used.
  std::vector<Epoch> epochs_ = std::vector<Epoch>(2);
  std::unordered_map<uint64_t, Entry> entries_;
  std::deque<std::unique_ptr<Page>> pages_;
  std::array<Recent, 1021> recent_;
  Recent last_;
};

}  // namespace halo::timing
