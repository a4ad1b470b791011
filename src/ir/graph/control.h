// Builds the nodes that are more than a formula, and defines what they mean: routines, sizes from
// data, branches, loops and calls out.
//
// The nodes of a branch or a loop are added to the graph like any others, while a Region is open.
// They are then copied into a subgraph, whose inputs are the values from outside that they read.
// What is left behind is dead.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel {

// A function of src/routines, which support/routine_call.h says how to write.
std::vector<Value> routine(Graph& graph, RoutineAttributes attributes,
                           std::span<const Value> operands, std::vector<Type> results);

// A function of whoever runs the plan. It is called on that thread, in the graph's order. With
// `has_effects` it is called even if no result is needed.
std::vector<Value> call_out(Graph& graph, CallOutAttributes attributes,
                            std::span<const Value> operands, std::vector<Type> results,
                            bool has_effects);

// The elements of `numbers`, which are integers and a constant number of them, as sizes. Nodes that
// use one must come later. One that is outside `range` is a Runtime fault.
Shape find_sizes(Value numbers, Range range, std::int64_t hint);
inline Size find_size(Value number, Range range, std::int64_t hint) {
  return find_sizes(number, range, hint).at(0);
}

// The nodes, checks and conditions that a graph gets until `close`.
class Region {
 public:
  explicit Region(Graph& graph);

  // Takes the checks and conditions out of the graph.
  void close();
  // A value that a loop carries into this round.
  Value carry(Type type);

  NodeId first_node() const { return first_node_; }
  // Whether the size depends on one that is found inside, and so means nothing outside.
  bool finds(const Size& size) const;

  // `operands` gets what the inputs stand for, after the carried ones.
  Graph outline(std::span<const Value> outputs, std::span<const Value> next_carried,
                std::vector<Value>& operands) const;

 private:
  bool owns(NodeId id) const;

  Graph* graph_;
  NodeId first_node_;
  NodeId end_node_ = 0;
  int first_found_;
  int end_found_ = 0;
  std::size_t first_check_;
  std::size_t first_condition_;
  std::vector<NodeId> carried_;
  std::vector<NodeId> checks_;
  std::vector<SizeCondition> conditions_;
};

struct Arm {
  Region region;  // Closed.
  std::vector<Value> results;
};

// The results of the arm that `predicate`, a bool without axes, chooses. The other does not run.
// Two results need one dtype and rank. Where their sizes differ, the size is a found one.
std::vector<Value> branch(Value predicate, const Arm& if_true, const Arm& if_false);
using ArmBody = std::function<std::vector<Value>()>;
std::vector<Value> branch(Value predicate, const ArmBody& if_true, const ArmBody& if_false);

// Gives the next carried values, which keep their types, and after them any that are to be stacked.
using LoopBody =
    std::function<std::vector<Value>(const Size& round, std::span<const Value> carried)>;

// Runs `count` rounds. Gives the last carried values, and then the others of all rounds along a new
// first axis.
std::vector<Value> repeat(Graph& graph, const Size& count, std::span<const Value> initial,
                          const LoopBody& body);
// Runs while the first carried value, a bool without axes, is true. Nothing can be stacked.
std::vector<Value> repeat_while(std::span<const Value> initial, const LoopBody& body);

// Adds the nodes that `inner` needs to `graph`, with its checks and conditions. Gives its updates
// and then its outputs. An input that it does not read needs no operand.
std::vector<Value> inline_graph(Graph& graph, const Graph& inner, std::span<const Value> operands);

}  // namespace firesteel
