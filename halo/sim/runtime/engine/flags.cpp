// Flags and barriers inside a core.
#include "core.h"
#include "framework.h"

namespace halo {
namespace {

timing::Instruction sync_instruction(timing::Kind kind, int pipe, int peer = 0, int id = 0) {
  timing::Instruction instruction;
  instruction.kind = kind;
  instruction.pipe = timing::Pipe(pipe);
  instruction.peer = timing::Pipe(peer);
  instruction.id = id;
  return instruction;
}

void require_event(const Call& call, int from, int to, int64_t id) {
  if (from >= kPipes || to >= kPipes)
    fault(Fault::Flag, call.site, text("%s cannot name PIPE_ALL", call.name));
  if (!running->has_event(from, to)) {
    fault(Fault::Flag, call.site,
          text("A %s core has no event %s_%s", running->is_cube ? "Cube" : "Vector", pipe_name(from),
               pipe_name(to)));
  }
  const int last = machine.is_generated ? 5 : kEventIds - 1;  // The vendor keeps the last two.
  if (id < 0 || id > last) {
    fault(Fault::Flag, call.site, text("%s has event id %ld, and the ids are 0 to %d", call.name, id, last));
  }
}

}  // namespace

bool Core::has_pipe(int pipe) const {
  return is_cube ? pipe != PIPE_V : one_of(pipe, PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3);
}

bool Core::has_event(int from, int to) const {
  static const auto exists = [] {
    std::array<std::array<bool, kPipes>, kPipes> table = {};
    for (const Event& event : kEvents) table[event.from][event.to] = true;
    return table;
  }();
  return exists[from][to] && has_pipe(from) && has_pipe(to);
}

Progress Core::completed_by(int pipe) const {
  Progress progress = seen[pipe];
  progress.of[pipe] = issued.of[pipe];
  return progress;
}

void Core::raise_flag(const Call& call, int from, int to, int id, bool is_own) {
  Flag& flag = flags_[from][to][id];
  const Progress carried = completed_by(from);
  if (flag.is_up) {
    suspect(Fault::Flag, call.site,
            text("%s sets flag %s_%s %d, which is already set\n%s at %s set it, and nothing has waited for "
                 "it since.",
                 call.name, pipe_name(from), pipe_name(to), id, flag.setter.name,
                 line_of(flag.setter.site).c_str()));
  }
  // The vendor's queues and library reuse an id as soon as its wait is issued, and so do kernels written
  // for its compiler. A kernel that does all its own synchronisation is held to the letter of the rule.
  if (is_own && flag.waiter.name && !machine.auto_sync && to != PIPE_S) {
    for (int pipe = PIPE_V; pipe < kPipes; ++pipe) {
      if (flag.before_wait.of[pipe] <= carried.of[pipe]) continue;
      suspect(Fault::Flag, call.site,
              text("%s sets flag %s_%s %d again, perhaps before its last wait\nThe wait at %s stands behind "
                   "work on PIPE_%s that nothing puts before this set.\nUse another id, or make PIPE_%s wait "
                   "for that work.",
                   call.name, pipe_name(from), pipe_name(to), id, line_of(flag.waiter.site).c_str(),
                   pipe_name(pipe), pipe_name(from)));
    }
  }
  flag.is_up = true;
  flag.carried = carried;
  flag.setter = call;
}

void Core::set_flag(const Call& call, int from, int to, int id, bool is_own) {
  if (!is_own && !has_event(from, to)) return;
  timing::Instruction instruction = sync_instruction(timing::Kind::SetFlag, from, to, id);
  issue(call, instruction, [=](Step& step) { raise_flag(step.call, from, to, id, is_own); });
}

void Core::wait_flag(const Call& call, int from, int to, int id, bool is_own) {
  if (!is_own && !has_event(from, to)) return;
  timing::Instruction instruction = sync_instruction(timing::Kind::WaitFlag, to, from, id);
  Flag* flag = &flags_[from][to][id];
  issue_when(
      call, instruction, [flag] { return flag->is_up; },
      [=](Step& step) {
        flag->is_up = false;
        flag->waiter = is_own ? step.call : Call{};
        // As work of its pipe, the wait itself must be known to be over: by the next set, and at the end.
        if (machine.is_generated && is_own && to != PIPE_S) ++issued.of[to], last_work_[to] = step.call;
        flag->before_wait = completed_by(to);
        seen[to].join(flag->carried);
      });
}

void Core::library_flag(const Call& call, int from, int to) {
  const int id = framework->free_event_id(call, {pipe_t(from), pipe_t(to)});
  set_flag(call, from, to, id, false);
  wait_flag(call, from, to, id, false);
}

void Core::barrier(const Call& call, int pipe) {
  timing::Instruction instruction = sync_instruction(timing::Kind::Barrier, pipe);
  if (pipe != PIPE_ALL)
    return issue(call, instruction, [=](Step&) { seen[pipe].of[pipe] = issued.of[pipe]; });
  last_site = call.site;
  require_unblocked(PIPE_ALL);
  seen[PIPE_S] = drained_ = issued;
  tell_clock(call, instruction);
}

void Core::assume_sync(const Call& call, int from, int to) {
  const auto charge = [&](const char* name, timing::Kind kind, int pipe, int peer) {
    timing::Instruction instruction = sync_instruction(kind, pipe, peer, kEventIds - 1);
    instruction.traits = timing::kImplicit;
    // The clock already has an instruction that was queued, and nothing can be put before it.
    if (queues_[to].empty() && queues_[from].empty()) tell_clock({name, call.site}, instruction);
  };
  if (from == to) {
    seen[to].of[to] = issued.of[to] - 1;
    return charge("PipeBarrier", timing::Kind::Barrier, to, 0);
  }
  seen[to].join(completed_by(from));
  charge("SetFlag", timing::Kind::SetFlag, from, to);
  charge("WaitFlag", timing::Kind::WaitFlag, to, from);
}

void sync::set_flag(pipe_t from, pipe_t to, int64_t id, Site site) {
  const Call call = {"SetFlag", site};
  require_event(call, from, to, id);
  running->set_flag(call, from, to, id, true);
}

void sync::wait_flag(pipe_t from, pipe_t to, int64_t id, Site site) {
  const Call call = {"WaitFlag", site};
  require_event(call, from, to, id);
  running->wait_flag(call, from, to, id, true);
}

void sync::order(const char* name, pipe_t from, pipe_t to, Site site) {
  running->library_flag({name, site}, from, to);
}

void sync::barrier(pipe_t pipe, Site site) {
  if (pipe == PIPE_S) {
    fault(Fault::Unsupported, site,
          "PipeBarrier<PIPE_S> is a hardware error\nThe scalar unit keeps its own order.");
  }
  // The vendor's header drops a barrier on a pipe that the core does not have.
  if (pipe == PIPE_ALL || running->has_pipe(pipe)) running->barrier({"PipeBarrier", site}, pipe);
}

}  // namespace halo
