#include "harness/example.h"

#include <cmath>

#include "harness/random.h"
#include "ir/graph/print.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

Fill usual_fill(DType dtype) {
  if (is_float(dtype)) return {};
  if (dtype == DType::Bool) return {0, 1};
  return dtype == DType::UInt8 ? Fill{0, 255} : Fill{-100, 100};
}

Number draw(Random random, const Fill& fill, DType dtype) {
  if (!fill.rarely.empty() && random.below(16) == 0) return random.pick(fill.rarely);
  if (!is_float(dtype)) return random.between(std::llround(fill.low), std::llround(fill.high));
  const double real = random.real(fill.low, fill.high);
  return fill.coarse ? std::round(real * 4) / 4 : real;
}

}  // namespace

Size Example::parameter(const Integers& values, std::int64_t lowest,
                        std::optional<std::int64_t> hint) {
  for (std::size_t i = 0; i < calls.size(); ++i) calls[i].parameters.push_back(values.at(i));
  return Size::parameter(graph.parameter_count++, {.low = lowest}, hint.value_or(values[0]));
}

Value Example::input(Type type, const InputOptions& options) {
  const Value value = firesteel::input(graph, type, options.strides, options.frozen);
  const Fill fill = options.fill.value_or(usual_fill(type.dtype));
  std::uint64_t key = mix(seed, value.id);
  for (Call& call : calls) {
    const Integers strides = evaluate(graph.inputs.back().strides, call.parameters);
    Array array = Array::zeros(type.dtype, evaluate(type.shape, call.parameters));
    for_each_index(array.shape, [&](const Integers& index, std::int64_t position) {
      array.set(position, draw(Random(mix(key, offset_of(index, strides))), fill, type.dtype));
    });
    call.inputs.push_back(std::move(array));
    if (!options.frozen) key = mix(key, 1);
  }
  return value;
}

Value Example::indices(Shape shape, std::int64_t count) {
  return input({DType::Int64, std::move(shape)}, {.fill = Fill{0, static_cast<double>(count - 1)}});
}

Shape strides_in_order(const Shape& shape, const Axes& order) {
  Shape strides(shape.size());
  Size stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = stride * shape[order[i]];
  }
  return strides;
}

std::int64_t offset_of(const Integers& index, const Integers& strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

std::string to_string(const Example& example) {
  std::string all = to_string(example.graph);
  for (const Call& call : example.calls) {
    if (call.parameters.empty()) continue;
    all +=
        text("called with {}\n", to_string(Shape(call.parameters.begin(), call.parameters.end())));
  }
  return all;
}

}  // namespace firesteel::harness
