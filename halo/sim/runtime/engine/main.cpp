// The engine: reads a job that halo/sim/job.py wrote, runs its launches and reports the outcome.
#include <unistd.h>

#include "core.h"
#include "job.h"
#include "launch.h"
#include "process.h"

namespace halo {
namespace {

int stream = -1;  // The arrays that are not lent come in through it, and those that change go back.

void read_settings(Job& job) {
  machine.mode = Mode(job.number());
  machine.auto_sync = job.number();
  machine.is_generated = job.number();
  machine.is_instrumented = job.number();
  machine.tiling_key = job.number();
  machine.cube_cores = job.number();
  machine.vector_cores = job.number();
  machine.queue_depth = job.number();
  for (int memory = int(Memory::UB); memory <= int(Memory::FB); ++memory)
    machine.capacity[memory] = job.number();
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
  std::vector<uint64_t> lent_at;
  for (int64_t left = job.number(); left > 0; --left) {
    Tensor& tensor = machine.tensors.emplace_back();
    tensor.bytes = job.number();
    tensor.has_data = job.number();
    tensor.is_array = job.number();
    tensor.is_output = job.number();
    tensor.is_warm = job.number();
    lent_at.push_back(job.number());
    machine.has_arrays |= tensor.is_array;
  }
  machine.reserve_addresses();
  for (size_t i = 0; i < machine.tensors.size(); ++i) {
    Tensor& tensor = machine.tensors[i];
    machine.map(tensor);
    if (lent_at[i]) {
      tensor.contents.borrow(getppid(), lent_at[i], tensor.has_data);
    } else if (tensor.has_data) {
      transfer(read, tensor.contents.to_write(0, tensor.bytes), tensor.bytes);
    }
    if (tensor.is_warm) machine.clock->warm(tensor.device_address, tensor.bytes);
  }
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
    fault(Fault::Argument, {},
          text("%s takes %u arguments, and %zu were given", name.c_str(), entry.count, arguments.size()));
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
      fault(Fault::Uninitialized, {},
            text("The kernel leaves part of the output %s unwritten\nThe first is %s.", tensor.name.c_str(),
                 describe(tensor, low).c_str()));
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
  for (Tensor& tensor : machine.tensors) {
    if (!has_changed(tensor)) continue;
    if (!tensor.contents.is_borrowed()) {
      transfer(write, tensor.contents.to_update(0, tensor.bytes), tensor.bytes);
      continue;
    }
    uint8_t consent;  // The driver may yet refuse the results, or be interrupted.
    transfer(read, &consent, 1);
    if (!tensor.contents.give_back()) _exit(2);
    transfer(write, &consent, 1);
  }
}

}  // namespace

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
