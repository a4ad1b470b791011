// The primitives that combine many elements into each result.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "ir/graph/block_attention.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/evaluate_elementwise.h"
#include "ir/reference/evaluate_step.h"

namespace firesteel::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The positions in `shape`, grouped by their index on the axes other than `axes`. Both the groups
// and their members are in row-major order.
std::vector<Integers> rows_along(const Integers& shape, const Axes& axes) {
  Integers kept = shape;
  for (const int axis : axes) kept[axis] = 1;
  std::vector<Integers> rows(element_count(kept));
  for_each_index(shape, [&](const Integers& index, std::int64_t position) {
    std::int64_t row = 0;
    for (std::size_t axis = 0; axis < kept.size(); ++axis) {
      row = (row * kept[axis]) + (kept[axis] == 1 ? 0 : index[axis]);
    }
    rows[row].push_back(position);
  });
  return rows;
}

std::vector<double> doubles_at(const Array& x, const Integers& positions) {
  std::vector<double> values;
  for (const std::int64_t position : positions) values.push_back(as_double(x.get(position)));
  return values;
}

Number combine(const Step& step, Number a, Number b) {
  const DType dtype = is_float(step.operand(0).dtype) ? DType::Float64 : step.operand(0).dtype;
  const Primitive combiner = combiner_in(step.node.attributes).value_or(Primitive::Add);
  return evaluate_elementwise(combiner, std::array{a, b}, dtype, dtype);
}

Number identity(const Step& step) {
  return identity_of(combiner_in(step.node.attributes).value_or(Primitive::Add),
                     step.operand(0).dtype);
}

// total += a * b, in double or in wrapping int64.
void add_product(Number& total, const Number& a, const Number& b) {
  if (auto* real = std::get_if<double>(&total)) {
    *real += std::get<double>(a) * std::get<double>(b);
    return;
  }
  const auto bits = [](const Number& x) { return static_cast<std::uint64_t>(std::get<0>(x)); };
  total = static_cast<std::int64_t>(bits(total) + (bits(a) * bits(b)));
}

std::vector<double> log_softmax_of(std::vector<double> row) {
  double top = -kInfinity;
  for (const double x : row) top = std::max(top, x);
  double total = 0;
  for (const double x : row) total += std::exp(x - top);
  for (double& x : row) x = (x - top) - std::log(total);
  return row;
}

std::int64_t from_end(const Array& x, std::size_t count) { return x.shape[x.shape.size() - count]; }

std::vector<double> doubles_of(const Array& x) {
  std::vector<double> values;
  for (const Number number : x.numbers()) values.push_back(as_double(number));
  return values;
}

// One output of an attention's formulas. `arguments` are their inputs, which are not copied.
Number apply_formula(const Step& step, int output, std::span<const Array* const> arguments) {
  const Graph& graph = *blocks_in(step.node.attributes)->formulas;
  std::vector<std::optional<Array>> values(graph.nodes.size());
  const std::function<const Array*(NodeId)> value_of = [&](NodeId id) -> const Array* {
    const Node& node = graph.nodes[id];
    if (node.primitive == Primitive::Input) return arguments[node.get<InputAttributes>().position];
    std::optional<Array>& value = values[id];
    if (value) return &*value;
    std::vector<const Array*> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), value_of);
    return &value.emplace(evaluate(node, operands, step.parameters));
  };
  return value_of(graph.outputs[output].node)->get(0);
}

