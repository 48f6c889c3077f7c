// The counters through which cores signal each other.
#pragma once

namespace halo {

void reset_cross_core();
// Faults if a signal was never waited for.
void finish_cross_core();

}  // namespace halo
