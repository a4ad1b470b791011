// Attention and its gradient.
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {

void Lowering::lower_attention(const Compute& step) {
  const Node& own = node(step.node);
  if (product(own.type.shape) == 0) return;
  const auto& attributes = own.get<AttentionAttributes>();
  const Shape& queries = node(own.operands[0]).type.shape;
  const Shape& values = node(own.operands[2]).type.shape;
  const int rank = static_cast<int>(queries.size());
  Kernel kernel = new_kernel(step.node);
  const Shape batch = new_index(kernel, {queries.begin(), queries.end() - 2});
  kernel.loops = loops_over(batch, row_major(rank - 2));
  const Loop query = kernel.loops.emplace_back(kernel.new_loop(queries[rank - 2]));
  Attention form{.key = kernel.new_loop(values[rank - 2]),
                 .depth = kernel.new_loop(queries.back()),
                 .width = kernel.new_loop(values.back()),
                 .attributes = attributes};
  const auto at = [&](const Loop& row, const Loop& column) {
    return shaping::joined(batch, {row.counter, column.counter});
  };
  form.queries = read_operand(step, 0, at(query, form.depth));
  form.keys = read_operand(step, 1, at(form.key, form.depth));
  form.values = read_operand(step, 2, at(form.key, form.width));
  if (attributes.has_bias) form.bias = read_operand(step, 3, at(query, form.key));
  if (attributes.has_mask)
    form.mask = read_operand(step, own.operands.size() - 1, at(query, form.key));

  if (own.primitive == Primitive::Attention) {
    form.place = values_.element(step.results[0], at(query, form.width));
  } else {
    form.place = values_.element(step.results[0], at(query, form.depth));
    form.gradient = {read_operand(step, own.operands.size() - 1, at(query, form.width)),
                     values_.element(step.results[1], at(form.key, form.depth)),
                     values_.element(step.results[2], at(form.key, form.width))};
  }
  kernel.form = std::move(form);
  add(std::move(kernel));
}

}  // namespace firesteel::loop
