// The rules of matrix products and attention.
#include <algorithm>

#include "passes/autodiff/pull_back.h"
#include "passes/autodiff/rules.h"
#include "passes/rewrite/expand_attention_gradient.h"
#include "support/text.h"

namespace firesteel::autodiff {
namespace {

Value flipped(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

// Whether the matrices of `x` are transposes, like a linear layer's weights.
bool is_flipped(Value x) {
  const Node& node = x.node();
  return node.primitive == Primitive::Permute &&
         node.get<PermuteAttributes>().order[x.rank() - 2] == x.rank() - 1;
}

// [..., depth, columns], with the `folded` leading axes moved into the depth and left as size 1.
Value fold_into_depth(Value x, const Axes& folded) {
  Axes order = axis_range(0, x.rank() - 2);
  std::erase_if(order, [&](int axis) { return std::ranges::count(folded, axis) != 0; });
  order.insert(order.end(), folded.begin(), folded.end());
  order.insert(order.end(), {x.rank() - 2, x.rank() - 1});
  Shape shape = x.shape();
  shape[x.rank() - 2] = shape[x.rank() - 2] * count_along(x, folded);
  for (const int axis : folded) shape[axis] = 1;
  return reshape(permute(x, order), shape);
}

// Adds left^T x right to the gradient of `x`. If `x` repeats its matrices, one longer product takes
// the place of a product for each repeat and their sum.
void add_product(Adjoints& adjoints, Value x, Value left, Value right) {
  if (x.node().primitive == Primitive::Broadcast && !adjoints.is_variable(x)) {
    const Value origin{x.graph, x.node().operands[0]};
    Axes repeated = all_axes(x);
    std::erase_if(repeated, [&](int axis) { return origin.size(axis) != 1 || x.size(axis) == 1; });
    if (!repeated.empty() && repeated.back() < x.rank() - 2) {
      x = origin;
      left = fold_into_depth(left, repeated);
      right = fold_into_depth(right, repeated);
    }
  }
  // A product's rows are contiguous, and so should be those of what was transposed.
  adjoints.add(
      x, is_flipped(x) ? flipped(matmul(flipped(right), left)) : matmul(flipped(left), right));
}

// Differentiates `expansion`, which computes the step's results from its operands.
template <typename Expansion>
void pull_through(const Step& step, std::span<const std::optional<Value>> upstreams,
                  Expansion expansion) {
  std::vector<Value> operands = step.operands;
  std::vector<Value> variables;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (step.wants(i)) operands[i] = variables.emplace_back(as_variable(operands[i]));
  }
  const std::vector<Value> results = expansion(operands, step.get<AttentionAttributes>());
  std::vector<Seed> seeds;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (upstreams[i]) seeds.push_back({results[i], *upstreams[i]});
  }
  const auto gradients = pull_back(seeds, variables);
  auto gradient = gradients.begin();
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (!step.wants(i)) continue;
    if (*gradient) step.add(i, **gradient);
    ++gradient;
  }
}

}  // namespace

void matmul_rule(const Step& step) {
  const Value a = step.operands[0];
  const Value b = step.operands[1];
  if (step.wants(0)) add_product(step.adjoints, a, flipped(step.upstream), flipped(b));
  // Nothing reads a layer's weights after this, so an optimiser may update them in its epilogue.
  if (step.wants(1)) add_product(step.adjoints, b, a, step.upstream);
}

void attention_rule(const Step& step) {
  if (step.get<AttentionAttributes>().blocks)
    fail(ErrorKind::Unsupported, "flex_attention has no gradient");
  if (step.get<AttentionAttributes>().has_bias && step.wants(3)) {
    // The bias's gradient is as large as the scores, so nothing is gained by going in blocks.
    const std::optional upstream = step.upstream;
    return pull_through(step, {&upstream, 1},
                        [](const std::vector<Value>& x, const AttentionAttributes& attributes) {
                          return std::vector{matmul(
                              rewrite::attention_weights(x[0], x[1], x[3], attributes), x[2])};
                        });
  }
  const auto gradients = attention_gradients(step.result, step.upstream);
  for (int i = 0; i < 3; ++i) step.add(i, gradients[i]);
}

void attention_gradient_rule(const Step& step, std::span<const std::optional<Value>> upstreams) {
  pull_through(step, upstreams, rewrite::expand_attention_gradient);
}

}  // namespace firesteel::autodiff
