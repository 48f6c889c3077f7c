#include "launch.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <map>
#include <stdexcept>

#include "cross_core.h"
#include "debugger.h"

namespace halo {
namespace {

constexpr size_t kStack = 2 << 20, kStackGuard = 1 << 16;

struct Fiber {
  Core core;
  ucontext_t context;
  uint8_t* stack = nullptr;
  bool has_ended = false;

  bool can_run() const { return !has_ended && (!core.asleep || core.asleep->is_over()); }
};

ucontext_t scheduler;
Fiber* current = nullptr;
const Kernel* kernel = nullptr;
std::vector<Fiber*> spare;  // They keep their memories from one block to the next.

void run_core() {
  Core& core = current->core;
  (core.is_cube ? kernel->on_cube : kernel->on_vector)->call(kernel->arguments.data());
  core.finish();
  machine.clock->end_stream(core.stream, timing::take_scalar_work());
  current->has_ended = true;
}

Fiber* start_fiber(uint32_t stream, uint32_t block, int part) {
  Fiber* fiber = spare.empty() ? new Fiber : spare.back();
  if (fiber->stack) {
    spare.pop_back();
  } else {
    fiber->stack = reserve(kStack, true);
    if (!fiber->stack) fault(Fault::Internal, {}, "This machine is out of address space");
    mprotect(fiber->stack, kStackGuard, PROT_NONE);
  }
  fiber->core.start(stream, block, part);
  fiber->has_ended = false;
  getcontext(&fiber->context);
  fiber->context.uc_stack = {fiber->stack, 0, kStack};
  fiber->context.uc_link = &scheduler;
  makecontext(&fiber->context, run_core, 0);
  return fiber;
}

class Scheduler {
 public:
  void run() {
    start_blocks();
    while (!resident_.empty()) {
      current = choose();
      running = &current->core;
      show_debugger(*running);
      swapcontext(&scheduler, &current->context);
      running = nullptr;
      if (current->has_ended) retire(current);
    }
  }

 private:
  // A block starts when there are cores for it, as on the chip.
  void start_blocks() {
    for (; next_block_ < launch_.blocks && unfinished_.size() < places_; ++next_block_) {
      unfinished_[next_block_] = per_block_;
      for (uint32_t part = 0; part < per_block_; ++part) {
        const uint32_t stream = next_block_ * per_block_ + part;
        resident_[stream] = start_fiber(stream, next_block_, int(part) - int(launch_.cubes_per_block));
      }
    }
  }

  void retire(Fiber* fiber) {
    resident_.erase(fiber->core.stream);
    spare.push_back(fiber);
    if (--unfinished_[fiber->core.block] > 0) return;
    unfinished_.erase(fiber->core.block);
    start_blocks();
  }

  // The core that the clock is waiting for, or else each in turn.
  Fiber* choose() {
    const auto wanted = resident_.find(machine.clock->starved());
    if (wanted != resident_.end() && wanted->second->can_run()) return wanted->second;
    auto each = resident_.upper_bound(last_turn_);
    for (size_t tried = 0; tried < resident_.size(); ++tried, ++each) {
      if (each == resident_.end()) each = resident_.begin();
      if (!each->second->can_run()) continue;
      last_turn_ = each->first;
      return each->second;
    }
    deadlock();
  }

  [[noreturn]] void deadlock() const {
    // A pipe that is held inside a core is a likelier cause than the cores that wait for it.
    const auto held = std::find_if(resident_.begin(), resident_.end(),
                                   [](const auto& each) { return each.second->core.is_blocked(); });
    running = &(held != resident_.end() ? held : resident_.begin())->second->core;
    std::vector<std::pair<std::string, std::vector<const Core*>>> groups;
    for (const auto& [stream, fiber] : resident_) {
      const std::string waits = fiber->core.describe_waits();
      auto group =
          std::find_if(groups.begin(), groups.end(), [&](const auto& each) { return each.first == waits; });
      if (group == groups.end()) group = groups.insert(group, {waits, {}});
      group->second.push_back(&fiber->core);
    }
    std::string message = "Every core that is still running waits for another";
    for (const auto& [waits, cores] : groups) {
      const std::string others = cores.size() > 1 ? text(" and %zu more", cores.size() - 1) : "";
      message += text("\nOn %s%s:", cores[0]->name, others.c_str()) + waits;
    }
    if (next_block_ < launch_.blocks) {
      message +=
          text("\nThe chip runs %u of these %u blocks at a time, so a barrier among all of them cannot end.",
               places_, launch_.blocks);
    }
    fault(Fault::Deadlock, running->first_wait(), message);
  }

  const timing::Launch& launch_ = machine.launch;
  const uint32_t per_block_ = launch_.cubes_per_block + launch_.vectors_per_block;
  const uint32_t places_ = launch_.cubes_per_block ? machine.cube_cores : machine.vector_cores;
  uint32_t next_block_ = 0;
  int64_t last_turn_ = -1;
  std::map<int64_t, Fiber*> resident_;       // By stream.
  std::map<uint32_t, uint32_t> unfinished_;  // By block, its cores that are still running.
};

}  // namespace

void yield() { swapcontext(&current->context, &scheduler); }

void run_launch(const Kernel& launched) {
  kernel = &launched;
  // A launch starts once all of the last has ended and its data caches are written back.
  for (Tensor& tensor : machine.tensors) {
    if (machine.checks()) tensor.history.reset(tensor.bytes);
    tensor.dirty_lines.clear();
  }
  machine.has_read_unwritten = false;
  reset_cross_core();
  machine.clock->begin_launch(machine.launch);
  Scheduler().run();
  confirm_suspicion(true);
  finish_cross_core();
  try {
    machine.clock->end_launch();
  } catch (const std::logic_error&) {
    fault(Fault::Deadlock, {},
          "A pipe's queue fills up behind a wait, before what would end that wait is issued");
  }
}

}  // namespace halo
