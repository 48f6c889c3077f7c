// Bank conflicts in UB. Bits 5 to 8 of an address name one of 16 groups, each of which serves one
// 32-byte row a cycle; the bits from 16 up name the bank within the group.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "timing.h"

namespace halo::timing {

// Means over an instruction's repeats.
struct Conflicts {
  float reads = 1, writes = 1;  // Cycles that the busiest group needs.
  float read_write = 0;         // The share of repeats with no other conflict that read a bank being written.
};

class Banks {
 public:
  Conflicts conflicts(const Instruction& instruction) {
    Pattern pattern = pattern_of(instruction);
    uint64_t hash = pattern.repeats;
    for (const Stream& s : pattern.streams) {
      hash = (hash ^ (s.address | uint64_t(s.stride) << 20 | uint64_t(s.block_stride + s.blocks) << 42)) * kMix;
    }
    Memo& memo = memos_[hash >> (64 - kMemoBits)];
    if (!(memo.pattern == pattern)) memo = {pattern, measure(pattern)};
    return memo.conflicts;
  }

 private:
  static constexpr uint32_t kGroups = 16, kRowBytes = 32, kPeriodBytes = kGroups * kRowBytes;
  static constexpr uint32_t kBankShift = 16;
  static constexpr uint32_t kPeriod = 16;  // Repeats after which every stream is back in its first group.
  static constexpr uint32_t kWindows = 4;
  static constexpr uint64_t kMix = 0x9e3779b97f4a7c15;
  static constexpr int kMemoBits = 12;

  struct Stream {
    uint32_t address = 0, block_stride = 0, stride = 0, blocks = 0;
    bool operator==(const Stream& o) const {
      return address == o.address && block_stride == o.block_stride && stride == o.stride && blocks == o.blocks;
    }
  };
  struct Pattern {
    std::array<Stream, 4> streams;  // The write, then the reads.
    uint32_t repeats = 0;
    bool operator==(const Pattern& o) const { return repeats == o.repeats && streams == o.streams; }
  };
  struct Memo {
    Pattern pattern;
    Conflicts conflicts;
  };
  struct Use {
    uint8_t rows[kGroups] = {};
    uint8_t most = 1;
    uint64_t banks = 0;
  };

  static Stream stream_of(const Operand& operand) {
    if (operand.memory != Memory::UB) return {};
    uint32_t blocks = operand.block_stride ? operand.blocks : std::min<uint32_t>(operand.blocks, 1);
    return {uint32_t(operand.address), operand.block_stride, uint32_t(operand.stride), blocks};
  }

  static Pattern pattern_of(const Instruction& instruction) {
    Stream write = stream_of(instruction.dst), a = stream_of(instruction.src[0]), b = stream_of(instruction.src[1]);
    // One read serves all the operands that name the same rows.
    bool rereads = (instruction.traits & kReadsDst) && !(write == a) && !(write == b);
    Pattern pattern{{write, a, b == a ? Stream{} : b, rereads ? write : Stream{}}, std::max(instruction.repeats, 1u)};
    // Of a stream that stays within one bank of each group, the row does not matter.
    for (Stream& s : pattern.streams) {
      uint64_t last = s.address + uint64_t(pattern.repeats - 1) * s.stride + 7 * s.block_stride;
      if (last >> kBankShift == s.address >> kBankShift) s.address &= ~((1u << kBankShift) - kPeriodBytes);
    }
    return pattern;
  }

  static void add(Use& use, const Stream& stream, uint32_t repeat) {
    for (uint32_t block = 0; block < stream.blocks; ++block) {
      uint32_t address = stream.address + repeat * stream.stride + block * stream.block_stride;
      uint32_t group = address / kRowBytes % kGroups;
      use.most = std::max(use.most, ++use.rows[group]);
      use.banks |= uint64_t(1) << ((address >> kBankShift) % 4 * kGroups + group);
    }
  }

  // A long instruction is sampled in a few whole periods, spread over its length.
  static Conflicts measure(const Pattern& pattern) {
    uint32_t samples = std::min(pattern.repeats, kPeriod * kWindows);
    uint32_t skipped = (pattern.repeats - samples) / (kWindows - 1);
    Conflicts sum{0, 0, 0};
    for (uint32_t sample = 0; sample < samples; ++sample) {
      uint32_t repeat = sample + sample / kPeriod * skipped;
      Use reads, writes, trailing;
      for (int source = 1; source < 4; ++source) add(reads, pattern.streams[source], repeat);
      add(writes, pattern.streams[0], repeat);
      if (repeat > 0) add(trailing, pattern.streams[0], repeat - 1);
      sum.reads += reads.most;
      sum.writes += writes.most;
      sum.read_write += reads.most == 1 && writes.most == 1 && (reads.banks & trailing.banks);
    }
    return {sum.reads / samples, sum.writes / samples, sum.read_write / samples};
  }

  std::vector<Memo> memos_ = std::vector<Memo>(1 << kMemoBits);
};

}  // namespace halo::timing
