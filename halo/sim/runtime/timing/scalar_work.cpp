// Counts the work of a kernel's own C++. halo.sim.profile.weigh_scalar_work makes each basic block of
// the kernel call the function here that is named for its weight.
#include "timing.h"

namespace {
uint64_t work = 0;
}

#define HALO_WORK(units) \
  extern "C" __attribute__((visibility("default"), used)) void halo_work_##units() { work += units; }

// As _WEIGHTS in halo/sim/profile/scalar_work.py.
HALO_WORK(0) HALO_WORK(1) HALO_WORK(2) HALO_WORK(3) HALO_WORK(4) HALO_WORK(5) HALO_WORK(6) HALO_WORK(7)
HALO_WORK(8) HALO_WORK(9) HALO_WORK(10) HALO_WORK(11) HALO_WORK(12) HALO_WORK(13) HALO_WORK(14) HALO_WORK(15)
HALO_WORK(16) HALO_WORK(18) HALO_WORK(20) HALO_WORK(22) HALO_WORK(24) HALO_WORK(26) HALO_WORK(29) HALO_WORK(32)
HALO_WORK(36) HALO_WORK(40) HALO_WORK(44) HALO_WORK(48) HALO_WORK(53) HALO_WORK(58) HALO_WORK(64) HALO_WORK(72)
HALO_WORK(80) HALO_WORK(88) HALO_WORK(96) HALO_WORK(106) HALO_WORK(116) HALO_WORK(128) HALO_WORK(152)
HALO_WORK(180) HALO_WORK(215) HALO_WORK(256) HALO_WORK(304) HALO_WORK(362) HALO_WORK(430) HALO_WORK(512)
HALO_WORK(724) HALO_WORK(1024) HALO_WORK(1448) HALO_WORK(2048) HALO_WORK(4096)

uint32_t halo::timing::take_scalar_work() {
  // What does not fit is left for the next instruction.
  uint32_t taken = work > UINT32_MAX ? UINT32_MAX : work;
  work -= taken;
  return taken;
}
