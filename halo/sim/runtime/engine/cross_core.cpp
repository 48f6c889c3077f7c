#include "cross_core.h"

#include <map>
#include <tuple>

#include "core.h"

namespace halo {
namespace {

constexpr int kIds = 16, kMostCount = 15;
constexpr int kSoftwareId = 31;  // Of the barrier that the vendor's library builds in GM.

// What a signal tells the core that waits for it.
struct Signal {
  std::shared_ptr<const News> news;
  Call setter;
  uint32_t stream;
};

struct Counter {
  std::deque<Signal> signals;
  int mode = 0;
  std::deque<uint32_t> waits;  // When the owner made its latest waits, on the clock of its scalar unit.
};

// The cores that must all set before a counter goes up: by stream, the sets not yet matched.
struct Meeting {
  std::map<uint32_t, std::deque<Signal>> sets;
  size_t present = 0;
};

std::map<std::pair<uint32_t, int>, Counter> counters;              // By stream and id.
std::map<std::tuple<int, int, bool, uint32_t>, Meeting> meetings;  // By mode, id, kind of core and block.
std::map<uint64_t, std::deque<Signal>> mailboxes;                  // By address.

News merged(const News& a, const News& b) {
  News all;
  all.reserve(a.size() + b.size());
  auto other = b.begin();
  for (const auto& item : a) {
    for (; other != b.end() && other->first < item.first; ++other) all.push_back(*other);
    all.push_back(item);
    if (other != b.end() && other->first == item.first) all.back().second.join(other++->second);
  }
  all.insert(all.end(), other, b.end());
  return all;
}

Signal signal_after(Core& core, const Call& call, int pipe) {
  Progress own = core.seen[pipe];
  own.of[pipe] = core.issued.of[pipe];
  return {std::make_shared<News>(merged(core.news, {{core.stream, own}})), call, core.stream};
}

void receive(Core& core, std::deque<Signal>& signals) {
  core.news = merged(core.news, *signals.front().news);
  signals.pop_front();
  for (const auto& [stream, progress] : core.news) {
    if (stream == core.stream) core.seen[PIPE_S].join(progress);
  }
  ++core.issued.of[kCachePipe];
}

void count(uint32_t stream, int mode, int id, const Signal& signal) {
  Counter& counter = counters[{stream, id}];
  if (!counter.signals.empty() && counter.mode != mode) {
    fault(Fault::Flag, signal.setter.site,
          text("Cross-core flag %d is set in mode %d while a signal in mode %d is still up\nThat one is from "
               "%s.",
               id, mode, counter.mode, line_of(counter.signals.front().setter.site).c_str()));
  }
  // The counter could be as high as the signals whose waits the sender cannot know to have happened.
  const uint32_t known = progress_in(*signal.news, stream, kCachePipe);
  while (!counter.waits.empty() && counter.waits.front() <= known) counter.waits.pop_front();
  if (counter.signals.size() + counter.waits.size() >= kMostCount) {
    fault(Fault::Flag, signal.setter.site,
          text("Cross-core counter %d of %s can pass 15\nNothing keeps the sender from running that far "
               "ahead: make it wait for a signal back.",
               id, stream_name(stream).c_str()));
  }
  counter.mode = mode;
  counter.signals.push_back(signal);
}

// Once all `members` have set, takes one set of each and makes `signal` their sum.
bool arrive(Meeting& meeting, size_t members, Signal& signal) {
  std::deque<Signal>& own = meeting.sets[signal.stream];
  meeting.present += own.empty();
  own.push_back(signal);
  if (meeting.present < members) return false;
  News all;
  for (auto& [stream, sets] : meeting.sets) {
    all = merged(all, *sets.front().news);
    sets.pop_front();
    meeting.present -= sets.empty();
  }
  signal.news = std::make_shared<News>(std::move(all));
  return true;
}

void send(const Core& core, int mode, int id, size_t members, Signal signal) {
  Meeting& meeting = meetings[{mode, id, core.is_cube, mode == 0 ? 0 : core.block}];
  if (!arrive(meeting, members, signal)) return;
  const uint32_t vectors = machine.launch.vectors_per_block;
  if (mode != 2) {
    for (const auto& member : meeting.sets) count(member.first, mode, id, signal);
  } else if (core.is_cube) {
    for (uint32_t half = 0; half < vectors; ++half) count(core.stream + 1 + half, mode, id, signal);
  } else {
    count(core.block * (1 + vectors), mode, id, signal);
  }
}

size_t members_of(const Core& core, int mode) {
  const size_t in_block = core.is_cube ? 1 : machine.launch.vectors_per_block;
  return mode == 0 ? in_block * machine.launch.blocks : in_block;
}

timing::Instruction cross_instruction(timing::Kind kind, int pipe, int mode, int id) {
  timing::Instruction instruction;
  instruction.kind = kind;
  instruction.pipe = timing::Pipe(pipe);
  instruction.mode = mode;
  instruction.id = id;
  return instruction;
}

void set(const Call& call, int mode, int pipe, int id) {
  timing::Instruction instruction = cross_instruction(timing::Kind::CrossSet, pipe, mode, id);
  running->issue(call, instruction, [=](Step& step) {
    send(step.core, mode, id, members_of(step.core, mode), signal_after(step.core, step.call, pipe));
  });
  ++running->issued.of[kCachePipe];
}

void await_counter(const Call& call, int id) {
  Core& core = *running;
  Counter& counter = counters[{core.stream, id}];
  if (counter.signals.empty()) {
    core.sleep(call, id == kSoftwareId ? "the other cores" : text("cross-core flag %d", id),
               [&counter] { return !counter.signals.empty(); });
  }
  receive(core, counter.signals);
  counter.waits.push_back(core.issued.of[kCachePipe]);
}

void wait(const Call& call, int id) {
  timing::Instruction instruction = cross_instruction(timing::Kind::CrossWait, PIPE_S, 0, id);
  running->last_site = call.site;
  running->tell_clock(call, instruction);
  await_counter(call, id);
}

void require_mode(const Call& call, int mode) {
  const timing::Launch& launch = machine.launch;
  if (!launch.mixed) {
    fault(Fault::State, call.site,
          text("%s needs a MIX task type\nPut KERNEL_TASK_TYPE_DEFAULT(%s) in the entry.", call.name,
               running->is_cube ? "KERNEL_TYPE_MIX_AIC_1_0" : "KERNEL_TYPE_MIX_AIV_1_0"));
  }
  if (mode != 0 && !(launch.cubes_per_block && launch.vectors_per_block)) {
    fault(
        Fault::State, call.site,
        text(
            "%s in mode %d needs both kinds of core\nUse KERNEL_TYPE_MIX_AIC_1_2 or KERNEL_TYPE_MIX_AIC_1_1.",
            call.name, mode));
  }
}

void require_id(const Call& call, int64_t id) {
  const int last = machine.is_generated ? 10 : kIds - 1;  // SyncAll has the next four.
  if (id >= 0 && id <= last) return;
  fault(Fault::Flag, call.site, text("%s has flag id %ld, and the ids are 0 to %d", call.name, id, last));
}

// Charges for a block that the vendor's library moves between UB and GM to signal with.
void charge_copy(const Call& call, const Global& global, const Local& local, uint32_t bytes, bool outward) {
  timing::Instruction copy;
  copy.kind = timing::Kind::Copy;
  copy.pipe = outward ? timing::Pipe::Mte3 : timing::Pipe::Mte2;
  copy.repeats = 1, copy.burst_bytes = bytes, copy.element_bits = 32;
  (outward ? copy.dst : copy.src[0]) = global.timed(bytes);
  (outward ? copy.src[0] : copy.dst) = local.timed(bytes);
  running->tell_clock(call, copy);
  running->barrier(call, PIPE_ALL);
}

void post_to(std::deque<Signal>& box, const Call& call) {
  Core& core = *running;
  core.seen[PIPE_MTE3].join(core.published());
  box.push_back(signal_after(core, call, PIPE_MTE3));
  ++core.issued.of[kCachePipe];
}

std::deque<Signal>& mailbox_at(const Call& call, uint64_t address) {
  require_inside(call, locate(call, address), 1);
  running->barrier(call, PIPE_ALL);
  return mailboxes[address];
}

}  // namespace

void reset_cross_core() {
  counters.clear();
  meetings.clear();
  mailboxes.clear();
}

void finish_cross_core() {
  const auto left_over = [](const Signal& signal, int id, const std::string& why) {
    stop(Fault::Flag, signal.setter.site, stream_name(signal.stream).c_str(),
         text("Cross-core flag %d is still up when the kernel ends\n%s", id, why.c_str()).c_str());
  };
  for (const auto& [key, counter] : counters) {
    if (counter.signals.empty()) continue;
    left_over(counter.signals.front(), key.second,
              text("No wait on %s takes it down.", stream_name(key.first).c_str()));
  }
  for (const auto& [key, meeting] : meetings) {
    for (const auto& [stream, sets] : meeting.sets) {
      if (!sets.empty())
        left_over(sets.front(), std::get<1>(key), "Not all the cores that share it have set it.");
    }
  }
}

void sync::signal_cores(int mode, pipe_t pipe, int64_t id, Site site) {
  const Call call = {"CrossCoreSetFlag", site};
  if (one_of(pipe, PIPE_S, PIPE_ALL) || !running->has_pipe(pipe)) {
    fault(Fault::Unsupported, site,
          text("CrossCoreSetFlag cannot be on PIPE_%s here\nName the pipe whose work it announces, such as "
               "PIPE_%s.",
               pipe == PIPE_ALL ? "ALL" : pipe_name(pipe), running->is_cube ? "FIX" : "MTE3"));
  }
  if (mode > 2 || (mode == 1 && running->is_cube)) {
    fault(Fault::Unsupported, site, text("This core has no cross-core mode %d", mode));
  }
  require_id(call, id);
  require_mode(call, mode);
  set(call, mode, pipe, id);
}

void sync::await_cores(int64_t id, Site site) {
  const Call call = {"CrossCoreWaitFlag", site};
  require_id(call, id);
  require_mode(call, 0);
  wait(call, id);
}

void sync::all_cores(bool vector_only, Site site) {
  const Call call = {"SyncAll", site};
  constexpr int kCubes = 11, kVectorsToCube = 12, kCubeToVectors = 13, kOneKind = 14;
  require_mode(call, vector_only ? 0 : 2);
  running->barrier(call, PIPE_ALL);
  if (vector_only) {
    set(call, 0, PIPE_MTE3, kOneKind);
    wait(call, kOneKind);
  } else if (running->is_cube) {
    wait(call, kVectorsToCube);
    set(call, 0, PIPE_FIX, kCubes);
    wait(call, kCubes);
    set(call, 2, PIPE_MTE3, kCubeToVectors);
  } else {
    set(call, 2, PIPE_MTE3, kVectorsToCube);
    wait(call, kCubeToVectors);
  }
}

void sync::all_cores_in_software(const Pointer& slots, const View& work, int64_t cores, Site site) {
  const Call call = {"SyncAll", site};
  if (running->is_cube) return;
  Core& core = *running;
  const int64_t all = members_of(core, 0);
  require_range(call, "usedCores", cores, 0, all);
  const int64_t members = cores ? cores : all;
  const Global global = locate(call, slots.address);
  const Local local = locate(call, "ubWorkspace", work, Memory::UB, kBlock);
  require_inside(call, global, members * kBlock);
  require_inside(call, local, members * kBlock);
  core.barrier(call, PIPE_ALL);
  const int64_t own = std::min<int64_t>(scalar::ask(CoreFact::BlockIdx), members - 1) * kBlock;
  int32_t counter = 0;
  if (machine.checks()) (global + own).read(&counter, sizeof counter);
  if (counter != 0) {
    fault(Fault::State, site,
          text("SyncAll needs its counters in %s to start at 0", global.tensor->name.c_str()));
  }
  charge_copy(call, global + own, local, kBlock, false);
  charge_copy(call, global + own, local, kBlock, true);
  // The clock only knows barriers among all cores.
  if (members == all) {
    set(call, 0, PIPE_MTE3, kSoftwareId);
    wait(call, kSoftwareId);
  } else {
    core.seen[PIPE_MTE3].join(core.published());
    send(core, 0, kSoftwareId, members, signal_after(core, call, PIPE_MTE3));
    ++core.issued.of[kCachePipe];
    await_counter(call, kSoftwareId);
  }
  charge_copy(call, global, local, members * kBlock, false);
}

void sync::mailbox(bool sets, const Pointer& slots, const View& work, int64_t block, int64_t id, Site site) {
  const Call call = {sets ? "IBSet" : "IBWait", site};
  if (running->is_cube) return;
  Core& core = *running;
  const int64_t cores = members_of(core, 0);
  require_range(call, "blockIdx", block, 0, cores - 1);
  const Global global = locate(call, slots.address) + (id * cores + block) * kBlock;
  const Local local = locate(call, "ubWorkspace", work, Memory::UB, kBlock);
  require_inside(call, global, kBlock);
  require_inside(call, local, kBlock);
  std::deque<Signal>& box = mailbox_at(call, global.tensor->address + global.offset);
  core.sleep(call, text("slot %ld of block %ld to be %s", id, block, sets ? "clear" : "set"),
             [&box, sets] { return box.empty() == sets; });
  sets ? post_to(box, call) : receive(core, box);
  charge_copy(call, global, local, kBlock, false);
  charge_copy(call, global, local, kBlock, true);
}

void sync::post(const char* name, uint64_t address, Site site) {
  if (!running->is_cube) post_to(mailbox_at({name, site}, address), {name, site});
}

void sync::collect(const char* name, uint64_t address, Site site) {
  if (running->is_cube) return;
  std::deque<Signal>& box = mailbox_at({name, site}, address);
  running->sleep({name, site}, "a signal from another core", [&box] { return !box.empty(); });
  receive(*running, box);
}

}  // namespace halo
