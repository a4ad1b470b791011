#include "harness/random_positions.h"

#include <limits>

#include "harness/random_values.h"

namespace firesteel::harness {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

class Generator {
 public:
  explicit Generator(Example& example)
      : graph_(example.graph), random_(example.seed), values_(example, random_) {}

  void generate() {
    const Shape shape = values_.shape(random_.pick({1, 2, 2, 3}), 300);
    for (int outputs = random_.pick({1, 1, 2}); outputs > 0; --outputs) {
      Value result = use_positions(shape);
      while (random_.percent(40)) result = viewed(result);
      output(result, values_.layout(result.shape()));
    }
  }

 private:
  Value use_positions(const Shape& shape) {
    switch (random_.below(7)) {
      case 0: return position(shape);
      case 1: return mask(shape);
      case 2: return attended(shape.back());
      case 3: {
        const Value condition = mask(shape);
        return where(condition, values_.input({DType::Float32, shape}), kHidden);
      }
      case 4: return scattered(shape);
      default: return gathered(shape);
    }
  }

  Value number() {
    if (random_.percent(30)) return size_value(graph_, values_.size(12));
    const std::int64_t value =
        random_.percent(4) ? random_.pick<std::int64_t>({1LL << 20, 1LL << 39, -(1LL << 62),
                                                         std::numeric_limits<std::int64_t>::max()})
                           : random_.between(-3, 6);
    return constant(graph_, {DType::Int64, {}}, value);
  }

  Value position(const Shape& shape, int depth = 3) {
    if (depth == 0 || random_.percent(25)) {
      if (random_.percent(25)) return reshape(iota(graph_, product(shape)), shape);
      return coordinates(graph_, shape, random_.below(std::ssize(shape)));
    }
    if (random_.percent(20)) return position_through_view(shape, depth);
    const Value a = position(shape, depth - 1);
    if (random_.percent(25)) {
      const std::int64_t divisor = random_.pick({1, 2, 3, 4, -2});
      return random_.percent(50) ? a / divisor : fmod(a, divisor);
    }
    const Value b = random_.percent(70) ? number() : position(shape, depth - 1);
    const Primitive primitive =
        random_.pick({Primitive::Add, Primitive::Add, Primitive::Subtract, Primitive::Multiply,
                      Primitive::Minimum, Primitive::Maximum});
    return random_.percent(75) ? elementwise(primitive, {a, b}) : elementwise(primitive, {b, a});
  }

  Value position_through_view(const Shape& shape, int depth) {
    const int axis = random_.below(std::ssize(shape));
    Shape other = shape;
    if (random_.percent(30) && values_.least(shape[axis]) > 0) {
      // Mostly with a first element that continues the rest.
      other[axis] = shape[axis] - 1;
      const Value whole = position(shape, depth - 1);
      const Value first = narrow(whole, axis, 0, 1) + random_.pick({0, 0, 1});
      return concatenate(std::vector{first, narrow(whole, axis, 1, other[axis])}, axis);
    }
    if (random_.percent(50)) {
      std::swap(other[axis], other[0]);
      return transpose(position(other, depth - 1), axis, 0);
    }
    const std::int64_t start = random_.between(0, 3);
    const std::int64_t step = random_.between(1, 2);
    other[axis] = (shape[axis] * step) + start;
    return narrow(position(other, depth - 1), axis, start, shape[axis], step);
  }

  Value mask(const Shape& shape) {
    const Value a = position(shape);
    const Value b = random_.percent(50) ? number() : position(shape, 1);
    const Primitive primitive = random_.pick(
        {Primitive::Less, Primitive::LessEqual, Primitive::Equal, Primitive::NotEqual});
    Value result =
        random_.percent(50) ? elementwise(primitive, {a, b}) : elementwise(primitive, {b, a});
    if (random_.percent(20)) result = ~result;
    if (random_.percent(70)) return result;
    const Value other = random_.percent(50) ? mask(shape) : values_.operand({DType::Bool, shape});
    return random_.percent(50) ? result & other : result | other;
  }

  // Indices of `shape` into a new table, whose shape is set.
  std::vector<Value> indices(const Shape& shape, Shape& table) {
    std::vector<Value> all;
    for (int rank = random_.pick({1, 2, 2, 3}); rank > 0; --rank) {
      const int axis = random_.below(std::ssize(shape));
      if (random_.percent(60) && values_.most(product(table) * shape[axis]) < 3000) {
        const std::int64_t start = random_.between(0, 2);
        const std::int64_t step = random_.pick({1, 1, 2});
        table.push_back((shape[axis] * step) + start);
        const Value along = (coordinates(graph_, shape, axis) * step) + start;
        all.push_back(random_.percent(80) ? along : size_value(graph_, table.back() - 1) - along);
        continue;
      }
      table.push_back(values_.size(6) + 1);
      const Value any = position(shape);
      const Value count = size_value(graph_, table.back());
      all.push_back(random_.percent(50) ? minimum(maximum(any, 0), count - 1)
                                        : fmod(maximum(any, 0), count));
    }
    return all;
  }

  Value gathered(const Shape& shape) {
    Shape table;
    const std::vector<Value> at = indices(shape, table);
    return gather(values_.operand({DType::Float32, table}), at);
  }

  Value scattered(const Shape& shape) {
    Shape table;
    const std::vector<Value> at = indices(shape, table);
    const Value base = values_.operand({DType::Float32, table});
    const Value updates = values_.input({DType::Float32, shape});
    return scatter(base, updates, at, random_.pick<std::optional<Primitive>>({{}, Primitive::Add}));
  }

  // With a bias that is causal, or nearly so.
  Value attended(Size queries) {
    queries = min(queries, 40);
    const Size keys = random_.percent(60) ? queries : values_.size(20);
    const Value query = values_.input({DType::Float32, {2, queries, 4}}, Fill{});
    const Value key = values_.input({DType::Float32, {2, keys, 4}}, Fill{});
    const Value row = coordinates(graph_, {queries, keys}, 0) + random_.pick({0, 0, 0, 1, -1});
    const Value column = coordinates(graph_, {queries, keys}, 1);
    const Value test = random_.pick({column <= row, column < row, row < column, row <= column});
    const Value zero = constant(graph_, {DType::Float32, {}}, 0.0);
    const Value bias =
        random_.percent(50) ? where(test, zero, kHidden) : where(test, kHidden, zero);
    return attention(query, key, key, bias, 0.5, random_.percent(10));
  }

  Value viewed(Value x) {
    const int axis = random_.below(x.rank());
    const Size length = x.size(axis);
    switch (random_.below(5)) {
      case 0: return permute(x, random_.permutation(x.rank()));
      case 1: return reshape(x, {product(x.shape())});
      case 2: return narrow(x, axis, length / 2, length - (length / 2));
      case 3: {
        const std::vector<Value> pieces = {values_.operand(Type(x.node().type)), x};
        const Size start = random_.pick<Size>({0, length, length / 2});
        return narrow(concatenate(pieces, axis), axis, start, length);
      }
      default: {
        Shape margin(x.rank(), 0);
        margin[axis] = 2;
        return narrow(pad(x, margin, margin, 1.0), axis, random_.between(1, 3), length);
      }
    }
  }

  Graph& graph_;
  Random random_;
  RandomValues values_;
};

}  // namespace

Example random_position_example(std::uint64_t seed) {
  Example example(1, seed);
  Generator(example).generate();
  return example;
}

}  // namespace firesteel::harness
