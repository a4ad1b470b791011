// Cuts a quantised graph where weights have been rounded, so that a file can hold the result.
//
//   matmul(.., bytes(w), scales(w))   ->   rounding: b = bytes(w), s = scales(w)
//                                          graph: matmul(.., b, s)
#pragma once

#include <string>
#include <vector>

#include "ir/graph/dot.h"
#include "ir/graph/graph.h"

namespace firesteel::rewrite {

struct StoredPart {
  int source;          // The input that it is named after.
  std::string suffix;  // Such as ".bytes", or ".1.bytes" for that input's second use.
  Type type;

  bool operator==(const StoredPart&) const = default;
};

// None of it depends on the instructions.
struct StoredWeights {
  bool rounds_tables = false;  // The caller's choice, as for quantize_marked.
  std::vector<StoredPart> parts;
  std::vector<int> replaced;  // The inputs that only `rounding` reads.
  // From the original inputs to the parts. It has no parameters, and reads only frozen inputs.
  Graph rounding;
};

// As quantize_marked, but the result takes the parts and then the original inputs. Weights are
// stored rounded only where that takes no more bytes than the inputs that it replaces.
Graph quantize_for_storage(const Graph& graph, const Dot& of_bytes, const Dot& of_nibbles,
                           StoredWeights& stored);

}  // namespace firesteel::rewrite
