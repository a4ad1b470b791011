#include "passes/bounds/rules.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/graph/shaping.h"
#include "passes/bounds/batched.h"
#include "passes/bounds/formulas.h"
#include "support/text.h"

namespace firesteel::bounds {
namespace {

using namespace shaping;

// How far PyTorch's results may be off, in units in the last place.
constexpr double kArithmeticUlps = 2;
constexpr double kFunctionUlps = 8;

double unit_in_last_place(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    case DType::Float32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

std::optional<Function> function_of(Primitive primitive) {
  switch (primitive) {
    case Primitive::Sqrt: return {{Function::Power, 0.5}};
    case Primitive::Exp: return {{Function::Exp}};
    case Primitive::Expm1: return {{Function::Expm1}};
    case Primitive::Log: return {{Function::Log}};
    case Primitive::Log1p: return {{Function::Log1p}};
    case Primitive::Sin: return {{Function::Sin}};
    case Primitive::Cos: return {{Function::Cos}};
    case Primitive::Atan: return {{Function::Atan}};
    case Primitive::Tanh: return {{Function::Tanh}};
    case Primitive::Erf: return {{Function::Erf}};
    case Primitive::Erfc: return {{Function::Erfc}};
    default: return std::nullopt;
  }
}

Enclosure moved(const Enclosure& x, const std::function<Value(Value)>& move) {
  return map(x, [&](Interval own) { return map(own, move); });
}

Enclosure widened(const Enclosure& x, double error) {
  return error == 0 ? x : map(x, [&](Interval own) { return widen(own, error); });
}

Enclosure stretched(const Enclosure& x, const Enclosure& like) {
  return moved(x, [&](Value end) {
    Shape shape = like.range.low.shape();
    shape[0] = end.size(0);
    return broadcast(end, shape);
  });
}

// Adds each node's enclosure to a copy of the function.
class Bounder {
 public:
  Bounder(const Graph& function, Graph& graph, const Request& request, Interval offsets)
      : function_(function),
        graph_(graph),
        request_(request),
        degree_(std::max(request.degree, 1)),
        region_(offsets),
        pieces_(region_, request.at_kinks),
        varies_(function.nodes.size()) {}

  // The coefficients of the output.
  std::vector<Interval> run(Interval trust_region) {
    const NodeId x = function_.inputs[0].node;
    enclosures_[x] = variable(plain(x), trust_region);
    varies_[x] = true;
    for (NodeId id = 0; id < std::ssize(function_.nodes); ++id) visit(id);
    const Enclosure result = at(function_.outputs[0].node);
    if (request_.degree == 0) return {region_.range(result)};
    std::vector<Interval> coefficients;
    for (int k = 0; k <= degree_; ++k) coefficients.push_back(region_.written_out(result, k));
    return coefficients;
  }

 private:
  Value plain(NodeId id) const { return {&graph_, id}; }

  Enclosure variable(Value centre, Interval trust_region) const {
    const Size count = product(centre.shape());
    const Value identity =
        equal(coordinates(graph_, {count, count}, 0), coordinates(graph_, {count, count}, 1));
    Enclosure x = constant_enclosure(enclose(unsqueeze(centre, 0)), degree_);
    x.coefficients[1] =
        point(reshape(cast(identity, DType::Float64), joined({count}, centre.shape())));
    x.range = map(trust_region, [&](Value end) { return reshape(end, x.range.low.shape()); });
    return x;
  }

  // A float that does not depend on x is enclosed too, for its roundings, if there is a rule.
  void visit(NodeId id) {
    const Node& node = function_.nodes[id];
    if (node.operands.empty()) return;
    varies_[id] = std::ranges::any_of(node.operands, [&](NodeId own) { return varies_[own]; });
    graph_.current_source = node.source;
    unit_ = request_.covers_rounding ? unit_in_last_place(node.type.dtype) : 0;
    note_gaps(id);
    std::optional<Enclosure> result;
    if (is_float(node.type.dtype) && !node.has_several_results()) {
      const std::optional<Formula> formula = find_formula(function_, id);
      result = formula ? bound(*formula) : bound(node);
    } else if (node.type.dtype == DType::Bool && varies_[id]) {
      if (const std::optional<Condition> condition = decide(node)) {
        const bool may_see_nan =
            has_gaps_.contains(id) && is_float(plain(node.operands[0]).dtype());
        result = (may_see_nan ? doubted_if(has_gaps_[id], *condition) : *condition).flips;
      }
    }
    if (result) {
      enclosures_[id] = *result;
    } else if (varies_[id]) {
      refuse(function_, node);
    }
  }

  // Enclosures say nothing of where a value is NaN, yet a comparison gives an answer there too.
  void note_gaps(NodeId id) {
    const Node& node = function_.nodes[id];
    const auto note = [&](Value has_gap) {
      const auto [known, is_new] = has_gaps_.try_emplace(id, has_gap);
      if (!is_new) known->second = known->second | has_gap;
    };
    for (const NodeId operand : node.operands) {
      if (has_gaps_.contains(operand)) note(has_gaps_[operand]);
    }
    if (!varies_[id]) return;
    if (const std::optional<Value> is_safe = keeps_to_domain(node)) {
      note(~reshape(reduce(*is_safe, Primitive::Minimum, all_axes(*is_safe)), {}));
    }
  }

  // A pole counts as outside, since its infinity may turn into NaN.
  std::optional<Value> keeps_to_domain(const Node& node) const {
    const auto range = [&](int position) { return region_.range(at(node.operands[position])); };
    switch (node.primitive) {
      case Primitive::Sqrt: return range(0).low >= 0;
      case Primitive::Log: return range(0).low > 0;
      case Primitive::Log1p: return range(0).low > -1;
      case Primitive::Divide: return magnitude(range(1)).low > 0;
      case Primitive::Power: {
        const double exponent = constant_at(function_, node.operands[1]).value_or(0.5);
        if (exponent != std::trunc(exponent)) return range(0).low > 0;
        return exponent < 0 ? std::optional(magnitude(range(0)).low > 0) : std::nullopt;
      }
      default: return std::nullopt;
    }
  }

  Enclosure at(NodeId id) const {
    if (const auto found = enclosures_.find(id); found != enclosures_.end()) return found->second;
    const Value value = unsqueeze(plain(id), 0);
    if (value.dtype() == DType::Bool) return constant_condition(value, degree_).flips;
    const Enclosure result = constant_enclosure(enclose(value), degree_);
    // The program's 0.1 was rounded to this dtype, and would not be with a wider x.
    const double number = constant_at(function_, id).value_or(0);
    const bool was_rounded = request_.covers_rounding && number != std::trunc(number);
    return widened(result, was_rounded ? unit_in_last_place(value.dtype()) : 0);
  }

  Enclosure number(double value, const Enclosure& like) const {
    return constant_enclosure(point(filled_like(like.range.low, value)), degree_);
  }

  Enclosure rounded(const Enclosure& x) const { return widened(x, kArithmeticUlps * unit_); }

  Enclosure rounded_near_one(const Enclosure& x) const {
    if (unit_ == 0) return x;
    const Value error = filled_like(x.range.low, kFunctionUlps * unit_);
    return x + constant_enclosure({-error, error}, degree_);
  }

  Enclosure apply(Function function, const Enclosure& x) const {
    const Enclosure result = widened(region_.apply(function, x), kFunctionUlps * unit_);
    // PyTorch's vector code takes erf as a difference from 1.
    return function.kind == Function::Erf ? rounded_near_one(result) : result;
  }

  Enclosure multiply(const Enclosure& a, const Enclosure& b) const {
    return rounded(region_.multiply(a, b));
  }

  // Here and below, axes count the leading one.
  Enclosure total(const Enclosure& x, const Axes& axes) const {
    const auto count = static_cast<double>(count_along(x.range.low, axes).constant());
    return map(widened(x, summing_error(count, unit_)), [&](Interval own) {
      return add_up(own, count, [&](Value terms) { return sum(terms, axes); });
    });
  }

  Enclosure mean(const Enclosure& x, const Axes& axes) const {
    const auto count = static_cast<double>(count_along(x.range.low, axes).constant());
    return rounded(map(total(x, axes), [&](Interval own) { return scale(own, 1 / count); }));
  }

  // Any shift gives the same function, so the centre's maximum serves the whole region.
  Enclosure log_sum_exp(const Enclosure& x, const Axes& axes) const {
    const Value largest = reduce(x.coefficients[0].high, Primitive::Maximum, axes);
    const Enclosure shift =
        constant_enclosure(point(where(abs(largest) < kInfinity, largest, 0)), degree_);
    const Enclosure weights = apply({Function::Exp}, rounded(x - stretched(shift, x)));
    return rounded(apply({Function::Log}, total(weights, axes)) + shift);
  }

  Enclosure log_softmax(const Enclosure& x, const Axes& axes) const {
    Enclosure result = rounded(x - stretched(log_sum_exp(x, axes), x));
    result.range.high = minimum(result.range.high, kFunctionUlps * unit_);
    return result;
  }

  Enclosure normalize(const Enclosure& x, const Enclosure& epsilon, const Axes& axes) const {
    const Enclosure centred = rounded(x - stretched(mean(x, axes), x));
    const Enclosure variance = mean(rounded(region_.square(centred)), axes);
    const Enclosure spread = rounded(variance + stretched(epsilon, variance));
    return multiply(centred, stretched(apply({Function::Power, -0.5}, spread), x));
  }

  // At a pole that the region only touches, the sign of a zero says which infinity PyTorch gives.
  Enclosure with_pole_of(NodeId divisor, Enclosure inverse) const {
    if (inverse.is_constant()) return inverse;
    const Interval range = region_.range(at(divisor));
    const Value keeps_sign =
        (range.high < 0) |
        (has_positive_zeros(function_, divisor) ? range.low >= 0 : range.low > 0);
    inverse.range = known_if(keeps_sign, inverse.range);
    inverse.coefficients.back() = known_if(keeps_sign, inverse.coefficients.back());
    return inverse;
  }

  Enclosure power(const Node& node) const {
    const Enclosure base = at(node.operands[0]);
    if (const std::optional<double> exponent = constant_at(function_, node.operands[1]);
        exponent && std::isfinite(*exponent)) {
      const Enclosure result = apply({Function::Power, *exponent}, base);
      return std::fmod(*exponent, 2) == -1 ? with_pole_of(node.operands[0], result) : result;
    }
    // A negative base has powers too, if the exponent happens to be whole.
    const Value is_positive = region_.range(base).low >= 0;
    return map(apply({Function::Exp}, multiply(apply({Function::Log}, base), at(node.operands[1]))),
               [&](Interval own) { return known_if(is_positive, own); });
  }

  Enclosure combine(Primitive combiner, const Enclosure& a, const Enclosure& b) const {
    if (combiner == Primitive::Multiply) return multiply(a, b);
    return combiner == Primitive::Maximum ? pieces_.maximum(a, b) : -pieces_.maximum(-a, -b);
  }

  // Combines the halves of each axis until one element is left.
  std::optional<Enclosure> reduce_in_pairs(Enclosure x, const ReduceAttributes& reduction) const {
    for (const int own_axis : reduction.axes) {
      const int axis = own_axis + 1;
      const auto part = [&](const Enclosure& whole, std::int64_t start, std::int64_t length) {
        return moved(whole, [&](Value end) { return narrow(end, axis, start, length); });
      };
      std::int64_t length = x.range.low.size(axis).constant();
      if (length == 0) return std::nullopt;
      for (; length > 1; length -= length / 2) {
        const std::int64_t half = length / 2;
        const Enclosure pairs = combine(reduction.combiner, part(x, 0, half), part(x, half, half));
        Shape shape = sub_shape(x.range.low.shape(), 1, x.range.low.rank());
        shape[own_axis] = length - half;
        const Node join{Primitive::Concatenate, {}, {{}, shape}, AxisAttributes{own_axis}};
        x = length % 2 == 0 ? pairs : linear(join, {pairs, part(x, length - 1, 1)}, {}, 1);
      }
    }
    return x;
  }

  Enclosure linear(const Node& node, std::vector<Enclosure> data, std::span<const Value> indices,
                   double terms) const {
    const double error = summing_error(terms, unit_ + unit_in_last_place(DType::Float64));
    for (Enclosure& own : data) own = widened(own, terms > 1 ? error : 0);
    const auto apply_to = [&](const std::function<Interval(const Enclosure&)>& part) {
      std::vector<Value> lows;
      std::vector<Value> highs;
      for (const Enclosure& own : data) {
        const Interval interval = part(own);
        lows.push_back(interval.low);
        highs.push_back(interval.high);
      }
      const Value low = apply_to_each(node, lows, indices);
      const Interval result{low, lows == highs ? low : apply_to_each(node, highs, indices)};
      return terms > 1 ? widen(result) : result;
    };
    Enclosure result{std::vector<Interval>(degree_ + 1), apply_to(&Enclosure::range)};
    for (int k = 0; k <= degree_; ++k) {
      const auto lacks_it = [&](const Enclosure& own) { return own.coefficients[k].is_zero(); };
      if (std::ranges::all_of(data, lacks_it)) continue;
      result.coefficients[k] =
          apply_to([&](const Enclosure& own) { return region_.written_out(own, k); });
    }
    return result;
  }

  Enclosure linear(const Node& node) const {
    std::vector<Enclosure> data;
    std::vector<Value> indices;
    for (const NodeId operand : node.operands) {
      if (std::ssize(data) < data_count(node)) {
        data.push_back(at(operand));
      } else {
        indices.push_back(plain(operand));
      }
    }
    return linear(node, std::move(data), indices, terms_in_sum(function_, node));
  }

  Enclosure bilinear(const Node& node) const {
    const double terms = terms_in_sum(function_, node);
    return region_.multiply(
        at(node.operands[0]), at(node.operands[1]), [&](Interval a, Interval b) {
          return add_up_products(a, b, terms, summing_error(terms + 1, unit_),
                                 [&](Value x, Value y) { return apply_to_pairs(node, x, y); });
        });
  }

  Enclosure bound(const Formula& formula) const {
    const Enclosure a = at(formula.a);
    switch (formula.kind) {
      case Formula::Gated: return multiply(a, apply({Function::Sigmoid}, -at(formula.b)));
      case Formula::Softplus: return apply({Function::Softplus}, a);
      case Formula::LogOfSum: return rounded_near_one(apply({Function::Softplus}, a));
      case Formula::LogSigmoid: return -apply({Function::Softplus}, -a);
      case Formula::LogAddExp:
        return rounded(a + apply({Function::Softplus}, rounded(at(formula.b) - a)));
      case Formula::LogSumExp: return log_sum_exp(a, axes_of(function_.nodes[formula.b]));
      default: return widened(a, kNearlyEqual);
    }
  }

  static Axes axes_of(const Node& node) {
    Axes axes = axes_in(node.attributes);
    for (int& axis : axes) ++axis;
    return axes;
  }

  std::optional<Enclosure> bound(const Node& node) const {
    using enum Primitive;
    const auto operand = [&](int position) { return at(node.operands[position]); };
    if (const auto function = function_of(node.primitive)) return apply(*function, operand(0));
    if (is_linear(node)) return linear(node);
    switch (node.primitive) {
      case Cast: return bound_cast(node);
      case Materialize:
      case Check: return operand(0);
      case Negate: return -operand(0);
      case Add: return rounded(operand(0) + operand(1));
      case Subtract: return rounded(operand(0) - operand(1));
      case Multiply:
        return node.operands[0] == node.operands[1] ? rounded(region_.square(operand(0)))
                                                    : multiply(operand(0), operand(1));
      case MultiplyAdd: return rounded(multiply(operand(0), operand(1)) + operand(2));
      case Divide: {
        const Enclosure inverse = region_.apply({Function::Power, -1}, operand(1));
        return multiply(operand(0), with_pole_of(node.operands[1], inverse));
      }
      case Power: return power(node);
      case Abs: {
        Enclosure result = pieces_.maximum(operand(0), -operand(0));
        result.range = magnitude(region_.range(operand(0)));
        return result;
      }
      case Maximum:
      case Minimum: return combine(node.primitive, operand(0), operand(1));
      case Select: return select(node.operands[0], operand(1), operand(2));
      case Reduce: return reduce_in_pairs(operand(0), node.get<ReduceAttributes>());
      case MatMul:
      case Convolution:
        if (format_in(node.attributes) != ProductFormat{}) return std::nullopt;
        return bilinear(node);
      case LogSoftmax: return log_softmax(operand(0), axes_of(node));
      case Softmax: return apply({Function::Exp}, log_softmax(operand(0), axes_of(node)));
      case Normalize: return normalize(operand(0), operand(1), axes_of(node));
      default: return std::nullopt;
    }
  }

  std::optional<Enclosure> bound_cast(const Node& node) const {
    const NodeId x = node.operands[0];
    if (is_float(plain(x).dtype())) return rounded(at(x));
    if (!varies_[x]) return std::nullopt;
    return select(x, number(1, at(x)), number(0, at(x)));
  }

  Enclosure select(NodeId condition, const Enclosure& a, const Enclosure& b) const {
    if (varies_[condition]) return pieces_.select({at(condition)}, a, b);
    return choose(plain(condition), a, b);
  }

  std::optional<Condition> decide(const Node& node) const {
    using enum Primitive;
    if (is_linear(node) && !combiner_in(node.attributes)) return Condition{linear(node)};
    if (facts(node.primitive).family != Family::Elementwise) return std::nullopt;
    const Enclosure a = at(node.operands.front());
    const Enclosure b = node.primitive == Cast ? number(0, a) : at(node.operands.back());
    if (!is_float(plain(node.operands[0]).dtype())) {
      const Condition p{a};
      const Condition q{b};
      switch (node.primitive) {
        case Not: return ~p;
        case And: return p & q;
        case Or: return p | q;
        case NotEqual:
        case Xor: return (p | q) & ~(p & q);
        case Equal: return ~(p | q) | (p & q);
        default: return std::nullopt;
      }
    }
    const auto differ = [&] {
      // A test for NaN fails wherever there is no gap.
      if (node.operands.size() == 2 && node.operands[0] == node.operands[1]) {
        return constant_condition(filled_like(a.range.low, 0) > 0, degree_);
      }
      return pieces_.less(a, b) | pieces_.less(b, a);
    };
    switch (node.primitive) {
      case Less: return pieces_.less(a, b);
      case LessEqual: return ~pieces_.less(b, a);
      case Equal: return ~differ();
      case Cast:
      case NotEqual: return differ();
      default: return std::nullopt;
    }
  }

  const Graph& function_;
  Graph& graph_;
  Request request_;
  int degree_;
  TrustRegion region_;
  Pieces pieces_;
  std::vector<bool> varies_;
  std::unordered_map<NodeId, Enclosure> enclosures_;  // For a truth, those of its Condition.
  std::unordered_map<NodeId, Value> has_gaps_;        // Whether any element may be NaN anywhere.
  double unit_ = 0;                                   // Of the node at hand, if rounding counts.
};

}  // namespace

std::vector<Interval> enclose_output(const Graph& function, Graph& copy, const Request& request,
                                     Interval trust_region) {
  const Value centre = flatten({&copy, copy.inputs[0].node});
  return Bounder(function, copy, request, trust_region - enclose(centre)).run(trust_region);
}

void refuse(const Graph& function, const Node& node) {
  fail(ErrorKind::Unsupported, "Taylor bounds have no rule for {}, which needs the primitive {}",
       function.sources[node.source], facts(node.primitive).name);
}

}  // namespace firesteel::bounds
