// A program as pure values: nodes in topological order, each one primitive.
// Values have no layout. Only inputs and outputs, which live in the caller's memory, have strides.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph/attributes.h"
#include "ir/graph/primitive.h"
#include "ir/size/truth.h"
#include "support/dtype.h"

namespace firesteel {

using NodeId = int;

struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

// A node is a value of its `type`, unless it has several results. Then only Result nodes read it,
// one for each result that is used, and its own `type` is that of a float without axes.
struct Node {
  Primitive primitive;
  std::vector<NodeId> operands;
  Type type;
  Attributes attributes;
  int source = 0;             // Index into Graph::sources.
  std::vector<Type> results;  // If there are several.

  bool has_several_results() const { return !results.empty(); }

  template <typename Kind>
  const Kind& get() const {
    return std::get<Kind>(attributes);
  }
  template <typename Kind>
  Kind& get() {
    return std::get<Kind>(attributes);
  }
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
  int found_count = 0;         // How many it finds, in subgraphs too, for Size::found.
  // What the caller cannot check: those on found sizes, and all of a subgraph's. The plan checks
  // each as soon as its sizes are known.
  std::vector<SizeCondition> conditions;

  // Where nodes came from, such as "aten.embedding.default at model.py:12".
  std::vector<std::string> sources = {""};
  int current_source = 0;

  // Verifies the node and stamps it with the current source.
  NodeId add(Node node);
  void set_source(std::string source);
  // The nodes of outputs, updates and checks.
  std::vector<NodeId> roots() const;
};

// Whether its shape or strides hold a found size, so that the run itself must allocate it.
bool is_sized_by_run(const Graph& graph, const Output& output);

// Equality and hash of what a node computes, whatever its source.
bool same_computation(const Node& a, const Node& b);
std::uint64_t hash_computation(const Node& node);

// Every size in the node's types and attributes.
void for_each_size(const Node& node, const std::function<void(const Size&)>& visit);
void change_sizes(Node& node, const std::function<Size(const Size&)>& change);

// Likewise in all nodes, strides and conditions.
void for_each_size(const Graph& graph, const std::function<void(const Size&)>& visit);
void change_sizes(Graph& graph, const std::function<Size(const Size&)>& change);
// The same graph, in which the found parameters are numbered on from the given ones. Its
// `parameter_count` covers both.
Graph number_found_sizes(Graph graph);

std::string to_string(const Type& type);
// The node's type, or those of its results in parentheses.
std::string types_of(const Node& node);

}  // namespace firesteel
