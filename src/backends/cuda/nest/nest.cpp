#include "backends/cuda/nest/nest.h"

#include <algorithm>
#include <optional>

#include "backends/cuda/emit/arithmetic.h"
#include "backends/cuda/emit/point.h"
#include "backends/cuda/nest/team.h"

namespace firesteel::cuda {
namespace {

using loop::Kernel;
using loop::Pass;
using loop::Store;
using loop::TermRef;
using vector_ir::Variable;

// A thread adds up more float32 numbers than this in float64.
constexpr std::int64_t kLongestFloatSum = 256;

Primitive combiner_of(const Store& store) { return store.combiner.value_or(Primitive::Add); }

bool reads(const std::vector<TermRef>& loads, int buffer) {
  return std::ranges::any_of(loads, [&](const TermRef& load) { return load->id == buffer; });
}

// Whether no pass needs a loop, and each reads of what earlier ones wrote only the elements that
// the same thread wrote. These then stay in its registers.
bool keeps_rows_in_registers(const Kernel& kernel, const NestSchedule& schedule) {
  if (!schedule.along_rows) return false;
  std::vector<std::pair<const Pass*, TermRef>> written;
  for (const Pass& pass : kernel.passes) {
    const std::int64_t most = std::int64_t{schedule.team} * schedule.lanes * schedule.unroll;
    const Size length = iterations(pass.loops);
    if (!length.is_constant() || length.constant() > most || length == 0) return false;
    for (const TermRef& load : accesses_of(pass.stores)) {
      for (const auto& [writer, place] : written) {
        if (place->id != load->id) continue;
        if (pass.loops.size() != 1 || writer->loops.size() != 1 || !load->is_direct_load() ||
            length != writer->loops[0].extent ||
            substitute(load->offset(), pass.loops[0].counter, writer->loops[0].counter) !=
                place->offset()) {
          return false;
        }
      }
    }
    for (const Store& store : pass.stores) {
      if (store.mode > Store::Mode::Reduce) return false;
      if (store.place) written.emplace_back(&pass, store.place);
    }
  }
  return true;
}

// The running combination of a store's values in one thread.
class Accumulator {
 public:
  Accumulator(Emitter& emitter, const Store& store, int lanes, bool is_long)
      : store_(store), identity_(identity(emitter, store.value->dtype)) {
    const bool rounds = combiner_of(store) == Primitive::Add || store.mode == Store::Mode::Scan;
    const bool widens = is_long && rounds && identity_.dtype() == DType::Float32;
    for (int i = 0; i < lanes; ++i) {
      totals_.emplace_back(widens ? identity(emitter, DType::Float64) : identity_);
    }
  }

  // Of the points of one step of the loop. Only their sum is widened.
  void add(std::vector<Point>& points) const {
    const bool is_widened = totals_[0].get().dtype() != identity_.dtype();
    Pack sums = is_widened ? Pack(totals_.size(), identity_) : totals();
    const TermRef& term = store_.value;
    const bool fuses = combiner_of(store_) == Primitive::Add && term->is(Primitive::Multiply) &&
                       is_float(term->dtype);
    for (Point& point : points) {
      const Pack left = point.value(fuses ? term->operands[0] : term);
      const Pack right = fuses ? point.value(term->operands[1]) : left;
      Pack next = sums;
      for (int lane = 0; lane < point.at().lanes; ++lane) {
        Register& sum = next[next.size() == 1 ? 0 : lane];
        sum = fuses ? multiply_add(lane_of(left, lane), lane_of(right, lane), sum)
                    : combine(combiner_of(store_), sum, lane_of(left, lane));
      }
      const Register is_inside = point.at().is_inside;
      for (std::size_t i = 0; i < sums.size(); ++i) {
        sums[i] = is_inside ? select(is_inside, next[i], sums[i]) : next[i];
      }
    }
    for (std::size_t i = 0; i < sums.size(); ++i) {
      totals_[i].set(is_widened ? totals_[i].get() + convert(sums[i], DType::Float64) : sums[i]);
    }
  }

  // What a scan stores at this point, which comes after the earlier members' points.
  Pack scan(Point& point, const Team& team) const {
    const Pack values = point.value(store_.value);
    Pack running;
    for (int lane = 0; lane < std::ssize(totals_); ++lane) {
      const Register before = totals_[lane].get();
      const Register is_inside = point.at().is_inside;
      const Register own =
          is_inside ? select(is_inside, lane_of(values, lane), identity_) : lane_of(values, lane);
      const Primitive combiner = combiner_of(store_);
      const auto [up_to_here, total] = team.scan(combiner, convert(own, before.dtype()));
      running.push_back(convert(combine(combiner, before, up_to_here), identity_.dtype()));
      totals_[lane].set(combine(combiner, before, total));
    }
    return running;
  }

  Pack finish(const Team& team) const {
    Pack all = team.reduce(combiner_of(store_), totals());
    for (Register& total : all) total = convert(total, identity_.dtype());
    return all;
  }

 private:
  Register identity(Emitter& emitter, DType dtype) const {
    return emitter.builder().constant({dtype}, identity_of(combiner_of(store_), dtype));
  }

