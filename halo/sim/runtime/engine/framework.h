// What a core's TPipe has given out: memory, queues and event ids.
#pragma once

#include "core.h"

namespace halo {

struct Framework {
  // A buffer of a queue, and the flags that it has set and not yet waited for.
  struct Slot {
    uint16_t buffer;
    Event queued_on = {};
    int8_t queued_id = -1, freed_id = -1;
  };
  struct Que {
    Event forward;  // Its reverse frees a buffer.
    std::vector<Slot> slots;
    std::deque<size_t> waiting;
    size_t next = 0;
    uint32_t pool;
    bool is_open = true;
    Site site;
  };
  // A stretch of memory that a TBufPool gives out.
  struct Region {
    Memory memory;
    uint32_t begin, end, next;
  };

  int free_event_id(const Call&, Event) const;

  void* pipe = nullptr;
  bool is_live = false;
  Site opened_at = {};
  uint32_t next[int(Memory::FB) + 1] = {};
  uint32_t buffer_count = 0;
  uint8_t taken_ids[kPipes][kPipes] = {};  // One bit each.
  std::vector<Que> queues;
  std::vector<Region> regions;
  std::unordered_map<uint64_t, ShapeInfo> shapes;
  std::unordered_map<uint16_t, TTagType> tags;  // By buffer.
};

}  // namespace halo
