// Runs a graph on PyTorch's tensors with the reference evaluator in place of compiled code, which
// tells a wrong lowering from a wrong kernel.
#pragma once

#include <cstdint>
#include <span>

#include "ir/graph/graph.h"

namespace firesteel::python {

// `arguments` holds the address of each input and then of each output.
void run_reference(const Graph& graph, std::span<void* const> arguments,
                   std::span<const std::int64_t> parameters);

}  // namespace firesteel::python