// What attention in blocks makes of a score. Rows are counted through all the heads.
double score_in_blocks(const Step& step, double score, std::int64_t row, std::int64_t key) {
  const AttentionBlocks& blocks = *blocks_in(step.node.attributes);
  Integers index = step.operand(0).shape;
  for (std::size_t axis = index.size() - 1; axis-- > 0;) {
    const std::int64_t size = std::exchange(index[axis], row % index[axis]);
    row /= size;
  }
  index.back() = key;
  std::vector numbers = {Array::of(step.node.type.dtype, {}, {score})};
  for (const std::int64_t position : index)
    numbers.push_back(Array::of(DType::Int64, {}, {position}));
  std::vector<const Array*> arguments(numbers.size());
  std::ranges::transform(numbers, arguments.begin(), [](const Array& number) { return &number; });
  arguments.insert(arguments.end(), step.operands.begin() + kFirstCapturedOperand,
                   step.operands.end());

  index[index.size() - 2] /= blocks.queries;
  index.back() /= blocks.keys;
  const Array& kinds = step.operand(kKindsOperand);
  const auto kind = static_cast<BlockKind>(std::get<0>(kinds.get(kinds.position_of(index))));
  const bool is_visible =
      kind == BlockKind::Full ||
      (kind == BlockKind::Partial && as_double(apply_formula(step, kIsVisible, arguments)) != 0);
  return is_visible ? as_double(apply_formula(step, kNewScore, arguments)) : -kInfinity;
}

// The softmax inside an attention. Rows of queries and of keys are counted through all the heads.
struct Scoring {
  explicit Scoring(const Step& step)
      : step(step),
        attributes(step.node.get<AttentionAttributes>()),
        query(doubles_of(step.operand(0))),
        key(doubles_of(step.operand(1))),
        queries(from_end(step.operand(0), 2)),
        keys(from_end(step.operand(1), 2)),
        depth(from_end(step.operand(1), 1)) {}

  std::int64_t first_key(std::int64_t row) const { return row / queries * keys; }

  double score(std::int64_t row, std::int64_t j) const {
    double total = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      total += query[(row * depth) + k] * key[((first_key(row) + j) * depth) + k];
    }
    total *= attributes.scale;
    if (attributes.blocks) return score_in_blocks(step, total, row, j);
    const std::int64_t position = (row * keys) + j;
    if (attributes.has_bias) total += as_double(step.operand(3).get(position));
    if (attributes.has_mask && as_double(step.operands.back()->get(position)) != 0)
      total = attributes.filler;
    if (attributes.causality == Causality::None || j <= row % queries) return total;
    return attributes.causality == Causality::AsBias ? total - kInfinity : -kInfinity;
  }

  // One for each key that is not left out.
  std::vector<double> weights(std::int64_t row) const {
    const std::int64_t block_end = ((row % queries / kCausalBlock) + 1) * kCausalBlock;
    std::vector<double> scores(
        attributes.causality == Causality::InBlocks ? std::min(keys, block_end) : keys);
    for (std::int64_t j = 0; j < std::ssize(scores); ++j) scores[j] = score(row, j);
    if (attributes.is_safe &&
        std::ranges::all_of(scores, [](double score) { return score == -kInfinity; })) {
      return std::vector<double>(scores.size());
    }
    std::vector<double> result = log_softmax_of(scores);
    for (double& weight : result) weight = std::exp(weight);
    return result;
  }

  double log_total(std::int64_t row) const {
    std::vector<double> scores(keys);
    double top = std::numeric_limits<double>::lowest();
    for (std::int64_t j = 0; j < keys; ++j) top = std::max(top, scores[j] = score(row, j));
    double total = 0;
    for (const double own : scores) total += std::exp(own - top);
    return top + std::log(total);
  }

  const Step& step;
  AttentionAttributes attributes;
  std::vector<double> query;
  std::vector<double> key;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
};

}  // namespace

void reduce(const Step& step, Array& result) {
  const Array& x = step.operand(0);
  std::int64_t next = 0;
  for (const Integers& row : rows_along(x.shape, axes_in(step.node.attributes))) {
    Number total = identity(step);
    for (const std::int64_t position : row) total = combine(step, total, x.get(position));
    result.set(next++, total);
  }
}

