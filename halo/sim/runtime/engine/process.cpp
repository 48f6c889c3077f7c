#include "process.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>

#include "core.h"
#include "scalar_unit.h"

namespace halo {
namespace {

// The kernel, compiled for one kind of core.
struct Module {
  std::string path;
  void* handle;
  uint64_t base, end;
};
std::deque<Module> modules;

Site interrupted_site(void* context) {
  const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  return site_of_code(registers.gregs[REG_RIP]);
#elif defined(__aarch64__)
  return site_of_code(registers.pc);
#else
  return {};
#endif
}

void on_signal(int signal, siginfo_t* details, void* context) {
  Site site = interrupted_site(context);
  // To name the line of an endless loop, catch it in the kernel's own code if that can be done soon.
  static int tries = 0;
  if (signal == SIGALRM && !site.file && ++tries < 200) return set_alarm(100);
  if (signal == SIGSEGV && !machine.is_instrumented && is_simulated_address(uint64_t(details->si_addr))) {
    start_again("pointers");
  }
  if (!site.file && running) site = running->last_site;
  const char* core = running ? running->name : "";
  if (signal == SIGALRM) stop(Fault::Timeout, site, core, "The kernel did not end in the time allowed");
  const char* cause =
      signal == SIGFPE ? "The kernel divided an integer by zero"
      : signal == SIGSEGV || signal == SIGBUS
          ? "The kernel followed a bad pointer, or overflowed its stack"
          : "The kernel ran into a trap, or off the end of a function that must return a value";
  stop(running ? Fault::Crash : Fault::Internal, site, core, running ? cause : strsignal(signal));
}

}  // namespace

void load_module(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  link_map* map = nullptr;
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map)) fault(Fault::Internal, {}, dlerror());
  // The dynamic section follows the code.
  modules.push_back({"@" + path, handle, map->l_addr, uint64_t(map->l_ld)});
}

const Entry* find_entry(int64_t module, int64_t number) {
  if (module < 0) return nullptr;
  const void* found = dlsym(modules[module].handle, text("halo_entry_%ld", number).c_str());
  if (!found) fault(Fault::Internal, {}, dlerror());
  return static_cast<const Entry*>(found);
}

Site site_of_code(uint64_t address) {
  for (const Module& module : modules) {
    if (address >= module.base && address < module.end)
      return {module.path.c_str(), int64_t(address - module.base)};
  }
  return {};
}

void set_alarm(int64_t microseconds) {
  const itimerval timer = {{}, {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

void catch_signals(int64_t parent) {
  // The engine ends with the process that started it, however that ends.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (parent && getppid() != parent) _exit(2);
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);

  constexpr size_t kSignalStack = 1 << 18;
  const stack_t stack = {reserve(kSignalStack, true), 0, kSignalStack};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigset_t caught;
  sigemptyset(&caught);
  for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGALRM}) {
    sigaction(signal, &action, nullptr);
    sigaddset(&caught, signal);
  }
  sigprocmask(SIG_UNBLOCK, &caught, nullptr);
}

}  // namespace halo
