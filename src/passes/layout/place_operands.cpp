// Gathers, products, attention and sorts, which read their operands from memory. Those that cannot
// be read where they lie, or not well, are copied, once for all their readers.
#include <algorithm>
#include <set>
#include <utility>

#include "ir/graph/block_attention.h"
#include "ir/graph/quantized_weights.h"
#include "passes/layout/planner.h"

namespace firesteel::loop {

Placement LayoutPlanner::place_table(NodeId gather, std::optional<int> followed_axis) {
  const std::pair key(gather, followed_axis);
  if (const auto found = plan_.tables.find(key); found != plan_.tables.end()) return found->second;
  const NodeId table = node(gather).operands[0];
  const bool is_wanted =
      followed_axis && costs_.wants_contiguous_table(product(node(table).type.shape),
                                                     product(node(gather).type.shape));
  return plan_.tables[key] = strided(table, is_wanted ? followed_axis : std::nullopt);
}

// Its term is then a direct load, or a cast of one.
bool LayoutPlanner::is_view_of_memory(NodeId id) const {
  for (int casts = 0; !values_.placement_of(id); id = node(id).operands[0]) {
    const Primitive primitive = node(id).primitive;
    if (primitive == Primitive::Cast ? ++casts > 1 : facts(primitive).family != Family::View)
      return false;
  }
  return true;
}

// Any view of memory will do, so a packed weight stays packed, and a 16-bit one stays narrow.
std::optional<Placement> LayoutPlanner::place_weights(NodeId id) {
  return is_view_of_memory(id) ? std::nullopt : std::optional(strided(id, {}, true));
}

// Heads may share memory in any pattern, so long as each head's matrix has strides.
std::optional<Placement> LayoutPlanner::place_heads(NodeId id) {
  const Shape& shape = node(id).type.shape;
  Kernel counters;
  Shape index = new_index(counters, {shape.begin(), shape.end() - 2});
  for (const Size& size : std::span(shape).last(2))
    index.push_back(counters.new_loop(size).counter);
  TermRef term = values_.read(id, index);
  if (costs_.reads_halves() && is_widened(*term)) term = term->operands[0];
  const auto is_linear = [&](const Size& counter) {
    const auto stride = stride_along(term->offset(), counter);
    return stride && !has_counters(*stride);
  };
  if (term->is_direct_load() && std::ranges::all_of(std::span(index).last(2), is_linear)) return {};
  return strided(id, {}, true);
}

std::optional<Placement> LayoutPlanner::place_bias(NodeId id) {
  const Node& own = node(id);
  if (own.primitive == Primitive::Broadcast) {
    std::optional<Placement> below = place_bias(own.operands[0]);
    for (int axis = 0; below && axis < own.type.rank(); ++axis) {
      if (node(own.operands[0]).type.shape[axis] == 1) below->strides[axis] = 0;
    }
    return below;
  }
  const Probe bias = probe(id);
  if (!bias.term->is_direct_load()) return std::nullopt;
  const int queries = own.type.rank() - 2;
  const auto step = [&](int axis) {
    return bias.index[axis] == 0 ? 0 : typical_step(*bias.term, bias.index[axis]);
  };
  if (!costs_.wants_contiguous_bias(step(queries), step(queries + 1))) return std::nullopt;
  return strided(id, queries);
}

Placement LayoutPlanner::allocate_result(const Node& node, const Type& type) {
  return allocate(type, costs_.order_of_results(node.primitive, type.rank()));
}

void LayoutPlanner::finish_product(LayoutPlan::Compute step) {
  const Node& own = node(step.node);
  const ProductFormat format = format_in(own.attributes);
  for (int i = 2; i < format.operand_count(); ++i) {
    const NodeId scales = own.operands[i];
    step.operands.push_back(format.side_of(i) == 0 ? strided(scales) : place_weights(scales));
  }
  step.results = {allocate_result(own, own.type)};
  compute(std::move(step));
}

// One instruction of a narrow product takes neighbours in the left operand's rows.
void LayoutPlanner::place_matmul(NodeId id) {
  const Node& own = node(id);
  const bool wants_rows =
      format_in(own.attributes).is_narrow() || costs_.wants_contiguous_rows(own.type.shape.back());
  const Placement left = strided(
      own.operands[0], wants_rows ? std::optional(own.type.rank() - 1) : std::nullopt, true);
  std::optional<Placement> right;
  if (const auto bytes = quantized_weights_of(graph_, own); bytes && is_view_of_memory(*bytes)) {
    place_tables_in(own.operands[1]);
  } else {
    right = place_weights(own.operands[1]);
  }
  finish_product({.node = id, .operands = {left, right}});
}

// The sum follows the weights through memory, but a narrow one can only run along the channels.
bool LayoutPlanner::sums_along_taps(const Node& convolution,
                                    const std::optional<Placement>& weights) {
  const Shape& filters = node(convolution.operands[1]).type.shape;
  std::size_t last_tap = filters.size() - 1;
  while (last_tap > 1 && filters[last_tap] == 1) --last_tap;
  if (last_tap == 1 || is_depthwise(graph_, convolution) ||
      format_in(convolution.attributes).is_narrow())
    return false;
  if (filters[1] == 1) return true;
  Kernel counters;
  const Shape index = new_index(counters, filters);
  const TermRef weight = values_.read_from(weights, convolution.operands[1], index);
  const Term& stored = weight->is_direct_load() ? *weight : *weight->operands[0];
  return typical_step(stored, index[1]) > typical_step(stored, index[last_tap]);
}

// The image is laid out to match the order of the sum.
void LayoutPlanner::place_convolution(NodeId id) {
  const Node& own = node(id);
  const int rank = own.type.rank();
  const Size& channels = node(own.operands[1]).type.shape[1];
  const std::optional<Placement> weights = place_weights(own.operands[1]);
  const bool along_taps = sums_along_taps(own, weights);
  std::optional<int> fastest;
  const std::int64_t groups = own.get<ConvolutionAttributes>().groups;
  const bool has_groups_in_lanes =
      is_depthwise(graph_, own) ||
      (groups > 1 && costs_.takes_groups_side_by_side(channels, own.type.shape[1] / groups));
  if (format_in(own.attributes).is_narrow() ||
      costs_.wants_contiguous_channels(channels, has_groups_in_lanes)) {
    fastest = 1;
  }
  // A kernel that does without panels gathers its tiles from any strides.
  if (along_taps) fastest = costs_.wants_panels() ? std::optional(rank - 1) : std::nullopt;
  const Placement image = strided(own.operands[0], fastest, true);
  finish_product({.node = id,
                  .operands = {image, weights},
                  .order = along_taps ? row_major(rank) : with_fastest(rank, 1)});
}

void LayoutPlanner::place_attention(NodeId id) {
  const Node& own = node(id);
  const bool is_gradient = own.primitive == Primitive::AttentionGradient;
  const Shape& queries = node(own.operands[0]).type.shape;
  LayoutPlan::Compute step{id};
  step.operands.resize(own.operands.size());
  step.operands[0] = place_weights(own.operands[0]);
  for (const int position : {1, 2}) {
    if (is_gradient || costs_.wants_strided_heads(queries[queries.size() - 2])) {
      step.operands[position] = place_heads(own.operands[position]);
    } else {
      place_tables_in(own.operands[position]);
    }
  }
  const auto& attributes = own.get<AttentionAttributes>();
  if (attributes.has_bias) step.operands[3] = place_bias(own.operands[3]);
  if (attributes.has_mask) step.operands.back() = place_bias(own.operands.back());
  for (std::size_t i = kKindsOperand; attributes.blocks && i < own.operands.size(); ++i)
    step.operands[i] = strided(own.operands[i]);
  if (is_gradient) step.operands.back() = place_weights(own.operands.back());
  std::vector<Type> types = is_gradient ? own.results : std::vector{own.type};
  for (NodeId result = id; costs_.reads_halves() && result < std::ssize(graph_.nodes); ++result) {
    const auto* const part = std::get_if<ResultAttributes>(&node(result).attributes);
    if (is_gradient ? part == nullptr || node(result).operands[0] != id : result != id) continue;
    Type& type = types[is_gradient ? part->position : 0];
    type.dtype = take_over_rounding(result).value_or(type.dtype);
  }
  for (const Type& type : types) step.results.push_back(allocate_result(own, type));
  compute(std::move(step));
}

std::optional<DType> LayoutPlanner::take_over_rounding(NodeId id) {
  std::set<NodeId> views = {id};
  std::vector<NodeId> casts;
  const auto is_view = [&](NodeId other) { return views.contains(other); };
  for (NodeId reader = id + 1; reader < std::ssize(graph_.nodes); ++reader) {
    const Node& own = node(reader);
    if (storage_.last_read[reader] < 0 || std::ranges::none_of(own.operands, is_view)) continue;
    if (facts(own.primitive).family == Family::View && !storage_.stored[reader]) {
      views.insert(reader);
    } else if (own.primitive == Primitive::Cast && is_half(own.type.dtype) &&
               (casts.empty() || own.type.dtype == node(casts[0]).type.dtype)) {
      casts.push_back(reader);
    } else {
      return std::nullopt;
    }
  }
  if (node(id).type.dtype != DType::Float32 || casts.empty() ||
      std::ranges::any_of(graph_.roots(), is_view)) {
    return std::nullopt;
  }
  for (const NodeId cast : casts) storage_.stored[cast] = false;
  return node(casts[0]).type.dtype;
}

// There is room for the positions of all the keys, however few are wanted.
void LayoutPlanner::place_sort(NodeId id) {
  const Node& own = node(id);
  const int axis = own.get<SortAttributes>().axis;
  const Placement keys = strided(own.operands[0], axis);
  const Type positions{DType::Int64, node(own.operands[0]).type.shape};
  compute({id, {allocate(positions, with_fastest(own.type.rank(), axis))}, {keys}});
}

}  // namespace firesteel::loop
