// What all cores share: the settings of the run, global memory and the clock.
#pragma once

#include <deque>
#include <unordered_map>

#include "contents.h"
#include "history.h"

namespace halo {

enum class Mode : uint8_t {
  Check,   // Values and all checks.
  Follow,  // Timing, for a kernel that is steered by values: they are computed where they are known.
  Time,    // Timing alone. No data moves.
};

constexpr uint32_t kCacheLine = 64;

// An array in GM.
struct Tensor {
  // A line that a scalar store has changed in one core's cache.
  struct DirtyLine {
    Call store;
    uint32_t stream;
    uint64_t bytes;  // One bit each.
  };

  std::string name;
  uint64_t bytes = 0;
  uint64_t address = 0;         // As the kernel sees it.
  uint64_t device_address = 0;  // As the clock does.
  Contents contents;
  bool has_data = false;   // It starts defined, and the driver has sent or lent its contents.
  bool is_array = false;   // It starts defined.
  bool is_output = false;  // It must end defined.
  bool is_warm = false;
  bool was_written = false;
  RangeMap written;  // Unless it starts defined, 1 for each byte that is.
  History history;
  std::unordered_map<uint64_t, DirtyLine> dirty_lines;
};

struct Machine {
  Mode mode = Mode::Check;
  bool auto_sync = false;
  bool is_generated = false;     // By halo, whose kernels are held to the letter of the rules for flags.
  bool is_instrumented = false;  // The kernel reports its own loads and stores.
  uint64_t tiling_key = 0;
  uint32_t cube_cores = 0, vector_cores = 0, queue_depth = 0;
  uint32_t capacity[int(Memory::FB) + 1] = {};
  std::string main_file;

  std::deque<Tensor> tensors;
  bool has_arrays = false;
  bool has_read_unwritten = false;
  uint64_t tick = 0;
  timing::Clock* clock = nullptr;
  timing::Launch launch;

  bool checks() const { return mode == Mode::Check; }
  bool computes() const { return mode != Mode::Time; }

  // Gives each tensor an address far from all others, so that a stray pointer still tells whose it is.
  // Unless the kernel is instrumented nothing is mapped there, and following a pointer traps.
  void reserve_addresses();
  void map(Tensor&);  // Zeroed.

  Tensor* tensor_near(uint64_t address) {
    const uint64_t slot = (address - first_slot_) >> slot_shift_;
    return slot < slots_ ? &tensors[slot] : nullptr;
  }

 private:
  uint64_t first_slot_ = 0, slots_ = 0;
  int slot_shift_ = 0;
};

extern Machine machine;

// Zeroed memory that costs nothing until it is touched. Null if there is no room.
uint8_t* reserve(uint64_t bytes, bool is_accessible);

}  // namespace halo
