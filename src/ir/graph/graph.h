// A program as pure values: nodes in topological order, each one primitive with one result.
// Values have no layout. Only inputs and outputs, which live in the caller's memory, have strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph/primitive.h"
#include "ir/size/size.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/number.h"

namespace firesteel {

using NodeId = int;
using Axes = std::vector<int>;
using Bytes = std::vector<std::byte>;

struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

// How the int32 operands of a product hold narrower numbers. See ir/graph/packed_products.h.
enum class Packing : std::uint8_t {
  None,
  Pairs,
  UnsignedQuads,
  SignedQuads,
  UnsignedBlocks,
  SignedBlocks,
};

// What a primitive needs beside its operands. ir/graph/ops.h says which fields each one uses.
struct Attributes {
  Axes axes;
  Shape starts;
  Shape steps;
  Shape dilations;
  Number number;
  std::optional<Primitive> combiner;
  bool flag = false;
  std::shared_ptr<const Bytes> data;
  ErrorKind fault = ErrorKind::Runtime;
  std::string message;
  Packing packing = Packing::None;

  // Numbers compare by their bits and data by its contents.
  bool operator==(const Attributes& other) const;
};

struct Node {
  Primitive primitive;
  std::vector<NodeId> operands;
  Type type;
  Attributes attributes;
  int source = 0;  // Index into Graph::sources.
};

struct Input {
  NodeId node;
  Shape strides;        // In elements, from the address that the caller passes. Any values will do.
  bool frozen = false;  // A weight: what depends on such inputs alone may be computed once.
};

struct Output {
  NodeId node;
  Shape strides;  // Must not make two elements share an address.
};

// The new contents of an input, written over it. No other input may overlap that one.
struct Update {
  int input;
  NodeId node;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Update> updates;
  std::vector<NodeId> checks;  // Computed for their faults alone.
  int parameter_count = 0;     // How many numbers a run passes for Size::parameter.

  // Where nodes came from, such as "aten.embedding.default at model.py:12".
  std::vector<std::string> sources = {""};
  int current_source = 0;

  // Verifies the node and stamps it with the current source.
  NodeId add(Node node);
  void set_source(std::string source);
  // The nodes of outputs, updates and checks.
  std::vector<NodeId> roots() const;
};

// Equality and hash of what a node computes, whatever its source.
bool same_computation(const Node& a, const Node& b);
std::uint64_t hash_computation(const Node& node);

std::string to_string(const Type& type);

}  // namespace firesteel
