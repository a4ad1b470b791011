#include "backends/cpu/generate.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/attention/few_queries.h"
#include "backends/cpu/strategies.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

TypedSchedule choose(const Problem& problem, const loop::Nest& nest) {
  if (nest.along_rows) return choose_rows(problem);
  if (const auto depthwise = choose_depthwise(problem)) return *depthwise;
  if (const auto interleaved = choose_interleaved(problem)) return *interleaved;
  ColumnsSchedule plain = choose_columns(problem);
  if (const auto transposed = choose_transposed(problem, plain)) return *transposed;
  return plain;
}

TypedSchedule choose(const Problem& problem, const loop::Product& /*form*/) {
  if (const auto grouped = choose_depthwise(problem)) return *grouped;
  return choose_product(problem);
}

TypedSchedule choose(const Problem& problem, const loop::Attention& form) {
  if (form.gradient) return choose_attention_gradient(problem);
  if (has_few_queries(problem.kernel.loops.back().extent)) return choose_single_query(problem);
  return choose_attention(problem);
}

TypedSchedule choose(const Problem& problem, const loop::Sort& /*form*/) {
  return choose_sort(problem);
}

TypedSchedule choose(const Problem& /*problem*/, const loop::Routine& /*form*/) {
  return RoutineSchedule{};
}

TypedSchedule choose(const Problem& /*problem*/, const loop::Control& /*form*/) {
  fail(ErrorKind::Internal, "a control step has no schedule");
}

// One core does all of a band.
Target target_for(const Problem& problem) {
  Target target = problem.target;
  if (problem.kernel.band) target.cores = 1;
  return target;
}

}  // namespace

Schedule choose_schedule(const Problem& problem) {
  const Target target = target_for(problem);
  const Problem own{problem.kernel, problem.program, target};
  return describe(std::visit([&](const auto& form) { return choose(own, form); }, own.kernel.form));
}

std::vector<Schedule> neighbours(const Problem& problem, const Schedule& schedule) {
  const Target target = target_for(problem);
  const Problem own{problem.kernel, problem.program, target};
  std::vector<Schedule> found;
  const auto add = [&](TypedSchedule typed) {
    Schedule other = describe(std::move(typed));
    if (other != schedule && std::ranges::count(found, other) == 0) {
      found.push_back(std::move(other));
    }
  };
  std::visit([&](const auto& typed) { std::ranges::for_each(neighbours(own, typed), add); },
             interpret(schedule));
  const auto* nest = std::get_if<loop::Nest>(&problem.kernel.form);
  if (nest != nullptr && !nest->along_rows && schedule.strategy != ColumnsSchedule::kStrategy) {
    add(choose_columns(problem));
  }
  return found;
}

GeneratedKernel emit(const Problem& problem, const Schedule& schedule, const std::string& prefix,
                     const std::string& name, bool runs_once) {
  Emitter emitter(problem.kernel, problem.program, problem.target, prefix);
  const TypedSchedule typed = interpret(schedule);
  const auto* const transposed = std::get_if<TransposedSchedule>(&typed);
  Workload workload =
      transposed != nullptr
          ? emit(emitter, problem, *transposed, runs_once)
          : std::visit([&](const auto& own) { return emit(emitter, problem, own); }, typed);
  if (const auto& band = problem.kernel.band) {
    workload = {band->loop.extent, workload.work * band->loop.extent};
  }
  const Size scratch_bytes = emitter.scratch_bytes();
  std::vector<vector_ir::Function> subroutines = emitter.take_subroutines();
  return {std::move(emitter).finish(name), std::move(subroutines), workload, scratch_bytes};
}

}  // namespace firesteel::cpu