  Pack totals() const {
    Pack all;
    for (const Variable& total : totals_) all.push_back(total.get());
    return all;
  }

  const Store& store_;
  Register identity_;
  std::vector<Variable> totals_;
};

void update(Point& point, const Store& store, bool is_atomic) {
  Pack values = point.value(store.value);
  if (is_atomic) {
    const Point::Run run = point.runs_of(*store.place)[0];
    ptx::reduce_into(run.address, store.combiner == Primitive::Add ? "add" : "max", values[0],
                     run.guard);
    return;
  }
  if (store.combiner) {
    const Pack before = point.value(store.place);
    values.resize(point.at().lanes, values[0]);
    for (int lane = 0; lane < std::ssize(values); ++lane) {
      values[lane] = combine(*store.combiner, lane_of(before, lane), values[lane]);
    }
  }
  point.write(*store.place, values);
}

// The passes of one iteration of the kernel's loops.
class Iteration {
 public:
  Iteration(Emitter& emitter, const Problem& problem, const NestSchedule& schedule,
            const Team& team, Coordinates at)
      : emitter_(emitter),
        problem_(problem),
        schedule_(schedule),
        team_(team),
        at_(std::move(at)),
        loads_(loads_in(problem.kernel)),
        uses_registers_(keeps_rows_in_registers(problem.kernel, schedule)) {}

  void run() {
    std::vector<int> unseen;  // Buffers that other members may still be writing.
    for (const Pass& pass : problem_.kernel.passes) {
      const std::vector<TermRef> accesses = accesses_of(pass.stores);
      if (!uses_registers_ &&
          std::ranges::any_of(unseen, [&](int buffer) { return reads(accesses, buffer); })) {
        team_.meet();
        unseen.clear();
      }
      pass.loops.empty() ? run_once(pass) : run_shared(pass);
      for (const Store& store : pass.stores) {
        if (store.place) unseen.push_back(store.place->id);
      }
    }
  }

 private:
  Point point_at(const Coordinates& at) {
    return {emitter_, at, results_, uses_registers_ ? &held_ : nullptr};
  }

  // All members have the values, and the first one writes them.
  void commit(const Store& store, const Pack& values) {
    if (store.result >= 0) results_[store.result] = values;
    if (!store.place) return;
    if (reads(loads_, store.place->id)) team_.meet();
    point_at(at_).write(*store.place, values, emitter_.is_below(team_.member(), 1));
  }

  void run_once(const Pass& pass) {
    Point point = point_at(at_);
    std::vector<Pack> values;
    for (const Store& store : pass.stores) values.push_back(point.value(store));
    for (std::size_t i = 0; i < values.size(); ++i) commit(pass.stores[i], values[i]);
  }

  void run_shared(const Pass& pass) {
    const int lanes = schedule_.along_rows ? schedule_.lanes : 1;
    const Size packs = at_.resolve(packs_in(pass.loops, lanes));
    const Size steps = ceil_divide(packs, team_.size());
    const bool is_long = !provably_at_most(steps * lanes, kLongestFloatSum);
    std::vector<std::optional<Accumulator>> totals(pass.stores.size());
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Store::Mode mode = pass.stores[i].mode;
      if (mode != Store::Mode::Reduce && mode != Store::Mode::Scan) continue;
      totals[i].emplace(emitter_, pass.stores[i], at_.lanes, is_long || mode == Store::Mode::Scan);
    }
    const std::int64_t unroll = std::min<std::int64_t>(schedule_.unroll, steps.range().high);
    emitter_.repeat(ceil_divide(steps, schedule_.unroll), [&](const Size& round) {
      std::vector<Point> points;
      for (int i = 0; i < unroll; ++i) {
        const Size position = (round * schedule_.unroll + i) * team_.size() + team_.member();
        points.push_back(point_at(emitter_.locate(at_, pass.loops, position, lanes)));
      }
      run_points(pass, points, totals);
    });
    for (std::size_t i = 0; i < totals.size(); ++i) {
      if (const auto& total = totals[i]; total && pass.stores[i].mode == Store::Mode::Reduce) {
        commit(pass.stores[i], total->finish(team_));
      }
    }
  }

  void run_points(const Pass& pass, std::vector<Point>& points,
                  const std::vector<std::optional<Accumulator>>& totals) {
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Store& store = pass.stores[i];
      if (const auto& total = totals[i]; total && store.mode == Store::Mode::Reduce) {
        total->add(points);
        continue;
      }
      for (Point& point : points) point.value(store);
    }
    for (Point& point : points) {
      for (std::size_t i = 0; i < totals.size(); ++i) {
        const Store& store = pass.stores[i];
        if (store.mode == Store::Mode::Reduce || !store.place) continue;
        if (const auto& total = totals[i]) {
          point.write(*store.place, total->scan(point, team_));
        } else if (store.mode == Store::Mode::Update) {
          update(point, store, false);
        } else {
          const Pack values = point.value(store.value);
          point.hold(*store.place, values);
          if (!uses_registers_ || !problem_.is_row(store.place->id))
            point.write(*store.place, values);
        }
      }
    }
  }

