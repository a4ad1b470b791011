#include "compiler/autotune.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <utility>

#include "backends/llvm/codegen.h"
#include "compiler/disk_cache.h"
#include "compiler/generate_program.h"
#include "compiler/machine_code.h"
#include "compiler/make_plan.h"
#include "compiler/trial_arguments.h"
#include "ir/loop/print.h"
#include "support/text.h"

namespace firesteel {
namespace {

// How a candidate scales the description of the machine. The first is the cost model's own.
struct Scaling {
  double caches;
  double cores;
};
constexpr std::array<Scaling, 7> kCandidates = {
    {{1, 1}, {0.5, 1}, {2, 1}, {4, 1}, {1, 0.25}, {1, 4}, {2, 0.25}}};

constexpr int kLeastRounds = 5;
constexpr int kMostRounds = 101;
constexpr std::chrono::seconds kTimeForRounds{2};
// A smaller gain than this is usually noise.
constexpr double kClearGain = 0.97;

// For each kernel, a position in kCandidates.
using Choices = std::string;

Target scaled(Target target, const Scaling& scaling) {
  const auto scale = [](auto& size, double factor) {
    size = std::max(static_cast<double>(size) * factor, 1.0);
  };
  scale(target.level1_bytes, scaling.caches);
  scale(target.level2_bytes, scaling.caches);
  scale(target.cores, scaling.cores);
  return target;
}

struct Trial {
  runtime::Program program;
  std::vector<int> function_of_kernel;
  std::vector<std::vector<double>> rounds;  // The seconds of each function, over all its steps.

  void run(const TrialArguments& arguments, int threads) {
    std::vector<double> steps(function_of_kernel.size());
    program.run(arguments.addresses(), arguments.parameters(), threads, steps);
    std::vector<double>& functions = rounds.emplace_back(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i) functions[function_of_kernel[i]] += steps[i];
  }
};

Trial make_trial(const Graph& graph, const loop::Program& program, const Target& target,
                 int threads) {
  const GeneratedProgram generated = generate_program(program, target);
  return {link({make_plan(graph, program, generated), generated.function_of_kernel},
               machine_code(generated.functions, target, "", threads)),
          generated.function_of_kernel};
}

// Each round is compared within itself, as the machine's speed drifts.
double typical_ratio(const Trial& trial, const Trial& standard, int function) {
  std::vector<double> ratios;
  for (std::size_t round = 0; round < trial.rounds.size(); ++round) {
    const double seconds = standard.rounds[round][function];
    ratios.push_back(seconds > 0 ? trial.rounds[round][function] / seconds : 1);
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

Choices race(const Graph& graph, const loop::Program& program, const Target& target, int threads) {
  std::vector<Trial> trials;
  trials.reserve(kCandidates.size());
  for (const Scaling& scaling : kCandidates) {
    trials.push_back(make_trial(graph, program, scaled(target, scaling), threads));
  }
  const TrialArguments arguments(graph);
  const auto end = std::chrono::steady_clock::now() + kTimeForRounds;
  for (int round = 0; round < kMostRounds; ++round) {
    if (round >= kLeastRounds && std::chrono::steady_clock::now() > end) break;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      trials[(i + round) % trials.size()].run(arguments, threads);
    }
  }

  Choices choices;
  for (const int function : trials[0].function_of_kernel) {
    std::array<double, kCandidates.size()> ratios = {kClearGain};
    for (std::size_t i = 1; i < trials.size(); ++i) {
      ratios.at(i) = typical_ratio(trials[i], trials[0], function);
    }
    choices += static_cast<char>(std::ranges::min_element(ratios) - ratios.begin());
  }
  return choices;
}

std::string cache_key(const loop::Program& program, const Target& target, int threads) {
  std::string all =
      text("schedules {} {} {} {} {} {} {}\n", codegen::build_identity(), target.cpu,
           target.features, target.level1_bytes, target.level2_bytes, target.cores, threads);
  for (const auto& [caches, cores] : kCandidates) all += text("{} {}\n", caches, cores);
  return digest(all + to_string(program));
}

}  // namespace

std::vector<Target> tune_schedules(const Graph& graph, const loop::Program& program,
                                   const Target& target, const Options& options) {
  const DiskCache cache(options.cache_directory);
  const std::string key = cache_key(program, target, options.compile_threads);
  std::optional<std::vector<Choices>> entry = cache.read(key);
  if (!entry) {
    try {
      entry.emplace(1, race(graph, program, target, options.compile_threads));
    } catch (const Error& error) {
      // The made-up arguments broke a check of the graph's, or found no memory.
      if (error.kind() == ErrorKind::Internal) throw;
      return {};
    }
    cache.write(key, *entry);
  }
  std::vector<Target> targets;
  for (const char choice : entry->at(0)) targets.push_back(scaled(target, kCandidates.at(choice)));
  return targets;
}

}  // namespace firesteel
