#include "tools/report/course.h"

#include <algorithm>
#include <span>

#include "support/text.h"
#include "tools/report/units.h"

namespace firesteel::report {
namespace {

using Action = runtime::Control::Action;

std::vector<std::int64_t> infer_step_runs(const Run& run, const runtime::Plan& plan) {
  std::vector<std::int64_t> runs(plan.steps.size(), 1);
  if (plan.controls.empty()) return runs;
  for (int step = 0; step < std::ssize(runs); ++step) {
    if (run.step_seconds.at(step) == 0) runs[step] = 0;
  }
  for (int step = 0; step < std::ssize(runs); ++step) {
    if (plan.steps[step].control < 0) continue;
    const runtime::Control& control = plan.controls[plan.steps[step].control];
    if (control.action != Action::Repeat) continue;
    const std::int64_t rounds =
        std::max<std::int64_t>(run.parameters[control.found[0].parameter] + 1, 0);
    for (int inner = control.target; inner < step; ++inner) runs[inner] *= rounds;
    runs[step] *= rounds + 1;
  }
  return runs;
}

// A loop whose rounds are run together never takes its Repeat, and the calling thread hears only
// the steps of its own strand. Gives those of the others as many runs.
void add_unheard_runs(Run& run, const runtime::Plan& plan) {
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    if (plan.steps[step].control < 0) continue;
    const runtime::Control& control = plan.controls[plan.steps[step].control];
    if (control.action != Action::Repeat || run.step_runs[step] > 0 || control.target == step)
      continue;
    const auto body = std::span(run.step_runs).subspan(control.target, step - control.target);
    std::ranges::fill(body, std::ranges::max(body));
  }
}

// Empty if there is nothing to tell.
std::string describe_step(const Run& run, const runtime::Plan& plan, int step) {
  const runtime::Control& control = plan.controls[plan.steps[step].control];
  const std::int64_t runs = run.step_runs[step];
  switch (control.action) {
    case Action::StartLoop: {
      // Its Repeat, if it is taken at all, is also taken once to enter.
      const std::int64_t repeats = run.step_runs[control.target];
      return describe_count(repeats > 0 ? repeats - runs : run.step_runs[step + 1], "round");
    }
    case Action::SkipUnless: {
      // The first arm ends in a step that skips the second.
      const std::int64_t taken = run.step_runs[control.target - 1];
      if (runs == 1) return taken > 0 ? "true" : "false";
      return text("true {} of {} times", taken, runs);
    }
    case Action::FindSizes: {
      const auto describe = [&](const runtime::Control::Found& found) {
        return text("u{} = {}", found.parameter - plan.formulas.parameter_count,
                    run.parameters[found.parameter]);
      };
      return join(control.found, describe) + (runs > 1 ? ", the last time" : "");
    }
    default: return {};
  }
}

}  // namespace

void complete_run(Run& run, const runtime::Plan& plan) {
  run.parameters.resize(plan.formulas.parameter_count + plan.formulas.found_count);
  std::ranges::replace(run.parameters, runtime::kUnknown, 0);
  if (run.step_runs.empty()) run.step_runs = infer_step_runs(run, plan);
  add_unheard_runs(run, plan);
  // The steps of a chain are heard for each band, but run once.
  for (std::size_t step = 1; step < plan.steps.size(); ++step) {
    if (plan.steps[step].link != runtime::Step::Link::Chained) continue;
    run.step_runs[step - 1] = run.step_runs[step] = 1;
  }
}

std::vector<std::string> describe_course(const Run& run, const runtime::Plan& plan) {
  std::vector<std::string> lines;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    if (plan.steps[step].control < 0 || run.step_runs[step] == 0) continue;
    const std::string outcome = describe_step(run, plan, step);
    if (outcome.empty()) continue;
    lines.push_back(text("{}: {}", plan.controls[plan.steps[step].control].source, outcome));
  }
  return lines;
}

}  // namespace firesteel::report
