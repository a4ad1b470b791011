// A graph together with the calls to try it on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph/ops.h"
#include "ir/reference/array.h"

namespace firesteel::harness {

struct Call {
  Integers parameters;
  std::vector<Array> inputs;
};

// The numbers that fill an input.
struct Fill {
  double low = -2;
  double high = 2;
  bool coarse = false;         // Floats are multiples of 1/4, so that there are ties and zeros.
  std::vector<double> rarely;  // One element in sixteen is one of these instead.
};

struct InputOptions {
  std::optional<Shape> strides;
  bool frozen = false;
  std::optional<Fill> fill;  // By default, what suits the dtype.
};

struct Example {
  explicit Example(int call_count = 1, std::uint64_t seed = 0) : calls(call_count), seed(seed) {}

  // A size with one value for each call. Comes before the inputs that use it.
  Size parameter(const Integers& values, std::int64_t lowest = 0,
                 std::optional<std::int64_t> hint = {});
  // Filled with seeded numbers. Elements that share an address are equal.
  Value input(Type type, const InputOptions& options = {});
  Value floats(Shape shape, const InputOptions& options = {}) {
    return input({DType::Float32, std::move(shape)}, options);
  }
  Value indices(Shape shape, std::int64_t count);

  Graph graph;
  std::vector<Call> calls;
  std::uint64_t seed;
};

// Dense strides with the axes in this order, the outermost first.
Shape strides_in_order(const Shape& shape, const Axes& order);
std::int64_t offset_of(const Integers& index, const Integers& strides);

std::string to_string(const Example& example);

}  // namespace firesteel::harness
