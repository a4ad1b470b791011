#include "harness/error_bounds.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "ir/reference/evaluate.h"

namespace firesteel::harness {
namespace {

constexpr double kUnknown = std::numeric_limits<double>::infinity();
// Sums and products beyond this might overflow in one order and not in another.
constexpr double kHuge = 1e18;
// Above every bound in docs/numerics.md.
constexpr double kUlpsOfMaths = 8;

double at(const Array& array, std::int64_t position) { return as_double(array.get(position)); }

Array filled(const Integers& shape, const std::function<double(std::int64_t)>& element) {
  Array array = Array::zeros(DType::Float64, shape);
  const std::int64_t count = array.count();
  for (std::int64_t i = 0; i < count; ++i) array.set(i, element(i));
  return array;
}

bool is_exact(const Expected& x) {
  return std::ranges::all_of(x.error.bytes, [](std::byte byte) { return byte == std::byte{}; });
}

bool is_finite(const Expected& x) {
  return std::ranges::all_of(x.value.numbers(),
                             [](Number n) { return std::isfinite(as_double(n)); });
}

double epsilon_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    case DType::Float32: return 0x1p-23;
    case DType::Float64: return 0x1p-52;
    default: return 0;
  }
}

// Covers results that are subnormal, or flushed to zero.
double tiny(DType dtype) {
  if (!is_float(dtype)) return 0;
  if (dtype == DType::Float16) return 0x1p-24;
  return dtype == DType::Float64 ? 0x1p-1021 : 0x1p-125;
}

double finite_size(double x) { return std::isfinite(x) ? std::abs(x) : 0; }

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? kUnknown : std::abs(a - b);
}

// Whether the result may jump between the ends of the operands' intervals without showing there.
// The sign of a zero and the bits of a NaN are open, too.
bool may_jump(Primitive primitive, DType dtype, const std::array<double, 3>& x,
              const std::array<double, 3>& error) {
  const double total = error[0] + error[1] + error[2];
  if (!is_float(dtype) || !std::isfinite(total)) return total > 0;
  switch (primitive) {
    case Primitive::Bitcast: return total > 0 || x[0] == 0 || std::isnan(x[0]);
    case Primitive::Divide: return std::abs(x[1]) <= 2 * error[1];
    case Primitive::Remainder: return total > 0;
    case Primitive::Power: return std::abs(x[0]) <= 2 * error[0] || (x[0] < 0 && error[1] > 0);
    case Primitive::Equal:
    case Primitive::NotEqual: return total > 0 && distance(x[0], x[1]) <= total;
    case Primitive::Sin:
    case Primitive::Cos: return total > 0.1;
    default: return false;
  }
}

class Bounds {
 public:
  Bounds(const Node& node, std::vector<const Expected*> operands, const Array& result,
         const Integers& parameters)
      : node_(node),
        operands_(std::move(operands)),
        result_(result),
        parameters_(parameters),
        epsilon_(epsilon_of(result.dtype)) {}

  Array error() const {
    const Primitive primitive = node_.primitive;
    const Family family = facts(primitive).family;
    if (family == Family::Source) return everywhere(0);
    if (is_gradient_mark(primitive)) return operands_[0]->error;
    if (family == Family::Elementwise) {
      return filled(result_.shape, [&](std::int64_t i) { return of_element(i); });
    }
    for (std::size_t k = data_count(); k < operands_.size(); ++k) {
      if (!is_exact(*operands_[k])) return everywhere(kUnknown);
    }
    const std::optional<Primitive> combiner = combiner_in(node_.attributes);
    const bool computes = primitive >= Primitive::MatMul || combiner == Primitive::Add ||
                          combiner == Primitive::Multiply;
    if (primitive == Primitive::ArgSort || (computes && !is_float(result_.dtype))) {
      return everywhere(all_exact() ? 0 : kUnknown);
    }
    if (!computes) {
      Node carrier = node_;
      std::visit(
          [&](auto& own) {
            if constexpr (requires { own.combiner; }) {
              if (combiner) own.combiner = Primitive::Maximum;
            }
          },
          carrier.attributes);
      const Array moved = apply(carrier, [](double, double error) { return error; });
      return filled(result_.shape, [&](std::int64_t i) { return std::max(at(moved, i), 0.0); });
    }
    const Array bound = of_arithmetic();
    const bool exact = all_exact();
    return filled(result_.shape, [&](std::int64_t i) {
      if (!(at(bound, i) < kHuge * epsilon_)) return kUnknown;
      if (std::isfinite(at(result_, i))) return at(bound, i) + tiny(result_.dtype);
      return exact ? 0 : kUnknown;
    });
  }

