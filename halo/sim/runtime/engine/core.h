// One core running one block: its pipes, flags, memories and registers.
//
// An instruction takes effect as it is issued, unless its pipe is held by a wait; then it is queued.
// That order is only one of those that the chip might take. Races are found from the vector clocks.
#pragma once

#include <functional>
#include <optional>

#include "operands.h"

namespace halo {

constexpr int kPipes = 7, kEventIds = 8;
// The scalar unit's loads and stores in GM, which end before anything later is issued.
constexpr int kCachePipe = 7;
constexpr uint8_t kNoIndex = 0xff;

// For each pipe of a core, how many of its instructions are known to be complete.
struct Progress {
  uint32_t of[kPipes + 1] = {};
  void join(const Progress& other) {
    for (int pipe = 0; pipe <= kPipes; ++pipe) of[pipe] = std::max(of[pipe], other.of[pipe]);
  }
};

// The same about other cores, sorted by stream. It only ever arrives through the scalar unit.
using News = std::vector<std::pair<uint32_t, Progress>>;
uint32_t progress_in(const News&, uint32_t stream, int pipe);

struct LocalMemory {
  uint8_t *data = nullptr, *known = nullptr;
  uint32_t reach = 0;  // The end of the highest access.
  History history;
};

// What InitBuffer makes. The debugger reads the first two fields.
struct Buffer {
  enum State : uint8_t { Plain, Free, Held, Queued };

  uint8_t *data, *known;  // Of its whole memory.
  Memory memory;
  TPosition position;
  uint32_t begin, end;
  Site site;  // No file if it stands for tensors that were placed by address.
  State state = Plain;
  Site freed_at = {};
};

struct Flag {
  bool is_up = false;
  Progress carried;
  Call setter = {};
  Call waiter = {};      // The last one, if the kernel wrote it itself.
  Progress before_wait;  // What its pipe had to get through before it could wait.
};

// The state of a fractal of L0C under unit flags.
struct Unit {
  bool is_full = false;
  Call flipper = {};
  Progress carried;
};

struct Registers {
  uint64_t mask[2] = {FULL_MASK, FULL_MASK};
  bool counts = false;
  Atomic atomic = Atomic::None;
  Type atomic_type = Type::F32;
  Site counts_since = {}, atomic_since = {};

  uint8_t compare_mask[16] = {}, compare_known[16] = {};
  uint64_t reduced = 0, reduced_index = 0;
  bool reduced_is_known = false;
  uint16_t merged[4] = {};
  std::optional<uint64_t> deq_scale;
  std::optional<Local> deq_table;  // On the chip one register holds either.
  std::optional<uint64_t> copy_padding;

  struct Image {
    uint16_t height, width;
    uint8_t pads[4];
  };
  std::optional<Image> images[2];
  uint64_t load_padding = 0;
  uint32_t image_boundary = 0, image_repeats = 1;
  bool is_hf32 = false, hf32_ties_toward_zero = false;
  std::optional<uint64_t> quant_scale, nz_to_nd;
  std::optional<Local> quant_scales;
  uint64_t system_workspace = 0;
};

class Core;
class Step;
struct Framework;
extern Core* running;

class Core {
 public:
  Core();
  ~Core();

  // Makes the core as new, for another block.
  void start(uint32_t stream, uint32_t block, int part);
  // The checks at the end of a kernel.
  void finish();

  // Issues an instruction whose effect is run(Step&), once ready() holds. `run` must own what it uses.
  template <class Ready, class Run>
  void issue_when(const Call&, timing::Instruction&, Ready&& ready, Run&& run);
  template <class Run>
  void issue(const Call& call, timing::Instruction& instruction, Run&& run) {
    issue_when(call, instruction, [] { return true; }, run);
  }
  // Charges for a call that only the scalar unit runs.
  void issue_scalar(const Call&);
  void tell_clock(const Call&, timing::Instruction&);

  // `is_own` if the kernel wrote the call itself, and not the vendor's library.
  void set_flag(const Call&, int from, int to, int id, bool is_own);
  void wait_flag(const Call&, int from, int to, int id, bool is_own);
  void barrier(const Call&, int pipe);
  // A set and its wait, on the lowest id that the TPipe has not given out, as the vendor's library does.
  void library_flag(const Call&, int from, int to);
  // The flag or barrier that the vendor's compiler would have put before the running instruction.
  void assume_sync(const Call&, int from, int to);
  bool has_event(int from, int to) const;
  bool has_pipe(int pipe) const;

  bool is_blocked() const { return queued_count_ != 0; }
  // For a call that needs the results of `pipe` now.
  void require_unblocked(int pipe) const;
  std::string describe_waits() const;
  Site first_wait() const;

  // Lets other cores run until `is_over` holds.
  void sleep(const Call&, std::string what, std::function<bool()> is_over);

  LocalMemory& memory(Memory which) { return memories_[int(which)]; }
  uint16_t add_buffer(Memory, TPosition, uint32_t begin, uint32_t end, Site);
  bool tracks() const { return machine.checks() || (machine.auto_sync && !is_cube); }
  // What an instruction issued now may count on.
  Progress published() const;

  char name[48];
  uint32_t stream, block, half;
  bool is_cube;
  Site last_site;
  uint32_t program_place;  // Instructions issued so far.

  Progress issued;
  Progress seen[kPipes];
  News news;
  uint32_t unit_seen;  // The Fixpipes that unit flags have put before the next Mmad, in L0C only.
  std::vector<Unit> units;
  std::vector<uint8_t> sparse_indices;  // One for each byte of L0B; kNoIndex if none is known.
  Registers registers;
  std::vector<Buffer> buffers;
  std::unique_ptr<Framework> framework;
  std::unordered_map<uint64_t, uint64_t> cached_lines;  // By address, the tick at which each was read.

  struct Sleep {
    Call call;
    std::string what;
    std::function<bool()> is_over;
  };
  std::optional<Sleep> asleep;

 private:
  struct Queued {
    Call call;
    timing::Instruction instruction;
    Progress published;
    uint32_t scalar_issued;
    uint64_t order;
    std::function<bool()> ready;
    std::function<void(Step&)> run;
  };

  void enqueue(int pipe, Queued);
  void drain();
  [[noreturn]] void deadlock() const;
  void raise_flag(const Call&, int from, int to, int id, bool is_own);
  Progress completed_by(int pipe) const;

  LocalMemory memories_[int(Memory::FB) + 1];
  Flag flags_[kPipes][kPipes][kEventIds];
  std::deque<Queued> queues_[kPipes];
  size_t queued_count_ = 0;
  Call last_work_[kPipes];
  Progress drained_;  // By the last PipeBarrier<PIPE_ALL>.
  uint32_t since_yield_ = 0;
  const char* last_file_ = nullptr;
  bool last_file_is_main_ = false;

  friend class Step;
};

// Gives way to whichever core the clock needs next.
void yield();

// Stops a kernel that makes a call on the wrong kind of core.
Core& vector_core(const Call&);
Core& cube_core(const Call&);

}  // namespace halo

#include "step.h"

namespace halo {

template <class Ready, class Run>
void Core::issue_when(const Call& call, timing::Instruction& instruction, Ready&& ready, Run&& run) {
  const int pipe = int(instruction.pipe);
  last_site = call.site;
  if (queues_[pipe].empty() && ready()) {
    Step step(*this, call, instruction, published(), ~0u);
    run(step);
    if (is_blocked()) drain();
  } else {
    enqueue(pipe, {call, instruction, published(), issued.of[PIPE_S], ++machine.tick, ready, run});
  }
  tell_clock(call, instruction);
}

}  // namespace halo
