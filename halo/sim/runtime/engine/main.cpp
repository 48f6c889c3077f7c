// The engine: reads a job that halo/sim/job.py wrote, runs its launches and reports the outcome.
#include <dlfcn.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>

#include "core.h"
#include "launch.h"
#include "scalar_unit.h"

namespace halo {
namespace {

// A job is a sequence of integers and of strings, each written as its length, a colon and its bytes.
class Job {
 public:
  explicit Job(const char* path) : file_(std::fopen(path, "rb")) {}

  int64_t number() {
    int64_t value;
    if (!file_ || std::fscanf(file_, "%ld", &value) != 1) fault(Fault::Internal, {}, "The engine cannot read its job");
    return value;
  }

  std::string string() {
    std::string bytes(number() + 1, '\0');
    if (std::fread(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fault(Fault::Internal, {}, "The job is cut short");
    return bytes.substr(1);
  }

 private:
  std::FILE* file_;
};

// The kernel, compiled for one kind of core.
struct Module {
  std::string path;
  void* handle;
  uint64_t base, end;
};
std::deque<Module> modules;
int stream = -1;  // The arrays come in through it, and those that change go back.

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

void set_alarm(int64_t microseconds) {
  const itimerval timer = {{}, {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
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
  const char* cause = signal == SIGFPE ? "The kernel divided an integer by zero"
                      : signal == SIGSEGV || signal == SIGBUS
                          ? "The kernel followed a bad pointer, or overflowed its stack"
                          : "The kernel ran into a trap, or off the end of a function that must return a value";
  stop(running ? Fault::Crash : Fault::Internal, site, core, running ? cause : strsignal(signal));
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

void read_settings(Job& job) {
  machine.mode = Mode(job.number());
  machine.auto_sync = job.number();
  machine.is_instrumented = job.number();
  machine.tiling_key = job.number();
  machine.cube_cores = job.number();
  machine.vector_cores = job.number();
  machine.queue_depth = job.number();
  for (int memory = int(Memory::UB); memory <= int(Memory::FB); ++memory) machine.capacity[memory] = job.number();
  machine.main_file = job.string();
  machine.clock = new timing::Clock(job.string());
}

// Moves all of `bytes` through the stream, with read or write.
template <class Move>
void transfer(Move move, uint8_t* data, uint64_t bytes) {
  for (int64_t moved; bytes > 0; data += moved, bytes -= moved) {
    if ((moved = move(stream, data, bytes)) <= 0) _exit(2);
  }
}

void read_tensors(Job& job) {
  stream = job.number();
  // Under a debugger the stream is a file, and the run may be started more than once.
  lseek(stream, 0, SEEK_SET);
  for (int64_t left = job.number(); left > 0; --left) {
    Tensor& tensor = machine.tensors.emplace_back();
    tensor.bytes = job.number();
    tensor.has_data = job.number();
    tensor.is_array = job.number();
    tensor.is_output = job.number();
    tensor.is_warm = job.number();
    machine.has_arrays |= tensor.is_array;
  }
  machine.reserve_addresses();
  for (Tensor& tensor : machine.tensors) {
    machine.map(tensor);
    if (tensor.has_data) transfer(read, tensor.data, tensor.bytes);
    if (tensor.is_warm) machine.clock->warm(tensor.device_address, tensor.bytes);
  }
}

template <class T>
std::string bytes_of(T value) {
  return std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

bool is_real(Type type) { return one_of(type, Type::F16, Type::BF16, Type::F32, Type::F64); }

// A Python number has no width of its own, so it takes the parameter's if it fits.
std::optional<std::string> adapt(char kind, const std::string& given, const Parameter& parameter) {
  const double real = kind == 'F' ? read_as<double>(given.data()) : double(read_as<int64_t>(given.data()));
  if (parameter.type == Type::F32) return bytes_of(float(real));
  if (parameter.type == Type::F16) return bytes_of(half(float(real)));
  if (kind == 'F' || is_real(parameter.type) || parameter.type == Type::Other) return {};
  const bool is_signed = one_of(parameter.type, Type::I8, Type::I16, Type::I32, Type::I64);
  const int bits = parameter.type == Type::Bool ? 1 : width(parameter.type) - is_signed;
  const int64_t value = read_as<int64_t>(given.data());
  if ((value < 0 && !is_signed) || (bits < 63 && (value >> bits) != 0 && (value >> bits) != -1)) return {};
  return given.substr(0, parameter.bytes);
}

// Kinds: a tensor, a null pointer, a struct, a NumPy integer or float, a Python int or float.
std::string read_argument(Job& job, const Parameter& parameter) {
  const char kind = job.string()[0];
  const std::string name = job.string(), description = job.string(), given = job.string();
  std::optional<std::string> bytes;
  if (parameter.kind == Parameter::Address) {
    if (kind == 'n') bytes = bytes_of(uint64_t{0});
    if (kind == 't') {
      Tensor& tensor = machine.tensors[read_as<int64_t>(given.data())];
      tensor.name = name;
      bytes = bytes_of(tensor.address);
    }
  } else if (one_of(kind, 'I', 'F')) {
    bytes = adapt(kind, given, parameter);
  } else if (kind == 's' || (one_of(kind, 'i', 'f') && (parameter.type == Type::Other || is_real(parameter.type) == (kind == 'f')))) {
    if (given.size() == parameter.bytes) bytes = given;
  }
  if (bytes) return *bytes;
  const std::string wanted = parameter.kind == Parameter::Address ? "a pointer, which takes an array"
                             : parameter.type == Type::Other      ? text("a struct of %u bytes", parameter.bytes)
                                                                  : name_of(parameter.type);
  fault(Fault::Argument, {}, text("The argument for %s is %s, and the parameter is %s", name.c_str(),
                                  description.c_str(), wanted.c_str()));
}

void read_and_run_launch(Job& job) {
  timing::Launch& launch = machine.launch;
  launch.label = job.string();
  launch.blocks = job.number();
  launch.cubes_per_block = job.number();
  launch.vectors_per_block = job.number();
  launch.mixed = job.number();
  const std::string name = job.string();
  const int64_t number = job.number();
  Kernel kernel;
  kernel.on_cube = find_entry(job.number(), number);
  kernel.on_vector = find_entry(job.number(), number);
  const Entry& entry = *(kernel.on_cube ? kernel.on_cube : kernel.on_vector);

  std::vector<std::string> arguments(job.number());
  if (arguments.size() != entry.count) {
    fault(Fault::Argument, {}, text("%s takes %u arguments, and %zu were given", name.c_str(), entry.count, arguments.size()));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = read_argument(job, entry.parameters[i]);
    arguments[i].reserve(32);  // Off the string's own bytes, which are not aligned for every struct.
    kernel.arguments.push_back(arguments[i].data());
  }
  report_line("launch");
  run_launch(kernel);
}

void require_outputs_written() {
  for (const Tensor& tensor : machine.tensors) {
    if (!tensor.is_output || !machine.checks()) continue;
    tensor.written.visit(0, tensor.bytes, [&](uint32_t is_written, uint64_t low, uint64_t) {
      if (is_written) return;
      fault(Fault::Uninitialized, {}, text("The kernel leaves part of the output %s unwritten\nThe first is %s.",
                                           tensor.name.c_str(), describe(tensor, low).c_str()));
    });
  }
}

void return_tensors() {
  const auto has_changed = [](const Tensor& tensor) {
    return machine.checks() && tensor.was_written && (tensor.is_array || tensor.is_output);
  };
  std::string changed = "done";
  for (size_t i = 0; i < machine.tensors.size(); ++i) {
    if (has_changed(machine.tensors[i])) changed += text(" %zu", i);
  }
  report_line(changed);
  std::fflush(stdout);
  uint8_t all_is_well = 1;
  transfer(write, &all_is_well, 1);
  for (const Tensor& tensor : machine.tensors) {
    if (has_changed(tensor)) transfer(write, tensor.data, tensor.bytes);
  }
}

}  // namespace

Site site_of_code(uint64_t address) {
  for (const Module& module : modules) {
    if (address >= module.base && address < module.end) return {module.path.c_str(), int64_t(address - module.base)};
  }
  return {};
}

}  // namespace halo

int main(int count, char** arguments) {
  using namespace halo;
  Job job(count == 2 ? arguments[1] : "");
  report_to(job.number());
  catch_signals(job.number());
  const int64_t timeout = job.number();
  const std::string record = job.string();
  read_settings(job);
  read_tensors(job);
  for (int64_t left = job.number(); left > 0; --left) load_module(job.string());
  set_alarm(timeout);
  for (int64_t left = job.number(); left > 0; --left) read_and_run_launch(job);
  set_alarm(0);
  require_outputs_written();
  machine.clock->save(record);
  return_tensors();
  _exit(0);
}
