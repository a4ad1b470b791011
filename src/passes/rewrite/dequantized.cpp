#include "passes/rewrite/dequantized.h"

#include <algorithm>
#include <utility>

#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// Keeps the search linear in the size of the graph.
constexpr int kMostSteps = 16;

bool is_constant(Value x) { return x.node().primitive == Primitive::Constant; }
bool is_broadcast(Value x) { return x.node().primitive == Primitive::Broadcast; }
Number number_of(Value constant) { return constant.node().get<ConstantAttributes>().number; }

Value single(Value like, DType dtype, Number number) {
  return constant(*like.graph, {dtype, Shape(like.rank(), 1)}, number);
}

Value without_repeats(Value x) {
  return is_constant(x) ? single(x, x.dtype(), number_of(x)) : without_broadcast(x);
}

// Sizes that are equal but differ in form would be taken for groups.
bool is_plainly_broadcast(Value parameter, Value bytes) {
  return std::ranges::equal(
      parameter.shape(), bytes.shape(),
      [](const Size& own, const Size& full) { return own == 1 || own == full; });
}

// Each holds every difference of two bytes.
bool is_exact_for_bytes(DType dtype) {
  return dtype == DType::Int32 || dtype == DType::Float32 || is_half(dtype);
}

// The length of a block, if the elements of each lie together in row-major order.
std::optional<std::int64_t> length_of_runs(const Shape& parameter, const Shape& bytes) {
  std::size_t axis = std::ranges::mismatch(parameter, bytes).in1 - parameter.begin();
  Size length = 1;
  for (const std::size_t first = axis; axis < bytes.size(); ++axis) {
    if (axis > first && parameter[axis] != 1) return std::nullopt;
    length = length * (bytes[axis] / parameter[axis]);
  }
  return length.is_constant() && length != 0 ? std::optional(length.constant()) : std::nullopt;
}

std::optional<Value> through_reshape(Value parameter, const Shape& before, Shape after) {
  const std::optional<std::int64_t> length = length_of_runs(parameter.shape(), before);
  if (!length) return std::nullopt;
  std::int64_t rest = *length;
  for (std::size_t axis = after.size(); rest > 1 && axis-- > 0;) {
    if (!after[axis].is_constant() || after[axis] == 0) return std::nullopt;
    const std::int64_t size = after[axis].constant();
    const std::int64_t covered = std::min(size, rest);
    if (size % covered != 0 || rest % covered != 0) return std::nullopt;
    after[axis] = size / covered;
    rest /= covered;
  }
  return reshape(parameter, std::move(after));
}

std::optional<Dequantized> through_view(const Node& view, const Dequantized& below) {
  const Shape& shape = view.type.shape;
  const Value bytes = add_node(*below.bytes.graph, view.primitive, {&below.bytes, 1},
                               {below.bytes.dtype(), shape}, view.attributes);
  const auto follow = [&](Value parameter) -> std::optional<Value> {
    if (is_constant(parameter)) return single(bytes, parameter.dtype(), number_of(parameter));
    if (product(parameter.shape()) == 1) return reshape(parameter, Shape(shape.size(), 1));
    switch (view.primitive) {
      case Primitive::Permute: return permute(parameter, view.get<PermuteAttributes>().order);
      case Primitive::Broadcast: return parameter;
      case Primitive::Reshape: return through_reshape(parameter, below.bytes.shape(), shape);
      default: return std::nullopt;
    }
  };
  const std::optional<Value> zero = follow(below.zero);
  const std::optional<Value> scale = follow(below.scale);
  if (!zero || !scale) return std::nullopt;
  return Dequantized{bytes, *zero, *scale, below.precision};
}

std::optional<Dequantized> through_cast(DType dtype, Dequantized below) {
  if (!below.has_scale() || dtype == DType::Float32 || dtype == below.precision) return below;
  if (!is_half(dtype) || below.precision != DType::Float32) return std::nullopt;
  below.precision = dtype;
  return below;
}

std::optional<Dequantized> recognize(Value x, int steps);

std::optional<Value> as_zero_point(Value x, DType dtype, int steps) {
  x = without_repeats(x);
  if (is_constant(x)) {
    const Number number = convert(number_of(x), dtype);
    if (as_double(number) != as_double(number_of(x))) return std::nullopt;
    return single(x, dtype, number);
  }
  const std::optional<Dequantized> found = recognize(x, steps);
  if (!found || found->has_zero() || found->has_scale() || found->bytes.dtype() != dtype) return {};
  return found->bytes;
}

std::optional<Dequantized> recognize(Value x, int steps) {
  const DType dtype = x.dtype();
  if (dtype == DType::Int8 || dtype == DType::UInt8) {
    return Dequantized{x, single(x, dtype, std::int64_t{0}), single(x, DType::Float32, 1.0)};
  }
  const Primitive primitive = x.node().primitive;
  const bool is_view = facts(primitive).family == Family::View;
  const bool scales = primitive == Primitive::Multiply && dtype == DType::Float32;
  if (steps == 0 || !is_exact_for_bytes(dtype) ||
      !(is_view || scales || primitive == Primitive::Cast || primitive == Primitive::Subtract)) {
    return std::nullopt;
  }
  const int side =
      scales && is_broadcast(operand_of(x, 0)) && !is_broadcast(operand_of(x, 1)) ? 1 : 0;
  std::optional<Dequantized> below = recognize(operand_of(x, side), steps - 1);
  if (!below) return std::nullopt;
  if (is_view) return through_view(Node(x.node()), *below);
  if (primitive == Primitive::Cast) return through_cast(dtype, *below);
  if (below->has_scale()) return std::nullopt;
  if (scales) {
    below->scale = without_repeats(operand_of(x, 1 - side));
    return is_plainly_broadcast(below->scale, below->bytes) ? below : std::nullopt;
  }
  if (below->has_zero()) return std::nullopt;
  const std::optional<Value> zero =
      as_zero_point(operand_of(x, 1), below->bytes.dtype(), steps - 1);
  if (!zero || !is_plainly_broadcast(*zero, below->bytes)) return std::nullopt;
  below->zero = *zero;
  return below;
}

}  // namespace

bool Dequantized::has_zero() const { return !is_constant(zero) || as_double(number_of(zero)) != 0; }

bool Dequantized::has_scale() const {
  return !is_constant(scale) || as_double(number_of(scale)) != 1;
}

bool Dequantized::has_groups_along(int axis) const {
  return std::ranges::any_of(std::initializer_list<Value>{zero, scale}, [&](Value parameter) {
    return parameter.size(axis) != 1 && parameter.size(axis) != bytes.size(axis);
  });
}

Value Dequantized::centred() const {
  return cast(bytes, DType::Int32) - for_each_byte(cast(zero, DType::Int32), bytes.shape());
}

std::optional<Dequantized> as_dequantized(Value x) { return recognize(x, kMostSteps); }

Value for_each_byte(Value parameter, const Shape& shape) {
  Shape blocks;
  Shape repeated;
  bool has_groups = false;
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    const Size count = parameter.size(axis);
    const Size length = count == shape[axis] ? 1 : shape[axis] / count;
    blocks.insert(blocks.end(), {count, 1});
    repeated.insert(repeated.end(), {count, length});
    has_groups = has_groups || (count != 1 && length != 1);
  }
  if (!has_groups) return broadcast(parameter, shape);
  return reshape(broadcast(reshape(parameter, blocks), repeated), shape);
}

}  // namespace firesteel::rewrite
