#include "passes/rewrite/recognize_attention.h"

#include <cmath>

#include "ir/graph/shaping.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// Fewer scores than this in a head stay in the cache anyway, and fewer queries leave lanes idle.
constexpr std::int64_t kLeastScores = 1024;
constexpr std::int64_t kLeastQueries = 16;
constexpr int kMostBiases = 2;

// A node of the old graph, where its uses are known, and its copy.
struct Cursor {
  NodeId old;
  Value copy;
};

Shape last_two(const Shape& shape) { return {shape.end() - 2, shape.end()}; }

std::optional<double> constant_in(Value x) {
  const Node& node = without_broadcast(x).node();
  if (node.primitive != Primitive::Constant) return std::nullopt;
  return as_double(node.get<ConstantAttributes>().number);
}

class Recognizer {
 public:
  Recognizer(const Graph& graph, const std::vector<int>& uses, Shape batch)
      : old_(graph), uses_(uses), batch_(std::move(batch)) {}

  std::optional<Value> attend(Cursor weights, Value values) {
    weights = below_regrouping(weights);
    if (!is_private(weights, Primitive::Softmax) ||
        weights.copy.node().get<AxisAttributes>().axis != weights.copy.rank() - 1) {
      return std::nullopt;
    }
    const Cursor masked = operand(weights, 0);
    const Cursor biased = take_mask(masked);
    const Cursor product = take_scales(take_bias(biased));
    if (!is_private(product, Primitive::MatMul)) return std::nullopt;

    const int last = values.rank() - 1;
    const Value keys = transpose(regrouped(operand_of(product.copy, 1)), last - 1, last);
    return written_attention(regrouped(operand_of(product.copy, 0)), keys, values, bias_, mask_,
                             scale_);
  }

 private:
  // Whether nothing else needs the value, so that it goes if its reader does.
  bool is_private(const Cursor& at, Primitive primitive) const {
    return uses_[at.old] == 1 && old_.nodes[at.old].primitive == primitive &&
           at.copy.node().primitive == primitive && at.copy.node().type == old_.nodes[at.old].type;
  }

  Cursor operand(const Cursor& at, int position) const {
    return below_regrouping({old_.nodes[at.old].operands[position], operand_of(at.copy, position)});
  }

  // Reshapes that only split or join the leading axes change nothing about a head.
  Cursor below_regrouping(const Cursor& at) const {
    if (!is_private(at, Primitive::Reshape)) return at;
    const Shape before = operand_of(at.copy, 0).shape();
    return before.size() >= 2 && last_two(before) == last_two(at.copy.shape()) ? operand(at, 0)
                                                                               : at;
  }

  // With the result's leading axes. What a broadcast repeats stays unrepeated where it can.
  Value regrouped(Value x) const {
    if (shaping::sub_shape(x.shape(), 0, x.rank() - 2) == batch_) return x;
    return reshape(x, shaping::joined(batch_, last_two(x.shape())));
  }
  Value compact(Value x) const { return without_broadcast(regrouped(x)); }

  Cursor take_mask(const Cursor& at) {
    if (!is_private(at, Primitive::Select)) return at;
    for (const int side : {1, 2}) {
      const std::optional<double> filler = constant_in(operand_of(at.copy, side));
      if (!filler) continue;
      const Value condition = compact(operand_of(at.copy, 0));
      mask_ = ScoreMask{side == 1 ? condition : ~condition, *filler};
      return operand(at, 3 - side);
    }
    return at;
  }

  Cursor take_bias(const Cursor& at, int depth = 0) {
    if (!is_private(at, Primitive::Add)) return at;
    for (const int side : {0, 1}) {
      // Windows add a mask to the scores that already have a bias.
      Recognizer below(*this);
      const Cursor scores = depth < kMostBiases - 1 ? below.take_bias(operand(at, side), depth + 1)
                                                    : operand(at, side);
      if (!is_private(below.take_scales(scores), Primitive::MatMul)) continue;
      const Value own = compact(operand_of(at.copy, 1 - side));
      bias_ = below.bias_ ? *below.bias_ + own : own;
      return scores;
    }
    return at;
  }

  Cursor take_scales(const Cursor& at) {
    const bool divides = is_private(at, Primitive::Divide);
    if (!divides && !is_private(at, Primitive::Multiply)) return at;
    for (int side = divides ? 1 : 0; side < 2; ++side) {
      const std::optional<double> number = constant_in(operand_of(at.copy, side));
      if (!number || !std::isnormal(*number)) continue;
      scale_ = divides ? scale_ / *number : scale_ * *number;
      return take_scales(operand(at, 1 - side));
    }
    return at;
  }

  const Graph& old_;
  const std::vector<int>& uses_;
  Shape batch_;
  double scale_ = 1;
  std::optional<Value> bias_;
  std::optional<ScoreMask> mask_;
};

bool is_worth_it(const Shape& weights) {
  const Shape head = last_two(weights);
  return head[0].hint() >= kLeastQueries && product(head).hint() >= kLeastScores &&
         provably_less(0, head[1]);
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  return rebuild(graph,
                 [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
                   const Node& node = graph.nodes[id];
                   if (node.primitive != Primitive::MatMul || !is_worth_it(operands[0].shape()))
                     return {};
                   Recognizer recognizer(
                       graph, uses, shaping::sub_shape(node.type.shape, 0, node.type.rank() - 2));
                   return recognizer.attend({node.operands[0], operands[0]}, operands[1]);
                 });
}

}  // namespace firesteel::rewrite