void estimated_sum(const Step& step, Array& result) {
  const Array& terms = step.operand(1);
  for (std::int64_t i = 0; i < result.count(); ++i) {
    double total = as_double(step.operand(0).get(i));
    if (!std::isfinite(total)) {
      const std::int64_t length = terms.count() / result.count();
      total = 0;
      for (std::int64_t k = 0; k < length; ++k) total += as_double(terms.get((i * length) + k));
    }
    result.set(i, total);
  }
}

void scan(const Step& step, Array& result) {
  const Array& x = step.operand(0);
  for (const Integers& row : rows_along(x.shape, axes_in(step.node.attributes))) {
    Number total = identity(step);
    for (const std::int64_t position : row) {
      total = combine(step, total, x.get(position));
      result.set(position, total);
    }
  }
}

void argsort(const Step& step, Array& result) {
  const std::vector<Number> keys = step.operand(0).numbers();
  const auto less = [&](std::int64_t a, std::int64_t b) {
    if (std::isnan(as_double(keys[a]))) return false;
    return std::isnan(as_double(keys[b])) || keys[a] < keys[b];
  };
  const std::vector<Integers> rows =
      rows_along(step.operand(0).shape, axes_in(step.node.attributes));
  const std::vector<Integers> targets = rows_along(result.shape, axes_in(step.node.attributes));
  for (std::size_t r = 0; r < rows.size(); ++r) {
    const Integers& row = rows[r];
    Integers order(row.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](std::int64_t i, std::int64_t j) {
      const bool smaller = less(row[i], row[j]);
      const bool larger = less(row[j], row[i]);
      if (!smaller && !larger) return i < j;
      return step.node.get<SortAttributes>().descending ? larger : smaller;
    });
    for (std::size_t i = 0; i < targets[r].size(); ++i) result.set(targets[r][i], order.at(i));
  }
}

void softmax(const Step& step, Array& result) {
  for (const Integers& row : rows_along(result.shape, axes_in(step.node.attributes))) {
    const std::vector<double> logs = log_softmax_of(doubles_at(step.operand(0), row));
    for (std::size_t i = 0; i < row.size(); ++i) {
      result.set(row[i], step.node.primitive == Primitive::Softmax ? std::exp(logs[i]) : logs[i]);
    }
  }
}

