#include "core.h"

#include <cstdio>

#include "debugger.h"
#include "framework.h"

namespace halo {
namespace {

// With values, a core keeps the host's caches for this many instructions, whatever the clock would like.
constexpr uint32_t kLeastTurn = 2000;

// UB lies on a multiple of 4 GiB, so that the low half of a pointer into it is the chip's own address.
uint8_t* reserve_data(Memory memory, uint64_t bytes) {
  if (memory != Memory::UB || !machine.is_instrumented) return reserve(bytes, true);
  uint8_t* space = reserve((uint64_t{1} << 32) + bytes, true);
  return space ? reinterpret_cast<uint8_t*>(round_up(uint64_t(space), uint64_t{1} << 32)) : nullptr;
}

Core& require_kind(const Call& call, bool cube) {
  if (running->is_cube == cube) return *running;
  fault(Fault::Unsupported, call.site,
        text("%s is a %s call, and this is a %s core\nGuard it with `if %s`, or change the task type.",
             call.name, cube ? "Cube" : "Vector", cube ? "Vector" : "Cube",
             cube ? "ASCEND_IS_AIC" : "ASCEND_IS_AIV"));
}

}  // namespace

Core* running = nullptr;

Core& vector_core(const Call& call) { return require_kind(call, false); }
Core& cube_core(const Call& call) { return require_kind(call, true); }

std::string stream_name(uint32_t stream) {
  const timing::Launch& launch = machine.launch;
  const uint32_t per_block = launch.cubes_per_block + launch.vectors_per_block;
  const uint32_t block = stream / per_block, part = stream % per_block;
  if (part < launch.cubes_per_block) return text("the Cube core of block %u", block);
  if (launch.vectors_per_block == 1) return text("the Vector core of block %u", block);
  return text("Vector core %u of block %u", part - launch.cubes_per_block, block);
}

Core::Core() = default;
Core::~Core() = default;

void Core::start(uint32_t stream_number, uint32_t block_number, int part) {
  stream = stream_number, block = block_number;
  is_cube = part < 0, half = std::max(part, 0);
  std::snprintf(name, sizeof name, "%s", stream_name(stream).c_str());
  last_site = {};
  program_place = 0;
  issued = {};
  issued.of[kCachePipe] = 1;
  std::fill(std::begin(seen), std::end(seen), Progress{});
  std::fill_n(&flags_[0][0][0], kPipes * kPipes * kEventIds, Flag{});
  news.clear();
  unit_seen = 0;
  units.clear();
  sparse_indices.clear();
  registers = {};
  buffers.assign(1, Buffer{});
  framework = std::make_unique<Framework>();
  cached_lines.clear();
  for (int which = int(Memory::UB); which <= int(Memory::FB); ++which) {
    LocalMemory& each = memories_[which];
    if (each.reach == 0) continue;
    if (machine.computes()) std::memset(each.known, 0, each.reach);
    each.history.reset(machine.capacity[which]);
    each.reach = 0;
  }
}

uint16_t Core::add_buffer(Memory which, TPosition position, uint32_t begin, uint32_t end, Site site) {
  LocalMemory& store = memory(which);
  if (!store.data) {
    const uint32_t bytes = machine.capacity[int(which)];
    store.data = reserve_data(which, bytes), store.known = reserve(bytes, true);
    if (!store.data || !store.known) fault(Fault::Internal, site, "This machine is out of address space");
    store.history.reset(bytes);
  }
  // A TPipe that is reset in a loop makes the same buffers over and over.
  for (size_t number = 1; number < buffers.size(); ++number) {
    const Buffer& old = buffers[number];
    if (old.position == position && old.begin == begin && old.end == end && old.site.line == site.line &&
        old.site.file == site.file && one_of(old.state, Buffer::Plain, Buffer::Free)) {
      return number;
    }
  }
  if (buffers.size() > UINT16_MAX)
    fault(Fault::Capacity, site, "A core has set up more than 65,535 different buffers");
  buffers.push_back({store.data, store.known, which, position, begin, end, site});
  show_debugger(*this);
  return buffers.size() - 1;
}

Progress Core::published() const {
  Progress progress = seen[PIPE_S];
  progress.of[kCachePipe] = issued.of[kCachePipe];
  return progress;
}

void Core::tell_clock(const Call& call, timing::Instruction& instruction) {
  if (call.site.file != last_file_) {
    last_file_ = call.site.file;
    last_file_is_main_ = last_file_ && machine.main_file == last_file_;
  }
  if (!*instruction.name) instruction.name = call.name;
  instruction.line = last_file_is_main_ ? call.site.line : 0;
  instruction.scalar_work = timing::take_scalar_work();
  ++since_yield_, ++program_place;
  // An implicit instruction is issued from inside another, which must not be left half done.
  if (machine.clock->issue(stream, instruction) && !(instruction.traits & timing::kImplicit) &&
      (!machine.computes() || since_yield_ >= kLeastTurn)) {
    since_yield_ = 0;
    yield();
  }
}

void Core::issue_scalar(const Call& call) {
  timing::Instruction instruction;
  last_site = call.site;
  tell_clock(call, instruction);
}

void Core::sleep(const Call& call, std::string what, std::function<bool()> is_over) {
  asleep = {call, std::move(what), std::move(is_over)};
  while (!asleep->is_over()) yield();
  asleep.reset();
}

void Core::enqueue(int pipe, Queued instruction) {
  queues_[pipe].push_back(std::move(instruction));
  ++queued_count_;
  // Only the scalar unit can issue what would end a wait, and now it cannot go on.
  if (pipe == PIPE_S || queues_[pipe].size() > machine.queue_depth) deadlock();
}

void Core::drain() {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (auto& queue : queues_) {
      for (; !queue.empty() && queue.front().ready(); has_moved = true) {
        Queued& next = queue.front();
        Step step(*this, next.call, next.instruction, next.published, next.scalar_issued);
        next.run(step);
        queue.pop_front();
        --queued_count_;
      }
    }
  }
  if (!is_blocked()) confirm_suspicion(false);
}

