// Ties kernels, their machine code and the memory plan into what the runtime runs.
#pragma once

#include <span>

#include "driver/generate_program.h"
#include "runtime/program.h"

namespace firesteel {

// `functions` holds the machine code of each of the generated ones. The plan's arguments are the
// graph's inputs and then its outputs.
runtime::Plan make_plan(const Graph& graph, const loop::Program& program,
                        const GeneratedProgram& generated,
                        std::span<const runtime::KernelFunction> functions);

}  // namespace firesteel
