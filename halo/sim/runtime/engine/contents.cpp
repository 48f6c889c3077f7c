#include "contents.h"

#include <sys/uio.h>

#include "faults.h"

namespace halo {
namespace {

constexpr uint64_t kPage = 4096, kPagesFetched = 32;

// Moves all of `bytes` between the two processes, with process_vm_readv or process_vm_writev.
template <class Move>
bool move_all(Move move, int owner, void* ours, uint64_t theirs, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    const iovec local = {static_cast<uint8_t*>(ours) + done, bytes - done};
    const iovec remote = {reinterpret_cast<void*>(theirs + done), bytes - done};
    const ssize_t moved = move(owner, &local, 1, &remote, 1, 0);
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

}  // namespace

void Contents::borrow(int owner, uint64_t address, bool has_data) {
  owner_ = owner, address_ = address;
  pages_.assign(ceil_div(bytes_, kPage), has_data ? Page::Away : Page::Here);
  uint8_t trial;
  copy_from_owner(0, &trial, 1);
  if (process_vm_writev(owner, nullptr, 0, nullptr, 0, 0) < 0) start_again("copies");
}

bool Contents::give_back() const {
  for (auto end = pages_.begin(); end != pages_.end();) {
    const auto first = std::find(end, pages_.end(), Page::Changed);
    end = std::find_if(first, pages_.end(), [](Page page) { return page != Page::Changed; });
    const uint64_t low = (first - pages_.begin()) * kPage;
    const uint64_t high = std::min<uint64_t>((end - pages_.begin()) * kPage, bytes_);
    if (low < high && !move_all(process_vm_writev, owner_, memory_ + low, address_ + low, high - low))
      return false;
  }
  return true;
}

bool Contents::read_from_owner(uint64_t offset, void* to, uint64_t bytes) {
  if (bytes == 0) return true;  // Its offset may be anything.
  const Page *first = pages_.data() + offset / kPage, *end = pages_.data() + ceil_div(offset + bytes, kPage);
  const bool is_worth_it = bytes >= kPage && read_in_place_ < bytes_;
  if (!is_worth_it || std::count(first, end, Page::Away) < end - first) {
    fetch(offset, offset + bytes);
    return false;
  }
  read_in_place_ += bytes;
  copy_from_owner(offset, to, bytes);
  return true;
}

void Contents::copy_from_owner(uint64_t offset, void* to, uint64_t bytes) const {
  // Some systems let no process read another's memory.
  if (!move_all(process_vm_readv, owner_, to, address_ + offset, bytes)) start_again("copies");
}

void Contents::fetch(uint64_t low, uint64_t high) {
  for (uint64_t page = low / kPage; page * kPage < high; ++page) {
    if (pages_[page] != Page::Away) continue;
    const uint64_t limit = std::min<uint64_t>(page + kPagesFetched, pages_.size()), start = page * kPage;
    uint64_t end = page;
    while (end < limit && pages_[end] == Page::Away) pages_[end++] = Page::Here;
    copy_from_owner(start, memory_ + start, std::min(end * kPage, bytes_) - start);
  }
}

void Contents::change(uint64_t low, uint64_t high) {
  if (low % kPage) fetch(low, low + 1);
  if (high % kPage) fetch(high - 1, high);
  std::fill(pages_.begin() + low / kPage, pages_.begin() + ceil_div(high, kPage), Page::Changed);
}

}  // namespace halo
