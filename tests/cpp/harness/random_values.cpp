#include "harness/random_values.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace firesteel::harness {
namespace {

DType any_dtype(Random& random) {
  return static_cast<DType>(random.below(static_cast<int>(DType::Float64) + 1));
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Size::is_constant); }

}  // namespace

RandomValues::RandomValues(Example& example, Random& random)
    : example_(example),
      random_(random),
      budget_(random.pick({60, 400, 400, 2000, 2000, 2000, 8000, 8000, 30000})),
      usual_dtype_(random.percent(65) ? DType::Float32 : any_dtype(random)),
      has_special_values_(random.percent(10)),
      has_plain_layouts_(random.percent(35)),
      freezes_(random.percent(40)) {
  const int parameter_count = random.pick({0, 0, 0, 1, 2, 3});
  example.calls.resize(parameter_count > 0 ? 3 : 1);
  for (int i = 0; i < parameter_count; ++i) {
    const std::int64_t lowest = random.pick({0, 1, 2, 2});
    const std::int64_t highest = random.pick({4, 9, 20, 70});
    Integers values(example.calls.size());
    for (std::int64_t& value : values) {
      value = random.percent(15) ? lowest : random.between(lowest, highest);
    }
    // A hint may be far from the truth.
    const std::int64_t hint = random.percent(70) ? values[0] : random.pick({2, 16, 64, 1000});
    parameters_.push_back(example.parameter(values, lowest, hint));
  }
}

std::int64_t RandomValues::least(const Size& size) const { return -most(-size); }

std::int64_t RandomValues::most(const Size& size) const {
  std::int64_t most = std::numeric_limits<std::int64_t>::min();
  for (const Call& call : example_.calls) most = std::max(most, evaluate(size, call.parameters));
  return most;
}

DType RandomValues::dtype(Domain domain) {
  DType dtype = random_.percent(75) ? usual_dtype_ : any_dtype(random_);
  while (!admits(domain, dtype)) dtype = any_dtype(random_);
  return dtype;
}

std::int64_t RandomValues::count(std::int64_t limit) {
  limit = std::max<std::int64_t>(limit, 1);
  const std::int64_t near_a_tile =
      random_.pick({4, 8, 16, 16, 24, 32, 48, 64, 96, 128, 256}) + random_.pick({-1, 0, 0, 0, 1});
  if (near_a_tile <= limit && random_.percent(50)) return near_a_tile;
  return random_.between(1, random_.percent(30) ? std::min<std::int64_t>(limit, 7) : limit);
}

Size RandomValues::size(std::int64_t limit) {
  if (!parameters_.empty() && random_.percent(45)) {
    const Size parameter = random_.pick(parameters_);
    const Size size = random_.percent(75)
                          ? parameter
                          : random_.pick({parameter + 1, parameter * 2, parameter * 8,
                                          (parameter + 1) / 2, min(parameter, 5)});
    if (most(size) <= 2 * limit) return size;
  }
  if (random_.percent(8)) return random_.percent(12) ? 0 : 1;
  return count(limit);
}

Shape RandomValues::shape(int rank, std::int64_t elements) {
  Shape shape(rank);
  int left = rank;
  for (const int axis : random_.permutation(rank)) {
    const double share = std::min(1.0, 1.4 / left--);
    shape[axis] = size(std::llround(std::pow(static_cast<double>(elements), share)));
    elements = std::max<std::int64_t>(elements / std::max<std::int64_t>(most(shape[axis]), 1), 1);
  }
  return shape;
}

Shape RandomValues::thinned(Shape shape, int percent) {
  for (Size& size : shape) {
    if (random_.percent(percent)) size = 1;
  }
  return shape;
}

