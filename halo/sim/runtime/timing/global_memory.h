// The time of copies to and from GM, where all cores share L2 and HBM.
//
// A core keeps a fixed number of requests in flight, so its rate is inversely proportional to their
// latency, and the latency grows with the load as in any queue. A copy is timed in chunks, each under
// the load of the chunks in flight when it starts.
#pragma once

#include <cmath>

#include "l2.h"
#include "pricing.h"

namespace halo::timing {

// A bandwidth that all cores share.
class Channel {
 public:
  Channel(double bytes_per_cycle, double queueing) : cycles_per_byte_(1 / bytes_per_cycle), queueing_(queueing) {}

  double cycles(double bytes) const { return bytes * cycles_per_byte_; }

  // Demand is the load that the chunks in flight would make if nothing slowed them: 1 fills the channel.
  void add_demand(double demand) { demand_ += demand; }

  // By how much latency grows, with `more` demand. Solves s = 1 + queueing * u / (1 - u) for the
  // use u = demand / s, which is therefore always below 1.
  double stretch(double more) const {
    double demand = std::max(demand_ + more, 0.0);
    return (1 + demand + std::sqrt((1 - demand) * (1 - demand) + 4 * queueing_ * demand)) / 2;
  }

  // The earliest end of `cycles` of work that arrives `now`. This holds the rate when demand jumps.
  double serve(double now, double cycles) { return cycles > 0 ? free_ = std::max(free_, now) + cycles : now; }

 private:
  double cycles_per_byte_, queueing_;
  double demand_ = 0, free_ = 0;
};

// A copy under way.
struct Transfer {
  Span left;            // The bursts not yet finished.
  uint32_t offset = 0;  // Bytes of the first of them already requested.
  Path path = kGmToUb;
  uint16_t traits = 0;
  double setup = 0;
  double done = 0;  // When all that was requested so far has arrived.
  double hbm_demand = 0, l2_demand = 0;

  void advance(uint32_t bytes) {
    offset += bytes;
    if (offset < left.burst_bytes) return;
    offset = 0;
    left.address += left.stride;
    --left.bursts;
  }
};

// The core that makes a transfer.
struct Requester {
  uint16_t number;
  double& port_free;
  CoreRecord& core;
  SiteRecord& site;
};

class GlobalMemory {
 public:
  explicit GlobalMemory(const Costs& costs)
      : costs_(costs),
        cache_(costs),
        hbm_(costs.hbm_bytes_per_cycle, costs.hbm_queueing),
        l2_(costs.l2_bytes_per_cycle, costs.l2_queueing) {}

  void warm(uint64_t address, uint64_t bytes) {
    if (bytes == 0) return;
    uint64_t end = (address + bytes - 1) / kLineBytes + 1, lines = end - address / kLineBytes;
    for (uint64_t line = end - std::min<uint64_t>(lines, costs_.l2_bytes / kLineBytes); line < end; ++line) {
      cache_.use(cache_.line(line), false);
    }
  }

  // Requests the next chunk of `transfer`. Returns when the one after it can start.
  double start_chunk(Transfer& transfer, const Requester& by, double now) {
    Chunk chunk;
    while (transfer.left.bursts > 0 && chunk.hits.requests + chunk.misses.requests < kChunkRequests) {
      if (!request_fresh_lines(transfer, by, now, chunk)) request_line(transfer, by, now, chunk);
    }
    add_write_backs(chunk, by.core);
    double end = time(chunk, transfer, by, now);
    for (uint32_t i = 0; i < chunk.fill_count; ++i) chunk.fills[i]->fill_cycles = std::min(end - now, 65535.0);

    bool writes = writes_gm(transfer.path);
    (writes ? by.core.write_hits : by.core.read_hits) += chunk.hits.requests;
    (writes ? by.core.write_misses : by.core.read_misses) += chunk.misses.requests;
    by.site.requests += chunk.hits.requests + chunk.misses.requests;
    return end;
  }

  void end_chunk(Transfer& transfer) {
    hbm_.add_demand(-transfer.hbm_demand);
    l2_.add_demand(-transfer.l2_demand);
    transfer.hbm_demand = transfer.l2_demand = 0;
  }

 private:
  static constexpr uint32_t kChunkRequests = 32, kSectorBytes = 128;

