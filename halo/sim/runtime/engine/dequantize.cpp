// CastDeq: from int16_t to 8 bits, by one scale or by one for each lane of a block.
#include "arithmetic.h"
#include "lanes.h"

namespace halo {
namespace {

constexpr uint32_t kHalfBlock = kBlock / 2, kTableBytes = VDEQ_TENSOR_SIZE * sizeof(uint64_t);

struct Dequantize {
  Sweep sweep;
  Strided dst, src;  // Both as lanes of 16 bits, since a block of results fills half a block.
  uint32_t half;     // Where in its block.
  std::optional<Local> table;
  uint64_t word;

  // Calls each(offset in dst, offset in src, lane in its block) for every lane that is on.
  template <class Each>
  void for_lanes(Each&& each) const {
    for (uint32_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      for_runs(sweep.mask_of(repeat), [&](uint32_t first, uint32_t count) {
        for (uint32_t lane = first; lane < first + count; ++lane) {
          const uint32_t within = lane % kHalfBlock;
          each(dst.offset(repeat, lane - within) + half + within, src.offset(repeat, lane), within);
        }
      });
    }
  }

  void operator()(Step& step) const {
    step.may_overlap_itself = true;
    if (step.core.tracks()) for_lanes([&](uint64_t to, uint64_t, uint32_t) { step.write(dst.at + to, {1}); });
    src.declare(step, sweep, Use::Read);
    if (table) step.read(*table, {kTableBytes});
    if (!machine.computes()) return;
    std::vector<std::pair<uint8_t, bool>> results;  // Held back, since dst may be src.
    for_lanes([&](uint64_t, uint64_t from, uint32_t lane) {
      const uint64_t own = table ? read_as<uint64_t>(table->data + lane * 8) : word;
      const float value = dequantized(read_as<int16_t>(src.at.data + from), own, true);
      const bool is_signed = own >> 46 & 1;
      results.emplace_back(
          int(std::clamp(value, is_signed ? -128.f : 0.f, is_signed ? 127.f : 255.f)),
          all_known(src.at.known + from, 2) && (!table || all_known(table->known + lane * 8, 8)));
    });
    auto result = results.begin();
    for_lanes([&](uint64_t to, uint64_t, uint32_t) {
      dst.at.data[to] = result->first, dst.at.known[to] = result++->second ? kKnown : 0;
    });
  }
};

}  // namespace

void vector::set_dequantization_table(const View& view, Site site) {
  const Call call = {"SetDeqScale", site};
  const Local table = locate(call, "vdeq", view, Memory::UB, kBlock);
  require_inside(call, table, kTableBytes);
  running->registers.deq_table = table, running->registers.deq_scale.reset();
  running->issue_scalar(call);
}

void vector::dequantize(const View& dst, const View& src, bool by_lane, bool high_half, const Lanes& lanes,
                        Site site) {
  if (src.type == Type::I32 && dst.type == Type::F16)
    return lanewise(Op::Cast, dst, &src, nullptr, 0, uint8_t(RoundMode::CAST_RINT), lanes, site);
  const Call call = {"CastDeq", site};
  const Registers& registers = vector_core(call).registers;
  if (src.type != Type::I16 || !one_of(dst.type, Type::I8, Type::U8)) {
    fault(Fault::Unsupported, site,
          text("Atlas A2 has no CastDeq from %s to %s", name_of(src.type), name_of(dst.type)));
  }
  if (by_lane ? !registers.deq_table : !registers.deq_scale) {
    fault(Fault::Uninitialized, site,
          text("CastDeq needs %s\nCall SetDeqScale first.", by_lane ? "a table of scales" : "a scale"));
  }
  const Sweep sweep = resolve(call, lanes, 16);
  const Dequantize work = {sweep,
                           strided(call, "dst", dst, lanes, 0, sweep, 16),
                           strided(call, "src", src, lanes, 1, sweep, 16),
                           high_half ? kHalfBlock : 0,
                           registers.deq_table,
                           registers.deq_scale.value_or(0)};
  check_overlap(call, work.dst, work.src, sweep);
  timing::Instruction instruction = vector_instruction(sweep, 16);
  instruction.dst = work.dst.timed(sweep), instruction.src[0] = work.src.timed(sweep);
  running->issue(call, instruction, work);
}

}  // namespace halo
