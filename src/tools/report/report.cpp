#include "tools/report/report.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "compiler/details.h"
#include "compiler/gpu_backend.h"
#include "gpu/gpu.h"
#include "ir/loop/lineage.h"
#include "tools/report/cost.h"
#include "tools/report/course.h"

namespace firesteel::report {
namespace {

// A working set that is read no faster than this, against memory, is hardly in a cache.
constexpr double kNearlyMemory = 1.5;

std::vector<Operator> operators_of(const std::vector<int>& sources, const loop::Program& program) {
  std::vector<Operator> operators;
  for (const int source : sources) {
    const auto [name, place] = loop::split_source(program.sources[source]);
    operators.push_back({std::string(name), std::string(place)});
  }
  return operators;
}

// Fusion has not looked at these.
std::optional<std::string> reason_apart(const loop::Kernel& reader) {
  if (std::holds_alternative<loop::Routine>(reader.form)) return "a routine reads it from memory";
  if (std::holds_alternative<loop::Control>(reader.form))
    return "a control step reads it from memory";
  return std::nullopt;
}

// Whether the kernel writes what a branch or a loop takes or gives.
bool crosses_control(const loop::Kernel& kernel, const loop::Program& program) {
  bool crosses = false;
  for_each_root(kernel, [&](const loop::TermRef& root, bool is_place) {
    crosses = crosses ||
              (is_place && std::ranges::any_of(program.buffers, [&](const loop::Buffer& buffer) {
                 return buffer.kind == loop::Buffer::Kind::Part &&
                        (buffer.index == root->id || &buffer == &program.buffers[root->id]);
               }));
  });
  return crosses;
}

// Adds the kernels and groups of a program, still without their usage.
void add_program(Report& report, int position) {
  const CompiledGraph& compiled = report.subject.programs[position];
  const Details& details = *compiled.details;
  const loop::Program& loops = details.loops;
  const auto first_kernel = static_cast<int>(report.kernels.size());
  const auto first_group = static_cast<int>(report.groups.size());
  report.operator_count += details.operator_count;
  std::vector<bool> is_vectorised;
  for (const Launch& launch : details.launches) {
    report.groups.push_back({.symbol = launch.symbol});
    is_vectorised.push_back(details.code->is_vectorised(launch.symbol));
  }
  const auto boundaries = loop::find_boundaries(loops);
  for (int step = 0; step < std::ssize(loops.kernels); ++step) {
    const loop::Lineage& lineage = loops.kernels[step].lineage;
    const int distinct = details.schedules.of_kernel[step];
    Kernel kernel{.name = compiled.main.plan().steps[step].name,
                  .program = position,
                  .step = step,
                  .source = std::string(loop::split_source(loops.sources[lineage.source]).place),
                  .operators = operators_of(lineage.operators, loops),
                  .schedule = to_string(details.schedules.distinct[distinct].schedule),
                  .is_vectorised = is_vectorised[distinct]};
    const auto& form = loops.kernels[step].form;
    kernel.is_control = std::holds_alternative<loop::Control>(form);
    kernel.is_generated = !kernel.is_control && !std::holds_alternative<loop::Routine>(form);
    std::vector<int> views;
    std::ranges::set_difference(lineage.views, lineage.operators, std::back_inserter(views));
    kernel.views = operators_of(views, loops);
    for (const auto& [reader, reason] : boundaries[step]) {
      kernel.stops.push_back(
          reader < 0
              ? Stop{reader, reason}
              : Stop{first_kernel + reader, reason_apart(loops.kernels[reader]).value_or(reason)});
    }
    if (kernel.stops.empty() && crosses_control(loops.kernels[step], loops)) {
      kernel.stops.push_back({-1, "its result passes into or out of a branch or a loop"});
    }
    report.groups[first_group + distinct].kernels.push_back(first_kernel + step);
    report.kernels.push_back(std::move(kernel));
  }
}

// At best a kernel's own data is in the smallest cache that holds it. Weights were last read a
// whole call ago, so they are in one that holds those of all kernels.
Usage usage_of(const Cost& cost, std::int64_t runs, double seconds, double outer_working_set,
               const Limits& limits) {
  const double peak = limits.flops_per_second * byte_size(DType::Float32) / byte_size(cost.dtype);
  double least = cost.flops / peak;
  Bound bound = Bound::Compute;
  double outer_bytes = 0;
  for (const auto& entry : cost.outer_buffers) outer_bytes += entry.second;
  for (const auto& [bytes, working_set] :
       {std::pair(cost.bytes, cost.bytes), std::pair(outer_bytes, outer_working_set)}) {
    const double bandwidth = limits.bandwidth_for(working_set);
    if (bytes / bandwidth <= least) continue;
    least = bytes / bandwidth;
    bound = bandwidth < kNearlyMemory * limits.memory_bandwidth() ? Bound::Memory : Bound::Cache;
  }
  const auto times = static_cast<double>(runs);
  Usage usage{runs, seconds, times * cost.flops, times * cost.bytes};
  usage.least_seconds.at(static_cast<std::size_t>(bound)) = times * least;
  return usage;
}

// For each run, the cost of each step that it took, at the sizes of the last time.
std::vector<std::vector<Cost>> count_costs(const Subject& subject, const Profile& profile) {
  std::vector<std::vector<Cost>> costs;
  for (const Run& run : profile.runs) {
    const loop::Program& loops = subject.programs[run.program].details->loops;
    costs.emplace_back();
    for (const loop::Kernel& kernel : loops.kernels) {
      const bool has_run = run.step_runs[costs.back().size()] > 0;
      costs.back().push_back(has_run ? count_cost(kernel, loops, run.parameters) : Cost{});
    }
  }
  return costs;
}

// The bytes of weights, inputs and outputs that lie between two reads of one. A buffer counts once
// however many steps read it, and so does a program that runs again, perhaps on the same weights.
double outer_working_set(const Profile& profile, const std::vector<std::vector<Cost>>& costs) {
  std::map<std::pair<int, int>, double> largest;
  for (std::size_t i = 0; i < costs.size(); ++i) {
    for (const Cost& cost : costs[i]) {
      for (const auto& [buffer, bytes] : cost.outer_buffers) {
        double& known = largest[{profile.runs[i].program, buffer}];
        known = std::max(known, bytes);
      }
    }
  }
  double total = 0;
  for (const auto& entry : largest) total += entry.second;
  return total;
}

void sort_groups(Report& report) {
  for (Group& group : report.groups) {
    for (const int kernel : group.kernels) group.usage += report.kernels[kernel].usage;
    report.total += group.usage;
  }
  std::ranges::stable_sort(report.groups, std::greater{},
                           [](const Group& group) { return group.usage.seconds; });
  for (int group = 0; group < std::ssize(report.groups); ++group) {
    for (const int kernel : report.groups[group].kernels) report.kernels[kernel].group = group;
  }
}

}  // namespace

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

std::string_view name_of(Bound bound) {
  constexpr std::array kNames = {"compute", "cache", "memory"};
  return kNames.at(static_cast<std::size_t>(bound));
}

Usage& Usage::operator+=(const Usage& other) {
  runs += other.runs;
  seconds += other.seconds;
  flops += other.flops;
  bytes += other.bytes;
  std::ranges::transform(least_seconds, other.least_seconds, least_seconds.begin(), std::plus{});
  return *this;
}

double Usage::gigaflops() const { return share(flops, seconds) / 1e9; }
double Usage::gigabytes_per_second() const { return share(bytes, seconds) / 1e9; }

double Usage::share_of_limit() const {
  return share(std::accumulate(least_seconds.begin(), least_seconds.end(), 0.0), seconds);
}

Bound Usage::bound() const {
  return static_cast<Bound>(std::ranges::max_element(least_seconds) - least_seconds.begin());
}

double Report::compile_seconds() const {
  double seconds = 0;
  for (const StageTime& time : subject.compile_times) seconds += time.seconds;
  return seconds;
}

double Report::vectorised_share() const {
  double seconds = 0;
  double generated = 0;
  for (const Kernel& kernel : kernels) {
    if (kernel.is_vectorised) seconds += kernel.usage.seconds;
    if (kernel.is_generated) generated += kernel.usage.seconds;
  }
  return share(seconds, generated);
}

std::int64_t Report::kernel_count() const {
  return std::ranges::count(kernels, false, &Kernel::is_control);
}

std::int64_t Report::distinct_count() const {
  return std::ranges::count_if(
      groups, [&](const Group& group) { return !kernels[group.kernels[0]].is_control; });
}

Limits limits_for(const Subject& subject) {
  for (const CompiledGraph& program : subject.programs) {
    if (const gpu::Gpu* const gpu = gpu_of(*program.details->backend)) {
      return {gpu->properties().flops_per_second, {{0, gpu->properties().bytes_per_second}}};
    }
  }
  return machine_limits(subject.threads);
}

Report make_report(Subject subject, Profile profile, Limits limits) {
  for (Run& run : profile.runs) complete_run(run, subject.programs[run.program].main.plan());
  const std::vector<std::vector<Cost>> costs = count_costs(subject, profile);
  const double working_set = outer_working_set(profile, costs);
  Report report{std::move(subject), std::move(limits), profile.rounds, profile.call_seconds,
                static_cast<int>(profile.runs.size())};
  std::map<int, int> first_kernels;  // By program.
  double now = 0;
  for (std::size_t i = 0; i < profile.runs.size(); ++i) {
    const Run& run = profile.runs[i];
    const auto [first, is_new] = first_kernels.try_emplace(run.program, report.kernels.size());
    if (is_new) add_program(report, run.program);
    const runtime::Plan& plan = report.subject.programs[run.program].main.plan();
    const std::vector<std::int64_t> values = plan.formulas.evaluate(run.parameters);
    report.arena_bytes = std::max(report.arena_bytes, values[plan.arena_bytes]);
    now = std::max(now, run.start);
    if (is_new) std::ranges::move(describe_course(run, plan), std::back_inserter(report.course));
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      Kernel& kernel = report.kernels[first->second + step];
      const double seconds = run.step_seconds.at(step);
      if (run.step_runs[step] == 0) continue;
      kernel.usage +=
          usage_of(costs[i][step], run.step_runs[step], seconds, working_set, report.limits);
      if (values[plan.steps[step].work] >= kernel.work) {
        kernel.work = values[plan.steps[step].work];
        kernel.tasks = values[plan.steps[step].tasks];
      }
      report.timeline.push_back({first->second + step, now, seconds});
      now += seconds;
    }
  }
  sort_groups(report);
  return report;
}

}  // namespace firesteel::report
