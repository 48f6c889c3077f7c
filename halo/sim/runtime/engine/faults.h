// How a run ends early. The first line of a message is its headline.
#pragma once

#include "basics.h"

namespace halo {

// clang-format off
enum class Fault : uint8_t {
  Race, Deadlock, Flag, Alignment, Bounds, Capacity, Range, Uninitialized, Unsupported, State, Crash, Timeout,
  Argument, Internal
};
// clang-format on

// Marks in a message that the driver replaces, by "line 12" and by the name of the buffer set up there.
std::string line_of(Site);
std::string buffer_at(Site);

[[noreturn]] void fault(Fault, Site, const std::string& message);

// A fault that may be only the symptom of one not yet seen: of a wait that will never end, or of a race
// with a core that has not run yet. If so the run goes on, and this fault stands unless the cause appears.
// It is on the running core unless `stream` names another.
void suspect(Fault, Site, const std::string& message, int64_t stream = -1);
void confirm_suspicion(bool launch_has_ended);

// Asks the driver to run everything again, with values, instrumented pointers or copies of its arrays.
[[noreturn]] void start_again(const char* need);
// A timing run has no values. If the kernel wants one that the caller's arrays would give, it starts again.
void need_values();

// Writes the outcome for the driver and exits. Safe in a signal handler.
[[noreturn]] void stop(Fault, Site, const char* core, const char* message);
void report_to(int descriptor);
void report_line(const std::string& line);

[[noreturn]] void out_of_range(const Call&, const char* field, int64_t value, int64_t least, int64_t most);
[[noreturn]] void unsupported_type(const Call&, Type, const char* supported);

inline void require_range(const Call& call, const char* field, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) out_of_range(call, field, value, least, most);
}

inline void require_multiple(const Call& call, const char* field, int64_t value, int64_t unit) {
  if (value % unit == 0) return;
  fault(Fault::Range, call.site,
        text("%s has %s = %ld, which must be a multiple of %ld", call.name, field, value, unit));
}

}  // namespace halo
