#include "compiler/autotune.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <sstream>
#include <string>
#include <utility>

#include "compiler/disk_cache.h"
#include "compiler/make_plan.h"
#include "compiler/trial_arguments.h"
#include "ir/loop/print.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kBeamWidth = 2;
constexpr std::size_t kMostCandidates = 12;
// No new generation starts after this.
constexpr std::chrono::seconds kTimeForTheSearch{10};
constexpr int kMostGenerations = 5;
constexpr int kLeastRounds = 5;
constexpr int kMostRounds = 101;
constexpr std::chrono::seconds kTimeForARace{1};
constexpr std::chrono::seconds kTimeForALoop{3};
// A smaller gain than this is usually noise.
constexpr double kClearGain = 0.97;
// A schedule that is this near the best may have a better neighbour.
constexpr double kNearMiss = 1.02;
// A kernel with less of the program's time is not worth compiling again.
constexpr double kLeastShare = 0.002;

// For each distinct kernel, a line for each schedule that it moved to.
using Moves = std::vector<std::string>;

struct Candidate {
  Schedule schedule;
  std::string moves;
  bool is_expanded = false;
};
// For each distinct kernel, those to time. The first is the best so far.
using Candidates = std::vector<std::vector<Candidate>>;

// One way to run the program.
struct Trial {
  runtime::Program program;
  std::vector<std::vector<double>>
      rounds;  // The seconds of each distinct kernel, in all its steps.
};

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return numbers[numbers.size() / 2];
}

// Each round is compared within itself, as the machine's speed drifts.
double typical_ratio(const Trial& trial, const Trial& standard, std::size_t kernel) {
  std::vector<double> ratios;
  for (std::size_t round = 0; round < trial.rounds.size(); ++round) {
    const double seconds = standard.rounds[round][kernel];
    ratios.push_back(seconds > 0 ? trial.rounds[round][kernel] / seconds : 1);
  }
  return median(std::move(ratios));
}

class Search {
 public:
  Search(const Graph& graph, const loop::Program& program, const Schedules& chosen,
         const Options& options)
      : graph_(graph), program_(program), chosen_(chosen), options_(options), arguments_(graph) {}

  Moves run() {
    const Clock::time_point end = Clock::now() + kTimeForTheSearch;
    for (const ScheduledKernel& kernel : chosen_.distinct) {
      beams_.push_back({{kernel.schedule}});
      tried_.push_back({kernel.schedule});
    }
    std::vector<std::size_t> moving = costly_kernels(race({}).front());
    for (int generation = 0; generation < kMostGenerations && Clock::now() < end; ++generation) {
      std::erase_if(moving, [&](std::size_t i) { return !add_neighbours(i); });
      if (moving.empty()) break;
      const std::vector<Trial> trials = race(kTimeForARace);
      for (const std::size_t i : moving) keep_fastest(trials, i);
    }
    return confirmed_moves();
  }

 private:
  // Returns whether there were any new ones.
  bool add_neighbours(std::size_t kernel) {
    std::vector<Candidate>& beam = beams_[kernel];
    const std::size_t width = beam.size();
    for (std::size_t i = 0; i < width; ++i) {
      if (std::exchange(beam[i].is_expanded, true)) continue;
      for (const Schedule& other : options_.backend->neighbours(
               program_.kernels[chosen_.distinct[kernel].kernel], program_, beam[i].schedule)) {
        if (beam.size() == kMostCandidates || std::ranges::count(tried_[kernel], other) != 0)
          continue;
        tried_[kernel].push_back(other);
        beam.push_back({other, beam[i].moves + to_string(other) + "\n"});
      }
    }
    if (beam.size() == width) beam.resize(1);
    return beam.size() > width;
  }

  void keep_fastest(const std::vector<Trial>& trials, std::size_t kernel) {
    const std::vector<Candidate> all = std::exchange(beams_[kernel], {});
    std::vector<std::pair<double, std::size_t>> ranking = {{kClearGain, 0}};
    std::string lines = text("{}: {}\n", name_of(program_.kernels[chosen_.distinct[kernel].kernel]),
                             to_string(all[0].schedule));
    for (std::size_t n = 1; n < all.size(); ++n) {
      ranking.emplace_back(typical_ratio(trials[n], trials[0], kernel), n);
      lines += text("{:8.2f}  {}\n", ranking.back().first, to_string(all[n].schedule));
    }
    if (logging("autotune")) write_log(lines);
    std::ranges::sort(ranking);
    for (const auto& [ratio, n] : ranking) {
      if (beams_[kernel].size() < kBeamWidth && ratio <= ranking[0].first * kNearMiss) {
        beams_[kernel].push_back(all[n]);
      }
    }
  }

  // The best of many has had luck, so each must beat the cost model's choice afresh. Then all must
  // together, as one kernel's gain may be the next one's loss.
  Moves confirmed_moves() {
    Moves moves(beams_.size());
    for (std::size_t i = 0; i < beams_.size(); ++i) {
      beams_[i].resize(beams_[i][0].moves.empty() ? 0 : 1);
      beams_[i].insert(beams_[i].begin(), {chosen_.distinct[i].schedule});
    }
    const auto have_moved = [&] {
      return std::ranges::any_of(beams_, [](const auto& beam) { return beam.size() > 1; });
    };
    if (!have_moved()) return moves;
    const std::vector<Trial> trials = race(kTimeForARace);
    for (std::size_t i = 0; i < beams_.size(); ++i) {
      if (typical_ratio(trials[1], trials[0], i) > kClearGain) beams_[i].resize(1);
    }
    if (!have_moved()) return moves;
    const std::vector<Trial> wholes = race(kTimeForARace, /*by_kernel=*/false);
    if (typical_ratio(wholes[1], wholes[0], 0) >= 1) return moves;
    for (std::size_t i = 0; i < beams_.size(); ++i) moves[i] = beams_[i].back().moves;
    return moves;
  }

