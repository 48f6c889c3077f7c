// What gdb reads about the running core, without calling into the engine. See runtime/gdb_commands.py.
#pragma once

#include "core.h"

extern "C" {
inline struct {
  const char* core;
  const halo::Buffer* buffers;
  uint64_t buffer_bytes, block_index;
} halo_debugger __attribute__((used));
}

namespace halo {

inline void show_debugger(const Core& core) {
  const uint64_t index =
      core.is_cube ? core.block : core.block * machine.launch.vectors_per_block + core.half;
  halo_debugger = {core.name, core.buffers.data(), sizeof(Buffer), index};
}

}  // namespace halo
