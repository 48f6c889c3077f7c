// What the clock notes for the profile. halo/sim/profile/record.py reads these structs as they lie.
#pragma once

#include <cstdio>
#include <vector>

#include "costs.h"

namespace halo::timing {

// What a pipe can wait for: another pipe (by its index), or one of these.
enum Cause : int { kAllPipes = kPipes, kOtherCores, kCauses };
enum VectorType : int { kFloat16, kFloat32, kInt16, kInt32, kVectorTypes };

// One core's run of one block. Times are cycles from the start of the launch.
struct CoreRecord {
  double block, part, place;  // `part` is 0 for the Cube core, else 1 + the sub-block.
  double start, end;
  double busy[kPipes], instructions[kPipes];
  double waits[kPipes][kCauses];
  double queue_full[kPipes];  // The scalar unit's wait for room in each queue.
  double bytes[kPaths];
  double read_hits, read_misses, write_hits, write_misses;  // In requests.
  double hbm_read, hbm_written;
  double hbm_reread;                       // Of `hbm_read`, what L2 once held and had let go.
  double group_conflicts, bank_conflicts;  // In cycles.
  double vector_cycles[kVectorTypes];      // Free of conflicts and latency.
  double vector_lanes, ub_read, ub_written, scalar_read, scalar_written;
  double cube_cycles[2], cube_instructions[2];  // Floats, then integers.
  double multiply_adds, l0a_read, l0b_read, l0c_read, l0c_written;
};

// One kind of instruction on one source line, summed over the cores.
struct SiteRecord {
  double line, kind, pipe, peer, memory;
  double low, high;  // The bytes of `memory` that it wrote.
  double count, busy, waited, issue;
  double repeats, bytes, requests, straddles, conflicts;
};

struct Event {
  double start;
  float duration;
  uint32_t site, core;
  uint32_t amount;  // Repeats, bytes or Cube products. kScalarRun marks the scalar unit's own work.
};
constexpr uint32_t kScalarRun = UINT32_MAX;

struct LaunchRecord {
  Launch launch;
  double cycles = 0;
  double traced_until = -1;  // The start of the earliest event left out, if any was.
  std::vector<CoreRecord> cores;
  std::vector<SiteRecord> sites;
  std::vector<std::string> site_names;
  std::vector<Event> events;
};

class RecordFile {
 public:
  explicit RecordFile(const std::string& path) : path_(path), file_(std::fopen(path.c_str(), "wb")) {
    if (!file_) fail();
  }
  ~RecordFile() { std::fclose(file_); }

  void write(const std::vector<LaunchRecord>& launches) {
    numbers({kVersion, double(launches.size())});
    for (const LaunchRecord& record : launches) {
      const Launch& launch = record.launch;
      numbers({double(launch.blocks), double(launch.cubes_per_block), double(launch.vectors_per_block),
               double(launch.mixed), record.cycles, record.traced_until});
      std::string names;
      for (const std::string& name : record.site_names) names += name + '\n';
      section(launch.label);
      section(names);
      section(record.cores);
      section(record.sites);
      section(record.events);
    }
    if (std::fflush(file_) != 0) fail();
  }

 private:
  static constexpr double kVersion = 1;

  void numbers(const std::vector<double>& values) { section(values); }

  template <class Items>
  void section(const Items& items) {
    uint64_t bytes = items.size() * sizeof(items[0]);
    if (std::fwrite(&bytes, sizeof bytes, 1, file_) != 1) fail();
    if (bytes && std::fwrite(items.data(), bytes, 1, file_) != 1) fail();
  }

  [[noreturn]] void fail() const { throw std::runtime_error("cannot write " + path_); }

  std::string path_;
  std::FILE* file_;
};

}  // namespace halo::timing
