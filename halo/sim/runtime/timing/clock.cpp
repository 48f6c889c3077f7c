// The event loop: starts blocks on free cores, and puts what cores share in the order of time.
#include <map>
#include <queue>

#include "core.h"

namespace halo::timing {
namespace {

// Operations that a stream may run ahead of the clock before it is asked to give way.
constexpr size_t kLead = 256;
constexpr size_t kLongTrace = 1 << 16;

struct Appointment {
  double time;
  uint32_t stream;
  Pipe pipe;  // Whose transfer goes on. All stands for the end of the stream's block.

  bool operator<(const Appointment& o) const {
    return std::tie(o.time, o.stream, o.pipe) < std::tie(time, stream, pipe);
  }
};

// Cores that must all set a cross-core flag before a counter goes up.
struct Rendezvous {
  std::map<uint32_t, Ring<double>> sets;  // By stream, the times of sets not yet matched.
  size_t present = 0;
};

}  // namespace

struct Clock::State final : Surroundings {
  struct Stream {
    Inbox inbox;
    std::unique_ptr<Core> core;
  };

  explicit State(const std::string& parameters) : costs(parameters), pricing(costs), memory(costs) {}

  LaunchRecord& record() { return launches.back(); }
  uint32_t streams_per_block() { return record().launch.cubes_per_block + record().launch.vectors_per_block; }

  Stream& stream(uint32_t number) {
    if (!streams[number]) streams[number] = std::make_unique<Stream>();
    return *streams[number];
  }

  void begin(const Launch& launch) {
    launches.emplace_back().launch = launch;
    pricing.begin_launch(record());
    size_t count = size_t(launch.blocks) * streams_per_block();
    record().cores.assign(count, CoreRecord{});
    streams.clear();
    streams.resize(count);
    running.assign(launch.blocks, streams_per_block());
    rendezvous.clear();
    next_block = finished_blocks = 0;
    last_end = origin;
    next_dispatch = origin + costs.launch + (launch.mixed ? costs.mixed_launch : 0);
    uint32_t places =
        launch.cubes_per_block ? costs.cube_cores : costs.vector_cores / std::max(launch.vectors_per_block, 1u);
    for (uint32_t place = 0; place < places; ++place) dispatch(place, origin);
  }

  // Starts the next block, if there is one, on the cores at `place`, which are free from `time`.
  void dispatch(uint32_t place, double time) {
    if (next_block == record().launch.blocks) return;
    double start = std::max(time, next_dispatch);
    next_dispatch = start + costs.block_gap;
    for (uint32_t part = 0; part < streams_per_block(); ++part) {
      uint32_t number = next_block * streams_per_block() + part;
      CoreRecord& core = record().cores[number];
      core.block = next_block;
      core.part = part + !record().launch.cubes_per_block;
      core.place = place;
      stream(number).core = std::make_unique<Core>(costs, *this, record(), number, stream(number).inbox, start);
      ready.push(number);
    }
    ++next_block;
  }

  // Runs until a core needs instructions, and returns its stream; -1 if nothing is left to do.
  // Going no further than that is what makes the result independent of the order of arrival.
  int64_t run() {
    for (;;) {
      for (; !ready.empty(); ready.pop()) {
        uint32_t number = ready.front();
        Core* core = streams[number] ? streams[number]->core.get() : nullptr;
        if (!core) continue;
        core->advance();
        if (core->is_starved()) return number;
        if (core->has_finished()) finish(number);
      }
      if (due.empty() && agenda.empty()) return -1;
      keep(take_appointment());
    }
  }

  Appointment take_appointment() {
    Appointment next = due.empty() ? agenda.top() : due.front();
    due.empty() ? agenda.pop() : due.pop();
    now = next.time;
    return next;
  }

  void keep(const Appointment& appointment) {
    const CoreRecord& core = record().cores[appointment.stream];
    if (appointment.pipe != Pipe::All) {
      uint16_t number = core.place * 3 + core.part;
      streams[appointment.stream]->core->continue_transfer(appointment.pipe, appointment.time, memory, number);
      ready.push(appointment.stream);
    } else if (--running[core.block] == 0) {
      ++finished_blocks;
      last_end = std::max(last_end, appointment.time);
      dispatch(core.place, appointment.time);
    }
  }

  void finish(uint32_t number) {
    agenda.push({streams[number]->core->finish(), number, Pipe::All});
    streams[number].reset();
  }

  void end() {
    if (run() >= 0 || finished_blocks != record().launch.blocks) {
      throw std::logic_error("the clock stopped at a wait that nothing satisfies");
    }
    for (CoreRecord& core : record().cores) {
      core.start -= origin;
      core.end -= origin;
    }
    record().cycles = last_end - origin;
    origin = last_end;
  }