 private:
  Array everywhere(double error) const {
    if (error == 0) return Array::zeros(DType::Float64, result_.shape);
    return filled(result_.shape, [&](std::int64_t) { return error; });
  }

  bool all_exact() const {
    return std::ranges::all_of(operands_, [](const Expected* x) { return is_exact(*x); });
  }

  // The other operands are indices.
  std::size_t data_count() const {
    if (node_.primitive == Primitive::Gather) return 1;
    return node_.primitive == Primitive::Scatter ? 2 : operands_.size();
  }

  // `node` in float64, with each element of the data replaced by change(value, error).
  Array apply(Node node, const std::function<double(double, double)>& change) const {
    node.type.dtype = DType::Float64;
    std::vector<Array> changed(operands_.size());
    std::vector<const Array*> arrays;
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      const Expected& x = *operands_[k];
      arrays.push_back(k < data_count() ? &changed[k] : &x.value);
      if (k >= data_count()) continue;
      changed[k] = filled(x.value.shape,
                          [&](std::int64_t i) { return change(at(x.value, i), at(x.error, i)); });
    }
    return evaluate(node, arrays, parameters_);
  }

  double of_element(std::int64_t i) const {
    const Primitive primitive = node_.primitive;
    std::array<double, 3> x{};
    std::array<double, 3> error{};
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      x[k] = at(operands_[k]->value, i);
      error[k] = at(operands_[k]->error, i);
    }
    if (primitive == Primitive::Check) return error[0];
    if (primitive == Primitive::Select) return error[0] > 0 ? kUnknown : error[x[0] != 0 ? 1 : 2];
    const DType dtype = operands_[0]->value.dtype;
    if (may_jump(primitive, dtype, x, error)) return kUnknown;
    const double centre = at(result_, i);
    const bool inexact = error[0] + error[1] + error[2] > 0;
    if (inexact && result_.dtype == DType::Bool && primitive == Primitive::Cast) {
      return std::abs(x[0]) <= error[0] ? kUnknown : 0;
    }
    double spread = 0;
    for (int corner = 0; inexact && corner < 1 << operands_.size(); ++corner) {
      std::array<Number, 3> moved;
      for (int k = 0; k < 3; ++k) moved[k] = x[k] + ((corner >> k & 1) != 0 ? error[k] : -error[k]);
      const Number other = evaluate_elementwise(primitive, std::span(moved).first(operands_.size()),
                                                dtype, result_.dtype);
      spread = std::max(spread, distance(as_double(other), centre));
    }
    // Towards integers every step counts, and narrow ones wrap.
    if (!is_float(result_.dtype)) return spread > 0 || error[0] > 64 ? kUnknown : 0;
    if (!std::isfinite(centre)) {
      return primitive == Primitive::MultiplyAdd && std::abs(x[0] * x[1]) > kHuge ? kUnknown
                                                                                  : spread;
    }
    const bool approximate = (primitive >= Primitive::Exp && primitive <= Primitive::Erfc) ||
                             primitive == Primitive::Power;
    double rounded = approximate ? kUlpsOfMaths * (std::abs(centre) + spread) : 0;
    if (primitive == Primitive::MultiplyAdd) rounded = std::abs(x[0] * x[1]) + std::abs(centre);
    return spread + (approximate || rounded > 0 ? (rounded * epsilon_) + tiny(result_.dtype) : 0);
  }

  // The relative error of a sum of so many terms, whose roundings mostly cancel.
  double noise(std::int64_t terms) const {
    return epsilon_ * (4 + std::sqrt(static_cast<double>(terms)));
  }

  std::int64_t terms_along_axes() const {
    std::int64_t terms = 1;
    for (const int axis : axes_in(node_.attributes)) terms *= operands_[0]->value.shape[axis];
    return terms;
  }

  Array of_arithmetic() const {
    const Array& first = operands_[0]->value;
    switch (node_.primitive) {
      case Primitive::Softmax:
      case Primitive::LogSoftmax:
      case Primitive::Normalize: return of_rows();
      case Primitive::Attention: return of_attention();
      case Primitive::AttentionGradient: return of_attention_gradient();
      case Primitive::MatMul: return of_polynomial(noise(first.shape.back()));
      case Primitive::Convolution: {
        // Padding times an infinite weight may be skipped.
        if (!is_finite(*operands_[1])) return everywhere(kUnknown);
        const Integers& filters = operands_[1]->value.shape;
        return of_polynomial(noise(element_count({filters.begin() + 1, filters.end()})));
      }
      default: break;
    }
    const bool scatters = node_.primitive == Primitive::Scatter;
    const std::int64_t terms = scatters ? operands_[1]->value.count() : terms_along_axes();
    if (combiner_in(node_.attributes) == Primitive::Add) return of_polynomial(noise(terms));
    const Array bound = of_polynomial(epsilon_ * static_cast<double>(terms + 1));
    const Array largest =
        apply(node_, [](double x, double error) { return std::max(finite_size(x) + error, 1.0); });
    return filled(result_.shape, [&](std::int64_t i) {
      const double most = at(largest, i);
      return most < kHuge ? at(bound, i) + (most * tiny(result_.dtype)) : kUnknown;
    });
  }

  // A sum of products moves by no more than the same sum of the magnitudes does.
  Array of_polynomial(double relative) const {
    const Array low = apply(node_, [](double x, double) { return finite_size(x); });
    const Array high =
        all_exact() ? low
                    : apply(node_, [](double x, double error) { return finite_size(x) + error; });
    return filled(result_.shape, [&](std::int64_t i) {
      return std::abs(at(high, i) - at(low, i)) + (at(high, i) * relative);
    });
  }

  // Evaluates a formula that is written as a graph.
  class Formula {
   public:
    Value operator()(const Array& array) {
      inputs_.push_back(array);
      const Type type{array.dtype, {array.shape.begin(), array.shape.end()}};
      return cast(input(graph_, type), DType::Float64);
    }
    Array compute(Value value) {
      output(value);
      return evaluate(graph_, inputs_).outputs[0];
    }

   private:
    Graph graph_;
    std::vector<Array> inputs_;
  };

  static Value finite_abs(Value x) { return where(abs(x) < kUnknown, abs(x), 0.0); }

  Array of_rows() const {
    Formula given;
    const Axes axes = axes_in(node_.attributes);
    const Value x = given(operands_[0]->value);
    const Value y = finite_abs(given(result_));
    const Value error = reduce(given(operands_[0]->error), Primitive::Maximum, axes);
    const Value size = reduce(finite_abs(x), Primitive::Maximum, axes);
    const double sums = noise(terms_along_axes()) + (kUlpsOfMaths * epsilon_);
    const Value shift = 2 * (error + size * epsilon_) + sums;
    if (node_.primitive == Primitive::Softmax) {
      return given.compute((y + tiny(result_.dtype)) * expm1(shift));
    }
    if (node_.primitive == Primitive::LogSoftmax) return given.compute(shift + y * (2 * epsilon_));
    const Value centred = x - mean(x, axes);
    const Value deviation = sqrt(mean(centred * centred, axes) + given(operands_[1]->value));
    const Value relative = 2 * (error + size * sums) / deviation + sums;
    return given.compute(where(relative < 0.25, relative * (y + 1), kUnknown));
  }

  Array of_attention() const {
    for (int k = 0; k < 3; ++k) {
      if (!is_finite(*operands_[k])) return everywhere(kUnknown);
    }
    const Integers& keys = operands_[1]->value.shape;
    if (keys[keys.size() - 2] == 0) return everywhere(0);
    Formula given;
    const Value query = given(operands_[0]->value);
    const Value key = given(operands_[1]->value);
    const Value value = given(operands_[2]->value);
    const int last = query.rank() - 1;
    const double scale = node_.get<AttentionAttributes>().scale;
    const auto scores = [&](Value a, Value b) {
      return matmul(a, transpose(b, last - 1, last)) * std::abs(scale);
    };
    const Value high =
        scores(abs(query) + given(operands_[0]->error), abs(key) + given(operands_[1]->error));
    Value shift = high * (1 + noise(keys.back())) - scores(abs(query), abs(key));
    std::optional<Value> bias;
    const auto& attributes = node_.get<AttentionAttributes>();
    if (attributes.has_bias) {
      bias = given(operands_[3]->value);
      shift = shift + given(operands_[3]->error) + finite_abs(*bias) * (2 * epsilon_);
    }
    const Value growth = expm1(2 * reduce(shift, Primitive::Maximum, {last})) +
                         (2 * noise(keys[keys.size() - 2])) + (kUlpsOfMaths * epsilon_);
    const auto average = [&](Value x) {
      if (!attributes.has_mask)
        return attention(query, key, x, bias, scale, attributes.causality != Causality::None);
      const ScoreMask mask{not_equal(given(operands_.back()->value), 0), attributes.filler};
      return written_attention(query, key, x, bias, mask, scale);
    };
    const Value flushed = reduce(abs(value), Primitive::Maximum, {last - 1}) * tiny(result_.dtype);
    return given.compute(average(abs(value)) * growth + flushed +
                         average(given(operands_[2]->error)) * (growth + 1));
  }

  // A bound by the largest gradient, for scores of modest size. The attention's result follows from
  // the other operands, so its error adds nothing.
  Array of_attention_gradient() const {
    constexpr double kUlps = 64;
    for (const Expected* operand : operands_) {
      const bool is_result = operand == operands_[operands_.size() - 2];
      if (!is_finite(*operand) || !(is_result || is_exact(*operand))) return everywhere(kUnknown);
    }
    double largest = 1;
    for (const Number x : result_.numbers()) largest = std::max(largest, std::abs(as_double(x)));
    return everywhere(kUlps * epsilon_ * largest);
  }

  const Node& node_;
  std::vector<const Expected*> operands_;
  const Array& result_;
  const Integers& parameters_;
  double epsilon_;
};

}  // namespace

std::vector<Expected> expect_nodes(const Graph& graph, const Call& call) {
  std::vector<Expected> all(graph.nodes.size());
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    all[graph.inputs[i].node].value = call.inputs[i];
  }
  std::vector<std::vector<Expected>> several(graph.nodes.size());
  for (std::size_t id = 0; id < all.size(); ++id) {
    const Node& node = graph.nodes[id];
    std::vector<const Expected*> operands;
    std::vector<const Array*> values;
    for (const NodeId operand : node.operands) {
      operands.push_back(&all[operand]);
      values.push_back(&all[operand].value);
    }
    if (node.has_several_results()) {
      for (const Array& result : evaluate_results(node, values, call.parameters)) {
        several[id].push_back({result, Bounds(node, operands, result, call.parameters).error()});
      }
      continue;
    }
    if (node.primitive == Primitive::Result) {
      all[id] = several[node.operands[0]][node.get<ResultAttributes>().position];
      continue;
    }
    if (node.primitive != Primitive::Input) all[id].value = evaluate(node, values, call.parameters);
    all[id].error = Bounds(node, operands, all[id].value, call.parameters).error();
  }
  return all;
}

}  // namespace firesteel::harness
