// Code for weights that a file holds rounded (passes/rewrite/store_rounded.h).
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "runtime/executable/signature.h"

namespace firesteel {

// Its only plan is `main`. The symbols start with `prefix`.
GeneratedGraph generate_rounding(const Graph& rounding, const Backend& backend,
                                 const std::string& prefix);

// The same for this process.
runtime::Plan compile_rounding(const Graph& rounding, const Options& options);

// A rewrite::StoredPart as plain data.
struct RoundedPart {
  int source = 0;
  std::string suffix;
  DType dtype = DType::Int8;
  std::vector<std::int64_t> shape;
};

std::vector<RoundedPart> describe_parts(const rewrite::StoredWeights& stored);

// What code for such parts takes: they, under their names, and then the module's weights.
std::vector<runtime::Weight> weights_with_parts(const std::vector<runtime::Weight>& of_module,
                                                std::span<const RoundedPart> parts);

// As `compile`, but the plans take the `parts`, which are filled in, before the graph's inputs.
// Tables of embeddings are among them, and one that is tied to a product is held once.
CompiledGraph compile_for_rounded(const Graph& graph, const Options& options,
                                  std::vector<RoundedPart>& parts);

}  // namespace firesteel