  // Trial n gives each kernel its nth candidate, or its first if it has fewer.
  std::vector<Trial> make_trials() const {
    const std::unique_ptr<Module> code = options_.backend->new_module("");
    std::vector<std::vector<Launch>> launches;
    std::vector<std::string> symbols;
    std::size_t count = 1;
    for (const std::vector<Candidate>& own : beams_) {
      const loop::Kernel& kernel = program_.kernels[chosen_.distinct[launches.size()].kernel];
      launches.emplace_back();
      for (const Candidate& candidate : own) {
        const std::string name = text("candidate_{}", symbols.size());
        launches.back().push_back(code->emit(kernel, program_, candidate.schedule, name, false));
        symbols.push_back(launches.back().back().symbol);
      }
      count = std::max(count, own.size());
    }
    const MachineCode machine =
        machine_code(*code, symbols, *options_.backend, "", options_.compile_threads);

    std::vector<Trial> trials;
    for (std::size_t n = 0; n < count; ++n) {
      std::vector<Launch> taken;
      taken.reserve(launches.size());
      for (const std::vector<Launch>& own : launches) taken.push_back(own[n < own.size() ? n : 0]);
      trials.push_back({link(make_plan(graph_, program_, chosen_, taken), machine)});
    }
    return trials;
  }

  std::vector<Trial> race(std::chrono::seconds time, bool by_kernel = true) const {
    std::vector<Trial> trials = make_trials();
    const auto end = Clock::now() + time;
    for (int round = 0; round < kMostRounds; ++round) {
      if (round >= kLeastRounds && Clock::now() > end) break;
      for (std::size_t i = 0; i < trials.size(); ++i)
        run(trials[(i + round) % trials.size()], by_kernel);
    }
    return trials;
  }

  // Unless `by_kernel`, the whole call counts as the first kernel.
  void run(Trial& trial, bool by_kernel) const {
    std::vector<double> steps(by_kernel ? program_.kernels.size() : 0);
    // On made-up arguments a loop may never end.
    const Clock::time_point start = Clock::now();
    const Clock::time_point end = start + kTimeForALoop;
    runtime::Exchange exchange{.poll = [&] {
      if (Clock::now() > end) fail(ErrorKind::Runtime, "a loop does not end");
    }};
    trial.program.run(arguments_.addresses(), arguments_.parameters(), options_.compile_threads,
                      steps, &exchange);
    std::vector<double>& seconds = trial.rounds.emplace_back(chosen_.distinct.size());
    for (std::size_t i = 0; i < steps.size(); ++i) seconds[chosen_.of_kernel[i]] += steps[i];
    if (!by_kernel) seconds[0] = std::chrono::duration<double>(Clock::now() - start).count();
  }

  static std::vector<std::size_t> costly_kernels(const Trial& trial) {
    std::vector<double> seconds = trial.rounds[0];
    for (const std::vector<double>& round : trial.rounds) {
      std::ranges::transform(seconds, round, seconds.begin(), std::ranges::min);
    }
    const double total = std::accumulate(seconds.begin(), seconds.end(), 0.0);
    std::vector<std::size_t> costly;
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      if (seconds[i] >= kLeastShare * total) costly.push_back(i);
    }
    return costly;
  }

  const Graph& graph_;
  const loop::Program& program_;
  const Schedules& chosen_;
  const Options& options_;
  TrialArguments arguments_;
  Candidates beams_;
  std::vector<std::vector<Schedule>> tried_;
};

// Only a schedule that the back end lists is taken, whichever release wrote the line.
Schedule follow(const std::string& moves, const loop::Program& program,
                const ScheduledKernel& start, const Backend& backend) {
  Schedule schedule = start.schedule;
  std::istringstream lines(moves);
  for (std::string line; std::getline(lines, line);) {
    for (Schedule& other : backend.neighbours(program.kernels[start.kernel], program, schedule)) {
      if (to_string(other) == line) schedule = std::move(other);
    }
  }
  return schedule;
}

}  // namespace

Schedules tune_schedules(const Graph& graph, const loop::Program& program, Schedules chosen,
                         const Options& options) {
  const DiskCache cache(options.cache_directory);
  const std::string key =
      digest(text("schedules for {} threads\n{}{}{}", options.compile_threads,
                  options.backend->identity(), to_string(program), to_string(chosen, program)));
  std::optional<Moves> moves = cache.read(key);
  if (!moves) {
    try {
      moves = Search(graph, program, chosen, options).run();
    } catch (const Error& error) {
      // The made-up arguments broke a check of the graph's, or found no memory.
      if (error.kind() == ErrorKind::Internal) throw;
      return chosen;
    }
    cache.write(key, *moves);
  }
  for (std::size_t i = 0; i < chosen.distinct.size(); ++i) {
    ScheduledKernel& kernel = chosen.distinct[i];
    kernel.schedule = follow(moves->at(i), program, kernel, *options.backend);
  }
  return chosen;
}

}  // namespace firesteel
