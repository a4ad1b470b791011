// The program of an exported model, as a graph that is ready to compile.
//
// A causal one takes int64 tokens [n], their positions [n] and the rows [m] whose logits it is to
// give, as float32 [m, vocabulary].
// One for embeddings takes tokens [n] and gives float32 [1, size].
#pragma once

#include <string>
#include <vector>

#include "compiler/options.h"
#include "frontends/pt2/import.h"
#include "support/paged_step.h"

namespace firesteel::llm {

struct ModelProgram {
  pt2::Description description;
  Graph graph;
  std::vector<paged::Layer> layers;
};

ModelProgram read_program(const pt2::Archive& archive);

// For this process. `quantize` is "int8", "int4" or empty.
Options options_for(const std::string& quantize, int threads);

}  // namespace firesteel::llm
