// One core's run of one block: a scalar unit that issues in order into a queue for each pipe.
//
// A core works out its own times as far ahead as it can. It stops only for what other cores affect,
// copies in GM and cross-core flags, which it hands to its surroundings.
#pragma once

#include "global_memory.h"
#include "ring.h"
#include "unit_flags.h"

namespace halo::timing {

constexpr int kFlagIds = 16;

class Surroundings {
 public:
  // Asks for Core::continue_transfer at `time`.
  virtual void wake_transfer(uint32_t stream, Pipe pipe, double time) = 0;
  virtual void signal(uint32_t stream, uint8_t mode, uint8_t id, double time) = 0;
  virtual void trace(const Event& event) = 0;

 protected:
  ~Surroundings() = default;
};

// What a stream has been given, which may be long before a core takes it up.
struct Inbox {
  Ring<Operation> operations;
  Ring<double> signals[kFlagIds];  // When each count of a cross-core counter arrives.
  UnitFlags unit_flags;
  bool has_ended = false;
};

class Core {
 public:
  Core(const Costs& costs, Surroundings& surroundings, LaunchRecord& launch, uint32_t stream, Inbox& inbox,
       double start)
      : costs_(costs),
        surroundings_(surroundings),
        sites_(launch.sites),
        record_(launch.cores[stream]),
        stream_(stream),
        inbox_(inbox),
        now_(start + costs.core_start),
        run_start_(start) {
    record_.start = start;
    record_.busy[index(Pipe::Scalar)] = costs.core_start;
    for (Queue& queue : queues_) queue.free = queue.done = start;
  }

  double now() const { return now_; }
  bool is_starved() const { return inbox_.operations.empty() && !inbox_.has_ended; }
  bool has_finished() const { return inbox_.has_ended && inbox_.operations.empty() && queued_ == 0; }

  // Goes as far as it can without its surroundings.
  void advance() {
    do {
      while (stirred_) {
        int pipe = __builtin_ctz(stirred_);
        stirred_ &= stirred_ - 1;
        drain(queues_[pipe]);
      }
    } while (!inbox_.operations.empty() && issue(inbox_.operations.front()));
  }

  // Ends the chunk of `pipe` that was in flight, if one was, and starts the next or finishes the copy.
  void continue_transfer(Pipe pipe, double now, GlobalMemory& memory, uint16_t number) {
    Queue& queue = queues_[index(pipe)];
    const Operation& op = pipe == Pipe::Scalar ? inbox_.operations.front() : queue.operations.front();
    memory.end_chunk(queue.transfer);
    if (queue.transfer.left.bursts > 0) {
      Requester requester{number, port_free_, record_, sites_[op.site]};
      surroundings_.wake_transfer(stream_, pipe, memory.start_chunk(queue.transfer, requester, now));
      return;
    }
    queue.is_transferring = false;
    if (pipe == Pipe::Scalar) {
      work(op, std::max(queue.transfer.done - now_, double(op.hold)));
      retire();
    } else {
      complete(queue, op, queue.transfer_start, now, queue.transfer.done);
      leave(queue, queue.transfer_start);
      stirred_ |= 1 << index(pipe);
    }
  }

  // Closes the record of a core that has finished, and returns when it did.
  double finish() {
    end_scalar_run();
    return record_.end = std::max(now_, all_done());
  }

 private:
  static constexpr uint32_t kCacheLineBytes = 64;

  struct Queue {
    Ring<Operation> operations;
    Ring<double> departures;  // When the latest operations left, each making room for one more.
    double free = 0;          // When the next operation can start.
    double done = 0;          // When all that started is complete.
    bool is_transferring = false;
    double transfer_start = 0;
    Transfer transfer;
  };

  // The scalar unit. Returns false if `op` has to wait.
  bool issue(Operation& op) {
    if (!is_charged_) work(op, op.issue);
    is_charged_ = true;
    if (!try_issue(op)) return false;
    retire();
    return true;
  }

  bool try_issue(Operation& op) {
    if (op.kind == Kind::Scalar) return true;
    if (op.kind == Kind::ScalarLoad || op.kind == Kind::ScalarStore) return access(op);
    if (op.kind == Kind::CrossWait) return await(op, inbox_.signals[op.id % kFlagIds], kOtherCores);
    if (op.pipe == Pipe::All) return await_all_pipes(op);
    return op.pipe == Pipe::Scalar ? synchronise(op) : enqueue(op);
  }

