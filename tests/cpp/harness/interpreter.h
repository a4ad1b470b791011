// The loop IR as slow, plain loops, which tells a fault of lowering from one of code generation.
#pragma once

#include "harness/example.h"
#include "ir/loop/kernel.h"
#include "ir/reference/evaluate.h"

namespace firesteel::loop {

// Runs what `graph` was lowered to. Throws a harness::Mismatch on a read of what was never written,
// an access outside a buffer, and parallel iterations that touch what another one writes.
Evaluation interpret(const Program& program, const Graph& graph, const harness::Call& call);

}  // namespace firesteel::loop