void normalize(const Step& step, Array& result) {
  const double epsilon = as_double(step.operand(1).get(0));
  for (const Integers& row : rows_along(result.shape, axes_in(step.node.attributes))) {
    const std::vector<double> values = doubles_at(step.operand(0), row);
    const auto count = static_cast<double>(row.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    double squares = 0;
    for (const double x : values) squares += (x - mean) * (x - mean);
    for (std::size_t i = 0; i < row.size(); ++i) {
      result.set(row[i], (values[i] - mean) / std::sqrt((squares / count) + epsilon));
    }
  }
}

void matmul(const Step& step, Array& result) {
  const std::vector<Number> a = step.operand(0).numbers();
  const std::vector<Number> b = step.operand(1).numbers();
  const std::int64_t rows = from_end(result, 2);
  const std::int64_t columns = from_end(result, 1);
  const std::int64_t depth = from_end(step.operand(0), 1);
  const std::int64_t count = result.count();
  for (std::int64_t position = 0; position < count; ++position) {
    const std::int64_t row = position / columns;  // Counted through all the matrices.
    const std::int64_t column_start = (row / rows * depth * columns) + (position % columns);
    Number total = identity(step);
    for (std::int64_t k = 0; k < depth; ++k) {
      add_product(total, a[(row * depth) + k], b[column_start + (k * columns)]);
    }
    result.set(position, total);
  }
}

void convolution(const Step& step, Array& result) {
  const Array& image = step.operand(0);
  const Array& weights = step.operand(1);
  const std::vector<Number> pixels = image.numbers();
  const std::vector<Number> taps = weights.numbers();
  const Integers filter_shape(weights.shape.begin() + 1, weights.shape.end());
  const std::int64_t filter_size = element_count(filter_shape);
  const auto& attributes = step.node.get<ConvolutionAttributes>();
  const Integers strides = step.concrete(attributes.strides);
  const Integers padding = step.concrete(attributes.padding_before);
  const Integers dilations = step.concrete(attributes.dilations);
  const std::int64_t group_size = result.shape[1] / attributes.groups;
  const Number zero = identity(step);
  for_each_index(result.shape, [&](const Integers& index, std::int64_t position) {
    const std::int64_t filter = index[1];
    const std::int64_t first_channel = filter / group_size * filter_shape[0];
    Number total = zero;
    for_each_index(filter_shape, [&](const Integers& tap, std::int64_t tap_position) {
      std::int64_t pixel = (index[0] * image.shape[1]) + first_channel + tap[0];
      bool inside = true;
      for (std::size_t i = 0; i < strides.size(); ++i) {
        const std::int64_t place =
            (index[i + 2] * strides[i]) + (tap[i + 1] * dilations[i]) - padding[i];
        inside = inside && place >= 0 && place < image.shape[i + 2];
        pixel = (pixel * image.shape[i + 2]) + place;
      }
      add_product(total, inside ? pixels[pixel] : zero,
                  taps[(filter * filter_size) + tap_position]);
    });
    result.set(position, total);
  });
}

void attention(const Step& step, Array& result) {
  const Scoring scoring(step);
  const std::vector<double> value = doubles_of(step.operand(2));
  const std::int64_t width = from_end(step.operand(2), 1);
  const std::int64_t columns = from_end(result, 1);
  for (std::int64_t row = 0; row * columns < result.count(); ++row) {
    if (columns > width) result.set((row * columns) + width, scoring.log_total(row));
    const std::vector<double> weights = scoring.weights(row);
    for (std::int64_t k = 0; k < width; ++k) {
      double total = 0;
      for (std::int64_t j = 0; j < std::ssize(weights); ++j) {
        total += weights[j] * value[((scoring.first_key(row) + j) * width) + k];
      }
      result.set((row * columns) + k, total);
    }
  }
}

void attention_gradient(const Step& step, std::span<Array> results) {
  const Scoring scoring(step);
  const std::vector<double> value = doubles_of(step.operand(2));
  const std::vector<double> output = doubles_of(step.operand(step.operands.size() - 2));
  const std::vector<double> upstream = doubles_of(*step.operands.back());
  const std::int64_t depth = scoring.depth;
  const std::int64_t width = from_end(step.operand(2), 1);
  std::array<std::vector<double>, 3> totals;
  for (std::size_t i = 0; i < totals.size(); ++i) totals[i].resize(results[i].count());
  auto& [of_queries, of_keys, of_values] = totals;
  for (std::int64_t row = 0; row * width < std::ssize(upstream); ++row) {
    const std::vector<double> weights = scoring.weights(row);
    for (std::int64_t j = 0; j < std::ssize(weights); ++j) {
      const std::int64_t key = scoring.first_key(row) + j;
      double of_score = 0;
      for (std::int64_t k = 0; k < width; ++k) {
        const std::int64_t at = (row * width) + k;
        of_score += upstream[at] * (value[(key * width) + k] - output[at]);
        of_values[(key * width) + k] += weights[j] * upstream[at];
      }
      of_score *= weights[j] * scoring.attributes.scale;
      for (std::int64_t k = 0; k < depth; ++k) {
        of_queries[(row * depth) + k] += of_score * scoring.key[(key * depth) + k];
        of_keys[(key * depth) + k] += of_score * scoring.query[(row * depth) + k];
      }
    }
  }
  for (std::size_t i = 0; i < totals.size(); ++i) {
    for (std::int64_t at = 0; at < results[i].count(); ++at) results[i].set(at, totals[i][at]);
  }
}

}  // namespace firesteel::reference
