// The gradient of each node, summed as its users contribute to it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::autodiff {

class Adjoints {
 public:
  // Covers the nodes from the first variable up to `last`.
  Adjoints(std::span<const Value> variables, NodeId last);

  NodeId first() const { return first_; }
  // Whether `x` is a float that varies with a variable. Nothing else takes contributions.
  bool wants(Value x) const { return x.id >= first_ && entries_[x.id - first_].wanted; }
  bool is_variable(Value x) const { return wants(x) && entries_[x.id - first_].is_variable; }

  void add(Value x, Value gradient);
  // For slice(x, starts, steps, gradient.shape()). Steps are positive.
  void add_to_slice(Value x, Value gradient, Shape starts, Shape steps);
  // For gather(x, indices).
  void add_at(Value x, Value gradient, std::vector<Value> indices);

  // The sum, if anything was contributed. Nothing may be added to `x` afterwards.
  std::optional<Value> total(Value x);

  struct Piece {
    Value gradient;
    Shape starts;
    Shape steps;
  };

 private:
  struct Scattered {
    Value gradient;
    std::vector<Value> indices;
  };
  // What covers only a part is kept until the end, when it can go into the dense sum in place.
  struct Entry {
    bool wanted = false;
    bool is_variable = false;
    std::optional<Value> dense;
    std::vector<Piece> pieces;
    std::vector<Scattered> scattered;
  };

  NodeId first_;
  std::vector<Entry> entries_;
};

// Whether a gradient goes on to this operand, if it is a float.
bool passes_gradient(Primitive primitive, int position);
// Zeros in the dtype in which the gradient of `x` is summed.
Value zero_gradient(Value x);

}  // namespace firesteel::autodiff
