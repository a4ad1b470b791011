#include "passes/layout/choose_layouts.h"

#include <algorithm>
#include <utility>

#include "passes/layout/planner.h"

namespace firesteel::loop {
namespace {

// The number of elements, if these strides leave no gaps between them. Else 0.
Size dense_elements(const Shape& shape, const Shape& strides) {
  Axes order = row_major(static_cast<int>(shape.size()));
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  std::ranges::stable_sort(order, {}, [&](int axis) { return strides[axis].hint(); });
  Size covered = 1;
  for (const int axis : order) {
    if (strides[axis] != covered) return 0;
    covered = covered * shape[axis];
  }
  return covered;
}

// The strides with which `term` reads memory, if it is a load that has any.
std::optional<Placement> as_placement(const Term& term, const Shape& index) {
  if (!term.is_direct_load()) return std::nullopt;
  Placement found{term.id, {}, term.offset()};
  for (const Size& counter : index) {
    const auto stride = counter == 0 ? Size(0) : stride_along(term.offset(), counter);
    found.strides.push_back(stride && !has_counters(*stride) ? *stride : 0);
    found.offset = found.offset - found.strides.back() * counter;
  }
  return has_counters(found.offset) ? std::nullopt : std::optional(found);
}

}  // namespace

LayoutPlanner::LayoutPlanner(const Graph& graph, const CostModel& costs)
    : graph_(graph),
      costs_(costs),
      storage_(choose_storage(graph, costs)),
      values_(graph, plan_.buffers, std::bind_front(&LayoutPlanner::place_table, this)) {
  for (const Node& own : graph.nodes) {
    inlines_gather_.push_back(own.primitive == Primitive::Gather ||
                              std::ranges::any_of(own.operands, [&](NodeId id) {
                                return !storage_.stored[id] && inlines_gather_[id];
                              }));
  }
  for (const Input& input : graph.inputs) {
    const Type& type = node(input.node).type;
    const int position = static_cast<int>(plan_.buffers.size());
    plan_.buffers.push_back(
        {Buffer::Kind::Input, type.dtype, dense_elements(type.shape, input.strides), position});
    bind(input.node, {position, input.strides, 0});
  }
}

LayoutPlan LayoutPlanner::run() && {
  std::vector<std::vector<int>> outputs_of(graph_.nodes.size());
  for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
    outputs_of[graph_.outputs[i].node].push_back(i);
  }
  std::vector<bool> checked(graph_.nodes.size());
  for (const NodeId id : graph_.checks) checked[id] = true;

  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    place_if_stored(id);
    // A stored value is read, so that the kernel that may fault stays.
    if (checked[id] && node(id).primitive != Primitive::Input &&
        node(id).primitive < Primitive::Routine && probe(id).term->kind != Term::Kind::Constant) {
      plan_.steps.emplace_back(LayoutPlan::Check{id});
    }
    for (const int position : outputs_of[id]) place_output(position);
  }
  place_updates();
  return std::move(plan_);
}

std::vector<Shape> LayoutPlanner::natural_output_strides() && {
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) place_if_stored(id);
  std::vector<Shape> strides;
  for (const Output& output : graph_.outputs) {
    strides.push_back(
        strides_in_order(node(output.node).type.shape, probe(output.node).natural_order()));
  }
  return strides;
}

// This also places the tables of the gathers in it, which must come before the step that reads it.
LayoutPlanner::Probe LayoutPlanner::probe(NodeId id, std::optional<int> innermost) {
  Kernel counters;
  Shape index = new_index(counters, node(id).type.shape);
  TermRef term = values_.read(id, index, innermost);
  return {std::move(index), std::move(term)};
}

void LayoutPlanner::place_tables_in(NodeId id) {
  if (inlines_gather_[id] && !values_.placement_of(id)) probe(id);
}

Placement LayoutPlanner::allocate(const Type& type, const Axes& order) {
  plan_.buffers.push_back({Buffer::Kind::Temporary, type.dtype, product(type.shape)});
  return {static_cast<int>(plan_.buffers.size()) - 1, strides_in_order(type.shape, order), 0};
}

void LayoutPlanner::bind(NodeId id, Placement placement) {
  values_.bind(id, placement);
  plan_.steps.emplace_back(LayoutPlan::Bind{id, std::move(placement)});
}

Placement LayoutPlanner::copy_in_order(NodeId id, const Axes& order) {
  Placement placement = allocate(node(id).type, order);
  plan_.steps.emplace_back(LayoutPlan::Copy{id, placement});
  return placement;
}

Placement LayoutPlanner::strided(NodeId id, std::optional<int> fastest, bool is_factor) {
  const auto [index, wide] = probe(id);
  const bool stays_narrow = is_factor && costs_.reads_halves() && is_widened(*wide);
  const TermRef term = stays_narrow ? wide->operands[0] : wide;
  const std::optional<Placement> found = as_placement(*term, index);
  if (found && (!fastest || index[*fastest] == 0 || found->strides[*fastest] == 1)) return *found;
  const std::tuple key(id, fastest, term->dtype);
  if (const auto made = copies_.find(key); made != copies_.end()) return made->second;
  const Placement fresh =
      allocate({term->dtype, node(id).type.shape},
               fastest ? with_fastest(node(id).type.rank(), *fastest) : natural_order(term, index));
  plan_.steps.emplace_back(LayoutPlan::Copy{id, fresh});
  if (!values_.placement_of(id) && !stays_narrow) bind(id, fresh);
  return copies_[key] = fresh;
}

