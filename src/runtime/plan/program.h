// Runs a plan on a team of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan/allocation.h"
#include "runtime/plan/plan.h"

namespace firesteel::runtime {

// A listener that adds the time of each step to `seconds`.
StepListener step_timer(std::span<double> seconds);

// One call out. The tensors are in row-major order, and last until the callee returns.
struct CallOut {
  struct Tensor {
    void* data;
    DType dtype;
    std::vector<std::int64_t> shape;
  };
  const Control::Callee& callee;
  std::vector<std::int64_t> arguments;
  std::vector<Tensor> operands;
  std::vector<Tensor> results;  // To be filled in.
};

// What a run with control steps asks of its caller, and what it tells. Both functions are called
// on the caller's thread while no kernel runs, and may throw to end the run.
struct Exchange {
  std::function<void()> poll;  // Between the rounds of a loop, so it must be quick.
  std::function<void(const CallOut&)> call_out;

  std::vector<std::int64_t> parameters;  // The given and then the found ones, or kUnknown.
  // By their positions among the arguments: the outputs whose sizes were found. The addresses that
  // were given for these are not used.
  std::map<int, Allocation> outputs;
};

class WorkspaceClient;

class Program {
 public:
  explicit Program(Plan plan);

  // `arguments` holds the address of the first element of each input and then of each output.
  // Throws on a fault, after which the program still works. Any number of threads may call at once.
  // If `step_seconds` is given, the time of each step is added to it.
  void run(std::span<void* const> arguments, std::span<const std::int64_t> parameters, int threads,
           std::span<double> step_seconds = {}, Exchange* exchange = nullptr) const;

  // The memory that a call needs beside its arguments and its blocks.
  std::int64_t workspace_bytes(std::span<const std::int64_t> parameters, int threads) const;
  // Runs steps [first, last) in the caller's memory, which has `workspace_bytes` and the alignment
  // of an Allocation. What earlier steps left there is what later ones read. If it is null, the
  // memory comes from the pool, as for `run`. A plan with control steps runs only as a whole.
  void run_in(std::byte* memory, std::size_t first, std::size_t last,
              std::span<void* const> arguments, std::span<const std::int64_t> parameters,
              int threads, const StepListener& listener = {}, Exchange* exchange = nullptr) const;

  const Plan& plan() const { return plan_; }

 private:
  void execute(std::span<const Step> steps, std::byte* memory, std::span<void* const> arguments,
               std::span<const std::int64_t> parameters, int threads, const StepListener& listener,
               Exchange* exchange) const;

  Plan plan_;
  std::vector<std::int64_t> fixed_values_;    // Of the formulas, if there are no parameters.
  std::vector<std::vector<int>> dependents_;  // Of the found parameters.
  std::size_t buffer_count_ = 0;              // Of all steps together.
  std::shared_ptr<const WorkspaceClient> workspaces_;
};

}  // namespace firesteel::runtime
