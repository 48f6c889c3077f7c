#include "history.h"

namespace halo {
namespace {

constexpr size_t kLeastNodes = 2048;
// How far down a list a read looks for an older read of its own pipe, which it makes needless.
constexpr int kSearchDepth = 3;

bool is_same(const Access& a, const Access& b) {
  return a.is_same_instruction(b) && a.use == b.use && a.call.site.line == b.call.site.line;
}

}  // namespace

void History::reset(uint64_t bytes) {
  lists_.reset(bytes);
  nodes_.assign(1, Node{});
  shortcuts_.fill({});
  last_write_ = 0;
  collect_at_ = kLeastNodes + lists_.cells() / 8;
}

void History::record(const Access& now, uint64_t low, uint64_t high, Judge& judge) {
  if (nodes_.size() > collect_at_) collect();
  uint32_t from = ~0u, to = 0;
  lists_.update(low, high, [&](uint32_t list, uint64_t address) {
    if (list != from) from = list, to = follow(list, now, address, judge);
    return to;
  });
}

uint32_t History::follow(uint32_t list, const Access& now, uint64_t address, Judge& judge) {
  Shortcut& shortcut = shortcuts_[(list * 7 + now.call.site.line) % shortcuts_.size()];
  if (shortcut.from == list && shortcut.to && is_same(nodes_[shortcut.to].access, now)) return shortcut.to;

  const bool commutes = now.use != Use::Write;
  for (uint32_t each = list; each;) {
    const Node& node = nodes_[each];
    if (commutes && node.access.use == now.use) {
      each = node.next_unlike;
    } else {
      judge.judge(node.access, now, address);
      each = node.next;
    }
  }
  if (list && nodes_[list].access.is_same_instruction(now) &&
      (commutes || nodes_[list].access.use == Use::Write)) {
    return list;
  }
  if (!commutes && !(last_write_ && is_same(nodes_[last_write_].access, now))) last_write_ = prepend(now, 0);
  shortcut = {list, commutes ? prepend(now, without_own(list, now, kSearchDepth)) : last_write_};
  return shortcut.to;
}

uint32_t History::without_own(uint32_t list, const Access& now, int depth) {
  if (!list || !depth || nodes_[list].access.use != now.use) return list;
  const uint32_t next = nodes_[list].next;
  if (nodes_[list].access.stream == now.stream && nodes_[list].access.pipe == now.pipe) return next;
  const uint32_t rest = without_own(next, now, depth - 1);
  return rest == next ? list : prepend(nodes_[list].access, rest);
}

uint32_t History::prepend(Access access, uint32_t list) {
  const uint32_t unlike = list && nodes_[list].access.use == access.use ? nodes_[list].next_unlike : list;
  nodes_.push_back({access, list, unlike});
  return nodes_.size() - 1;
}

// Drops the nodes that no byte leads to. A node only points to older ones, so one pass moves them all.
void History::collect() {
  std::vector<uint32_t> moved(nodes_.size());
  lists_.rename_all([&](uint32_t list) {
    for (uint32_t each = list; each && !moved[each]; each = nodes_[each].next) moved[each] = 1;
    return list;
  });
  uint32_t kept = 1;
  for (uint32_t each = 1; each < nodes_.size(); ++each) {
    if (!moved[each]) continue;
    nodes_[kept] = {nodes_[each].access, moved[nodes_[each].next], moved[nodes_[each].next_unlike]};
    moved[each] = kept++;
  }
  nodes_.resize(kept);
  lists_.rename_all([&](uint32_t list) { return moved[list]; });
  shortcuts_.fill({});
  last_write_ = 0;
  collect_at_ = 2 * kept + kLeastNodes + lists_.cells() / 8;
}

const Access* History::write_since(uint64_t tick, uint64_t low, uint64_t high) const {
  const Access* found = nullptr;
  lists_.visit(low, high, [&](uint32_t list, uint64_t, uint64_t) {
    if (list && nodes_[list].access.use == Use::Read) list = nodes_[list].next_unlike;
    if (list && nodes_[list].access.tick > tick) found = &nodes_[list].access;
  });
  return found;
}

}  // namespace halo
