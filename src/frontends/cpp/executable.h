// Runs executables on Tensors, under the settings of the process.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "firesteel/tensor.h"
#include "frontends/cpp/symbols.h"
#include "runtime/executable/executable.h"

namespace firesteel::cpp {

using runtime::Executable;

// As runtime::find_overlaps.
std::vector<std::pair<int, int>> find_overlaps(const Executable& code,
                                               std::span<const Tensor* const> inputs);

// Whether the graph has one more input than these, which is its seed.
inline bool takes_seed(const Executable& code, std::size_t input_count) {
  return input_count < code.signature().inputs.size();
}

// What a run tells beside the outputs that it was given.
struct Found {
  std::vector<std::int64_t> sizes;
  std::map<int, runtime::Allocation> outputs;  // Those whose sizes it found, by position.
};

Found run(const Executable& code, std::span<const Tensor* const> inputs,
          std::span<const Tensor> outputs, SymbolValues symbols, std::int64_t seed);

int thread_count();
void set_thread_count(int count);
std::int64_t next_seed();
void set_seed(std::uint64_t seed);

}  // namespace firesteel::cpp
