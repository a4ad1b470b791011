#include "frontends/aten/values.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "frontends/aten/found_sizes.h"

namespace firesteel::aten {
namespace {

// A symbolic size that is 1 where the other is not can only broadcast.
bool is_stretched(const Size& size, const Size& other) {
  return !size.is_constant() && size.hint() == 1 && !is_found(size) &&
         (other.hint() != 1 || is_found(other));
}

Value expose_stretched(Value x, const Shape& target) {
  x = stretch_by_run(x, target);
  Shape shape = x.shape();
  auto other = target.rbegin();
  for (auto size = shape.rbegin(); size != shape.rend() && other != target.rend();
       ++size, ++other) {
    if (is_stretched(*size, *other)) *size = 1;
  }
  return with_sizes_spelled(x, shape);
}

Value index_within(Value index, const Size& size, bool wraps, ErrorKind fault) {
  require(is_integer(index.dtype()), "indices must be integers, not {}", name_of(index.dtype()));
  index = to_long(index);
  const Value limit = size_like(index, size);
  if (wraps) index = where(index < 0, index + limit, index);
  const Value inside = (index >= 0) & (index < limit);
  const std::string message =
      size.is_constant() ? text("index out of range for a dimension of size {}", size.constant())
                         : "index out of range";
  require_when_run(inside, fault, message);
  // A bad index goes no further, so that this fault is the only one.
  return where(inside, index, 0);
}

}  // namespace

void support(bool holds, std::string_view missing) {
  if (!holds) fail(ErrorKind::Unsupported, "{} is not supported", missing);
}

void require_when_run(Value holds, ErrorKind fault, std::string message) {
  if (known(holds) == 1 || product(holds.shape()) == 0) return;
  holds.graph->checks.push_back(check(holds, holds, fault, std::move(message)).id);
}

std::optional<double> known(Value x) {
  if (x.node().primitive != Primitive::Constant) return std::nullopt;
  return as_double(x.node().get<ConstantAttributes>().number);
}

Value to(Value x, DType dtype) {
  if (x.dtype() == dtype || !known(x)) return cast(x, dtype);
  return constant(*x.graph, {dtype, x.shape()}, x.node().get<ConstantAttributes>().number);
}

Value number_like(Value x, Operand number) { return filled(x, {}, number); }

Value size_like(Value x, const Size& size) { return to(size_value(*x.graph, size), x.dtype()); }

Value filled(Value x, Shape shape, Operand number) {
  if (!number.is_value()) return constant(*x.graph, {x.dtype(), std::move(shape)}, number.number());
  const Value filler = to(number.value(), x.dtype());
  return known(filler) ? filled(x, std::move(shape), filler.node().get<ConstantAttributes>().number)
                       : stretch(filler, shape);
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 65504;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

double epsilon_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    case DType::Float32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

Value is_infinite(Value x) {
  return is_float(x.dtype()) ? equal(abs(x), kInfinity) : truth(zeros_like(x));
}

Value bits_of(Value x) {
  if (is_half(x.dtype())) return bitcast(x, DType::Int16);
  return bitcast(x, x.dtype() == DType::Float32 ? DType::Int32 : DType::Int64);
}

Value sign_bit(Value x) { return (is_float(x.dtype()) ? bits_of(x) : x) < 0; }

Value copy_sign(Value magnitude, Value sign) {
  const Value bits = bits_of(magnitude);
  const Value result = bitcast(
      (bits & highest(bits.dtype())) | (bits_of(sign) & lowest(bits.dtype())), magnitude.dtype());
  const Value size = abs(widen(magnitude));
  return with_gradient_of(result, to(where(sign_bit(sign), -size, size), magnitude.dtype()));
}

Value plus(Value a, Value b) { return a.dtype() == DType::Bool ? a | b : a + b; }

Value times(Value a, Value b) { return a.dtype() == DType::Bool ? a & b : a * b; }

Primitive sum_combiner(DType dtype) {
  return dtype == DType::Bool ? Primitive::Maximum : Primitive::Add;
}

Primitive product_combiner(DType dtype) {
  return dtype == DType::Bool ? Primitive::Minimum : Primitive::Multiply;
}

int wrap_axis(std::int64_t axis, int rank) {
  rank = std::max(rank, 1);
  require(axis >= -rank && axis < rank, "dimension {} is outside [{}, {}]", axis, -rank, rank - 1);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes wrap_axes(const Integers& axes, int rank) {
  Axes wrapped;
  for (const std::int64_t axis : axes) wrapped.push_back(wrap_axis(axis, rank));
  std::ranges::sort(wrapped);
  require(std::ranges::adjacent_find(wrapped) == wrapped.end(), "a dimension is repeated");
  return rank == 0 ? Axes{} : wrapped;
}

void require_images(Value x, int spatial, bool needs_channels) {
  require(x.rank() == spatial + 1 || x.rank() == spatial + 2, "the input needs {} or {} dimensions",
          spatial + 1, spatial + 2);
  const int first = x.rank() - spatial - (needs_channels ? 1 : 0);
  require_sizes(x, has_elements(sub_shape(x.shape(), first, x.rank())),
                "only the batch may be empty");
}

Shape per_axis(Shape sizes, int count) {
  if (sizes.size() == 1) return Shape(count, sizes[0]);
  require(std::ssize(sizes) == count, "expected 1 or {} numbers, not {}", count, to_string(sizes));
  return sizes;
}

Value stretch(Value x, const Shape& shape) {
  require(x.rank() <= std::ssize(shape), "{} does not broadcast to {}", to_string(x.shape()),
          to_string(shape));
  return broadcast(expose_stretched(x, shape), shape);
}

Shape broadcast_shape(const Values& values) {
  Shape common;
  for (const Value value : values) {
    const Shape shape = value.shape();
    if (shape.size() > common.size()) {
      common.insert(common.begin(), shape.size() - common.size(), 1);
    }
    auto target = common.rbegin();
    for (auto size = shape.rbegin(); size != shape.rend(); ++size, ++target) {
      if (is_found(*target) || is_found(*size)) {
        *target = broadcast_by_run(*target, *size);
      } else if (*target == 1 || is_stretched(*target, *size)) {
        *target = *size;
      }
    }
  }
  return common;
}

void expose_stretched_axes(Values& values) {
  if (values.size() < 2) return;
  const Shape shape = broadcast_shape(values);
  for (Value& value : values) value = expose_stretched(value, shape);
}

Value with_sizes_spelled(Value x, const Shape& shape) {
  if (x.node().type.shape == shape) return x;
  require_shape(x, shape, "a tensor of the shape " + to_string(x.shape()));
  return slice(x, Shape(x.rank(), 0), Shape(x.rank(), 1), shape);
}

Values indices_along(Value index, int axis) {
  Values indices;
  for (int i = 0; i < index.rank(); ++i) indices.push_back(i == axis ? index : positions(index, i));
  return indices;
}

Values indices_across(Value x, int axis, Value index) {
  const int rank = x.rank() - 1 + index.rank();
  Values indices;
  for (int i = 0; i < x.rank(); ++i) {
    indices.push_back(along(i == axis ? index : iota(*x.graph, x.size(i)),
                            i <= axis ? i : i - 1 + index.rank(), rank));
  }
  return indices;
}

Value checked_index(Value index, const Size& size, ErrorKind fault) {
  return index_within(index, size, false, fault);
}

Value wrapped_index(Value index, const Size& size, ErrorKind fault) {
  return index_within(index, size, true, fault);
}

}  // namespace firesteel::aten