void Core::require_unblocked(int pipe) const {
  if (pipe == PIPE_ALL ? is_blocked() : !queues_[pipe].empty()) deadlock();
}

Site Core::first_wait() const {
  const Queued* first = nullptr;
  for (const auto& queue : queues_) {
    if (!queue.empty() && (!first || queue.front().order < first->order)) first = &queue.front();
  }
  return first ? first->call.site : asleep->call.site;
}

std::string Core::describe_waits() const {
  std::string lines;
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    if (queues_[pipe].empty()) continue;
    const Queued& head = queues_[pipe].front();
    const timing::Instruction& wait = head.instruction;
    const std::string what =
        wait.kind == timing::Kind::WaitFlag
            ? text("flag %s_%s %d", pipe_name(int(wait.peer)), pipe_name(pipe), wait.id)
            : text("the unit flags of its part of L0C to be %s", pipe == PIPE_M ? "empty" : "full");
    lines += text("\nPIPE_%s waits for %s, in %s at %s.", pipe_name(pipe), what.c_str(), head.call.name,
                  line_of(head.call.site).c_str());
  }
  if (asleep) {
    lines += text("\nPIPE_S waits for %s, in %s at %s.", asleep->what.c_str(), asleep->call.name,
                  line_of(asleep->call.site).c_str());
  }
  return lines;
}

void Core::deadlock() const {
  fault(Fault::Deadlock, first_wait(), "A wait can never end" + describe_waits());
}

void Core::finish() {
  require_unblocked(PIPE_ALL);
  for (int from = 0; from < kPipes; ++from) {
    for (int to = 0; to < kPipes; ++to) {
      for (int id = 0; id < kEventIds; ++id) {
        const Flag& flag = flags_[from][to][id];
        if (!flag.is_up) continue;
        fault(Fault::Flag, flag.setter.site,
              text("Flag %s_%s %d is still set when the kernel ends\nNothing waits for this %s, so the flag "
                   "would upset the next kernel.",
                   pipe_name(from), pipe_name(to), id, flag.setter.name));
      }
    }
  }
  for (const Unit& unit : units) {
    if (!unit.is_full) continue;
    fault(Fault::Flag, unit.flipper.site,
          "A unit flag in L0C is still full when the kernel ends\nA Fixpipe with unitFlag = 3 must drain all "
          "that this Mmad computed.");
  }
  if (registers.atomic != Atomic::None) {
    fault(Fault::State, registers.atomic_since,
          "Atomics are still on when the kernel ends\nCall SetAtomicNone().");
  }
  if (registers.counts) {
    fault(Fault::State, registers.counts_since,
          "The mask is still in counter mode when the kernel ends\nCall SetMaskNorm().");
  }
  for (int pipe = kPipes - 1; pipe > PIPE_S; --pipe) {
    if (seen[PIPE_S].of[pipe] == issued.of[pipe]) continue;
    fault(Fault::State, last_work_[pipe].site,
          text("%s may still be running when the kernel ends\nEnd the kernel with PipeBarrier<PIPE_ALL>(), "
               "or with a live TPipe.",
               last_work_[pipe].name));
  }
  for (int pipe = kPipes - 1; machine.is_generated && pipe > PIPE_S; --pipe) {
    if (drained_.of[pipe] == issued.of[pipe]) continue;
    fault(Fault::State, last_work_[pipe].site,
          text("No PipeBarrier<PIPE_ALL>() follows %s\nThe manual asks for one at the end of a kernel without "
               "a live TPipe.",
               last_work_[pipe].name));
  }
}

}  // namespace halo
