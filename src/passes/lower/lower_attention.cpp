// Attention and its gradient.
#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/lower/few_queries.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {

using shaping::joined;

// A stored bias that is contiguous along neither queries nor keys, like a table of relative
// positions with the heads side by side, is laid out anew, once for all its readers.
TermRef Lowering::read_bias(NodeId id, const Shape& index) {
  if (const Node& own = node(id); own.primitive == Primitive::Broadcast) {
    const NodeId operand = own.operands[0];
    return read_bias(operand, index_through_view(own, node(operand).type.shape, index));
  }
  TermRef term = read(id, index);
  const int queries = static_cast<int>(index.size()) - 2;
  const auto jumps = [&](const Size& counter) {
    return counter != 0 && typical_step(*term, counter) > 1;
  };
  if (!term->is_direct_load() || !jumps(index[queries]) || !jumps(index.back())) return term;
  return element(strided(id, queries), index);
}

// Heads may share memory in any pattern, so long as each head's matrix has strides.
TermRef Lowering::read_heads(NodeId id, const Shape& index) {
  TermRef term = read(id, index);
  const auto is_linear = [&](const Size& counter) {
    const auto stride = stride_along(term->offset(), counter);
    return stride && !has_counters(*stride);
  };
  if (term->is_direct_load() && std::ranges::all_of(std::span(index).last(2), is_linear))
    return term;
  return element(strided(id), index);
}

void Lowering::store_attention(NodeId id) {
  const Node& own = node(id);
  const auto& attributes = own.get<AttentionAttributes>();
  const Shape& queries = node(own.operands[0]).type.shape;
  const Shape& values = node(own.operands[2]).type.shape;
  const int rank = static_cast<int>(queries.size());
  Kernel kernel = new_kernel(id);
  const Shape batch = new_index(kernel, {queries.begin(), queries.end() - 2});
  kernel.loops = loops_over(batch, row_major(rank - 2));
  const Loop query = kernel.loops.emplace_back(kernel.new_loop(queries[rank - 2]));
  Attention form{.key = kernel.new_loop(values[rank - 2]),
                 .depth = kernel.new_loop(queries.back()),
                 .width = kernel.new_loop(values.back()),
                 .attributes = attributes};
  const auto at = [&](const Loop& row, const Loop& column) {
    return joined(batch, {row.counter, column.counter});
  };
  form.queries = read_weights(own.operands[0], at(query, form.depth));
  const bool streams = own.primitive == Primitive::Attention && has_few_queries(query.extent);
  const auto heads = [&](NodeId operand, const Loop& column) {
    const Shape index = at(form.key, column);
    return streams ? read(operand, index) : read_heads(operand, index);
  };
  form.keys = heads(own.operands[1], form.depth);
  form.values = heads(own.operands[2], form.width);
  if (attributes.has_bias) form.bias = read_bias(own.operands[3], at(query, form.key));
  if (attributes.has_mask) form.mask = read_bias(own.operands.back(), at(query, form.key));

  if (own.primitive == Primitive::Attention) {
    // Heads are usually merged next, which is free if they lie side by side for each query.
    Axes order = row_major(rank);
    if (rank >= 4) std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
    const Placement placement = allocate(own.type, order);
    placements_[id] = placement;
    form.place = element(placement, at(query, form.width));
  } else {
    const TermRef upstream = read_weights(own.operands.back(), at(query, form.width));
    std::vector<Placement>& results = results_[id];
    for (const Type& type : own.results) results.push_back(allocate(type, row_major(rank)));
    form.place = element(results[0], at(query, form.depth));
    form.gradient = {upstream, element(results[1], at(form.key, form.depth)),
                     element(results[2], at(form.key, form.width))};
  }
  kernel.form = std::move(form);
  if (product(own.type.shape) != 0) fuser_.add(std::move(kernel), Coverage::Whole);
}

}  // namespace firesteel::loop
