// For every byte of a memory, the accesses that a later one could race with: the last write, and the
// reads and atomics since.
#pragma once

#include "range_map.h"

namespace halo {

enum class Use : uint8_t { Read, Write, AtomicAdd, AtomicMax, AtomicMin };

struct Access {
  Call call;
  uint32_t stream;  // The core, as the clock numbers them.
  uint32_t serial;  // Of the instruction in its pipe.
  uint64_t tick;    // When the simulator ran it.
  uint32_t place;   // How far into its core's program it is.
  uint8_t pipe;
  Use use;
  bool is_long_mmad;  // So long that the next Mmad cannot catch up with it.

  bool is_same_instruction(const Access& other) const {
    return serial == other.serial && stream == other.stream && pipe == other.pipe;
  }
};

// Decides whether an earlier access to the byte at `address` is in order with the one being recorded.
struct Judge {
  virtual void judge(const Access& earlier, const Access& now, uint64_t address) = 0;
};

class History {
 public:
  void reset(uint64_t bytes);

  // Shows `judge` every earlier access to [low, high) that conflicts with `now`, then remembers `now`.
  // An instruction must record its writes before its reads.
  void record(const Access& now, uint64_t low, uint64_t high, Judge& judge);

  // A write to [low, high) later than `tick` that is still in effect, if there is one.
  const Access* write_since(uint64_t tick, uint64_t low, uint64_t high) const;

 private:
  // Bytes with one history share a list of these. Node 0 is the empty list.
  struct Node {
    Access access;
    uint32_t next;
    uint32_t next_unlike;  // The first one further on with another use: reads need not look at reads.
  };
  struct Shortcut {
    uint32_t from, to;
  };

  uint32_t follow(uint32_t list, const Access& now, uint64_t address, Judge& judge);
  uint32_t without_own(uint32_t list, const Access& now, int depth);
  uint32_t prepend(Access access, uint32_t list);
  void collect();

  RangeMap lists_;
  std::vector<Node> nodes_;
  std::array<Shortcut, 64> shortcuts_;  // What recent accesses made of the lists that they met.
  uint32_t last_write_ = 0;
  size_t collect_at_ = 0;
};

}  // namespace halo
