// Compiled code with its packed weights. It never changes, so any number of contexts share it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/executable/signature.h"
#include "runtime/plan/allocation.h"
#include "runtime/plan/program.h"

namespace firesteel::runtime {

// A signature's graph, compiled for one CPU.
struct Code {
  // Arguments: the graph's inputs, the prepared values, the graph's outputs.
  runtime::Plan main;
  // Arguments: the graph's inputs, the prepared values. It may have no steps.
  runtime::Plan prepare;
  std::vector<std::int64_t> prepared_bytes;
};

// Gives the weight at a position of the signature. Each is asked for at most once, and dropped as
// soon as it is packed, so that a mapped file is never in memory as a whole.
using ReadWeight = std::function<Tensor(int position)>;

class Model {
 public:
  // Nothing that `read_weight` gave is used after this returns.
  Model(Signature signature, Code code, const ReadWeight& read_weight, int threads);

  const Signature& signature() const { return signature_; }
  const runtime::Program& program() const { return program_; }
  // The program's arguments up to the outputs, with null for inputs and for weights that it does
  // not read. For state, the first value.
  std::span<void* const> arguments() const { return arguments_; }
  std::int64_t packed_bytes() const { return memory_.bytes(); }

 private:
  void pack(runtime::Plan plan, const ReadWeight& read_weight, int threads);

  Signature signature_;
  runtime::Program program_;
  runtime::Allocation memory_;
  std::vector<void*> arguments_;
};

}  // namespace firesteel::runtime