  Emitter& emitter_;
  const Problem& problem_;
  const NestSchedule& schedule_;
  const Team& team_;
  Coordinates at_;
  std::vector<TermRef> loads_;
  bool uses_registers_;
  std::vector<Held> held_;
  Results results_;
};

// The kernel's loops in the order in which teams take them.
class Walk {
 public:
  Walk(const Kernel& kernel, const NestSchedule& schedule)
      : kernel_(kernel),
        tiled_(schedule.tiled_loop),
        tile_(std::max(schedule.tile, 1)),
        lanes_(schedule.along_rows ? 1 : schedule.lanes),
        loops_(kernel.loops) {
    if (tile_ > 1) loops_[tiled_].extent = ceil_divide(loops_[tiled_].extent, tile_);
  }

  Size length() const { return packs_in(loops_, lanes_) * tile_; }

  Coordinates at(Emitter& emitter, const Size& position) const {
    Coordinates found = emitter.locate({}, loops_, position / tile_, lanes_);
    if (tile_ == 1) return found;
    const loop::Loop& tiled = kernel_.loops[tiled_];
    Size& value =
        std::ranges::find(found.values, tiled.counter, &std::pair<Size, Size>::first)->second;
    value = value * tile_ + emitter.name(emitter.index(position % tile_), tile_);
    found.is_inside = both(found.is_inside, emitter.is_below(value, tiled.extent));
    return found;
  }

 private:
  const Kernel& kernel_;
  int tiled_;
  int tile_;
  int lanes_;
  loop::Loops loops_;
};

void emit_map(Step& step, const Kernel& kernel, const NestSchedule& schedule) {
  const Walk walk(kernel, schedule);
  std::vector<Store> stores;
  for (const Pass& pass : kernel.passes) std::ranges::copy(pass.stores, std::back_inserter(stores));
  const Size blocks = ceil_divide(walk.length(), std::int64_t{schedule.threads} * schedule.unroll);
  step.add_grid(blocks, schedule.threads, [&](Emitter& emitter) {
    std::vector<Point> points;
    for (int i = 0; i < schedule.unroll; ++i) {
      const Size round = emitter.block() * schedule.unroll + i;
      points.emplace_back(emitter, walk.at(emitter, round * schedule.threads + emitter.thread()));
    }
    if (stores[0].mode != Store::Mode::Update) {
      assign(points, stores);
      return;
    }
    for (Point& point : points) update(point, stores[0], schedule.is_atomic);
  });
}

// The rows that do not stay in registers, one after another.
struct Rows {
  std::vector<std::pair<int, Size>> starts;
  Size bytes;
};

Rows rows_in_memory(const Problem& problem, const NestSchedule& schedule) {
  Rows rows;
  if (keeps_rows_in_registers(problem.kernel, schedule)) return rows;
  for (const int id : signature_of(problem.kernel).buffers) {
    if (!problem.is_row(id)) continue;
    const loop::Buffer& row = problem.program.buffers[id];
    rows.starts.emplace_back(id, rows.bytes);
    rows.bytes = rows.bytes +
                 ceil_divide(row.elements * byte_size(row.dtype), kWidestAccess) * kWidestAccess;
  }
  return rows;
}

}  // namespace

void emit_nest(Step& step, const Problem& problem, const NestSchedule& schedule) {
  if (is_map(problem.kernel)) {
    emit_map(step, problem.kernel, schedule);
    return;
  }
  const Walk walk(problem.kernel, schedule);
  const int teams = schedule.threads / schedule.team;
  const Size groups = ceil_divide(walk.length(), teams);
  // Rows lie in shared memory if two blocks still fit there. Otherwise there is scratch memory for
  // as many blocks as run at once, which take turns.
  const Rows rows = rows_in_memory(problem, schedule);
  const std::int64_t most_bytes = rows.bytes.range().high;
  const bool is_shared = most_bytes <= problem.device.shared_bytes / 2 / teams;
  const Size blocks =
      is_shared ? groups : min(groups, 2 * problem.device.busy_threads() / schedule.threads);
  const int scratch = is_shared ? -1 : step.new_buffer(DType::UInt8, blocks * teams * rows.bytes);

  step.add_grid(blocks, schedule.threads, [&](Emitter& emitter) {
    const Team team(emitter, schedule.team, schedule.along_rows);
    const int room = is_shared ? emitter.reserve_shared(static_cast<int>(most_bytes) * teams) : 0;
    const Size slot = (is_shared ? 0 : emitter.block() * teams) + team.number();
    for (const auto& [id, start] : rows.starts) {
      emitter.place_buffer(
          id, is_shared ? emitter.shared_start() : emitter.address(scratch, DType::UInt8, 0).base,
          room + slot * rows.bytes + start);
    }
    const Size turns = is_shared ? 1 : ceil_divide(groups - emitter.block(), blocks);
    emitter.repeat(turns, [&](const Size& turn) {
      const Size position = (turn * blocks + emitter.block()) * teams + team.number();
      Iteration(emitter, problem, schedule, team, walk.at(emitter, position)).run();
      if (!is_shared) team.meet();
    });
  });
}

}  // namespace firesteel::cuda
