#include <algorithm>
#include <bit>

#include "backends/cuda/emit/emitter.h"
#include "backends/cuda/nest/nest.h"
#include "ir/loop/layout.h"

namespace firesteel::cuda {
namespace {

using loop::Kernel;
using loop::Pass;
using loop::Store;
using loop::TermRef;

constexpr int kUsualThreads = 256;
// With more, a thread would have fewer than 128 registers.
constexpr int kMostThreads = 512;
constexpr int kUsualUnroll = 4;
constexpr int kMostUnroll = 8;

Store::Mode mode_of(const Kernel& kernel) { return kernel.passes[0].stores[0].mode; }

std::vector<Store> stores_of(const Kernel& kernel) {
  std::vector<Store> stores;
  for (const Pass& pass : kernel.passes) {
    stores.insert(stores.end(), pass.stores.begin(), pass.stores.end());
  }
  return stores;
}

std::int64_t longest_pass(const Kernel& kernel) {
  std::int64_t longest = 1;
  for (const Pass& pass : kernel.passes) longest = std::max(longest, typical(pass.loops));
  return longest;
}

// How many elements a thread may have under way, before its registers run out or its code takes
// longer to compile than it saves.
int most_elements(const Kernel& kernel) {
  constexpr int kInstructions = 1536;
  constexpr int kWords = 128;
  const std::vector<Store> stores = stores_of(kernel);
  // Passes that read the same row share it.
  int words = 1;
  for (const Pass& pass : kernel.passes) {
    int own = 1;
    for (const TermRef& access : accesses_of(pass.stores))
      own += byte_size(access->dtype) > 4 ? 2 : 1;
    words = std::max(words, own);
  }
  const int most = std::min(kInstructions / cost_of(stores), kWords / words);
  return std::clamp(most, 1, 32);
}

bool works_along_rows(const Kernel& kernel) {
  const Pass& first = kernel.passes[0];
  if (mode_of(kernel) != Store::Mode::Scan || first.loops.empty()) {
    return std::get<loop::Nest>(kernel.form).along_rows;
  }
  // A few long columns are better scanned by many threads each, even if these jump through memory.
  return is_contiguous_along(*first.stores[0].place, first.loops.back()) ||
         typical(kernel.loops) < typical(first.loops);
}

int widest_lanes(const Kernel& kernel, bool along_rows) {
  if (!along_rows) {
    if (kernel.loops.empty()) return 1;
    return lanes_along(kernel.loops.back(), accesses_of(stores_of(kernel)));
  }
  if (mode_of(kernel) == Store::Mode::Scan) return 1;
  int lanes = 1;
  for (const Pass& pass : kernel.passes) {
    if (pass.loops.empty()) continue;
    lanes = std::max(lanes, lanes_along(pass.loops.back(), accesses_of(pass.stores)));
  }
  for (const Pass& pass : kernel.passes) {
    if (!pass.loops.empty()) lanes = power_of_two_in(pass.loops.back().extent, lanes);
  }
  return lanes;
}

// Scans across columns, and updates, keep their order within one thread.
bool may_have_teams(const Kernel& kernel, bool along_rows) {
  return !is_map(kernel) && mode_of(kernel) != Store::Mode::Update &&
         (mode_of(kernel) != Store::Mode::Scan || along_rows);
}

// Where a large operand runs across the last loop, threads take patches, so that every sector that
// is read or written is used whole.
void tile_transposition(const Kernel& kernel, NestSchedule& schedule) {
  constexpr int kPatchSide = 16;
  constexpr double kShortStep = 4;
  for (const TermRef& access : accesses_of(stores_of(kernel))) {
    if (typical_step(*access, kernel.loops.back().counter) <= kShortStep) continue;
    for (int i = 0; i + 1 < std::ssize(kernel.loops); ++i) {
      const std::int64_t extent = kernel.loops[i].extent.hint();
      if (extent < kPatchSide / 2 || !is_contiguous_along(*access, kernel.loops[i])) continue;
      schedule.tiled_loop = i;
      schedule.tile = power_of_two_from(extent, kPatchSide);
      return;
    }
  }
}

int team_for(const Problem& problem, const NestSchedule& schedule, int unroll) {
  const Kernel& kernel = problem.kernel;
  const std::int64_t iterations = typical(kernel.loops);
  const std::int64_t to_fill = divide_up(problem.device.busy_threads() / 2, iterations);
  if (schedule.along_rows) {
    // Small teams exchange less, so each thread takes several packs if there are enough rows.
    const std::int64_t packs = divide_up(longest_pass(kernel), schedule.lanes);
    return power_of_two_from(std::max(divide_up(packs, unroll), std::min(packs, to_fill)),
                             kMostThreads);
  }
  // A row of a block's teams should cover a cache line.
  constexpr int kFewestTeams = 8;
  constexpr int kShortestShare = 16;
  const int teams = power_of_two_from(iterations / schedule.lanes, kFewestTeams);
  return power_of_two_from(
      std::min(to_fill * schedule.lanes, longest_pass(kernel) / kShortestShare),
      kUsualThreads / teams);
}

}  // namespace

bool is_map(const Kernel& kernel) {
  return std::ranges::all_of(kernel.passes, [](const Pass& pass) { return pass.loops.empty(); });
}

Schedule NestSchedule::describe() const {
  return make_schedule("nest", {{"threads", threads},
                                {"team", team},
                                {"along_rows", along_rows},
                                {"lanes", lanes},
                                {"unroll", unroll},
                                {"tiled_loop", tiled_loop},
                                {"tile", tile}});
}

NestSchedule NestSchedule::from(const Schedule& schedule) {
  return {setting(schedule, "threads"),
          setting(schedule, "team"),
          setting(schedule, "along_rows") != 0,
          setting(schedule, "lanes"),
          setting(schedule, "unroll"),
          setting(schedule, "tiled_loop"),
          setting(schedule, "tile")};
}

NestSchedule choose_nest(const Problem& problem) {
  const Kernel& kernel = problem.kernel;
  const Device& device = problem.device;
  NestSchedule schedule{.along_rows = !is_map(kernel) && works_along_rows(kernel)};
  const int most = most_elements(kernel);
  const std::int64_t iterations = typical(kernel.loops);
  schedule.lanes = std::min<int>(widest_lanes(kernel, schedule.along_rows),
                                 static_cast<int>(std::bit_floor(static_cast<unsigned>(most))));
  // A small kernel waits for its slowest thread, not for memory.
  const bool has_teams = may_have_teams(kernel, schedule.along_rows);
  const std::int64_t parallel =
      iterations * (has_teams ? std::min<std::int64_t>(longest_pass(kernel), kWarp) : 1);
  while (schedule.lanes > 1 && !schedule.along_rows &&
         parallel / schedule.lanes < std::int64_t{kWarp} * device.multiprocessors) {
    schedule.lanes /= 2;
  }
  int unroll = std::clamp(most / schedule.lanes, 1, kUsualUnroll);
  if (has_teams) schedule.team = team_for(problem, schedule, unroll);
  // A long row that is read an element at a time needs more loads under way.
  if (schedule.along_rows && schedule.lanes == 1 && mode_of(kernel) != Store::Mode::Scan)
    unroll = std::min(most, kMostUnroll);

  const std::int64_t threads =
      iterations * schedule.team / (schedule.along_rows ? 1 : schedule.lanes);
  if (is_map(kernel)) {
    // Narrow loads need company to keep as many bytes in flight.
    const bool is_large = threads >= device.busy_threads() * kUsualUnroll;
    schedule.unroll = is_large ? std::clamp(kUsualUnroll / schedule.lanes, 1, unroll) : 1;
    if (kernel.loops.size() > 1) tile_transposition(kernel, schedule);
  } else {
    const std::int64_t in_a_step =
        std::int64_t{schedule.team} * (schedule.along_rows ? schedule.lanes : 1);
    const std::int64_t steps = divide_up(longest_pass(kernel), in_a_step);
    // A short last loop, such as a window's, is unrolled whole, which takes it out of the indices.
    const loop::Loops& loops = kernel.passes[0].loops;
    const std::int64_t last = loops.size() > 1 && in_a_step == 1 ? loops.back().extent.hint() : 0;
    const bool is_short = last > 1 && last <= 2 * unroll;
    schedule.unroll = static_cast<int>(is_short ? last : std::min<std::int64_t>(steps, unroll));
  }
  // Small blocks spread a small kernel over more multiprocessors.
  const bool is_wide = !schedule.along_rows && schedule.team > 1;
  schedule.threads = std::max(
      is_wide
          ? kUsualThreads
          : std::max(power_of_two_from(threads / device.multiprocessors, kUsualThreads), 2 * kWarp),
      schedule.team);
  return schedule;
}

std::vector<NestSchedule> neighbours(const Problem& problem, const NestSchedule& schedule) {
  const Kernel& kernel = problem.kernel;
  std::vector<NestSchedule> found;
  const auto vary = [&](int NestSchedule::* setting, int least, int most) {
    for (const int value : {schedule.*setting / 2, schedule.*setting * 2}) {
      if (value >= least && value <= most) found.emplace_back(schedule).*setting = value;
    }
  };
  vary(&NestSchedule::threads, std::max(schedule.team, kWarp), kMostThreads);
  if (may_have_teams(kernel, schedule.along_rows)) vary(&NestSchedule::team, 1, schedule.threads);
  vary(&NestSchedule::lanes, 1, widest_lanes(kernel, schedule.along_rows));
  vary(&NestSchedule::unroll, 1, kMostUnroll);
  if (schedule.tile > 0) vary(&NestSchedule::tile, 2, kWarp);
  return found;
}

// A team is at most a block, so a few long sums would leave most of the device idle.
std::int64_t pieces_of_reduction(const Kernel& reduction, const Device& device) {
  // Shorter rows keep their neighbours in one kernel, as in a softmax over a vocabulary.
  constexpr std::int64_t kLongRow = 1 << 16;
  constexpr std::int64_t kLongColumn = 1 << 11;
  constexpr std::int64_t kColumnsOfABlock = 32;
  constexpr int kMostPieces = 512;
  const bool along_rows = std::get<loop::Nest>(reduction.form).along_rows;
  const std::int64_t length = typical(reduction.passes[0].loops);
  const std::int64_t blocks =
      divide_up(typical(reduction.loops), along_rows ? 1 : kColumnsOfABlock);
  const std::int64_t longest = along_rows ? kLongRow : kLongColumn;
  if (blocks >= device.multiprocessors || length < longest) return 1;
  constexpr std::int64_t kBlocksOfAMultiprocessor = 4;
  constexpr std::int64_t kPiecesOfALongSum = 8;
  return power_of_two_from(std::min(kBlocksOfAMultiprocessor * device.multiprocessors / blocks,
                                    length / longest * kPiecesOfALongSum),
                           kMostPieces);
}

}  // namespace firesteel::cuda