void LayoutPlanner::compute(LayoutPlan::Compute step) {
  plan_.steps.emplace_back(step);
  if (node(step.node).has_several_results()) {
    results_[step.node] = std::move(step.results);
  } else {
    bind(step.node, std::move(step.results[0]));
  }
}

void LayoutPlanner::place_if_stored(NodeId id) {
  const Node& own = node(id);
  const bool is_stored = storage_.stored[id] || own.primitive == Primitive::Literal;
  if (storage_.last_read[id] < 0 || !is_stored) return;
  switch (own.primitive) {
    case Primitive::Literal:
      bind(id, allocate(own.type, row_major(own.type.rank())));
      plan_.buffers.back().kind = Buffer::Kind::Literal;
      plan_.buffers.back().data = own.get<LiteralAttributes>().data;
      break;
    case Primitive::Result:
      bind(id, results_.at(own.operands[0])[own.get<ResultAttributes>().position]);
      break;
    case Primitive::Reduce:
    case Primitive::Scan: {
      const Axes order = probe(own.operands[0]).natural_order();
      compute({.node = id, .results = {allocate(own.type, order)}, .order = order});
      break;
    }
    case Primitive::EstimatedSum:
      for (const NodeId operand : own.operands) place_tables_in(operand);
      compute({id, {allocate(own.type, row_major(own.type.rank()))}});
      break;
    case Primitive::Concatenate: place_concatenation(id); break;
    case Primitive::Scatter: place_scatter(id); break;
    case Primitive::ArgSort: place_sort(id); break;
    case Primitive::MatMul: place_matmul(id); break;
    case Primitive::Convolution: place_convolution(id); break;
    case Primitive::Attention:
    case Primitive::AttentionGradient: place_attention(id); break;
    case Primitive::Routine:
    case Primitive::FindSizes:
    case Primitive::Branch:
    case Primitive::Loop:
    case Primitive::CallOut: place_opaque(id); break;
    case Primitive::Materialize:
      place_tables_in(id);
      bind(id, copy_in_order(id, row_major(own.type.rank())));
      plan_.buffers.back().why_stored = storage_.reasons[id];
      break;
    default:
      if (own.primitive == Primitive::Insert && !is_padding(graph_, own)) {
        place_insertion(id);
      } else {
        bind(id, copy(id));
        plan_.buffers.back().why_stored = storage_.reasons[id];
      }
  }
}

// Each piece is written straight to its place, after fusion often by the kernel that computes it.
void LayoutPlanner::place_concatenation(NodeId id) {
  const Node& own = node(id);
  const int axis = own.get<AxisAttributes>().axis;
  const auto length = [&](NodeId piece) { return node(piece).type.shape[axis]; };
  const NodeId longest = *std::ranges::max_element(
      own.operands, {}, [&](NodeId piece) { return length(piece).hint(); });
  const Placement whole = allocate(own.type, probe(longest).natural_order());
  Placement rest = whole;
  for (const NodeId piece : own.operands) {
    place_tables_in(piece);
    plan_.steps.emplace_back(LayoutPlan::Copy{
        .node = piece, .target = rest, .coverage = Coverage::Piece, .part_of = id});
    rest.offset = rest.offset + length(piece) * rest.strides[axis];
  }
  bind(id, whole);
}

void LayoutPlanner::place_output(int position) {
  const Output& output = graph_.outputs[position];
  const Type& type = node(output.node).type;
  const Buffer wanted{Buffer::Kind::Output, type.dtype, dense_elements(type.shape, output.strides),
                      position};
  std::optional<int> contiguous;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (output.strides[axis] == 1 && type.shape[axis] != 1) contiguous = axis;
  }
  const auto [index, value] = probe(output.node, contiguous);
  const Placement placement{static_cast<int>(plan_.buffers.size()), output.strides, 0};
  // A temporary that already has the output's layout becomes the output.
  if (value->is_direct_load() && value->offset() == placement.offset_at(index)) {
    Buffer& buffer = plan_.buffers[value->id];
    if (buffer.kind == Buffer::Kind::Temporary && buffer.elements == wanted.elements) {
      buffer = wanted;
      return;
    }
  }
  plan_.buffers.push_back(wanted);
  plan_.steps.emplace_back(LayoutPlan::Copy{.node = output.node,
                                            .target = placement,
                                            .coverage = Coverage::Piece,
                                            .contiguous_axis = contiguous});
}

LayoutPlan choose_layouts(const Graph& graph, const CostModel& costs) {
  return LayoutPlanner(graph, costs).run();
}

std::vector<Shape> natural_output_strides(const Graph& graph, const CostModel& costs) {
  return LayoutPlanner(graph, costs).natural_output_strides();
}

}  // namespace firesteel::loop