Shape RandomValues::layout(const Shape& shape) {
  if (has_plain_layouts_ || shape.empty() || random_.percent(40)) return contiguous_strides(shape);
  const auto rank = static_cast<int>(shape.size());
  Shape padded = shape;
  if (random_.percent(35)) {
    Size& size = padded[random_.below(rank)];
    size = size + random_.between(1, 3);
  }
  Shape strides = random_.percent(70) ? strides_in_order(padded, random_.permutation(rank))
                                      : contiguous_strides(padded);
  if (random_.percent(12)) {
    for (Size& stride : strides) stride = stride * 2;
  }
  return strides;
}

Shape RandomValues::input_layout(const Shape& shape) {
  Shape strides = layout(shape);
  if (has_plain_layouts_ || shape.empty() || random_.percent(80)) return strides;
  Size& stride = strides[random_.below(std::ssize(shape))];
  if (!parameters_.empty() && random_.percent(50)) {
    Integers values;
    for (const Call& call : example_.calls) values.push_back(evaluate(stride, call.parameters));
    values.back() += random_.between(0, 1);
    stride = example_.parameter(values, 0);
  } else {
    stride = random_.pick<Size>({0, 0, 1, -stride});
  }
  return strides;
}

Fill RandomValues::fill(DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (dtype == DType::Bool) return {0, 1};
  Fill fill = is_float(dtype) ? Fill{.coarse = random_.percent(30)} : Fill{-100, 100};
  if (has_special_values_ && random_.percent(50)) {
    fill.rarely = {as_double(lowest(dtype)), 0, -1};
    if (random_.percent(50)) fill.rarely = {kInfinity, -kInfinity, std::nan(""), 1e9, -0.0};
  }
  return fill;
}

Value RandomValues::input(const Type& type, std::optional<Fill> fill, int percent_frozen) {
  const Shape strides = input_layout(type.shape);
  const bool frozen =
      freezes_ && is_static(type.shape) && is_static(strides) && random_.percent(percent_frozen);
  return example_.input(type, {strides, frozen, fill ? *fill : this->fill(type.dtype)});
}

Value RandomValues::operand(const Type& type, int percent_frozen) {
  Graph& graph = example_.graph;
  std::vector<Value> fitting;
  for (const Value value : earlier) {
    const auto fits = [](const Size& own, const Size& wanted) { return own == wanted || own == 1; };
    if (std::ranges::equal(value.shape(), type.shape, fits)) fitting.push_back(value);
  }
  if (!fitting.empty() && random_.percent(50)) {
    return broadcast(cast(random_.pick(fitting), type.dtype), type.shape);
  }
  const int choice = random_.below(100);
  if (choice < 4) return constant(graph, type, random_.pick({0.0, 1.0, -1.0, 0.5, 3.0}));
  if (choice < 8 && type.rank() > 0) {
    const Value position = coordinates(graph, type.shape, random_.below(type.rank()));
    return cast(fmod(position, 5), type.dtype);
  }
  if (choice < 11 && is_static(type.shape) && most(product(type.shape)) <= 64) {
    Example spare(1, random_.bits());
    spare.input(type);
    return literal(graph, type, spare.calls[0].inputs[0].bytes);
  }
  if (choice < 20)
    return cast(input({dtype(), type.shape}, Fill{0, 3}, percent_frozen), type.dtype);
  if (choice < 40) {
    return broadcast(input({type.dtype, thinned(type.shape, 50)}, {}, 70), type.shape);
  }
  return input(type, {}, percent_frozen);
}

Value RandomValues::indices(const Shape& shape, const Size& limit) {
  const Shape own = thinned(shape, 35);
  if (random_.percent(70)) {
    return input({DType::Int64, own}, Fill{0, static_cast<double>(least(limit) - 1)});
  }
  const Value any = input({DType::Int64, own}, Fill{-3, static_cast<double>(most(limit) + 2)});
  const Value count = size_value(example_.graph, limit);
  return random_.percent(50) ? minimum(maximum(any, 0), count - 1) : fmod(abs(any), count);
}

}  // namespace firesteel::harness
