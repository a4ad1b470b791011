// One line of calls to a model, with its own state and threads. For one thread at a time.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/executable/model.h"

namespace firesteel::runtime {

constexpr int kMostContextThreads = 1024;

// `requested`, if that is a valid count. For 0, OMP_NUM_THREADS if it is set, and else one for each
// core that the process may run on.
int thread_count(int requested);

// How a context's owner takes part in its runs. Each function may be empty, and may throw to end
// the run.
struct Hooks {
  // Once set, a run throws Interrupted before its next round of a loop. Any thread or a signal
  // handler may set it. The owner clears it when a call begins.
  std::atomic<bool> is_interrupted = false;
  std::function<void(const Plan& plan)> before_run;  // Only if the plan has control steps.
  std::function<void()> poll;                        // These two are as in Exchange.
  std::function<void(const CallOut& call)> call_out;
};

class Context {
 public:
  Context(std::shared_ptr<const Model> model, int threads);

  const Model& model() const { return *model_; }
  int threads() const { return threads_; }

  Hooks& hooks() { return *hooks_; }

  const std::map<int, Tensor>& state() const { return state_; }
  // Gives the state its first values again.
  void reset();
  // From now on works on the state and the hooks of `other`, whose model has the same weights.
  void share_state_of(const Context& other) {
    for (const auto& [position, tensor] : other.state_) state_[position] = tensor;
    hooks_ = other.hooks_;
  }

  std::int64_t workspace_bytes(const Sizes& sizes) const;
  // Outputs for the first `run`.
  std::vector<Tensor> make_outputs(const Sizes& sizes) const;
  // `sizes` are those that `inputs` were bound to, and `outputs` have their shapes. But those that
  // the run sizes are not read: they are replaced. A `workspace` has `workspace_bytes` and the
  // alignment of an Allocation.
  void run(std::span<const Tensor> inputs, const Sizes& sizes, std::span<Tensor> outputs,
           std::byte* workspace = nullptr, const runtime::StepListener& listener = {});
  // Checks the inputs and allocates the outputs.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  // Of the last run, if the plan has control steps: the given ones and then those that it found.
  // A listener sees them as they are at its step.
  const std::vector<std::int64_t>& parameters() const { return exchange_.parameters; }

 private:
  void take_outputs(const Sizes& sizes, std::span<Tensor> outputs);

  std::shared_ptr<const Model> model_;
  int threads_;
  std::map<int, Tensor> state_;  // By position among the weights.
  std::int64_t seed_ = 0;
  Invocation call_;
  std::shared_ptr<Hooks> hooks_ = std::make_shared<Hooks>();
  Exchange exchange_;
};

}  // namespace firesteel::runtime
