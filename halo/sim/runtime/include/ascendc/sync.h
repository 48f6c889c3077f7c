// Flags, barriers and signals between cores.
#pragma once

#include "tensor.h"

HALO_INLINE void set_flag(pipe_t from, pipe_t to, event_t id, HALO_SITE) {
  halo::sync::set_flag(from, to, id, site);
}
HALO_INLINE void wait_flag(pipe_t from, pipe_t to, event_t id, HALO_SITE) {
  halo::sync::wait_flag(from, to, id, site);
}
HALO_INLINE void pipe_barrier(pipe_t pipe, HALO_SITE) { halo::sync::barrier(pipe, site); }

namespace AscendC {

template <HardEvent event>
HALO_CALL void SetFlag(int32_t id, HALO_SITE) {
  halo::sync::set_flag(halo::kEvents[int(event)].from, halo::kEvents[int(event)].to, id, site);
}
template <HardEvent event>
HALO_CALL void WaitFlag(int32_t id, HALO_SITE) {
  halo::sync::wait_flag(halo::kEvents[int(event)].from, halo::kEvents[int(event)].to, id, site);
}
template <pipe_t pipe>
HALO_CALL void PipeBarrier(HALO_SITE) {
  halo::sync::barrier(pipe, site);
}
// Holds the scalar unit until every earlier access to memory has ended.
template <MemDsbT memory>
HALO_CALL void DataSyncBarrier(HALO_SITE) {
  halo::sync::barrier(PIPE_ALL, site);
}

template <pipe_t from, pipe_t to>
struct TQueSync {
  HALO_INLINE void SetFlag(TEventID id, HALO_SITE) { halo::sync::set_flag(from, to, id, site); }
  HALO_INLINE void WaitFlag(TEventID id, HALO_SITE) { halo::sync::wait_flag(from, to, id, site); }
};

template <uint8_t mode, pipe_t pipe>
HALO_CALL void CrossCoreSetFlag(int64_t id, HALO_SITE) {
  halo::sync::signal_cores(mode, pipe, id, site);
}
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
HALO_CALL void CrossCoreWaitFlag(int64_t id, HALO_SITE) {
  halo::sync::await_cores(id, site);
}

template <bool isAIVOnly = true>
HALO_CALL void SyncAll(HALO_SITE) {
  halo::sync::all_cores(isAIVOnly, site);
}
template <bool isAIVOnly = true>
HALO_CALL void SyncAll(const GlobalTensor<int32_t>& counters, const LocalTensor<int32_t>& work,
                       int32_t cores = 0, HALO_SITE) {
  halo::sync::all_cores_in_software(counters.halo_pointer, work.halo_view, cores, site);
}
template <bool isAIVOnly = true>
HALO_CALL void IBSet(const GlobalTensor<int32_t>& slots, const LocalTensor<int32_t>& work, int32_t block,
                     int32_t id, HALO_SITE) {
  halo::sync::mailbox(true, slots.halo_pointer, work.halo_view, block, id, site);
}
template <bool isAIVOnly = true>
HALO_CALL void IBWait(const GlobalTensor<int32_t>& slots, const LocalTensor<int32_t>& work, int32_t block,
                      int32_t id, HALO_SITE) {
  halo::sync::mailbox(false, slots.halo_pointer, work.halo_view, block, id, site);
}

HALO_INLINE void SetSyncBaseAddr(uint64_t address, HALO_SITE) {
  halo::scalar::set_register("SetSyncBaseAddr", halo::Register::Other, address, site);
}

}  // namespace AscendC