  void retire() {
    inbox_.operations.pop();
    record_.instructions[index(Pipe::Scalar)] += 1;
    is_charged_ = false;
  }

  void work(const Operation& op, double cycles) {
    now_ += cycles;
    record_.busy[index(Pipe::Scalar)] += cycles;
    sites_[op.site].issue += cycles;
    run_site_ = op.site;
  }

  // Idles the scalar unit until `time`. Returns for how long.
  double stall_until(double time) {
    if (time <= now_) return 0;
    end_scalar_run();
    double stall = time - now_;
    run_start_ = now_ = time;
    return stall;
  }

  void end_scalar_run() {
    if (now_ > run_start_) surroundings_.trace({run_start_, float(now_ - run_start_), run_site_, stream_, kScalarRun});
  }

  void scalar_wait(const Operation& op, int cause, double time) {
    double start = now_;
    if (stall_until(time) == 0) return;
    note_wait(op, Pipe::Scalar, cause, start, time);
    mark(op, start, time);
  }

  void note_wait(const Operation& op, Pipe pipe, int cause, double start, double end) {
    if (end <= start) return;
    record_.waits[index(pipe)][cause] += end - start;
    sites_[op.site].waited += end - start;
  }

  // Puts a flag, a barrier or a wait in the trace.
  void mark(const Operation& op, double start, double end) {
    surroundings_.trace({start, float(std::max(end - start, 0.0)), op.site, stream_, op.id});
  }

  bool await(const Operation& op, Ring<double>& arrivals, int cause) {
    if (arrivals.empty()) return false;
    scalar_wait(op, cause, arrivals.front());
    arrivals.pop();
    return true;
  }

  bool await_all_pipes(const Operation& op) {
    if (queued_ > 0) return false;
    scalar_wait(op, kAllPipes, all_done());
    return true;
  }

  bool synchronise(const Operation& op) {
    if (op.kind == Kind::WaitFlag) return await(op, flag(op.peer, op.pipe, op.id), index(op.peer));
    if (op.kind == Kind::SetFlag) set_flag(op, now_);
    if (op.kind == Kind::CrossSet) surroundings_.signal(stream_, op.mode, op.id, now_);
    return true;
  }

  bool access(const Operation& op) {
    if (op.in_gm && !is_cached(op)) return false;
    if (!op.in_gm && op.kind == Kind::ScalarLoad) {
      // A load from UB does not overtake Vector work, whichever bytes that touches.
      const Queue& vector = queues_[index(Pipe::Vector)];
      if (!vector.operations.empty()) return false;
      scalar_wait(op, index(Pipe::Vector), vector.done + costs_.flag);
    }
    work(op, op.hold);
    return true;
  }

  // Looks in the data cache, and on a miss starts the fill that will finish `op`.
  bool is_cached(const Operation& op) {
    Queue& queue = queues_[index(Pipe::Scalar)];
    if (queue.is_transferring) return false;
    if (cached_lines_.empty()) cached_lines_.assign(costs_.cache_bytes / kCacheLineBytes + 1, UINT64_MAX);
    uint64_t line = op.span.address / kCacheLineBytes;
    uint64_t& slot = cached_lines_[line % cached_lines_.size()];
    if (slot == line) return true;
    slot = line;
    start_transfer(queue, Pipe::Scalar, {{line * kCacheLineBytes, 0, 1, kCacheLineBytes}}, now_);
    return false;
  }

  bool enqueue(Operation& op) {
    Queue& queue = queues_[index(op.pipe)];
    if (queue.operations.size() + queue.departures.size() >= costs_.queue_depth) {
      if (queue.departures.empty()) return false;
      record_.queue_full[index(op.pipe)] += stall_until(queue.departures.front());
      queue.departures.pop();
    }
    op.issued = now_;
    queue.operations.push(op);
    ++queued_;
    stirred_ |= 1 << index(op.pipe);
    return true;
  }

  // A pipe.
  void drain(Queue& queue) {
    while (!queue.operations.empty() && !queue.is_transferring) {
      const Operation& op = queue.operations.front();
      double start = std::max(queue.free, op.issued);
      if (!execute(queue, op, start)) return;
      leave(queue, start);
    }
  }