  void wake_transfer(uint32_t number, Pipe pipe, double time) override {
    // A copy that follows another starts at once, and need not be sorted.
    time == now ? due.push({time, number, pipe}) : agenda.push({time, number, pipe});
  }

  void signal(uint32_t number, uint8_t mode, uint8_t id, double time) override {
    const Launch& launch = record().launch;
    uint32_t step = streams_per_block(), block = number / step, first = block * step;
    uint32_t first_vector = first + launch.cubes_per_block;
    bool from_cube = number < first_vector;
    uint32_t alike = from_cube ? 1 : launch.vectors_per_block;
    Rendezvous& meeting = rendezvous[{mode, id, from_cube, mode == 0 ? 0 : block}];
    if (!arrive(meeting, mode == 0 ? alike * launch.blocks : alike, number, time)) return;
    if (mode != 2) {
      for (const auto& member : meeting.sets) count(member.first, id, time);
    } else if (from_cube) {
      for (uint32_t each = first_vector; each < first + step; ++each) count(each, id, time);
    } else {
      count(first, id, time);
    }
  }

  // Returns whether all `members` have now set the flag, and if so makes `time` that of the last.
  static bool arrive(Rendezvous& meeting, size_t members, uint32_t number, double& time) {
    Ring<double>& sets = meeting.sets[number];
    meeting.present += sets.empty();
    sets.push(time);
    if (meeting.present < members) return false;
    for (auto& member : meeting.sets) {
      time = std::max(time, member.second.front());
      member.second.pop();
      meeting.present -= member.second.empty();
    }
    return true;
  }

  void count(uint32_t number, uint8_t id, double time) {
    stream(number).inbox.signals[id % kFlagIds].push(time + costs.cross_core);
    ready.push(number);
  }

  void trace(const Event& event) override {
    LaunchRecord& launch = record();
    double start = event.start - origin;
    if (traced < costs.trace_limit) {
      // Room that is not used costs nothing, and growing step by step would copy a long trace twice over.
      if (launch.events.size() == kLongTrace) launch.events.reserve(kLongTrace + costs.trace_limit - traced);
      ++traced;
      launch.events.emplace_back(event).start = start;
    } else if (launch.traced_until < 0 || start < launch.traced_until) {
      launch.traced_until = start;
    }
  }

  Costs costs;
  Pricing pricing;
  GlobalMemory memory;
  std::vector<LaunchRecord> launches;
  double origin = 0;  // When this launch began. Time runs on, since L2 remembers it.
  size_t traced = 0;

  std::vector<std::unique_ptr<Stream>> streams;
  std::vector<uint32_t> running;  // By block, the streams that have not finished.
  uint32_t next_block = 0, finished_blocks = 0;
  double next_dispatch = 0, last_end = 0;
  Ring<uint32_t> ready;  // Streams that may be able to go on.
  std::priority_queue<Appointment> agenda;
  Ring<Appointment> due;  // Those made for `now`.
  double now = 0;
  std::map<std::tuple<uint8_t, uint8_t, bool, uint32_t>, Rendezvous> rendezvous;
};

Clock::Clock(const std::string& parameters) : state_(std::make_unique<State>(parameters)) {}
Clock::~Clock() = default;

void Clock::warm(uint64_t address, uint64_t bytes) { state_->memory.warm(address, bytes); }
void Clock::begin_launch(const Launch& launch) { state_->begin(launch); }
int64_t Clock::starved() { return state_->run(); }
void Clock::end_launch() { state_->end(); }
void Clock::save(const std::string& path) const { RecordFile(path).write(state_->launches); }

bool Clock::issue(uint32_t stream, const Instruction& instruction) {
  Inbox& inbox = state_->stream(stream).inbox;
  Operation& operation = inbox.operations.extend();
  state_->pricing.price(instruction, operation, state_->record().cores[stream]);
  if (instruction.mode) inbox.unit_flags.link(instruction, operation);
  return inbox.operations.size() % kLead == 0;
}

void Clock::end_stream(uint32_t stream, uint32_t scalar_work) {
  Instruction last;
  last.name = "return";
  last.scalar_work = scalar_work;
  issue(stream, last);
  state_->stream(stream).inbox.has_ended = true;
}

uint64_t Clock::cycle(uint32_t stream) {
  state_->run();
  const auto& core = state_->stream(stream).core;
  return core ? core->now() : state_->origin;
}

}  // namespace halo::timing
