// A compiled graph that runs on Tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "compiler/compile.h"
#include "firesteel/compile.h"
#include "frontends/cpp/symbols.h"
#include "runtime/plan/allocation.h"

namespace firesteel::cpp {

// Throws if one is not valid.
Options options_of(const CompileOptions& given);

// Any number of threads may run it at once.
class Executable {
 public:
  Executable(const Graph& graph, const CompileOptions& options);

  // Kernels take what they write to be nothing else that they read. These are the positions of the
  // inputs that break this, in pairs: one that is written, and one that overlaps it.
  std::vector<std::pair<int, int>> find_overlaps(std::span<const Tensor* const> inputs) const;

  // `seed` is the graph's last input, if that is not among `inputs`.
  void run(std::span<const Tensor* const> inputs, std::span<const Tensor> outputs,
           SymbolValues symbols, std::int64_t seed) const;
  int quantized_products() const { return compiled_.quantized_products; }
  bool writes(int input) const { return !is_written_.empty() && is_written_[input]; }
  bool takes_seed(std::size_t input_count) const { return input_count < input_count_; }

 private:
  struct Prepared {
    std::vector<Tensor> sources;  // Held, so that nothing else comes to lie at their addresses.
    std::vector<runtime::Allocation> values;
  };
  std::shared_ptr<const Prepared> prepare(std::span<const Tensor* const> inputs,
                                          std::vector<void*> arguments) const;

  CompiledGraph compiled_;
  std::size_t input_count_;
  std::vector<bool> is_written_;  // Empty if no input is.
  std::vector<int> frozen_;       // The inputs that prepared values come from.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Prepared> prepared_;
};

// The settings of the process.
int thread_count();
void set_thread_count(int count);
std::int64_t next_seed();
void set_seed(std::uint64_t seed);

}  // namespace firesteel::cpp
