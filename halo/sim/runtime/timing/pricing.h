// Turns an instruction into an operation: all of its cost that does not depend on when it runs.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

#include "banks.h"
#include "record.h"

namespace halo::timing {

// Bytes of GM, as `bursts` runs that start `stride` apart.
struct Span {
  uint64_t address = 0, stride = 0;
  uint32_t bursts = 0, burst_bytes = 0;
};

struct Operation {
  Kind kind;
  Pipe pipe, peer;
  uint8_t id, mode;
  Path path;
  bool in_gm;
  uint16_t traits;
  uint32_t site, amount;
  float issue;                // Cycles of the scalar unit, the C++ before the call included.
  float hold, latency;        // Cycles until the pipe's next operation can start, and from then until it is done.
  uint32_t unit, after_unit;  // See UnitFlags. 0 is none.
  double issued;
  Span span;
};

class Pricing {
 public:
  explicit Pricing(const Costs& costs) : costs_(costs) {}

  void begin_launch(LaunchRecord& record) {
    record_ = &record;
    sites_.clear();
    site_costs_.clear();
    recent_.assign(kRecentSites, Recent{});
  }

  void price(const Instruction& in, Operation& op, CoreRecord& core) {
    op = {};
    op.kind = in.kind;
    op.pipe = in.pipe;
    op.peer = in.peer;
    op.id = in.id;
    op.mode = in.mode;
    op.traits = in.traits;
    op.site = site_of(in);
    op.issue = in.scalar_work * costs_.work;
    SiteRecord& site = record_->sites[op.site];
    switch (in.kind) {
      case Kind::Vector: price_vector(in, op, site, core); break;
      case Kind::Copy: price_copy(in, op, site, core); break;
      case Kind::Mmad: price_mmad(in, op, site, core); break;
      case Kind::ScalarLoad:
      case Kind::ScalarStore: price_access(in, op, site, core); break;
      case Kind::Scalar: op.issue += site_costs_[op.site].call; break;
      default: op.issue += costs_.sync_issue;
    }
    site.count += 1;
    site.repeats += in.repeats;
  }

 private:
  using SiteKey = std::tuple<const char*, uint32_t, uint32_t>;
  struct Recent {
    SiteKey key{nullptr, 0, 0};
    uint32_t site = 0;
  };
  struct SiteCosts {
    VectorCosts vector;
    double call;
  };
  static constexpr size_t kRecentSites = 4096;
  static constexpr uint32_t kBlockBytes = 32, kFractalBytes = 512, kFractalRows = 16;

  uint32_t site_of(const Instruction& in) {
    uint32_t form = uint32_t(in.kind) | index(in.pipe) << 4 | index(in.peer) << 8 | uint32_t(in.dst.memory) << 12 |
                    uint32_t(in.traits & kReformats) << 16;
    SiteKey key{in.name, in.line, form};
    uint64_t hash = (reinterpret_cast<uintptr_t>(in.name) + (uint64_t(in.line) << 24) + form) * 0x9e3779b97f4a7c15;
    Recent& recent = recent_[(hash >> 40) % kRecentSites];
    if (recent.key != key) {
      auto [found, is_new] = sites_.emplace(key, record_->sites.size());
      if (is_new) add_site(in);
      recent = {key, found->second};
    }
    return recent.site;
  }

  void add_site(const Instruction& in) {
    SiteRecord site{};
    site.line = in.line;
    site.kind = double(in.kind);
    site.pipe = index(in.pipe);
    site.peer = index(in.peer);
    site.memory = double(in.dst.memory);
    site.low = std::numeric_limits<double>::infinity();
    record_->sites.push_back(site);
    record_->site_names.push_back(in.name);
    site_costs_.push_back({in.kind == Kind::Vector ? costs_.instruction(in.name) : VectorCosts{},
                           in.kind == Kind::Scalar ? costs_.call(in.name) : 0});
  }

  static void note_written(SiteRecord& site, const Operand& dst, uint64_t bytes) {
    if (dst.memory == Memory::GM || dst.memory == Memory::None || bytes == 0) return;
    site.low = std::min(site.low, double(dst.address));
    site.high = std::max(site.high, double(dst.address + bytes));
  }

  void price_vector(const Instruction& in, Operation& op, SiteRecord& site, CoreRecord& core) {
    const VectorCosts& cost = site_costs_[op.site].vector;
    bool is_wide = in.element_bits > 16, is_count_form = in.traits & kCountForm;
    double rate = is_wide ? cost.b32 : cost.b16, repeats = in.repeats;
    Conflicts conflicts = banks_.conflicts(in);
    double grouped =
        std::max<double>({rate + cost.conflict * (conflicts.reads - 1), conflicts.reads, conflicts.writes});
    double banked = conflicts.read_write * std::max(0.0, 1 + costs_.read_write_conflict - rate);
    op.hold = std::max(costs_.vector_min, repeats * (grouped + banked)) + (is_count_form ? costs_.count_form : 0);
    op.latency = std::max(0.0, cost.latency + costs_.vector_drain - (rate - 1));
    op.issue += costs_.issue + (is_count_form ? costs_.count_form_issue : 0);
    op.amount = in.repeats;

    core.group_conflicts += repeats * (grouped - rate);
    core.bank_conflicts += repeats * banked;
    site.conflicts += repeats * (grouped - rate + banked);
    core.vector_cycles[is_wide + (in.traits & kInteger ? kInt16 : kFloat16)] += repeats * rate;
    uint32_t blocks = std::max({in.dst.blocks, in.src[0].blocks, in.src[1].blocks});
    core.vector_lanes += repeats * blocks * kBlockBytes * 8 / std::max<int>(in.element_bits, 8);
    core.ub_read += repeats * (in.src[0].blocks + in.src[1].blocks) * kBlockBytes;
    core.ub_written += repeats * in.dst.blocks * kBlockBytes;
    if (in.repeats && in.dst.blocks) {
      note_written(site, in.dst,
                   (in.repeats - 1) * in.dst.stride + (in.dst.blocks - 1) * in.dst.block_stride + kBlockBytes);
    }
  }