  // The part of a burst that lies in one line.
  struct Piece {
    uint64_t line;
    uint32_t requests, bytes;
    uint32_t moved;  // `bytes`, rounded out to whole sectors.
    bool straddles;  // It is the second piece of a burst that starts inside a line.
  };
  struct Requests {
    uint32_t requests = 0, bytes = 0;
  };
  struct Chunk {
    Requests hits, misses;
    double hbm_bytes = 0, l2_bytes = 0;
    double filled = 0;  // When the lines that others are bringing in have left HBM.
    uint32_t allocated = 0, fill_count = 0;
    Line* fills[kChunkRequests];
  };

  // The bytes [from, to) of a line go as aligned pieces of 512, 256 or 128, and each ragged end by itself.
  static uint32_t requests_for(uint32_t from, uint32_t to) {
    uint32_t first = (from + kSectorBytes - 1) / kSectorBytes, last = to / kSectorBytes;
    if (first > last) return 1;
    uint32_t whole = last - first;
    uint32_t pieces = whole == 4 || (whole == 2 && first != 1) ? 1 : std::min(whole, 2u);
    return pieces + (from % kSectorBytes != 0) + (to % kSectorBytes != 0);
  }

  // Takes from `transfer` what its current burst has in its next line.
  static Piece next_piece(Transfer& transfer) {
    Span& left = transfer.left;
    uint64_t address = left.address + transfer.offset;
    if (address % kLineBytes == 0 && transfer.offset >= kLineBytes && left.burst_bytes - transfer.offset > kLineBytes) {
      transfer.offset += kLineBytes;  // The usual case: a whole line in the middle of a burst.
      return {address / kLineBytes, 1, kLineBytes, kLineBytes, false};
    }
    uint32_t from = address % kLineBytes, bytes = std::min(kLineBytes - from, left.burst_bytes - transfer.offset);
    uint32_t sectors = (from + bytes - 1) / kSectorBytes - from / kSectorBytes + 1;
    bool straddles = transfer.offset > 0 && transfer.offset < kLineBytes;
    transfer.advance(bytes);
    return {address / kLineBytes, requests_for(from, from + bytes), bytes, sectors * kSectorBytes, straddles};
  }

  // What `request_line` would do for a run of whole lines that miss, as in any long stream. False if there is none.
  __attribute__((always_inline)) bool request_fresh_lines(Transfer& transfer, const Requester& by, double now,
                                                          Chunk& chunk) {
    uint64_t address = transfer.left.address + transfer.offset;
    uint32_t whole = (transfer.left.burst_bytes - transfer.offset) / kLineBytes;
    bool straddles = transfer.offset > 0 && transfer.offset < kLineBytes;
    if (whole < 2 || address % kLineBytes || straddles || transfer.traits & (kAtomic | kBypassesL2)) return false;
    if (cache_.holds(cache_.line(address / kLineBytes))) return false;
    bool writes = writes_gm(transfer.path);
    uint32_t most = std::min(whole, kChunkRequests - chunk.hits.requests - chunk.misses.requests);
    Line model = {now, 0, writes, 0, uint16_t(by.number + 1)};
    L2::Run run = cache_.bring_in(address / kLineBytes, most, now - costs_.collision, model);
    uint32_t bytes = run.count * kLineBytes;
    transfer.advance(bytes);
    chunk.misses.requests += run.count;
    chunk.misses.bytes += bytes;
    chunk.l2_bytes += bytes;
    chunk.allocated += run.count;
    if (!writes) {
      by.core.hbm_read += bytes;
      by.core.hbm_reread += run.were_held * kLineBytes;
      chunk.hbm_bytes += bytes;
      for (uint32_t i = 0; i < run.count; ++i) chunk.fills[chunk.fill_count++] = run.first + i;
    }
    return run.count > 0;
  }

