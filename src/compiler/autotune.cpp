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

constexpr int kMoves = 2;
constexpr int kLeastRounds = 5;
constexpr int kMostRounds = 101;
constexpr std::chrono::seconds kTimeForAMove{1};
constexpr std::chrono::seconds kTimeForALoop{3};
// A smaller gain than this is usually noise.
constexpr double kClearGain = 0.97;
// A kernel with less of the program's time is not worth compiling again.
constexpr double kLeastShare = 0.002;

// For each distinct kernel, the schedules to time. The first is the one that it has.
using Candidates = std::vector<std::vector<Schedule>>;
// For each distinct kernel, a line for each schedule that it moved to.
using Moves = std::vector<std::string>;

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

// Where a kernel may go from `schedule`. That includes back, which undoes a win by chance.
std::vector<Schedule> destinations(const loop::Program& program, const ScheduledKernel& start,
                                   const Schedule& schedule, const Backend& backend) {
  std::vector<Schedule> found =
      backend.neighbours(program.kernels[start.kernel], program, schedule);
  if (schedule != start.schedule && std::ranges::count(found, start.schedule) == 0) {
    found.push_back(start.schedule);
  }
  return found;
}

class Search {
 public:
  Search(const Graph& graph, const loop::Program& program, const Schedules& chosen,
         const Options& options)
      : graph_(graph), program_(program), chosen_(chosen), options_(options), arguments_(graph) {}

  Moves run() const {
    Candidates candidates;
    for (const ScheduledKernel& kernel : chosen_.distinct) candidates.push_back({kernel.schedule});
    Moves moves(candidates.size());
    std::vector<std::size_t> moving = costly_kernels(race(candidates, {}).front());
    for (int move = 0; move < kMoves && !moving.empty(); ++move) {
      for (const std::size_t i : moving) {
        std::ranges::move(
            destinations(program_, chosen_.distinct[i], candidates[i][0], *options_.backend),
            std::back_inserter(candidates[i]));
      }
      const std::vector<Trial> trials = race(candidates, kTimeForAMove);
      std::erase_if(moving, [&](std::size_t i) {
        const std::size_t winner = find_winner(trials, i, candidates[i]);
        candidates[i] = {candidates[i][winner]};
        if (winner != 0) moves[i] += to_string(candidates[i][0]) + "\n";
        return winner == 0;
      });
    }
    return moves;
  }

 private:
  // Trial n gives each kernel its nth candidate, or its first if it has fewer.
  std::vector<Trial> make_trials(const Candidates& candidates) const {
    const std::unique_ptr<Module> code = options_.backend->new_module("");
    std::vector<std::vector<Launch>> launches;
    std::vector<std::string> symbols;
    std::size_t count = 1;
    for (const std::vector<Schedule>& own : candidates) {
      const loop::Kernel& kernel = program_.kernels[chosen_.distinct[launches.size()].kernel];
      launches.emplace_back();
      for (const Schedule& schedule : own) {
        const std::string name = text("candidate_{}", symbols.size());
        launches.back().push_back(code->emit(kernel, program_, schedule, name, false));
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

  std::vector<Trial> race(const Candidates& candidates, std::chrono::seconds time) const {
    std::vector<Trial> trials = make_trials(candidates);
    const auto end = std::chrono::steady_clock::now() + time;
    for (int round = 0; round < kMostRounds; ++round) {
      if (round >= kLeastRounds && std::chrono::steady_clock::now() > end) break;
      for (std::size_t i = 0; i < trials.size(); ++i) run(trials[(i + round) % trials.size()]);
    }
    return trials;
  }

  void run(Trial& trial) const {
    std::vector<double> steps(program_.kernels.size());
    // On made-up arguments a loop may never end.
    const auto end = std::chrono::steady_clock::now() + kTimeForALoop;
    runtime::Exchange exchange{.poll = [&] {
      if (std::chrono::steady_clock::now() > end) fail(ErrorKind::Runtime, "a loop does not end");
    }};
    trial.program.run(arguments_.addresses(), arguments_.parameters(), options_.compile_threads,
                      steps, &exchange);
    std::vector<double>& seconds = trial.rounds.emplace_back(chosen_.distinct.size());
    for (std::size_t i = 0; i < steps.size(); ++i) seconds[chosen_.of_kernel[i]] += steps[i];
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

  std::size_t find_winner(const std::vector<Trial>& trials, std::size_t kernel,
                          const std::vector<Schedule>& candidates) const {
    std::vector<double> ratios = {kClearGain};
    std::string lines = text("{}: {}\n", name_of(program_.kernels[chosen_.distinct[kernel].kernel]),
                             to_string(candidates[0]));
    for (std::size_t n = 1; n < candidates.size(); ++n) {
      ratios.push_back(typical_ratio(trials[n], trials[0], kernel));
      lines += text("{:8.2f}  {}\n", ratios.back(), to_string(candidates[n]));
    }
    if (logging("autotune")) write_log(lines);
    return std::ranges::min_element(ratios) - ratios.begin();
  }

  const Graph& graph_;
  const loop::Program& program_;
  const Schedules& chosen_;
  const Options& options_;
  TrialArguments arguments_;
};

// Only a schedule that the back end lists is taken, whichever release wrote the line.
Schedule follow(const std::string& moves, const loop::Program& program,
                const ScheduledKernel& start, const Backend& backend) {
  Schedule schedule = start.schedule;
  std::istringstream lines(moves);
  for (std::string line; std::getline(lines, line);) {
    for (Schedule& other : destinations(program, start, schedule, backend)) {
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
