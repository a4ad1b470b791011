// From the program in an archive to a graph, with all that is needed to call it.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "frontends/pt2/archive.h"
#include "frontends/pt2/nodes.h"
#include "frontends/pt2/tree.h"
#include "ir/graph/graph.h"
#include "runtime/executable/signature.h"

namespace firesteel::pt2 {

using Constant = std::variant<std::monostate, bool, std::int64_t, double, std::string>;

// What stands at a leaf of the call's trees.
struct Leaf {
  int port = -1;           // Among the inputs or outputs; -1 for a value that export has fixed.
  bool is_number = false;  // To Python a number, to the graph a tensor without axes.
  Constant constant;
};

struct Description {
  runtime::Signature signature;
  std::vector<StoredTensor> stored;  // For each weight of the signature.
  std::vector<int> trainable;        // The weights that are parameters and need gradients.
  CallTrees trees;
  std::vector<Leaf> input_leaves;
  std::vector<Leaf> output_leaves;
  std::string torch_version;
  std::string schema_version;
  Lacks lacks;
};

struct Imported {
  Description description;
  Graph graph;  // Empty if an operator is lacking.
};

// See Recorder::keep_to_kernels for the last.
Imported import_program(const Archive& archive, bool for_gradients = false,
                        bool keeps_to_kernels = false);
// With `program` in the place of the archive's own.
Imported import_program(const io::Json& program, const Archive& archive, bool for_gradients,
                        bool keeps_to_kernels = false);

// Throws an Error that lists them all, if there are any.
void require_no_lacks(const Lacks& lacks);
// Such as "aten.nonzero.default (2 uses, first at model.py:12)".
std::string describe_lack(const std::string& name, const Lack& lack);

}  // namespace firesteel::pt2
