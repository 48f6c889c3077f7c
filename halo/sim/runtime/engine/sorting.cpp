// Sort32 and MrgSort. A record is 8 bytes: a score, and an index in the upper four.
#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

constexpr uint32_t kRecord = 8, kGroup = 32;

void require_scores(const Call& call, Type type) {
  vector_core(call);
  if (!one_of(type, Type::F16, Type::F32)) unsupported_type(call, type, "half and float");
}

// Orders scores as their values do, with NaN above all.
int32_t rank_of(Type type, const uint8_t* score) {
  float value;
  widen(type, &value, score, 1);
  const int32_t bits = __builtin_bit_cast(int32_t, value);
  return value != value ? INT32_MAX : bits < 0 ? INT32_MIN - bits : bits;
}

void sort_group(const Local& dst, const Local& scores, const Local& indices) {
  const uint32_t size = width(scores.type) / 8;
  std::pair<int64_t, uint32_t> order[kGroup];
  for (uint32_t i = 0; i < kGroup; ++i)
    order[i] = {-int64_t(rank_of(scores.type, scores.data + i * size)), i};
  std::sort(order, order + kGroup);
  // One undefined score could be anywhere in the result.
  const uint8_t ordered = all_known(scores.known, kGroup * size) ? kKnown : 0;
  std::memset(dst.data, 0, kGroup * kRecord);
  std::memset(dst.known, ordered, kGroup * kRecord);
  for (uint32_t i = 0; i < kGroup; ++i) {
    const uint32_t from = order[i].second;
    std::memcpy(dst.data + i * kRecord, scores.data + from * size, size);
    std::memcpy(dst.data + i * kRecord + 4, indices.data + from * 4, 4);
    if (ordered) std::memcpy(dst.known + i * kRecord + 4, indices.known + from * 4, 4);
  }
}

struct Merge {
  Local dst, lists[4];
  MrgSort4Info info;
  uint32_t list_count, total;

  // Returns the records written, and leaves in `taken` how many came from each list.
  uint32_t run(uint64_t offset, uint16_t taken[4]) const {
    const uint32_t size = width(dst.type) / 8;
    std::fill_n(taken, 4, 0);
    bool is_ordered = true;
    for (uint32_t written = 0; written < total; ++written) {
      int best = -1;
      int32_t best_rank = 0;
      for (uint32_t list = 0; list < list_count; ++list) {
        if (taken[list] == info.elementLengths[list]) continue;
        const Local head = lists[list] + (offset + taken[list] * kRecord);
        is_ordered &= all_known(head.known, size);
        const int32_t rank = rank_of(dst.type, head.data);
        if (best < 0 || rank > best_rank) best = list, best_rank = rank;
      }
      const Local from = lists[best] + (offset + taken[best] * kRecord),
                  to = dst + (offset + written * kRecord);
      std::memcpy(to.data, from.data, kRecord);
      write_as(to.known, is_ordered ? read_as<uint64_t>(from.known) : 0);
      if (++taken[best] == info.elementLengths[best] && info.ifExhaustedSuspension) return written + 1;
    }
    return total;
  }

  void operator()(Step& step) const {
    const uint64_t pitch = total * kRecord;
    uint32_t written = total;
    for (uint32_t repeat = 0; machine.computes() && repeat < info.repeatTimes; ++repeat) {
      written = run(repeat * pitch, step.core.registers.merged);
    }
    step.write(dst, {written * kRecord, info.repeatTimes, pitch});
    for (uint32_t list = 0; list < list_count; ++list) {
      step.read(lists[list], {info.elementLengths[list] * kRecord, info.repeatTimes, pitch});
    }
  }
};

}  // namespace

void vector::sort32(const View& dst_view, const View& scores_view, const View& indices_view, int64_t repeats,
                    Site site) {
  const Call call = {"Sort32", site};
  require_scores(call, dst_view.type);
  require_range(call, "repeatTimes", repeats, 0, MAX_REPEAT_TIMES);
  const uint32_t size = width(dst_view.type) / 8, count = repeats * kGroup;
  const Local dst = locate(call, "dst", dst_view, Memory::UB, kBlock);
  const Local scores = locate(call, "src0", scores_view, Memory::UB, kBlock);
  const Local indices = locate(call, "src1", indices_view, Memory::UB, kBlock);
  require_inside(call, dst, count * kRecord);
  require_inside(call, scores, count * size);
  require_inside(call, indices, count * 4);
  timing::Instruction instruction = vector_instruction(Sweep::whole(kGroup, repeats), size * 8);
  running->issue(call, instruction, [=](Step& step) {
    step.write(dst, {count * kRecord});
    step.read(scores, {count * size});
    step.read(indices, {count * 4});
    for (uint32_t first = 0; machine.computes() && first < count; first += kGroup) {
      sort_group(dst + first * kRecord, scores + first * size, indices + first * 4);
    }
  });
}

void vector::merge_sorted(const View& dst, const View* const lists[4], const MrgSort4Info& info, Site site) {
  const Call call = {"MrgSort", site};
  require_scores(call, dst.type);
  if (!one_of(info.validBit, 3, 7, 15)) {
    fault(Fault::Range, site, text("MrgSort has validBit = %u, which must be 3, 7 or 15", info.validBit));
  }
  require_range(call, "repeatTimes", info.repeatTimes, 1, MAX_REPEAT_TIMES);
  Merge work = {
      locate(call, "dst", dst, Memory::UB, kBlock), {}, info, uint32_t(__builtin_popcount(info.validBit)), 0};
  bool are_adjacent = work.list_count == 4 && !info.ifExhaustedSuspension;
  for (uint32_t list = 0; list < work.list_count; ++list) {
    require_range(call, "elementLengths", info.elementLengths[list], 0, 4095);
    work.lists[list] = locate(call, "src", *lists[list], Memory::UB, kRecord);
    are_adjacent &= info.elementLengths[list] == info.elementLengths[0] &&
                    work.lists[list].address == work.lists[0].address + work.total * kRecord;
    work.total += info.elementLengths[list];
  }
  if (info.repeatTimes > 1 && !are_adjacent) {
    fault(Fault::Range, site,
          "MrgSort repeats only over four equal lists that follow each other, without suspension");
  }
  const uint64_t pitch = work.total * kRecord;
  require_inside(call, work.dst, pitch * info.repeatTimes);
  for (uint32_t list = 0; list < work.list_count; ++list) {
    require_inside(call, work.lists[list],
                   Rows{info.elementLengths[list] * kRecord, info.repeatTimes, pitch}.extent());
  }
  timing::Instruction instruction =
      vector_instruction(Sweep::counted(kGroup, work.total * info.repeatTimes), width(dst.type));
  running->issue(call, instruction, work);
}

uint16_t vector::merged_count(int list, Site site) {
  const Call call = {"GetMrgSortResult", site};
  Core& core = vector_core(call);
  // Without the counts a merging loop would never end.
  if (!machine.computes()) start_again("values");
  if (list == 0) core.library_flag(call, PIPE_V, PIPE_S);
  return core.registers.merged[list];
}

}  // namespace halo