  static Path path_of(const Instruction& in) {
    Memory from = in.src[0].memory;
    switch (in.dst.memory) {
      case Memory::GM: return from == Memory::L0C ? kL0cToGm : from == Memory::L1 ? kL1ToGm : kUbToGm;
      case Memory::L1: return from == Memory::L0C ? kL0cToL1 : in.traits & kReformats ? kGmToL1Nz : kGmToL1;
      case Memory::L0A: return from == Memory::GM ? kGmToL0 : kL1ToL0a;
      case Memory::L0B: return from == Memory::GM ? kGmToL0 : kL1ToL0b;
      case Memory::BT: return kL1ToBt;
      case Memory::FB: return kL1ToFb;
      default: return kGmToUb;
    }
  }

  // The manual's rates for a 3D load, which depend on how many image rows a fractal's 16 pixels span.
  static double image_cycles_per_fractal(const Instruction& in) {
    uint32_t stride = in.image_stride, width = std::max<uint32_t>(in.image_width, 1);
    if (stride != 1 && stride != 2 && stride != 4 && stride != 8) return 16;
    // The share of fractals that span one row more than the least.
    uint32_t step = std::gcd(width, kFractalRows), least = (kFractalRows - 1) / width + 1;
    double longer = double((kFractalRows - 1) % width / step * step) / width;
    auto cycles = [&](uint32_t rows) { return std::min(16u, 2 * stride + (rows > 1 ? rows : 0)); };
    return (1 - longer) * cycles(least) + longer * cycles(least + 1);
  }

  void price_copy(const Instruction& in, Operation& op, SiteRecord& site, CoreRecord& core) {
    op.path = path_of(in);
    const PathCosts& path = costs_.paths[op.path];
    double bytes = double(in.repeats) * in.burst_bytes;
    const Operand& far = in.dst.memory == Memory::GM ? in.dst : in.src[0];
    op.in_gm = far.memory == Memory::GM && bytes > 0;
    op.span = {far.address, far.stride, in.repeats, in.burst_bytes};
    op.hold = path.setup + bytes / path.bytes_per_cycle;
    if (in.traits & kImage) {
      op.hold = std::max<double>(op.hold, path.setup + bytes / kFractalBytes * image_cycles_per_fractal(in));
    }
    bool is_fill = in.src[0].memory == Memory::None;
    op.latency = is_fill ? costs_.paths[kL1ToL0a].latency : path.latency;
    op.issue += costs_.issue;
    op.amount = std::min<double>(bytes, kScalarRun - 1);

    if (!is_fill) core.bytes[op.path] += bytes;
    site.bytes += bytes;
    if (in.repeats == 0) return;
    uint64_t burst = (in.burst_bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
    uint64_t pitch = in.traits & kReformats ? burst : std::max(in.dst.stride, burst);
    note_written(site, in.dst, (in.repeats - 1) * pitch + burst);
  }

  void price_mmad(const Instruction& in, Operation& op, SiteRecord& site, CoreRecord& core) {
    uint32_t rows = (in.m + kFractalRows - 1) / kFractalRows, columns = (in.n + kFractalRows - 1) / kFractalRows;
    uint32_t depth = (in.k * in.element_bits + 8 * kBlockBytes - 1) / (8 * kBlockBytes);
    double each = in.element_bits < 32 ? costs_.b16_product
                  : in.traits & kHf32  ? costs_.hf32_product
                                       : costs_.b32_product;
    op.amount = rows * columns * depth;
    op.hold = costs_.cube_setup + op.amount * each;
    op.latency = costs_.cube_latency;
    op.issue += costs_.issue;

    bool is_integer = in.element_bits <= 8;
    uint64_t result_bytes = uint64_t(rows) * columns * kFractalRows * kFractalRows * 4;
    core.cube_cycles[is_integer] += op.amount * each;
    core.cube_instructions[is_integer] += 1;
    core.multiply_adds += double(in.m) * in.n * in.k;
    core.l0a_read += double(rows) * depth * kFractalBytes;
    core.l0b_read += double(columns) * depth * kFractalBytes;
    core.l0c_read += in.traits & kReadsDst ? result_bytes : 0;
    core.l0c_written += result_bytes;
    note_written(site, in.dst, result_bytes);
  }

  void price_access(const Instruction& in, Operation& op, SiteRecord& site, CoreRecord& core) {
    bool is_load = in.kind == Kind::ScalarLoad;
    const Operand& place = is_load ? in.src[0] : in.dst;
    uint32_t bytes = std::max(in.element_bits / 8, 1);
    op.in_gm = place.memory == Memory::GM;
    op.span.address = place.address;
    if (op.in_gm) {
      op.hold = is_load ? costs_.gm_load : costs_.gm_store;
      return;
    }
    op.hold = is_load ? costs_.ub_load : costs_.ub_store;
    (is_load ? core.scalar_read : core.scalar_written) += bytes;
    if (!is_load) note_written(site, place, bytes);
  }

  const Costs& costs_;
  Banks banks_;
  LaunchRecord* record_ = nullptr;
  std::map<SiteKey, uint32_t> sites_;
  std::vector<SiteCosts> site_costs_;
  std::vector<Recent> recent_;
};

}  // namespace halo::timing
