// From what the compiler gives to what the runtime calls.
#pragma once

#include <memory>

#include "compiler/compile.h"
#include "compiler/formula_writer.h"
#include "runtime/executable/executable.h"

namespace firesteel {

runtime::Port port_of(const Type& type, const Shape& strides, FormulaWriter& formulas);

// Every input is a port.
runtime::Signature signature_of(const Graph& graph);

runtime::Code code_of(const CompiledGraph& compiled);

// Prints the time of each step if FIRESTEEL_LOG asks for that, and else is empty.
runtime::StepLog step_log();

// For a graph whose frozen weights and parameters come with each call.
std::unique_ptr<const runtime::Executable> make_executable(
    const Graph& graph, const CompiledGraph& compiled, std::shared_ptr<runtime::WeightStore> store);

}  // namespace firesteel