  __attribute__((always_inline)) void request_line(Transfer& transfer, const Requester& by, double now, Chunk& chunk) {
    Piece piece = next_piece(transfer);
    Line& line = cache_.line(piece.line);
    bool hits = cache_.holds(line);
    bool collides = line.user != 0 && line.user != by.number + 1 && now - line.used < costs_.collision;
    double filled = hits && line.fill_cycles ? line.used + line.fill_cycles : 0;
    line.used = now;
    line.user = by.number + 1;
    line.fill_cycles = std::max(filled - now, 0.0);
    chunk.filled = std::max(chunk.filled, filled);

    Requests& tally = hits ? chunk.hits : chunk.misses;
    tally.requests += piece.requests;
    tally.bytes += piece.bytes;
    chunk.l2_bytes += piece.moved * (transfer.traits & kAtomic ? 2 : 1) * (collides ? costs_.l2_collision_factor : 1);
    if (piece.straddles) by.site.straddles += 1;
    if (hits) return cache_.use(line, writes_gm(transfer.path));
    miss(transfer, piece, line, collides, by.core, chunk);
  }

  __attribute__((always_inline)) void miss(const Transfer& transfer, const Piece& piece, Line& line, bool collides,
                                           CoreRecord& core, Chunk& chunk) {
    bool writes = writes_gm(transfer.path), is_atomic = transfer.traits & kAtomic;
    // Where bursts follow one another, the line that they share is fetched once.
    bool is_dense = transfer.left.stride == transfer.left.burst_bytes;
    if (piece.straddles && !writes && !is_dense) chunk.hbm_bytes += costs_.straddle_bytes;
    if ((transfer.traits & kBypassesL2) && !is_atomic) {
      (writes ? core.hbm_written : core.hbm_read) += piece.moved;
      chunk.hbm_bytes +=
          piece.moved * (writes ? costs_.write_back_factor : 1) * (collides ? costs_.hbm_collision_factor : 1);
      return;
    }
    if (!writes || is_atomic) {
      core.hbm_read += kLineBytes;
      core.hbm_reread += line.epoch != 0 ? kLineBytes : 0;
      chunk.hbm_bytes += kLineBytes;
      chunk.fills[chunk.fill_count++] = &line;
    }
    ++chunk.allocated;
    cache_.use(line, writes);
  }

  // Whoever needs room pays for making it.
  void add_write_backs(Chunk& chunk, CoreRecord& core) {
    double bytes = cache_.take_write_backs(chunk.allocated) * kLineBytes;
    core.hbm_written += bytes;
    chunk.hbm_bytes += bytes * costs_.write_back_factor;
  }

  double time(const Chunk& chunk, Transfer& transfer, const Requester& by, double now) {
    const PathCosts& path = costs_.paths[transfer.path];
    double hits = std::max(chunk.hits.bytes / path.bytes_per_cycle, chunk.hits.requests * path.hit_request);
    double misses = std::max(chunk.misses.bytes / path.bytes_per_cycle, chunk.misses.requests * path.miss_request);
    double hbm = hbm_.cycles(chunk.hbm_bytes), l2 = l2_.cycles(chunk.l2_bytes);
    double alone = transfer.setup + hits + misses;
    double l2_stretch = l2_.stretch(l2 / alone), hbm_stretch = hbm > 0 ? hbm_.stretch(hbm / alone) : 1;
    double miss_stretch = std::max(hbm_stretch, l2_stretch);
    double end = now + transfer.setup + hits * l2_stretch + misses * miss_stretch;
    end = std::max({end, chunk.filled, hbm_.serve(now, hbm), l2_.serve(now, l2)});
    if (transfer.path == kGmToUb || transfer.path == kUbToGm) {
      double share = transfer.path == kUbToGm ? costs_.port_write_share : 1;
      by.port_free =
          std::max(by.port_free, now) + share * (chunk.hits.bytes + chunk.misses.bytes) / path.bytes_per_cycle;
      end = std::max(end, by.port_free);
    }

    hbm_.add_demand(transfer.hbm_demand = hbm * hbm_stretch / (end - now));
    l2_.add_demand(transfer.l2_demand = l2 * l2_stretch / (end - now));
    bool from_hbm = !writes_gm(transfer.path) && (chunk.misses.requests > 0 || chunk.filled > now);
    double latency = path.latency * l2_stretch;
    if (from_hbm) latency += costs_.miss_latency + costs_.queued_latency * (hbm_stretch - 1);
    transfer.done = std::max(transfer.done, end + latency);
    transfer.setup = 0;
    return end;
  }

  const Costs& costs_;
  L2 cache_;
  Channel hbm_, l2_;
};

}  // namespace halo::timing
