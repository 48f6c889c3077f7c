// TPipe, TQue, TBuf and TBufPool, with the flags that the vendor's versions emit.
#include "framework.h"

namespace halo {
namespace {

using Que = Framework::Que;
using Slot = Framework::Slot;

constexpr uint32_t kMostBuffers = 64, kNoPool = ~0u;
constexpr int kPrimedIds = 3;  // Of M_MTE1, which a TPipe on a Cube core sets for the Matmul library.

Framework& state() { return *running->framework; }
Event reverse(Event event) { return {event.to, event.from}; }

Memory memory_of(TPosition position) {
  switch (position) {
    case TPosition::GM:
    case TPosition::CO2: return Memory::GM;
    case TPosition::A1:
    case TPosition::B1:
    case TPosition::C1:
    case TPosition::TSCM:
    case TPosition::SPM: return Memory::L1;
    case TPosition::A2: return Memory::L0A;
    case TPosition::B2: return Memory::L0B;
    case TPosition::CO1: return Memory::L0C;
    case TPosition::C2: return Memory::BT;
    case TPosition::C2PIPE2GM: return Memory::FB;
    default: return Memory::UB;
  }
}

Memory on_chip(const Call& call, TPosition position) {
  if (memory_of(position) != Memory::GM) return memory_of(position);
  fault(Fault::Unsupported, call.site,
        text("%s names a position that is in GM on Atlas A2, and has no buffers", call.name));
}

// From the pipe that fills a buffer to the pipe that uses it.
Event forward_event(const Call& call, Memory from, Memory to) {
  if (from == Memory::GM && to == Memory::UB) return {PIPE_MTE2, PIPE_V};
  if (from == Memory::GM && to == Memory::L1) return {PIPE_MTE2, PIPE_MTE1};
  if (from == Memory::GM && one_of(to, Memory::L0A, Memory::L0B)) return {PIPE_MTE2, PIPE_M};
  if (from == Memory::UB && to == Memory::GM) return {PIPE_V, PIPE_MTE3};
  if (from == Memory::UB && to == Memory::UB) return {PIPE_MTE2, PIPE_MTE3};
  if (from == Memory::L1 && one_of(to, Memory::L0A, Memory::L0B, Memory::BT)) return {PIPE_MTE1, PIPE_M};
  if (from == Memory::L1 && to == Memory::FB) return {PIPE_MTE1, PIPE_FIX};
  if (from == Memory::L0C && to == Memory::GM) return {PIPE_M, PIPE_FIX};
  no_such_path({"queue", call.site}, from, to);
}

int take_id(const Call& call, Event event) {
  const int id = state().free_event_id(call, event);
  state().taken_ids[event.from][event.to] |= 1 << id;
  return id;
}

int8_t signal(const Call& call, Event event) {
  const int id = take_id(call, event);
  running->set_flag(call, event.from, event.to, id, false);
  return id;
}

void await(const Call& call, Event event, int8_t& id) {
  if (id < 0) return;
  running->wait_flag(call, event.from, event.to, id, false);
  state().taken_ids[event.from][event.to] &= ~(1 << id);
  id = -1;
}

void await_all_releases(const Call& call, Que& queue) {
  for (Slot& slot : queue.slots) await(call, reverse(queue.forward), slot.freed_id);
}

void close_queues(const Call& call, uint32_t pool) {
  for (Que& queue : state().queues) {
    if (!queue.is_open || (pool != 0 && queue.pool != pool)) continue;
    await_all_releases(call, queue);
    queue.is_open = false;
  }
}

Framework::Region& region_of(const Call& call, uint32_t pool) {
  if (pool != kNoPool) return state().regions[pool - 1];
  fault(Fault::State, call.site,
        text("%s uses a TBufPool that has no memory\nCall InitBufPool for it first.", call.name));
}

// Returns the address of `count` buffers of `bytes` each, which must be a multiple of a block.
uint32_t take_memory(const Call& call, uint32_t pool, Memory memory, int64_t count, int64_t bytes) {
  if (pool != 0 && region_of(call, pool).memory != memory) {
    fault(
        Fault::Unsupported, call.site,
        text("A TBufPool in %s cannot give out %s", name_of(region_of(call, pool).memory), name_of(memory)));
  }
  uint32_t& next = pool ? region_of(call, pool).next : state().next[int(memory)];
  const uint32_t begin = pool ? region_of(call, pool).begin : 0;
  const uint32_t end = pool ? region_of(call, pool).end : machine.capacity[int(memory)];
  if (next + count * bytes > end) {
    fault(Fault::Capacity, call.site,
          text("%s does not fit in %s\nIt asks for %ld x %ld bytes, and %u of the %u are already taken.",
               call.name, pool ? "its TBufPool" : name_of(memory), count, bytes, next - begin, end - begin));
  }
  next += count * bytes;
  return next - count * bytes;
}

int64_t whole_blocks(const Call& call, int64_t bytes) {
  require_range(call, "len", bytes, 1, UINT32_MAX);
  return round_up(bytes, kBlock);
}

void count_buffers(const Call& call, uint32_t pool, int64_t count) {
  if (pool != 0 || (state().buffer_count += count) <= kMostBuffers) return;
  fault(Fault::Capacity, call.site,
        text("A TPipe holds at most 64 buffers, and this makes %u", state().buffer_count));
}

Que& queue_of(const Call& call, const Queue& queue) {
  if (queue.from == TPosition::CO2) on_chip(call, queue.from);
  running->issue_scalar(call);
  if (queue.number && queue.number <= state().queues.size() && state().queues[queue.number - 1].is_open) {
    return state().queues[queue.number - 1];
  }
  fault(Fault::State, call.site,
        text("%s uses a queue that has no buffers\nCall InitBuffer for it first.", call.name));
}

Slot& slot_of(const Call& call, Que& queue, const View& view) {
  for (Slot& slot : queue.slots) {
    if (slot.buffer == view.buffer) return slot;
  }
  fault(Fault::State, call.site,
        text("%s is given a tensor that is not from %s", call.name, buffer_at(queue.site).c_str()));
}

Buffer& held_buffer(const Call& call, const Slot& slot) {
  Buffer& buffer = running->buffers[slot.buffer];
  if (buffer.state == Buffer::Free) {
    fault(Fault::State, call.site,
          text("%s is given a tensor that is already free\nFreeTensor at %s freed it.", call.name,
               line_of(buffer.freed_at).c_str()));
  }
  if (buffer.state == Buffer::Queued) {
    fault(Fault::State, call.site,
          text("%s is given a tensor that is still in its queue\nDeQue it first.", call.name));
  }
  return buffer;
}

View whole(uint16_t number) {
  const Buffer& buffer = running->buffers[number];
  return {buffer.begin, buffer.end, buffer.end, number};
}

// What a new TPipe and Reset have in common: all memory and all event ids are free again.
void start_afresh(const Call& call) {
  std::fill(std::begin(state().next), std::end(state().next), 0);
  std::memset(state().taken_ids, 0, sizeof state().taken_ids);
  state().buffer_count = 0;
  scalar::reset_state();
  running->issue_scalar(call);
}

}  // namespace

int Framework::free_event_id(const Call& call, Event event) const {
  const int id = __builtin_ctz(~uint32_t(taken_ids[event.from][event.to]));
  if (id < kEventIds) return id;
  fault(Fault::Flag, call.site,
        text("%s needs a ninth id of event %s_%s\nAll 8 are taken, by AllocEventID or by queue buffers.",
             call.name, pipe_name(event.from), pipe_name(event.to)));
}

namespace framework {

void open_pipe(void* pipe, Site site) {
  const Call call = {"TPipe", site};
  if (state().is_live && state().pipe == pipe) return;
  if (state().is_live) {
    fault(Fault::State, site,
          text("A second TPipe is made while one is live\nDestroy the one from %s first.",
               line_of(state().opened_at).c_str()));
  }
  state().pipe = pipe, state().is_live = true, state().opened_at = site;
  start_afresh(call);
  for (int id = 0; running->is_cube && id < kPrimedIds; ++id) signal(call, {PIPE_M, PIPE_MTE1});
}

void close_pipe(void* pipe, bool is_destructor, Site site) {
  if (!state().is_live || state().pipe != pipe) return;
  const Call call = is_destructor ? Call{"~TPipe", state().opened_at} : Call{"Destroy", site};
  close_queues(call, 0);
  for (int8_t id = 0; running->is_cube && id < kPrimedIds; ++id) {
    int8_t primed = id;
    await(call, {PIPE_M, PIPE_MTE1}, primed);
  }
  running->barrier(call, PIPE_ALL);
  state().is_live = false;
}

void reset_pipe(Site site) {
  const Call call = {"Reset", site};
  close_queues(call, 0);
  start_afresh(call);
}

void* live_pipe() { return state().pipe; }

void init_queue(uint32_t pool, Queue& queue, int64_t count, int64_t length, Site site) {
  const Call call = {"InitBuffer", site};
  require_range(call, "num", count, 1, UINT8_MAX);
  const TPosition position = memory_of(queue.to) == Memory::GM ? queue.from : queue.to;
  // Kernels that also serve older chips set up a queue at CO2, which is in GM here, and then leave it alone.
  if (position == TPosition::CO2) return running->issue_scalar(call);
  const Memory memory = on_chip(call, position);
  const int64_t bytes = whole_blocks(call, length);
  count_buffers(call, pool, count);
  uint32_t address = take_memory(call, pool, memory, count, bytes);

  Que made;
  made.forward = forward_event(call, memory_of(queue.from), memory_of(queue.to));
  made.pool = pool, made.site = site;
  for (int64_t i = 0; i < count; ++i, address += bytes) {
    made.slots.push_back({running->add_buffer(memory, position, address, address + bytes, site)});
    running->buffers[made.slots.back().buffer].state = Buffer::Free;
  }
  std::vector<Que>& queues = state().queues;
  if (!queue.number || queue.number > queues.size() || queues[queue.number - 1].is_open) {
    queues.emplace_back();
    queue.number = queues.size();
  }
  queues[queue.number - 1] = std::move(made);
  running->issue_scalar(call);
}

View init_buffer(uint32_t pool, TPosition position, int64_t length, Site site) {
  const Call call = {"InitBuffer", site};
  const Memory memory = on_chip(call, position);
  const int64_t bytes = whole_blocks(call, length);
  count_buffers(call, pool, 1);
  const uint32_t address = take_memory(call, pool, memory, 1, bytes);
  running->issue_scalar(call);
  return whole(running->add_buffer(memory, position, address, address + bytes, site));
}

uint32_t init_pool(uint32_t pool, TPosition position, int64_t length, uint32_t shared_with, Site site) {
  const Call call = {"InitBufPool", site};
  const Memory memory = on_chip(call, position);
  const uint32_t bytes = whole_blocks(call, length);
  if (shared_with && bytes > region_of(call, shared_with).end - region_of(call, shared_with).begin) {
    fault(Fault::Capacity, site,
          text("InitBufPool asks for %u bytes, more than the pool that it shares", bytes));
  }
  const uint32_t address =
      shared_with ? region_of(call, shared_with).begin : take_memory(call, pool, memory, 1, bytes);
  state().regions.push_back({memory, address, address + bytes, address});
  running->issue_scalar(call);
  return state().regions.size();
}

void reset_pool(uint32_t pool, Site site) {
  const Call call = {"Reset", site};
  region_of(call, pool).next = region_of(call, pool).begin;
  close_queues(call, pool);
  running->issue_scalar(call);
}

uint32_t& next_free(uint32_t pool, TPosition position, Site site) {
  const Call call = {"A pool", site};
  return pool ? region_of(call, pool).next : state().next[int(on_chip(call, position))];
}

View place_tensor(TPosition position, int64_t address, int64_t bytes, Site site) {
  const Call call = {"LocalTensor", site};
  const Memory memory = on_chip(call, position);
  const uint32_t capacity = machine.capacity[int(memory)];
  if (address < 0 || bytes < 0 || address + bytes > capacity) {
    fault(Fault::Capacity, site,
          text("A LocalTensor of %ld bytes at address %ld does not fit in the %u bytes of %s", bytes, address,
               capacity, name_of(memory)));
  }
  if (address % kBlock) {
    fault(Fault::Alignment, site,
          text("A LocalTensor must start on a multiple of 32 bytes, not at %ld", address));
  }
  return {uint32_t(address), uint32_t(round_up(address + bytes, kBlock)), uint32_t(address + bytes),
          running->add_buffer(memory, position, 0, capacity, {})};
}

View part_of(const View& buffer, int64_t bytes, int64_t offset, Site site) {
  if (buffer.buffer == 0) fault(Fault::State, site, "This TBuf has no memory\nCall InitBuffer for it first.");
  if (bytes < 0) return buffer;
  if (offset + bytes > buffer.end - buffer.address) {
    fault(Fault::Bounds, site,
          text("A tensor of %ld bytes at offset %ld does not fit in the %u bytes of %s", bytes, offset,
               buffer.end - buffer.address, buffer_at(running->buffers[buffer.buffer].site).c_str()));
  }
  if (offset % kBlock) {
    fault(Fault::Alignment, site,
          text("GetWithOffset needs a multiple of 32 bytes as its offset, not %ld", offset));
  }
  const uint32_t address = buffer.address + offset;
  return {address, uint32_t(round_up(address + bytes, kBlock)), uint32_t(address + bytes), buffer.buffer};
}

TPosition position_of(const View& view) {
  return view.buffer ? running->buffers[view.buffer].position : TPosition::MAX;
}
ShapeInfo& shape_of(uint64_t tensor) { return state().shapes[tensor]; }
int32_t& tag_of(const View& view) { return state().tags[view.buffer]; }

View allocate(const Queue& handle, Site site) {
  const Call call = {"AllocTensor", site};
  Que& queue = queue_of(call, handle);
  for (size_t tried = 0; tried < queue.slots.size(); ++tried) {
    Slot& slot = queue.slots[queue.next];
    if (++queue.next == queue.slots.size()) queue.next = 0;
    if (running->buffers[slot.buffer].state != Buffer::Free) continue;
    running->buffers[slot.buffer].state = Buffer::Held;
    await(call, reverse(queue.forward), slot.freed_id);
    return whole(slot.buffer);
  }
  fault(Fault::Deadlock, site,
        text("AllocTensor waits for ever for a free buffer\nAll %zu of %s are in use. Call FreeTensor first, "
             "or give the queue more buffers.",
             queue.slots.size(), buffer_at(queue.site).c_str()));
}

void enqueue(const Queue& handle, const View& view, TPosition producer, TPosition consumer, Site site) {
  const Call call = {"EnQue", site};
  Que& queue = queue_of(call, handle);
  Slot& slot = slot_of(call, queue, view);
  if (handle.depth && queue.waiting.size() >= size_t(handle.depth)) {
    fault(Fault::State, site,
          text("EnQue finds %s full\nIts depth is %d: DeQue first, or declare it deeper.",
               buffer_at(queue.site).c_str(), handle.depth));
  }
  held_buffer(call, slot).state = Buffer::Queued;
  slot.queued_on = producer == TPosition::MAX ? queue.forward
                                              : forward_event(call, memory_of(producer), memory_of(consumer));
  slot.queued_id = signal(call, slot.queued_on);
  queue.waiting.push_back(&slot - queue.slots.data());
}

View dequeue(const Queue& handle, const View* which, Site site) {
  const Call call = {"DeQue", site};
  Que& queue = queue_of(call, handle);
  auto found = queue.waiting.begin();
  if (which)
    found = std::find(found, queue.waiting.end(), &slot_of(call, queue, *which) - queue.slots.data());
  if (found == queue.waiting.end()) {
    fault(Fault::State, site,
          text("DeQue finds %s empty\nEnQue a tensor first.", buffer_at(queue.site).c_str()));
  }
  Slot& slot = queue.slots[*found];
  queue.waiting.erase(found);
  running->buffers[slot.buffer].state = Buffer::Held;
  await(call, slot.queued_on, slot.queued_id);
  return whole(slot.buffer);
}

void release(const Queue& handle, const View& view, Site site) {
  const Call call = {"FreeTensor", site};
  Que& queue = queue_of(call, handle);
  Slot& slot = slot_of(call, queue, view);
  Buffer& buffer = held_buffer(call, slot);
  buffer.state = Buffer::Free, buffer.freed_at = site;
  slot.freed_id = signal(call, reverse(queue.forward));
}

void await_releases(const Queue& handle, Site site) {
  const Call call = {"FreeAllEvent", site};
  await_all_releases(call, queue_of(call, handle));
}

int32_t ask(const Queue& handle, QueueFact fact) {
  if (!handle.number || handle.number > state().queues.size()) return 0;
  const Que& queue = state().queues[handle.number - 1];
  if (fact == QueueFact::Queued) return queue.waiting.size();
  return std::count_if(queue.slots.begin(), queue.slots.end(),
                       [](const Slot& slot) { return running->buffers[slot.buffer].state == Buffer::Free; });
}

int8_t event_id(HardEvent event, bool reserves, Site site) {
  const Call call = {reserves ? "AllocEventID" : "FetchEventID", site};
  running->issue_scalar(call);
  return reserves ? take_id(call, kEvents[int(event)]) : state().free_event_id(call, kEvents[int(event)]);
}

void release_event_id(HardEvent event, int64_t id, Site site) {
  if (id < 0 || id >= kEventIds)
    fault(Fault::Flag, site, text("ReleaseEventID has id %ld, and the ids are 0 to 7", id));
  running->issue_scalar({"ReleaseEventID", site});
  state().taken_ids[kEvents[int(event)].from][kEvents[int(event)].to] &= ~(1 << id);
}

}  // namespace framework
}  // namespace halo
