// A compiled graph with its signature, and a call of it. Every front end runs its code through
// these.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/executable/signature.h"
#include "runtime/executable/weight_store.h"
#include "runtime/plan/program.h"

namespace firesteel::runtime {

// A signature's graph, compiled for one CPU.
struct Code {
  // Arguments: the graph's inputs, the prepared values, the graph's outputs.
  Plan main;
  // Arguments: the graph's inputs, the prepared values. It may have no steps.
  Plan prepare;
  std::vector<PreparedValue> prepared;
};

// Gives the weight at a position of the signature.
using ReadWeight = std::function<Tensor(int position)>;
// Hears the time of each step after a call.
using StepLog = std::function<void(const Plan& plan, std::span<const double> seconds)>;

// Any number of threads may call it at once.
class Executable {
 public:
  // `store` is needed if the frozen weights come with each call.
  Executable(Signature signature, Code code, std::shared_ptr<WeightStore> store = {},
             StepLog log = {});
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  const Signature& signature() const { return signature_; }
  const Program& program() const { return main_; }
  bool writes_inputs() const { return writes_inputs_; }
  std::span<const PreparedValue> prepared() const { return prepared_; }
  // The graph's inputs that prepared values come from, in order.
  std::span<const int> frozen_inputs() const { return frozen_inputs_; }

 private:
  friend class Invocation;

  Signature signature_;
  bool writes_inputs_;
  Program main_;
  Program prepare_;
  std::vector<PreparedValue> prepared_;
  std::vector<int> frozen_inputs_;
  std::shared_ptr<WeightStore> store_;
  StepLog log_;
};

// The addresses that an executable runs on. They are null until they are set.
class Invocation {
 public:
  explicit Invocation(const Executable& executable)
      : executable_(&executable), count_(executable.main_.plan().argument_count) {
    if (count_ > few_.size()) many_.resize(count_);
  }

  // All of the graph's: the signature's weights, its inputs and the seed.
  std::span<void*> inputs() { return arguments().first(input_count()); }
  const void* input(int position) const { return arguments()[position]; }
  std::span<void*> prepared() {
    return arguments().subspan(input_count(), executable_->prepared_.size());
  }
  std::span<void*> outputs() { return arguments().last(executable_->signature_.outputs.size()); }

  // These two set `prepared` from the store, and hold it against other threads. Both take an
  // element for each of `frozen_inputs`. The first is quick, and says whether the store had them.
  bool find_prepared(std::span<const Stamp> stamps);
  void prepare_in_store(std::span<const FrozenWeight> weights, int threads);

  // Computes the values at `prepared`. Inputs without an address come from `read_weight`. Each is
  // asked for once and dropped after its last use, so a mapped file is never in memory as a whole.
  void compute_prepared(int threads, const ReadWeight& read_weight = {});

  // A `workspace` has the program's `workspace_bytes` and the alignment of an Allocation.
  void run(std::span<const std::int64_t> symbols, int threads, const StepListener& listener = {},
           std::byte* workspace = nullptr, Exchange* exchange = nullptr) const;

 private:
  std::span<void*> arguments() { return many_.empty() ? std::span(few_.data(), count_) : many_; }
  std::span<void* const> arguments() const {
    return many_.empty() ? std::span(few_.data(), count_) : many_;
  }
  std::size_t input_count() const {
    return count_ - executable_->prepared_.size() - executable_->signature_.outputs.size();
  }

  const Executable* executable_;
  std::size_t count_;
  // An allocation would be a twentieth of a small call.
  std::array<void*, 8> few_{};
  std::vector<void*> many_;
  std::shared_ptr<const PreparedWeights> held_;
};

// For each of a plan's arguments, the last step that uses it, or -1.
std::vector<int> last_uses(const Plan& plan);

}  // namespace firesteel::runtime
