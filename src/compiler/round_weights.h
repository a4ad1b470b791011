// Code for the graph that rounds a built library's weights (passes/rewrite/store_rounded.h).
#pragma once

#include <string>

#include "compiler/compile.h"

namespace firesteel {

// Its only plan is `main`. The symbols start with `prefix`.
GeneratedGraph generate_rounding(const Graph& rounding, const Backend& backend,
                                 const std::string& prefix);

// The same for this process.
runtime::Plan compile_rounding(const Graph& rounding, const Options& options);

}  // namespace firesteel
