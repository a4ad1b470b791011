#include "runtime/plan/program.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/plan/schedule.h"
#include "runtime/plan/workspace.h"

namespace firesteel::runtime {
namespace {

// Far beyond any machine, and low enough that sums over a team cannot overflow unnoticed.
constexpr std::int64_t kMostBytes = std::int64_t{1} << 48;
constexpr int kMostThreads = 4096;

// Neighbouring cache lines are fetched in pairs, so two threads' memory is kept that far apart.
std::int64_t padded(std::int64_t bytes) {
  if (bytes < 0 || bytes > kMostBytes) {
    throw Error(ErrorKind::OutOfMemory, "cannot allocate " + std::to_string(bytes) + " bytes");
  }
  constexpr std::int64_t kUnit = 2 * Allocation::kAlignment;
  return (bytes + kUnit - 1) / kUnit * kUnit;
}

// An empty tensor may have no address, which rules out arithmetic on pointers.
void* shifted(void* address, std::int64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
}

void find_buffers(const Plan& plan, std::span<const Step> steps, std::span<void* const> arguments,
                  const std::int64_t* values, std::byte* arena, void** buffers) {
  for (const Step& step : steps) {
    for (const auto [kind, index, shift] : step.buffers) {
      void* address = nullptr;
      switch (kind) {
        case Place::Kind::Argument: address = arguments[index]; break;
        case Place::Kind::Arena: address = arena + values[index]; break;
        case Place::Kind::Literal: address = const_cast<std::byte*>(plan.literals[index]->data());
      }
      if (shift >= 0) address = shifted(address, values[shift]);
      // Most are as in the last call. Not writing those leaves them in the other cores' caches.
      if (*buffers != address) *buffers = address;
      ++buffers;
    }
  }
}

}  // namespace

StepListener step_timer(std::span<double> seconds) {
  using Clock = std::chrono::steady_clock;
  return [seconds, start = Clock::time_point{}](std::size_t step) mutable {
    const Clock::time_point now = Clock::now();
    if (step > 0) seconds[step - 1] += std::chrono::duration<double>(now - start).count();
    start = now;
  };
}

Program::Program(Plan plan)
    : plan_(std::move(plan)), workspaces_(std::make_shared<const WorkspaceClient>()) {
  if (plan_.formulas.parameter_count == 0) fixed_values_ = plan_.formulas.evaluate({});
  for (const Step& step : plan_.steps) buffer_count_ += step.buffers.size();
}

void Program::run(std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                  int threads, std::span<double> step_seconds) const {
  if (!step_seconds.empty() && step_seconds.size() != plan_.steps.size()) {
    throw Error(ErrorKind::Invalid, "timing needs one entry for each step");
  }
  execute(plan_.steps, nullptr, arguments, parameters, threads,
          step_seconds.empty() ? nullptr : step_timer(step_seconds));
}

std::int64_t Program::workspace_bytes(std::span<const std::int64_t> parameters, int threads) const {
  const std::vector<std::int64_t> values = plan_.formulas.evaluate(parameters);
  return padded(values[plan_.arena_bytes]) +
         (std::clamp(threads, 1, kMostThreads) * padded(values[plan_.scratch_bytes]));
}

void Program::run_in(std::byte* memory, std::size_t first, std::size_t last,
                     std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                     int threads, const StepListener& listener) const {
  execute(std::span(plan_.steps).subspan(first, last - first), memory, arguments, parameters,
          threads, listener);
}

void Program::execute(std::span<const Step> steps, std::byte* memory,
                      std::span<void* const> arguments, std::span<const std::int64_t> parameters,
                      int threads, const StepListener& listener) const {
  if (std::ssize(arguments) != plan_.argument_count) {
    throw Error(ErrorKind::Invalid, "the program takes " + std::to_string(plan_.argument_count) +
                                        " tensors, but was given " +
                                        std::to_string(arguments.size()));
  }
  if (plan_.delegate) return plan_.delegate(arguments, parameters, listener);
  if (steps.empty()) return;

  const WorkspaceClient::Loan workspace = workspaces_->borrow();
  const std::int64_t* values = fixed_values_.data();
  if (plan_.formulas.parameter_count != 0 || !parameters.empty()) {
    plan_.formulas.evaluate(parameters, workspace->values);
    values = workspace->values.data();
  }
  threads = threads > 1 && is_worth_a_team(steps, values) ? std::min(threads, kMostThreads) : 1;

  const std::int64_t arena_bytes = padded(values[plan_.arena_bytes]);
  const std::int64_t scratch_bytes = padded(values[plan_.scratch_bytes]);
  if (memory == nullptr) workspaces_->reserve(*workspace, arena_bytes + (threads * scratch_bytes));
  if (workspace->buffers.size() < buffer_count_) workspace->buffers.resize(buffer_count_);
  if (std::ssize(workspace->shares) < threads) workspace->shares = std::vector<Share>(threads);

  std::byte* const arena = memory != nullptr ? memory : workspace->memory.data();
  find_buffers(plan_, steps, arguments, values, arena, workspace->buffers.data());
  run_steps({.steps = steps,
             .values = values,
             .parameters = parameters.data(),
             .buffers = workspace->buffers.data(),
             .scratch = arena + arena_bytes,
             .scratch_stride = scratch_bytes,
             .shares = std::span(workspace->shares).first(threads),
             .listener = listener ? &listener : nullptr});
}

}  // namespace firesteel::runtime
