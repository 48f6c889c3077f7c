// An instruction as it takes effect: it declares what it touches, writes first, and races are found here.
// Included by core.h.
#pragma once

#include "operands.h"

namespace halo {

class Step final : Judge {
 public:
  // `scalar_issued` is how many scalar accesses came before it in the program.
  Step(Core& core, const Call& call, const timing::Instruction& instruction, const Progress& published,
       uint32_t scalar_issued)
      : core(core), call(call), pipe_(int(instruction.pipe)), scalar_issued_(scalar_issued) {
    core.seen[pipe_].join(published);
    using timing::Kind;
    if (one_of(instruction.kind, Kind::Vector, Kind::Copy, Kind::Mmad, Kind::ScalarLoad, Kind::ScalarStore)) {
      ++core.issued.of[pipe_];
      core.last_work_[pipe_] = call;
    }
  }

  void write(const Local& operand, const Rows& rows) {
    if (core.tracks()) touch(operand, rows, Use::Write);
  }
  void read(const Local& operand, const Rows& rows) {
    if (core.tracks()) touch(operand, rows, Use::Read);
  }
  void write(const Global&, const Rows&, Use = Use::Write);
  void read(const Global&, const Rows&);

  // Move data between GM and the core, with what is known of it. They declare nothing.
  void load(const Global& from, uint8_t* data, uint8_t* known, size_t bytes);
  // `origin` says where the byte at an index of `data` came from, if it turns out to be undefined.
  void store(const Global& to, const uint8_t* data, const uint8_t* known, size_t bytes, Use, Type atomic_type,
             const std::function<std::string(size_t)>& origin);

  // Names an undefined byte, and what last wrote it.
  std::string describe_undefined(const Local&, uint64_t offset) const;

  Core& core;
  const Call& call;
  bool may_overlap_itself = false;  // Vector instructions have rules of their own, checked at issue.
  bool is_long_mmad = false;

 private:
  void touch(const Local&, const Rows&, Use);
  void touch(const Global&, const Rows&, Use);
  void record(History&, uint64_t start, const Rows&, int pipe, Use);
  void check_dirty_lines(const Global&, const Rows&, Use);

  void judge(const Access& earlier, const Access& now, uint64_t address) override;
  bool is_ordered(const Access& earlier, const Access& now) const;
  bool was_meant_later(const Access& earlier, const Access& now, uint64_t address) const;
  bool compiler_would_order(const Access& earlier, const Access& now) const;
  std::string describe_place(uint64_t address) const;
  std::string remedy(const Access& earlier, const Access& now) const;

  int pipe_;
  uint32_t scalar_issued_;
  const Local* local_ = nullptr;  // The operand being recorded: one of the two.
  const Tensor* tensor_ = nullptr;
};

// The bytes that an instruction reads at addresses that it works out one by one.
class Scattered {
 public:
  // `unit` is a power of two.
  Scattered(const Local& operand, uint32_t unit) : operand_(operand), unit_(unit) {}
  void add(uint64_t offset) {
    const uint64_t index = offset >> __builtin_ctz(unit_);
    if (index / 64 >= bits_.size()) bits_.resize(index / 32 + 1);
    bits_[index / 64] |= uint64_t{1} << index % 64;
  }
  void read(Step&) const;

 private:
  Local operand_;
  uint32_t unit_;
  std::vector<uint64_t> bits_;
};

// Such as "the Vector core of block 3".
std::string stream_name(uint32_t stream);

}  // namespace halo
