#include "faults.h"

#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <optional>

#include "core.h"

// The debugger keeps a breakpoint here, and reads the message.
extern "C" {
const char* halo_fault;
__attribute__((noinline)) void halo_stopped() { asm volatile("" ::: "memory"); }
}

namespace halo {
namespace {

struct Suspicion {
  Fault kind;
  Site site;
  std::string core, message;
  const Core* blocked_core;  // Null if what it awaits is another core's write.
};

int report = STDERR_FILENO;
std::optional<Suspicion> suspicion;

void put(const char* words) {
  if (write(report, words, std::strlen(words)) < 0) _exit(2);
}

[[noreturn]] void stand(const Suspicion& held) {
  stop(held.kind, held.site, held.core.c_str(), held.message.c_str());
}

// Reports the earlier suspicion, unless `found` is its cause.
[[noreturn]] void stand_unless_explained(const Suspicion& found) {
  const bool explains = !suspicion || found.kind == (suspicion->blocked_core ? Fault::Deadlock : Fault::Race);
  stand(explains ? found : *suspicion);
}

}  // namespace

std::string text(const char* format, ...) {
  char buffer[4096];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(buffer, sizeof buffer, format, arguments);
  va_end(arguments);
  return buffer;
}

std::string line_of(Site site) { return text("\1L%s\2%ld\3", site.file ? site.file : "", site.line); }
std::string buffer_at(Site site) { return text("\1B%s\2%ld\3", site.file ? site.file : "", site.line); }

void report_to(int descriptor) { report = descriptor; }
void report_line(const std::string& line) { put((line + "\n").c_str()); }

void stop(Fault kind, Site site, const char* core, const char* message) {
  static const char* const kKinds[] = {"race",     "deadlock", "flag",          "alignment",   "bounds",
                                       "capacity", "range",    "uninitialized", "unsupported", "state",
                                       "crash",    "timeout",  "argument",      "internal"};
  char head[4352];
  std::snprintf(head, sizeof head, "fault %s\n%s\n%ld\n%s\n", kKinds[int(kind)], site.file ? site.file : "",
                site.line, core);
  halo_fault = message;
  halo_stopped();
  put(head);
  put(message);
  std::fflush(stdout);
  _exit(1);
}

void fault(Fault kind, Site site, const std::string& message) {
  stand_unless_explained({kind, site, running ? running->name : "", message, nullptr});
}

void suspect(Fault kind, Site site, const std::string& message, int64_t stream) {
  const Suspicion found = {kind, site, stream_name(stream < 0 ? running->stream : stream), message,
                           running->is_blocked() ? running : nullptr};
  const bool may_be_race = kind == Fault::Uninitialized && machine.has_read_unwritten;
  if (!running->is_blocked() && !may_be_race) stand_unless_explained(found);
  if (!suspicion) suspicion = found;
}

void confirm_suspicion(bool launch_has_ended) {
  if (suspicion && (launch_has_ended || suspicion->blocked_core == running)) stand(*suspicion);
}

void start_again(const char* need) {
  put("again ");
  put(need);
  _exit(1);
}

void need_values() {
  if (!machine.computes() && machine.has_arrays) start_again("values");
}

void out_of_range(const Call& call, const char* field, int64_t value, int64_t least, int64_t most) {
  const std::string allowed = least == most ? text("%ld", least) : text("from %ld to %ld", least, most);
  fault(Fault::Range, call.site,
        text("%s has %s = %ld, which must be %s", call.name, field, value, allowed.c_str()));
}

void unsupported_type(const Call& call, Type type, const char* supported) {
  fault(Fault::Unsupported, call.site,
        text("Atlas A2 has no %s for %s\nIt takes %s.", call.name, name_of(type), supported));
}

}  // namespace halo
