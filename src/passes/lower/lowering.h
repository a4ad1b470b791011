// The state that the lower*.cpp files share.
#pragma once

#include "backends/cost_model.h"
#include "ir/loop/layout_plan.h"
#include "ir/loop/value_reader.h"

namespace firesteel::loop {

class Lowering {
 public:
  Lowering(const Graph& graph, const LayoutPlan& layouts, const CostModel& costs);
  Program run() &&;

 private:
  using Compute = LayoutPlan::Compute;

  // lower.cpp
  Kernel new_kernel(NodeId id) const;
  void add(Kernel kernel, Coverage coverage = Coverage::Whole);
  void add_map(Kernel kernel, const Shape& index, Store store, Coverage coverage);
  TermRef read_operand(const Compute& step, std::size_t position, const Shape& index);
  void lower_step(const LayoutPlan::Bind& step);
  void lower_step(const LayoutPlan::Copy& step);
  void lower_step(const LayoutPlan::Check& step);
  void lower_step(const Compute& step);
  void lower_scatter(const Compute& step);

  // lower_reductions.cpp
  void lower_reduction(const Compute& step);
  void lower_estimated_sum(const Compute& step);
  void lower_scan(const Compute& step);
  void lower_sort(const Compute& step);

  // lower_products.cpp
  void read_scales(const Compute& step, const Shape& left_index, const Shape& conditions,
                   const Shape& right_index, Product& product);
  void add_product(const Compute& step, Kernel kernel, const Shape& index);
  void lower_matmul(const Compute& step);
  std::optional<Product::Convolution> describe_convolution(const Compute& step);
  void lower_convolution(const Compute& step);

  // lower_control.cpp
  void lower_opaque(const Compute& step);
  void place_conditions();

  // lower_attention.cpp
  void lower_attention(const Compute& step);

  const Node& node(NodeId id) const { return graph_.nodes[id]; }

  const Graph& graph_;
  const LayoutPlan& layouts_;
  const CostModel& costs_;
  Program program_;
  ValueReader values_;
};

}  // namespace firesteel::loop
