#include "arithmetic.h"
#include "core.h"

namespace halo {
namespace {

const char* verb(Use use) {
  return use == Use::Read ? "reads" : use == Use::Write ? "writes" : "atomically updates";
}

bool is_cube_stream(uint32_t stream) {
  return machine.launch.cubes_per_block && stream % (1 + machine.launch.vectors_per_block) == 0;
}

// One bit for each byte of a cache line that lies in [low, high).
uint64_t bytes_of_line(uint64_t line, uint64_t low, uint64_t high) {
  const uint64_t start = line * kCacheLine;
  const uint64_t from = std::max(low, start) - start, to = std::min(high, start + kCacheLine) - start;
  return (FULL_MASK >> (kCacheLine - (to - from))) << from;
}

}  // namespace

uint32_t progress_in(const News& news, uint32_t stream, int pipe) {
  const auto found = std::lower_bound(news.begin(), news.end(), stream,
                                      [](const auto& item, uint32_t wanted) { return item.first < wanted; });
  return found != news.end() && found->first == stream ? found->second.of[pipe] : 0;
}

void Step::record(History& history, uint64_t start, const Rows& rows, int pipe, Use use) {
  const Access now = {call,          core.stream, core.issued.of[pipe], ++machine.tick, core.program_place,
                      uint8_t(pipe), use,         is_long_mmad};
  if (rows.pitch == rows.length || (rows.pitch < rows.length && (use == Use::Read || may_overlap_itself))) {
    return history.record(now, start, start + rows.extent(), *this);
  }
  for (uint64_t row = 0; row < rows.count; ++row, start += rows.pitch) {
    history.record(now, start, start + rows.length, *this);
  }
}

void Step::touch(const Local& operand, const Rows& rows, Use use) {
  local_ = &operand, tensor_ = nullptr;
  record(core.memory(operand.memory).history, operand.address, rows, pipe_, use);
}

void Step::touch(const Global& operand, const Rows& rows, Use use) {
  local_ = nullptr, tensor_ = operand.tensor;
  record(operand.tensor->history, operand.offset, rows, pipe_ == PIPE_S ? kCachePipe : pipe_, use);
  if (!operand.tensor->dirty_lines.empty()) check_dirty_lines(operand, rows, use);
}

void Step::write(const Global& operand, const Rows& rows, Use use) {
  operand.tensor->was_written = true;
  if (machine.checks()) touch(operand, rows, use);
}

void Step::read(const Global& operand, const Rows& rows) {
  if (machine.checks()) touch(operand, rows, Use::Read);
}

void Step::check_dirty_lines(const Global& operand, const Rows& rows, Use use) {
  const auto& lines = operand.tensor->dirty_lines;
  for (uint64_t row = 0, low = operand.offset; row < rows.count; ++row, low += rows.pitch) {
    const uint64_t high = low + rows.length;
    for (uint64_t line = low / kCacheLine; line * kCacheLine < high; ++line) {
      const auto found = lines.find(line);
      if (found == lines.end()) continue;
      const Tensor::DirtyLine& dirty = found->second;
      if (pipe_ == PIPE_S && dirty.stream == core.stream) continue;
      if (use == Use::Read && !(dirty.bytes & bytes_of_line(line, low, high))) continue;
      return suspect(
          Fault::Race, call.site,
          text("%s %s a 64-byte line that is still dirty in a data cache\n%s at %s stored to the line at %s, "
               "on %s.\nCall DataCacheCleanAndInvalid after that store.",
               call.name, verb(use), dirty.store.name, line_of(dirty.store.site).c_str(),
               describe(*operand.tensor, line * kCacheLine).c_str(), stream_name(dirty.stream).c_str()));
    }
  }
}

bool Step::is_ordered(const Access& earlier, const Access& now) const {
  if (earlier.stream != now.stream)
    return earlier.serial <= progress_in(core.news, earlier.stream, earlier.pipe);
  if (earlier.serial <= core.seen[pipe_].of[earlier.pipe]) return true;
  if (earlier.pipe != now.pipe) {
    const bool in_l0c = local_ && local_->memory == Memory::L0C;
    return in_l0c && earlier.pipe == PIPE_FIX && earlier.serial <= core.unit_seen;
  }
  switch (pipe_) {
    case PIPE_S: return true;
    case PIPE_V: return false;
    case PIPE_M: return earlier.is_long_mmad;
    default: return earlier.use == Use::Read || now.use == Use::Read;
  }
}

bool Step::compiler_would_order(const Access& earlier, const Access& now) const {
  if (!machine.auto_sync || core.is_cube || earlier.stream != now.stream) return false;
  if (earlier.pipe == PIPE_S) return earlier.serial <= scalar_issued_;
  return pipe_ == PIPE_S || (pipe_ == PIPE_V && earlier.pipe == PIPE_V);
}

void Step::judge(const Access& earlier, const Access& now, uint64_t address) {
  if (earlier.is_same_instruction(now)) {
    if (may_overlap_itself || pipe_ == PIPE_S || !machine.checks()) return;
    const char* what =
        now.use == Use::Read ? "reads bytes that it also writes" : "writes the same bytes twice";
    return suspect(
        Fault::Race, call.site,
        text("%s %s\nIts pieces overlap at %s.", call.name, what, describe_place(address).c_str()));
  }
  if (is_ordered(earlier, now)) return;
  if (compiler_would_order(earlier, now)) return core.assume_sync(call, earlier.pipe, pipe_);
  if (!machine.checks()) return;
  const bool is_reversed = was_meant_later(earlier, now, address);
  const Access &first = is_reversed ? now : earlier, &second = is_reversed ? earlier : now;
  const std::string where = first.stream == second.stream ? "" : " of " + stream_name(first.stream);
  suspect(Fault::Race, second.call.site,
          text("%s races with %s\n%s on PIPE_%s %s %s.\n%s at %s %s it on PIPE_%s%s, and nothing orders the "
               "two.\n%s",
               second.call.name, first.call.name, second.call.name, pipe_name(second.pipe), verb(second.use),
               describe_place(address).c_str(), first.call.name, line_of(first.call.site).c_str(),
               verb(first.use), pipe_name(first.pipe), where.c_str(), remedy(first, second).c_str()),
          second.stream);
}

// Which core the simulator ran first says nothing about which access its author meant to come first.
bool Step::was_meant_later(const Access& earlier, const Access& now, uint64_t address) const {
  if (earlier.stream == now.stream) return false;
  if (is_cube_stream(earlier.stream) == core.is_cube) return earlier.place > now.place;
  return earlier.use == Use::Read && !tensor_->history.write_since(0, address, address + 1);
}

std::string Step::describe_place(uint64_t address) const {
  return local_ ? describe(*local_, address) : describe(*tensor_, address);
}

std::string Step::remedy(const Access& earlier, const Access& now) const {
  if (earlier.stream != now.stream) {
    const auto stores_scalar = [](const Access& each) {
      return each.pipe == kCachePipe && each.use == Use::Write;
    };
    if (stores_scalar(earlier) || stores_scalar(now)) {
      return "A scalar store writes back its whole 64-byte line. Give each core lines of its own, or write "
             "through UB.";
    }
    return "Give each core bytes of its own, or put CrossCoreSetFlag and CrossCoreWaitFlag, or SyncAll, "
           "between them.";
  }
  const char *from = pipe_name(earlier.pipe), *to = pipe_name(pipe_);
  if (earlier.pipe == pipe_) return text("Put PipeBarrier<PIPE_%s>() between them.", from);
  if (!core.has_event(earlier.pipe, pipe_)) return "Put PipeBarrier<PIPE_ALL>() between them.";
  return text(
      "Put SetFlag<HardEvent::%s_%s> after the first and WaitFlag<HardEvent::%s_%s> before the second.", from,
      to, from, to);
}

void Step::load(const Global& from, uint8_t* data, uint8_t* known, size_t bytes) {
  const Tensor& tensor = *from.tensor;
  if (tensor.is_array) {
    from.read(data, bytes);
    std::memset(known, kKnown, bytes);
    return;
  }
  tensor.written.visit(from.offset, from.offset + bytes,
                       [&](uint32_t is_written, uint64_t low, uint64_t high) {
                         const uint64_t at = low - from.offset;
                         std::memset(known + at, is_written ? kKnown : 0, high - low);
                         if (is_written) {
                           (from + at).read(data + at, high - low);
                         } else {
                           std::memset(data + at, 0, high - low);
                           machine.has_read_unwritten = true;
                         }
                       });
}

void Step::store(const Global& to, const uint8_t* data, const uint8_t* known, size_t bytes, Use use,
                 Type atomic_type, const std::function<std::string(size_t)>& origin) {
  Tensor& tensor = *to.tensor;
  if (!all_known(known, bytes)) {
    if (!machine.checks()) return;
    const size_t first =
        std::find_if(known, known + bytes, [](uint8_t bits) { return bits != kKnown; }) - known;
    suspect(Fault::Uninitialized, call.site,
            text("%s writes undefined data to %s\nThe first such byte goes to %s.\n%s", call.name,
                 tensor.name.c_str(), describe(tensor, to.offset + first).c_str(), origin(first).c_str()));
  }
  if (!tensor.is_array) {
    tensor.written.update(to.offset, to.offset + bytes, [&](uint32_t is_written, uint64_t address) {
      if (!is_written && use != Use::Write && machine.checks()) {
        machine.has_read_unwritten = true;
        suspect(Fault::Uninitialized, call.site,
                text("%s atomically updates GM that was never written\nNothing has set %s.", call.name,
                     describe(tensor, address).c_str()));
      }
      return 1u;
    });
  }
  if (use == Use::Write) {
    to.write(data, bytes);
  } else {
    combine_atomically(use == Use::AtomicAdd   ? Fold::Sum
                       : use == Use::AtomicMax ? Fold::Max
                                               : Fold::Min,
                       atomic_type, tensor.contents.to_update(to.offset, bytes), data, bytes);
  }
}

std::string Step::describe_undefined(const Local& operand, uint64_t offset) const {
  const uint64_t address = operand.address + offset;
  const std::string place = describe(operand, address);
  const Access* writer = core.memory(operand.memory).history.write_since(0, address, address + 1);
  if (!writer) return text("It comes from %s, which nothing has written.", place.c_str());
  return text("It comes from %s, where %s at %s left filler, or the result of undefined data.", place.c_str(),
              writer->call.name, line_of(writer->call.site).c_str());
}

void Scattered::read(Step& step) const {
  uint64_t start = 0, end = 0;
  for (size_t word = 0; word < bits_.size(); ++word) {
    for (uint64_t bits = bits_[word]; bits; bits &= bits - 1) {
      const uint64_t index = word * 64 + __builtin_ctzll(bits);
      if (index != end) {
        step.read(operand_ + start * unit_, {(end - start) * unit_});
        start = index;
      }
      end = index + 1;
    }
  }
  step.read(operand_ + start * unit_, {(end - start) * unit_});
}

}  // namespace halo
