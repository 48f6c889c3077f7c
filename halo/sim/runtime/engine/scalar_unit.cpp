#include "scalar_unit.h"

#include "arithmetic.h"
#include "core.h"
#include "process.h"

namespace halo {
namespace {

constexpr uint64_t kWindow = uint64_t{1} << 32;

// Stands for UB in a kernel that is not instrumented. Nothing is mapped there.
uint64_t ub_decoy() {
  static const uint64_t decoy = round_up(uint64_t(reserve(2 * kWindow, false)), kWindow);
  return decoy;
}

timing::Instruction scalar_access(bool stores, timing::Operand operand, uint32_t bytes) {
  timing::Instruction instruction;
  instruction.kind = stores ? timing::Kind::ScalarStore : timing::Kind::ScalarLoad;
  instruction.element_bits = std::min(bytes, 8u) * 8;
  (stores ? instruction.dst : instruction.src[0]) = operand;
  return instruction;
}

Local element(const Call& call, const View& view, int64_t offset, uint32_t bytes) {
  const Local tensor = locate(call, "tensor", view, Memory::UB, 1);
  // An index that went below 0 has wrapped in 32 bits, as the address does on the chip.
  Local at = tensor + offset;
  require_inside(call, at, bytes);
  return at + (uint64_t(at.address) - tensor.address - offset);
}

void load_local(const Call& call, const Local& from, void* value, uint32_t bytes) {
  need_values();
  timing::Instruction instruction = scalar_access(false, from.timed(0), bytes);
  running->issue(call, instruction, [=](Step& step) {
    step.read(from, {bytes});
    if (machine.checks() && !all_known(from.known, bytes)) {
      const size_t first =
          std::find_if(from.known, from.known + bytes, [](uint8_t k) { return k != kKnown; }) - from.known;
      suspect(Fault::Uninitialized, step.call.site,
              text("%s reads an undefined value\n%s", step.call.name,
                   step.describe_undefined(from, first).c_str()));
    }
    if (value) std::memcpy(value, from.data, bytes);
  });
}

void store_local(const Call& call, const Local& to, const void* value, uint32_t bytes) {
  timing::Instruction instruction = scalar_access(true, to.timed(0), bytes);
  running->issue(call, instruction, [=](Step& step) {
    step.write(to, {bytes});
    if (value) std::memcpy(to.data, value, bytes);
    std::memset(to.known, kKnown, bytes);
  });
}

// Brings the lines of an access into the data cache, and faults if it would use bytes changed since.
void use_cache(Step& step, const Global& at, uint32_t bytes) {
  for (uint64_t low = at.offset, end = low + bytes, high; low < end; low = high) {
    const uint64_t line = low / kCacheLine * kCacheLine;
    high = std::min(end, line + kCacheLine);
    const auto [cached, is_new] = step.core.cached_lines.try_emplace(at.tensor->address + line, machine.tick);
    if (is_new || !at.tensor->was_written) continue;
    const Access* write = at.tensor->history.write_since(cached->second, low, high);
    if (!write || (write->stream == step.core.stream && write->pipe == kCachePipe)) continue;
    suspect(
        Fault::Race, step.call.site,
        text(
            "%s uses a stale line of the data cache\n%s at %s, on %s, changed %s after this core cached it.\n"
            "Call DataCacheCleanAndInvalid before this access.",
            step.call.name, write->call.name, line_of(write->call.site).c_str(),
            stream_name(write->stream).c_str(), describe(*at.tensor, low).c_str()));
  }
}

void load_global(const Call& call, uint64_t address, void* value, uint32_t bytes, bool cached) {
  const Global from = locate(call, address);
  require_inside(call, from, bytes);
  const Tensor& tensor = *from.tensor;
  if (tensor.was_written || (tensor.is_array && !tensor.has_data)) need_values();
  timing::Instruction instruction = scalar_access(false, from.timed(0), bytes);
  running->issue(call, instruction, [=](Step& step) {
    if (value) from.read(value, bytes);
    if (!machine.checks()) return;
    step.read(from, {bytes});
    if (cached) use_cache(step, from, bytes);
    if (from.tensor->is_array) return;
    from.tensor->written.visit(from.offset, from.offset + bytes,
                               [&](uint32_t is_written, uint64_t low, uint64_t) {
                                 if (is_written) return;
                                 machine.has_read_unwritten = true;
                                 suspect(Fault::Uninitialized, step.call.site,
                                         text("%s reads an undefined value\nNothing has written %s.",
                                              step.call.name, describe(*from.tensor, low).c_str()));
                               });
  });
}

void dirty_lines(Step& step, const Global& to, uint32_t bytes) {
  for (uint64_t at = to.offset; at < uint64_t(to.offset + bytes); ++at) {
    const Tensor::DirtyLine clean = {step.call, step.core.stream, 0};
    Tensor::DirtyLine& line = to.tensor->dirty_lines.try_emplace(at / kCacheLine, clean).first->second;
    line.bytes |= uint64_t{1} << at % kCacheLine;
  }
}

void store_global(const Call& call, uint64_t address, const void* value, uint32_t bytes, bool cached) {
  const Global to = locate(call, address);
  require_inside(call, to, bytes);
  timing::Instruction instruction = scalar_access(true, to.timed(0), bytes);
  running->issue(call, instruction, [=](Step& step) {
    if (cached && machine.checks()) {
      // The whole line is written back.
      const Global line = {to.tensor, to.offset / kCacheLine * kCacheLine};
      const uint32_t span = std::min(round_up(to.offset + bytes, kCacheLine), to.tensor->bytes) - line.offset;
      use_cache(step, line, span);
      step.write(line, {span});
      dirty_lines(step, to, bytes);
    } else {
      step.write(to, {bytes});
    }
    if (value) to.write(value, bytes);
    if (!to.tensor->is_array)
      to.tensor->written.update(to.offset, to.offset + bytes, [](uint32_t, uint64_t) { return 1u; });
  });
}

// A dirty line reaches GM only now, whatever the core has signalled since the store.
void write_back(uint64_t address) {
  Tensor* tensor = machine.tensor_near(address);
  if (!tensor) return;
  const auto dirty = tensor->dirty_lines.find((address - tensor->address) / kCacheLine);
  if (dirty == tensor->dirty_lines.end() || dirty->second.stream != running->stream) return;
  const Call store = dirty->second.store;
  const Global line = {tensor, int64_t(dirty->first * kCacheLine)};
  tensor->dirty_lines.erase(dirty);
  Step(*running, store, {}, running->published(), ~0u)
      .write(line, {std::min<uint64_t>(kCacheLine, tensor->bytes - line.offset)});
}

// An instrumented kernel is about to follow a pointer, which is most often one into its own stack.
inline void follow_pointer(void* pointer, uint32_t bytes, bool stores, void* code) {
  if (!running) return;
  const uint64_t address = uint64_t(pointer), ub = uint64_t(running->memory(Memory::UB).data);
  const bool is_global = machine.tensor_near(address);
  if (!is_global && (!ub || address - ub >= 2 * machine.capacity[int(Memory::UB)])) return;
  const Call call = {stores ? "A scalar store" : "A scalar load", site_of_code(uint64_t(code) - 1)};
  if (is_global) {
    return stores ? store_global(call, address, nullptr, bytes, true)
                  : load_global(call, address, nullptr, bytes, true);
  }
  const Local local = locate_in_ub(call, "pointer", address, Type::Other);
  require_inside(call, local, bytes);
  stores ? store_local(call, local, nullptr, bytes) : load_local(call, local, nullptr, bytes);
}

}  // namespace

bool is_simulated_address(uint64_t address) {
  return machine.tensor_near(address) || (ub_decoy() && address - ub_decoy() < kWindow);
}

namespace scalar {

int64_t ask(CoreFact fact) {
  const int64_t ratio = running->is_cube ? 1 : machine.launch.vectors_per_block;
  switch (fact) {
    case CoreFact::BlockIdx: return running->block * ratio + running->half;
    case CoreFact::BlockNum: return machine.launch.blocks;
    case CoreFact::SubBlockIdx: return running->half;
    case CoreFact::Cycle:
      // A kernel that spins on the counter must see it move.
      running->issue_scalar({"GetSystemCycle", running->last_site});
      yield();
      return machine.clock->cycle(running->stream);
    case CoreFact::TilingKey: return machine.tiling_key;
    default: return ratio;
  }
}

void load(const View& view, int64_t offset, void* value, uint32_t bytes, Site site) {
  const Call call = {"GetValue", site};
  load_local(call, element(call, view, offset, bytes), value, bytes);
}

void store(const View& view, int64_t offset, const void* value, uint32_t bytes, Site site) {
  const Call call = {"SetValue", site};
  store_local(call, element(call, view, offset, bytes), value, bytes);
}

void load(uint64_t address, void* value, uint32_t bytes, bool cached, Site site) {
  load_global({cached ? "GetValue" : "ReadGmByPassDCache", site}, address, value, bytes, cached);
}

void store(uint64_t address, const void* value, uint32_t bytes, bool cached, Site site) {
  store_global({cached ? "SetValue" : "WriteGmByPassDCache", site}, address, value, bytes, cached);
}

uint64_t address_of(const View& view, int64_t offset) {
  const uint64_t base = machine.is_instrumented ? uint64_t(running->memory(Memory::UB).data) : ub_decoy();
  return base + uint32_t(view.address + offset);
}

void* element_of(const View& view, int64_t offset, uint32_t bytes, Site site) {
  if (!machine.is_instrumented) start_again("pointers");
  return element({"operator()", site}, view, offset, bytes).data;
}

void flush_cache(uint64_t address, bool whole, Site site) {
  running->issue_scalar({"DataCacheCleanAndInvalid", site});
  auto& lines = running->cached_lines;
  if (whole) {
    for (const auto& line : lines) write_back(line.first);
    lines.clear();
  } else {
    write_back(address);
    lines.erase(address / kCacheLine * kCacheLine);
  }
}

void set_register(const char* name, Register which, uint64_t value, Site site) {
  Registers& registers = running->registers;
  switch (which) {
    case Register::CounterMode:
      registers.counts = value && !running->is_cube, registers.counts_since = site;
      break;
    case Register::DeqScale: registers.deq_scale = value, registers.deq_table.reset(); break;
    case Register::CopyPadding: registers.copy_padding = value; break;
    case Register::LoadPadding: registers.load_padding = value; break;
    case Register::Hf32: registers.is_hf32 = value; break;
    case Register::Hf32Rounding: registers.hf32_ties_toward_zero = value; break;
    case Register::QuantScale: registers.quant_scale = value; break;
    case Register::Nz2Nd: registers.nz_to_nd = value; break;
    case Register::ImageBoundary: registers.image_boundary = value; break;
    case Register::ImageRepeats: registers.image_repeats = value; break;
    case Register::Other: break;
  }
  running->issue_scalar({name, site});
}

void set_mask(Type type, uint64_t high, uint64_t low, bool is_length, Site site) {
  const Call call = {"SetVectorMask", site};
  if (is_length) {
    require_range(call, "len", low, 0, kRepeat * 8 / std::max(width(type), 16u));
    high = low > 64 ? FULL_MASK >> (128 - low) : 0;
    low = low >= 64 ? FULL_MASK : (uint64_t{1} << low) - 1;
  }
  running->registers.mask[0] = low, running->registers.mask[1] = high;
  running->issue_scalar(call);
}

void set_atomic_type(Type type, Site site) {
  if (!one_of(type, Type::I8, Type::I16, Type::I32, Type::F16, Type::BF16, Type::F32)) {
    unsupported_type({"atomic operation", site}, type,
                     "int8_t, int16_t, int32_t, half, bfloat16_t and float");
  }
  running->registers.atomic_type = type;
}

void set_atomic(const char* name, Atomic atomic, Type type, Site site) {
  set_atomic_type(type, site);
  running->registers.atomic = atomic, running->registers.atomic_since = site;
  running->issue_scalar({name, site});
}

void reset_state() {
  Registers& registers = running->registers;
  registers.atomic = Atomic::None;
  registers.counts = false;
  registers.mask[0] = registers.mask[1] = FULL_MASK;
  registers.load_padding = registers.image_boundary = 0;
}

uint64_t convert(Type to, Type from, uint64_t bits, RoundMode mode, Site site) {
  using R = RoundMode;
  const bool exists =
      from == Type::F32 && (to == Type::F16 ? mode == R::CAST_ODD
                                            : to == Type::I32 && one_of(mode, R::CAST_RINT, R::CAST_ROUND,
                                                                        R::CAST_FLOOR, R::CAST_CEIL));
  if (!exists) {
    fault(Fault::Unsupported, site,
          "Atlas A2 has no such ScalarCast\nIt takes float to half with CAST_ODD, and to int32_t with "
          "CAST_RINT, CAST_ROUND, CAST_FLOOR or CAST_CEIL.");
  }
  uint64_t result = 0;
  cast(to, from, mode, &result, &bits, 1);
  running->issue_scalar({"ScalarCast", site});
  return result;
}

uint64_t& system_workspace() { return running->registers.system_workspace; }

}  // namespace scalar
}  // namespace halo

// The calls that -fsanitize=thread puts before each load and store.
// clang-format off
#define HALO_HOOK(name, bytes, stores, ...)                                          \
  extern "C" void __tsan_##name(void* pointer, ##__VA_ARGS__) {                      \
    halo::follow_pointer(pointer, bytes, stores, __builtin_return_address(0));       \
  }
#define HALO_HOOKS(bytes)                                                            \
  HALO_HOOK(read##bytes, bytes, false) HALO_HOOK(unaligned_read##bytes, bytes, false) \
  HALO_HOOK(write##bytes, bytes, true) HALO_HOOK(unaligned_write##bytes, bytes, true)
HALO_HOOKS(1) HALO_HOOKS(2) HALO_HOOKS(4) HALO_HOOKS(8) HALO_HOOKS(16)
HALO_HOOK(read_range, bytes, false, unsigned long bytes)
HALO_HOOK(write_range, bytes, true, unsigned long bytes)
extern "C" void __tsan_init() {}
extern "C" void __tsan_func_entry(void*) {}
extern "C" void __tsan_func_exit(void*) {}
// clang-format on
