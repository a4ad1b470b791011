// Attention and its gradient.
#include <limits>
#include <utility>

#include "ir/graph/block_attention.h"
#include "ir/graph/shaping.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {
namespace {

struct Formulas {
  TermRef score;
  TermRef is_visible;
};

// Their terms at one position of the scores. The faults are added to those of `outer`.
Formulas read_formulas(const Node& attention, const LayoutPlan::Compute& step, const Shape& index,
                       std::vector<Buffer> buffers, ValueReader& outer) {
  Graph graph = *blocks_in(attention.attributes)->formulas;
  const auto input_node = [&](std::size_t position) { return graph.inputs[position].node; };
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    graph.nodes[input_node(1 + axis)] = {
        Primitive::SizeValue, {}, {DType::Int64, {}}, SizeValueAttributes{index[axis]}};
  }
  // The score is first read as the one element of a further buffer.
  const int score = static_cast<int>(buffers.size());
  buffers.push_back({Buffer::Kind::Row, attention.type.dtype, 1});
  ValueReader reader(graph, buffers, [&](NodeId gather, std::optional<int> /*followed_axis*/) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): each table is a captured operand.
    return reader.placement_of(graph.nodes[gather].operands[0]).value();
  });
  reader.bind(input_node(0), {score, {}, 0});
  for (std::size_t i = kFirstCapturedOperand; i < attention.operands.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): each has been placed.
    reader.bind(input_node(1 + index.size() + i - kFirstCapturedOperand), *step.operands[i]);
  }
  const Formulas own{reader.read(graph.outputs[kNewScore].node, {}),
                     reader.read(graph.outputs[kIsVisible].node, {})};

  std::vector<int> faults;
  for (const auto& [kind, message] : reader.take_faults())
    faults.push_back(outer.add_fault(attention, kind, message));
  TermRewrite adopt(nullptr, [&](const TermRef& term) {
    if (term->is(Primitive::Check))
      return apply_term(Primitive::Check, term->dtype, term->operands, faults[term->id]);
    const bool is_score = term->kind == Term::Kind::Load && term->id == score;
    return is_score ? result_term(term->dtype, 0, true) : term;
  });
  return {adopt(own.score), adopt(own.is_visible)};
}

TermRef is_hidden(const TermRef& kind, const TermRef& is_visible) {
  const auto logic = [](Primitive primitive, std::vector<TermRef> operands) {
    return apply_term(primitive, DType::Bool, std::move(operands));
  };
  const auto is = [&](BlockKind wanted) {
    return logic(Primitive::Equal,
                 {kind, constant_term(kind->dtype, static_cast<std::int64_t>(wanted))});
  };
  const TermRef is_passed = logic(Primitive::And, {is(BlockKind::Partial), is_visible});
  return logic(Primitive::Not, {logic(Primitive::Or, {is(BlockKind::Full), is_passed})});
}

}  // namespace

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
  if (const auto& blocks = attributes.blocks) {
    const auto [score, is_visible] =
        read_formulas(own, step, at(query, form.key), program_.buffers, values_);
    const Shape block = {query.counter / blocks->queries, form.key.counter / blocks->keys};
    form.blocks = {.queries = blocks->queries,
                   .keys = blocks->keys,
                   .kind = read_operand(step, kKindsOperand, shaping::joined(batch, block)),
                   .score = score->kind == Term::Kind::Result ? nullptr : score};
    if (blocks->gives_log_total) {
      form.blocks->log_total_place = values_.element(
          step.results[0], shaping::joined(batch, {query.counter, form.width.extent}));
    }
    form.mask = is_hidden(form.blocks->kind, is_visible);
    form.attributes.has_mask = true;
    form.attributes.filler = -std::numeric_limits<double>::infinity();
    form.attributes.blocks.reset();
  }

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