  void leave(Queue& queue, double time) {
    queue.operations.pop();
    queue.departures.push(time);
    --queued_;
  }

  // Returns false if `op` stays at the head of its queue.
  bool execute(Queue& queue, const Operation& op, double start) {
    double drained = std::max(start, queue.done);
    switch (op.kind) {
      case Kind::SetFlag: set_flag(op, drained); break;
      case Kind::CrossSet: surroundings_.signal(stream_, op.mode, op.id, drained); break;
      case Kind::Barrier: queue.free = drained; break;
      case Kind::WaitFlag: {
        Ring<double>& sets = flag(op.peer, op.pipe, op.id);
        if (sets.empty()) return false;
        note_wait(op, op.pipe, index(op.peer), drained, sets.front());
        mark(op, drained, sets.front());
        queue.free = std::max(start, sets.front());
        sets.pop();
        return true;
      }
      default: return run(queue, op, start);
    }
    mark(op, drained, drained);
    return true;
  }

  bool run(Queue& queue, const Operation& op, double start) {
    if (op.after_unit) {
      if (!inbox_.unit_flags.is_ready(op)) return false;
      double behind = inbox_.unit_flags.leader(op).start + costs_.flag;
      Pipe leader = op.kind == Kind::Mmad ? Pipe::Fixpipe : Pipe::Cube;
      note_wait(op, op.pipe, index(leader), std::max(start, queue.done), behind);
      start = std::max(start, behind);
    }
    if (op.in_gm) {
      start_transfer(queue, op.pipe, {op.span, 0, op.path, op.traits, costs_.paths[op.path].setup}, start);
      return false;
    }
    double end = start + op.hold + (op.kind == Kind::Mmad && start > queue.done ? costs_.cube_wake : 0);
    complete(queue, op, start, end, end + op.latency);
    return true;
  }

  void start_transfer(Queue& queue, Pipe pipe, const Transfer& transfer, double start) {
    queue.transfer = transfer;
    queue.transfer_start = start;
    queue.is_transferring = true;
    surroundings_.wake_transfer(stream_, pipe, start);
  }

  void complete(Queue& queue, const Operation& op, double start, double free, double done) {
    if (op.after_unit) {
      double delay = std::max(0.0, inbox_.unit_flags.leader(op).end - free);
      free += delay;
      done += delay;
    }
    if (op.unit) {
      inbox_.unit_flags.finish(op, {start, free});
      stirred_ |= 1 << index(op.kind == Kind::Mmad ? Pipe::Fixpipe : Pipe::Cube);
    }
    // Operations overlap in a pipe. Each is credited with the time by which it prolongs the pipe's work.
    double from = std::max(start, queue.done), busy = std::max(done - from, 0.0);
    record_.busy[index(op.pipe)] += busy;
    record_.instructions[index(op.pipe)] += 1;
    sites_[op.site].busy += busy;
    surroundings_.trace({from, float(busy), op.site, stream_, op.amount});
    queue.free = free;
    queue.done = std::max(queue.done, done);
  }

  Ring<double>& flag(Pipe from, Pipe to, uint8_t id) { return flags_[index(from)][index(to)][id % kFlagIds]; }

  void set_flag(const Operation& op, double time) {
    flag(op.pipe, op.peer, op.id).push(time + costs_.flag);
    stirred_ |= 1 << index(op.peer);
  }

  double all_done() const {
    double done = 0;
    for (const Queue& queue : queues_) done = std::max({done, queue.done, queue.free});
    return done;
  }

  const Costs& costs_;
  Surroundings& surroundings_;
  std::vector<SiteRecord>& sites_;
  CoreRecord& record_;
  const uint32_t stream_;
  Inbox& inbox_;

  double now_;               // The scalar unit's time.
  bool is_charged_ = false;  // Whether `now_` includes the issue of the next operation.
  double run_start_;         // Since when the scalar unit has been working without a stall.
  uint32_t run_site_ = UINT32_MAX;
  Queue queues_[kPipes];
  size_t queued_ = 0;
  uint32_t stirred_ = 0;  // A bit for each pipe that may be able to go on.
  Ring<double> flags_[kPipes][kPipes][kFlagIds];
  double port_free_ = 0;
  std::vector<uint64_t> cached_lines_;
};

}  // namespace halo::timing
