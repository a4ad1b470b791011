#include "runtime/plan/program.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <utility>

#include "runtime/plan/run.h"
#include "runtime/plan/workspace.h"

namespace firesteel::runtime {
namespace {

constexpr int kMostThreads = 4096;

}  // namespace

StepListener step_timer(std::span<double> seconds) {
  using Clock = std::chrono::steady_clock;
  return [seconds, last = seconds.size(), start = Clock::time_point{}](std::size_t step) mutable {
    const Clock::time_point now = Clock::now();
    if (last < seconds.size()) seconds[last] += std::chrono::duration<double>(now - start).count();
    last = step;
    start = now;
  };
}

Program::Program(Plan plan)
    : plan_(std::move(plan)), workspaces_(std::make_shared<const WorkspaceClient>()) {
  dependents_ = plan_.formulas.dependents();
  // Sizes that are found together, as the rows of experts are, share most of their formulas. So the
  // last one gets those of all, and each is worked out once.
  for (const Control& control : plan_.controls) {
    if (control.action != Control::Action::FindSizes || control.found.empty()) continue;
    const auto of = [&](const Control::Found& found) -> std::vector<int>& {
      return dependents_[found.parameter - plan_.formulas.parameter_count];
    };
    for (const Control::Found& found : control.found) {
      std::vector<int> merged;
      std::ranges::set_union(of(found), of(control.found.back()), std::back_inserter(merged));
      of(control.found.back()) = std::move(merged);
    }
  }
  if (plan_.formulas.parameter_count == 0) fixed_values_ = plan_.formulas.evaluate({});
  for (const Step& step : plan_.steps) buffer_count_ += step.buffers.size();
}

void Program::run(std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                  int threads, std::span<double> step_seconds, Exchange* exchange) const {
  if (!step_seconds.empty() && step_seconds.size() != plan_.steps.size()) {
    throw Error(ErrorKind::Invalid, "timing needs one entry for each step");
  }
  execute(plan_.steps, nullptr, arguments, parameters, threads,
          step_seconds.empty() ? nullptr : step_timer(step_seconds), exchange);
}

std::int64_t Program::workspace_bytes(std::span<const std::int64_t> parameters, int threads) const {
  const std::vector<std::int64_t> values = plan_.formulas.evaluate(parameters);
  return padded(values[plan_.arena_bytes]) +
         (std::clamp(threads, 1, kMostThreads) * padded(values[plan_.scratch_bytes]));
}

void Program::run_in(std::byte* memory, std::size_t first, std::size_t last,
                     std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                     int threads, const StepListener& listener, Exchange* exchange) const {
  execute(std::span(plan_.steps).subspan(first, last - first), memory, arguments, parameters,
          threads, listener, exchange);
}

void Program::execute(std::span<const Step> steps, std::byte* memory,
                      std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                      int threads, const StepListener& listener, Exchange* exchange) const {
  if (std::ssize(arguments) != plan_.argument_count) {
    throw Error(ErrorKind::Invalid, "the program takes " + std::to_string(plan_.argument_count) +
                                        " tensors, but was given " +
                                        std::to_string(arguments.size()));
  }
  if (plan_.delegate) return plan_.delegate(arguments, parameters, listener);
  if (steps.empty()) return;

  const WorkspaceClient::Loan workspace = workspaces_->borrow();
  const bool is_fixed = plan_.formulas.parameter_count == 0 && parameters.empty();
  if (!is_fixed) {
    plan_.formulas.evaluate(parameters, workspace->values);
  } else if (!plan_.controls.empty()) {
    workspace->values = fixed_values_;
  }
  const std::int64_t* const values =
      (is_fixed && plan_.controls.empty() ? fixed_values_ : workspace->values).data();
  const bool is_alone = threads <= 1 || (plan_.controls.empty() && !is_worth_a_team(steps, values));
  threads = is_alone ? 1 : std::min(threads, kMostThreads);

  const std::int64_t arena_bytes = padded(values[plan_.arena_bytes]);
  const std::int64_t scratch_bytes = padded(values[plan_.scratch_bytes]);
  if (memory == nullptr) workspaces_->reserve(*workspace, arena_bytes + (threads * scratch_bytes));
  if (workspace->buffers.size() < buffer_count_) workspace->buffers.resize(buffer_count_);
  if (std::ssize(workspace->shares) < threads) workspace->shares = std::vector<Share>(threads);

  std::byte* const arena = memory != nullptr ? memory : workspace->memory.data();
  const Call call{.steps = steps,
                  .values = values,
                  .parameters = parameters.data(),
                  .buffers = workspace->buffers.data(),
                  .scratch = arena + arena_bytes,
                  .scratch_stride = scratch_bytes,
                  .shares = std::span(workspace->shares).first(threads),
                  .listener = listener ? &listener : nullptr};
  Run run(plan_, *workspace, arguments, arena, call);
  if (plan_.controls.empty()) return run.straight();
  if (!plan_.blocks.empty()) workspace->grown_for = workspaces_.get();
  Exchange unheard;
  run.with_controls(dependents_, exchange != nullptr ? *exchange : unheard);
}

}  // namespace firesteel::runtime
