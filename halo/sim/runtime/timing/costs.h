// The chip's parameters. halo/chips/chip.py says what each one means.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "timing.h"

namespace halo::timing {

constexpr int kPipes = 7;
constexpr int index(Pipe pipe) { return static_cast<int>(pipe); }

// In the order of halo.chips.chip.PATHS.
enum Path : uint8_t {
  kGmToUb,
  kGmToL1,
  kGmToL1Nz,
  kGmToL0,
  kUbToGm,
  kL1ToGm,
  kL0cToGm,
  kL0cToL1,
  kL1ToL0a,
  kL1ToL0b,
  kL1ToBt,
  kL1ToFb,
  kPaths,
};
constexpr const char* kPathNames[kPaths] = {
    "gm_to_ub",  "gm_to_l1",  "gm_to_l1_nz", "gm_to_l0",  "ub_to_gm", "l1_to_gm",
    "l0c_to_gm", "l0c_to_l1", "l1_to_l0a",   "l1_to_l0b", "l1_to_bt", "l1_to_fb",
};
constexpr bool writes_gm(Path path) { return path >= kUbToGm && path <= kL0cToGm; }

struct PathCosts {
  double bytes_per_cycle, setup, latency, hit_request, miss_request;
};

struct VectorCosts {
  double b16, b32, latency, conflict;
};

class Parameters {
 public:
  // One "key value" to a line.
  explicit Parameters(const std::string& text) {
    std::istringstream lines(text);
    std::string key;
    for (double value; lines >> key >> value;) values_[key] = value;
  }

  double get(const std::string& key) const {
    auto found = values_.find(key);
    if (found == values_.end()) throw std::logic_error("the clock was given no " + key);
    return found->second;
  }

  PathCosts path(Path path) const {
    std::string key = std::string("paths.") + kPathNames[path];
    return {get(key + ".bytes_per_cycle"), get(key + ".setup_cycles"), get(key + ".latency_cycles"),
            get(key + ".hit_request_cycles"), get(key + ".miss_request_cycles")};
  }

  VectorCosts instruction(const std::string& name) const {
    std::string key = "instructions." + name;
    if (!values_.count(key + ".b16_cycles")) key = "instructions.default";
    return {get(key + ".b16_cycles"), get(key + ".b32_cycles"), get(key + ".latency_cycles"),
            get(key + ".conflict_cycles")};
  }

  double call(const std::string& name) const {
    return get(values_.count("calls." + name) ? "calls." + name : "calls.default");
  }

 private:
  std::unordered_map<std::string, double> values_;
};

// All times are in cycles.
struct Costs : Parameters {
  explicit Costs(const std::string& text) : Parameters(text) {
    for (int each = 0; each < kPaths; ++each) paths[each] = path(static_cast<Path>(each));
  }

  PathCosts paths[kPaths];
  double mhz = get("clock_mhz");
  uint32_t cube_cores = get("cube_cores"), vector_cores = get("vector_cores");
  size_t trace_limit = get("trace_limit");

  double launch = get("launch.base_us") * mhz;
  double block_gap = get("launch.block_us") * mhz;
  double mixed_launch = get("launch.mixed_us") * mhz;
  double core_start = get("launch.core_start_cycles");

  double work = get("scalar.work_cycles");
  double issue = get("scalar.call_cycles");
  double count_form_issue = get("scalar.count_form_cycles");
  double sync_issue = get("scalar.sync_cycles");
  double ub_load = get("scalar.ub_load_cycles"), ub_store = get("scalar.ub_store_cycles");
  double gm_load = get("scalar.gm_load_cycles"), gm_store = get("scalar.gm_store_cycles");
  size_t cache_bytes = get("scalar.cache_bytes");
  size_t queue_depth = get("scalar.queue_depth");

  double flag = get("sync.flag_cycles");
  double cross_core = get("sync.cross_core_cycles");

  double vector_min = get("vector.min_cycles");
  double vector_drain = get("vector.drain_cycles");
  double count_form = get("vector.count_form_cycles");
  double read_write_conflict = get("vector.read_write_conflict_cycles");

  double b16_product = get("cube.b16_product_cycles");
  double b32_product = get("cube.b32_product_cycles");
  double hf32_product = get("cube.hf32_product_cycles");
  double cube_setup = get("cube.setup_cycles");
  double cube_latency = get("cube.latency_cycles");
  double cube_wake = get("cube.wake_cycles");

  double l2_bytes = get("memories.L2");
  double hbm_bytes_per_cycle = get("gm.hbm_gb_s") * 1e3 / mhz;
  double l2_bytes_per_cycle = get("gm.l2_gb_s") * 1e3 / mhz;
  double hbm_queueing = get("gm.hbm_queueing"), l2_queueing = get("gm.l2_queueing");
  double write_back_factor = get("gm.write_back_factor");
  double dirty_share = get("gm.dirty_share");
  double straddle_bytes = get("gm.straddle_bytes");
  double miss_latency = get("gm.miss_latency_cycles");
  double queued_latency = get("gm.queued_latency_cycles");
  double collision = get("gm.collision_cycles");
  double hbm_collision_factor = get("gm.hbm_collision_factor");
  double l2_collision_factor = get("gm.l2_collision_factor");
  double port_write_share = get("gm.port_write_share");
};

}  // namespace halo::timing
