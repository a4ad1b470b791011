// Routines and control steps take whole tensors, and give them in row-major order.
#include <utility>

#include "passes/layout/planner.h"

namespace firesteel::loop {

Placement LayoutPlanner::in_memory(NodeId id, bool in_row_major_order) {
  const Type& type = node(id).type;
  const auto [index, term] = probe(id);
  if (term->is_direct_load() && plan_.buffers[term->id].dtype == type.dtype) {
    const Placement dense{term->id, contiguous_strides(type.shape), 0};
    const Size start = term->offset() - dense.offset_at(index);
    if (!has_counters(start)) return {dense.buffer, dense.strides, start};
    if (!in_row_major_order) return strided(id);
  }
  return copy_in_order(id,
                       in_row_major_order ? row_major(type.rank()) : natural_order(term, index));
}

void LayoutPlanner::place_opaque(NodeId id) {
  const Node& own = node(id);
  const auto* const loop = std::get_if<LoopAttributes>(&own.attributes);
  const std::size_t carried = loop != nullptr ? loop->body->updates.size() : 0;
  const bool takes_strides = !subgraphs_in(own.attributes).empty();
  LayoutPlan::Compute step{id};
  for (const NodeId operand : own.operands) {
    if (step.operands.size() >= carried) {
      step.operands.emplace_back(in_memory(operand, !takes_strides));
      continue;
    }
    // The body changes this copy in place.
    place_tables_in(operand);
    step.operands.emplace_back(
        step.results.emplace_back(copy_in_order(operand, row_major(node(operand).type.rank()))));
  }
  for (const Type& type : std::span(own.results).subspan(carried))
    step.results.push_back(allocate(type, row_major(type.rank())));
  results_[id] = step.results;
  plan_.steps.emplace_back(std::move(step));
}

}  // namespace firesteel::loop
