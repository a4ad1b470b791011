// One line of calls to a model, with its own state and threads. For one thread at a time.
#pragma once

#include <cstdint>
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

class Context {
 public:
  Context(std::shared_ptr<const Model> model, int threads);

  const Model& model() const { return *model_; }
  int threads() const { return threads_; }

  const std::map<int, Tensor>& state() const { return state_; }
  // Gives the state its first values again.
  void reset();
  // From now on works on the state of `other`, whose model has the same weights.
  void share_state_of(const Context& other) {
    for (const auto& [position, tensor] : other.state_) state_[position] = tensor;
  }

  std::int64_t workspace_bytes(const Sizes& sizes) const;
  // `sizes` are those that `inputs` were bound to, and `outputs` have their shapes. A `workspace`
  // has `workspace_bytes` and the alignment of an Allocation.
  void run(std::span<const Tensor> inputs, const Sizes& sizes, std::span<const Tensor> outputs,
           std::byte* workspace = nullptr, const runtime::StepListener& listener = {});
  // Checks the inputs and allocates the outputs.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

 private:
  std::shared_ptr<const Model> model_;
  int threads_;
  std::map<int, Tensor> state_;  // By position among the weights.
  std::int64_t seed_ = 0;
  Invocation call_;
};

}  // namespace firesteel::runtime
