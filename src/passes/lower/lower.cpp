#include "passes/lower/lower.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/loop/lineage.h"
#include "passes/lower/lowering.h"
#include "support/text.h"

namespace firesteel::loop {

Lowering::Lowering(const Graph& graph, const LayoutPlan& layouts, const CostModel& costs)
    : graph_(graph),
      layouts_(layouts),
      costs_(costs),
      program_{.buffers = layouts.buffers,
               .parameter_count = graph.parameter_count,
               .sources = graph.sources},
      values_(graph, program_.buffers, [&layouts](NodeId gather, std::optional<int> axis) {
        return layouts.tables.at({gather, axis});
      }) {}

Program Lowering::run() && {
  program_.kernels.reserve(layouts_.steps.size());
  for (const LayoutPlan::Step& step : layouts_.steps) {
    std::visit([this](const auto& own) { this->lower_step(own); }, step);
  }
  place_conditions();
  program_.faults = values_.take_faults();
  return std::move(program_);
}

// Its lineage is the node and all that is inlined into it.
Kernel Lowering::new_kernel(NodeId id) const {
  std::set<int> operators;
  std::set<int> views;
  for (std::set<NodeId, std::greater<>> pending = {id}; !pending.empty();) {
    const NodeId next = pending.extract(pending.begin()).value();
    const Node& own = node(next);
    const Family family = facts(own.primitive).family;
    const bool is_placed = values_.placement_of(next).has_value();
    if (own.source != 0 && (family != Family::Source || (next == id && !is_placed))) {
      (family == Family::View || is_placed ? views : operators).insert(own.source);
    }
    if (is_placed) continue;
    for (const NodeId operand : own.operands) {
      if (!values_.placement_of(operand)) pending.insert(operand);
    }
  }
  return {.lineage = {
              node(id).source, {operators.begin(), operators.end()}, {views.begin(), views.end()}}};
}

void Lowering::add(Kernel kernel, Coverage coverage) {
  if (iterations(kernel.loops) == 0) return;
  kernel.coverage = coverage;
  program_.kernels.push_back(std::move(kernel));
}

void Lowering::add_map(Kernel kernel, const Shape& index, Store store, Coverage coverage) {
  kernel.loops = loops_over(index, natural_order(store.place ? store.place : store.value, index));
  kernel.passes = {{{}, {std::move(store)}}};
  add(std::move(kernel), coverage);
}

TermRef Lowering::read_operand(const Compute& step, std::size_t position, const Shape& index) {
  return values_.read_from(step.operand(position), node(step.node).operands[position], index);
}

void Lowering::lower_step(const LayoutPlan::Bind& step) { values_.bind(step.node, step.placement); }

void Lowering::lower_step(const LayoutPlan::Copy& step) {
  Kernel kernel = new_kernel(step.node);
  if (step.part_of) add_lineage(kernel.lineage, {.operators = {node(*step.part_of).source}});
  const Shape index = new_index(kernel, node(step.node).type.shape);
  const TermRef value = step.source ? values_.element(*step.source, index)
                                    : values_.read(step.node, index, step.contiguous_axis);
  const TermRef place = values_.element(step.target, index);
  add_map(std::move(kernel), index, {place, cast_term(place->dtype, value)}, step.coverage);
}

void Lowering::lower_step(const LayoutPlan::Check& step) {
  Kernel kernel = new_kernel(step.node);
  const Shape index = new_index(kernel, node(step.node).type.shape);
  add_map(std::move(kernel), index, {nullptr, values_.read(step.node, index)}, Coverage::Piece);
}

void Lowering::lower_step(const Compute& step) {
  const Primitive primitive = node(step.node).primitive;
  switch (primitive) {
    case Primitive::Scatter: lower_scatter(step); break;
    case Primitive::Reduce: lower_reduction(step); break;
    case Primitive::EstimatedSum: lower_estimated_sum(step); break;
    case Primitive::Scan: lower_scan(step); break;
    case Primitive::ArgSort: lower_sort(step); break;
    case Primitive::MatMul: lower_matmul(step); break;
    case Primitive::Convolution: lower_convolution(step); break;
    case Primitive::Attention:
    case Primitive::AttentionGradient: lower_attention(step); break;
    case Primitive::Routine:
    case Primitive::FindSizes:
    case Primitive::Branch:
    case Primitive::Loop:
    case Primitive::CallOut: lower_opaque(step); break;
    default: fail(ErrorKind::Internal, "{} has no kernel of its own", facts(primitive).name);
  }
}

// Its result's place already holds the base.
void Lowering::lower_scatter(const Compute& step) {
  const Node& own = node(step.node);
  Kernel kernel = new_kernel(step.node);
  const Shape index = new_index(kernel, node(own.operands[1]).type.shape);
  std::vector<std::optional<Size>> positions;
  for (const NodeId operand : std::span(own.operands).subspan(2)) {
    positions.push_back(as_size(*values_.read(operand, index)));
  }
  // Iterations that differ in a counter which is itself an index never meet.
  Axes independent;
  Axes ordered;
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    (std::ranges::count(positions, std::optional(index[axis])) != 0 ? independent : ordered)
        .push_back(axis);
  }
  kernel.loops = loops_over(index, independent);
  kernel.passes = {
      {loops_over(index, ordered), {values_.read_update(own, step.results[0], index)}}};
  add(std::move(kernel), Coverage::Overwrite);
}

Program lower(const Graph& graph, const LayoutPlan& layouts, const CostModel& costs) {
  return Lowering(graph, layouts, costs).run();
}

}  // namespace firesteel::loop
