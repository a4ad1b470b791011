#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

Value full(const Shape& shape, Value number, DType dtype) {
  const Value filler = checked_cast(number, dtype);
  return filled(filler, shape, filler);
}

// The dtype of a tensor that is made of these numbers.
DType dtype_of_numbers(const Context& context, const std::vector<Term>& numbers) {
  return result_type(numbers, context.default_dtype);
}

// Uninitialised memory is given zeros too.
template <std::int64_t Filler>
Value uniform_tensor(Context& context, const Shape& shape, OptionalDType dtype) {
  return constant(context.graph, {dtype.value_or(context.default_dtype), shape}, Filler);
}

template <std::int64_t Filler>
Value uniform_like(Context& context, Value x, OptionalDType dtype) {
  return uniform_tensor<Filler>(context, x.shape(), dtype.value_or(x.dtype()));
}

template <std::int64_t Filler>
Value new_uniform(Context& context, Value x, const Shape& shape, OptionalDType dtype) {
  return uniform_tensor<Filler>(context, shape, dtype.value_or(x.dtype()));
}

std::optional<Size> size_of(Value number) {
  const Node& node = number.node();
  if (node.primitive == Primitive::SizeValue) return node.get<SizeValueAttributes>().size;
  if (!known(number) || is_float(number.dtype())) return std::nullopt;
  return std::get<std::int64_t>(node.get<ConstantAttributes>().number);
}

Size range_length(const Context& context, Value start, Value end, Value step) {
  require(known(step) != 0, "the step must not be zero");
  if (const auto by = size_of(step)) {
    require_sizes(step, is_unequal(*by, 0), "the step must not be zero");
    if (size_of(start) && size_of(end)) {
      const Size span = *size_of(end) - *size_of(start);
      require_sizes(step,
                    either(both(is_less(0, *by), is_at_most(0, span)),
                           both(is_less(*by, 0), is_at_most(span, 0))),
                    "the bounds do not fit the step");
      if (context.expected() == nullptr) return -(-span / *by);
    }
  }
  if (const Expected* expected = context.expected()) return expected->type.shape.at(0);
  support(known(start) && known(end) && known(step), "a range whose length is not known");
  const double length = std::ceil((*known(end) - *known(start)) / *known(step));
  require(length >= 0 && length < 0x1p62, "the bounds do not fit the step");
  return static_cast<std::int64_t>(length);
}

Value arange(Context& context, Term start, Term end, Term step, OptionalDType wanted) {
  const DType dtype = wanted.value_or(dtype_of_numbers(context, {start, end, step}));
  const DType wide = is_float(dtype) ? DType::Float64 : DType::Int64;
  Value range = iota(context.graph, range_length(context, start.value, end.value, step.value));
  if (known(step.value) != 1) range = to(range, wide) * to(step.value, wide);
  if (known(start.value) != 0) range = to(range, wide) + to(start.value, wide);
  return to(range, dtype);
}

Term whole_number(Context& context, std::int64_t number) {
  return to_term(context.graph, Size(number));
}

// Each half counts from its own end, so that both ends are exact.
Value evenly_spaced(Value start, Value end, const Size& steps) {
  require(start.rank() == 0 && end.rank() == 0, "the ends must have no dimensions");
  if (is_complex(start.dtype())) {
    const Value real = evenly_spaced(real_part(start), real_part(end), steps);
    return make_complex(real, evenly_spaced(imaginary_part(start), imaginary_part(end), steps));
  }
  start = to(start, DType::Float64);
  end = to(end, DType::Float64);
  const Value index = to(iota(*start.graph, steps), DType::Float64);
  const Value last = size_like(index, max(steps - 1, 1));
  const Value step = (end - start) / last;
  return where(index < size_like(index, max(steps / 2, 1)), start + step * index,
               end - step * (last - index));
}

Value linspace(Context& context, Term start, Term end, const Size& steps, OptionalDType wanted) {
  const bool has_complex_end = is_complex(start.value.dtype()) || is_complex(end.value.dtype());
  const DType dtype = wanted.value_or(has_complex_end ? complex_type(context.default_dtype)
                                                      : context.default_dtype);
  require(is_complex(dtype) || !has_complex_end, "complex ends need a complex dtype");
  const DType of_ends = compute_type(dtype);
  return to(evenly_spaced(to(start.value, of_ends), to(end.value, of_ends), steps), dtype);
}

Value logspace(Context& context, Term start, Term end, const Size& steps, Term base,
               OptionalDType wanted) {
  const DType dtype = wanted.value_or(context.default_dtype);
  const Value exponents = evenly_spaced(to(start.value, dtype), to(end.value, dtype), steps);
  return to(pow(to(base.value, DType::Float64), exponents), dtype);
}

Value eye(Context& context, const Size& rows, const Size& columns, OptionalDType dtype) {
  return to(equal(unsqueeze(iota(context.graph, rows), 1), iota(context.graph, columns)),
            dtype.value_or(context.default_dtype));
}

enum class Taper : std::uint8_t { Bartlett, Blackman, Hamming, Hann };

template <Taper Which>
Value taper(Context& context, const Size& length, bool periodic, OptionalDType dtype) {
  const Value index = to(iota(context.graph, length), DType::Float64);
  const Value phase = index / size_like(index, periodic ? length : length - 1);
  const auto wave = [&](int cycles) { return cos(phase * (2 * std::numbers::pi * cycles)); };
  Value curve = 1 - abs(2 * phase - 1);
  if (Which == Taper::Hann) curve = 0.5 - 0.5 * wave(1);
  if (Which == Taper::Hamming) curve = 0.54 - 0.46 * wave(1);
  if (Which == Taper::Blackman) curve = 0.42 - 0.5 * wave(1) + 0.08 * wave(2);
  return to(where(equal(size_like(index, length), 1), 1, curve),
            dtype.value_or(context.default_dtype));
}

Value hamming_window(Context& context, const Size& length, bool periodic, double alpha, double beta,
                     OptionalDType dtype) {
  const Value hann = taper<Taper::Hann>(context, length, periodic, DType::Float64);
  return to(where(equal(size_like(hann, length), 1), 1, (alpha - beta) + 2 * beta * hann),
            dtype.value_or(context.default_dtype));
}

template <Taper Which>
void add_taper(Table& table, std::string_view name) {
  table.add(text("{}.periodic", name), "window_length, periodic, OPTIONS", Keep, taper<Which>);
  table.add(name, "window_length, OPTIONS", Keep,
            [](Context& context, const Size& length, OptionalDType dtype) {
              return taper<Which>(context, length, true, dtype);
            });
}

Value kaiser_window(Context& context, const Size& length, bool periodic, Term beta,
                    OptionalDType dtype) {
  const Value index = to(iota(context.graph, length), DType::Float64);
  const Value offset = 2 * index / size_like(index, periodic ? length : length - 1) - 1;
  const Value peak = to(beta.value, DType::Float64);
  const Value curve = bessel_i0(peak * sqrt(1 - square(offset))) / bessel_i0(peak);
  return to(where(equal(size_like(index, length), 1), 1, curve),
            dtype.value_or(context.default_dtype));
}

// The rows and the columns of a triangle's elements, in row-major order.
template <bool Lower>
Value triangle_indices(Context& context, std::int64_t rows, std::int64_t columns,
                       std::int64_t offset, OptionalDType dtype) {
  require(rows >= 0 && columns >= 0, "row and col must not be negative");
  offset = std::clamp(offset, -rows - 1, columns + 1);
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto left = std::clamp<std::int64_t>(row + offset + (Lower ? 1 : 0), 0, columns);
    count += Lower ? left : columns - left;
  }
  const Value distance = iota(context.graph, columns) - unsqueeze(iota(context.graph, rows), 1);
  const Value places = nonzero_static(Lower ? distance <= offset : distance >= offset, count, 0);
  return to(transpose(places, 0, 1), dtype.value_or(DType::Int64));
}

void add_uniform_tensors(Table& table) {
  table.add("zeros _efficientzerotensor", "size, OPTIONS", Keep, uniform_tensor<0>);
  table.add("ones", "size, OPTIONS", Keep, uniform_tensor<1>);
  table.add("empty.memory_format", "size, OPTIONS, memory_format=None", Keep, uniform_tensor<0>);
  constexpr auto kEmpty = [](Context& context, const Shape& shape, Unused, OptionalDType dtype) {
    return uniform_tensor<0>(context, shape, dtype);
  };
  table.add("empty_strided", "size, stride, OPTIONS", Keep, kEmpty);
  table.add("empty_permuted", "size, physical_layout, OPTIONS", Keep, kEmpty);
  table.add("zeros_like empty_like", "self, OPTIONS, memory_format=None", Keep, uniform_like<0>);
  table.add("ones_like", "self, OPTIONS, memory_format=None", Keep, uniform_like<1>);
  table.add("new_zeros new_empty", "self, size, OPTIONS", Keep, new_uniform<0>);
  table.add("new_ones", "self, size, OPTIONS", Keep, new_uniform<1>);
  table.add("new_empty_strided", "self, size, stride, OPTIONS", Keep,
            [](Context& context, Value x, const Shape& shape, Unused, OptionalDType dtype) {
              return new_uniform<0>(context, x, shape, dtype);
            });
  table.add("full", "size, fill_value, OPTIONS", Keep,
            [](Context& context, const Shape& shape, Term filler, OptionalDType dtype) {
              return full(shape, filler.value, dtype.value_or(dtype_of_numbers(context, {filler})));
            });
  table.add("full_like", "self, fill_value, OPTIONS, memory_format=None", Keep,
            [](Value x, Term filler, OptionalDType dtype) {
              return full(x.shape(), filler.value, dtype.value_or(x.dtype()));
            });
  table.add("new_full", "self, size, fill_value, OPTIONS", Keep,
            [](Value x, const Shape& shape, Term filler, OptionalDType dtype) {
              return full(shape, filler.value, dtype.value_or(x.dtype()));
            });
  table.add("scalar_tensor", "s, OPTIONS", Keep,
            [](Context& context, Term number, OptionalDType wanted) {
              // Eager lets a number overflow to infinity in a 16-bit float here.
              const DType dtype = wanted.value_or(context.default_dtype);
              return to(checked_cast(number.value, compute_type(dtype)), dtype);
            });
  table.add("fill.Scalar fill.Tensor", "self, value", Keep,
            [](Value x, Scalar filler) { return filled(x, x.shape(), filler); });
  table.add("zero", "self", Keep, zeros_like);
}

void add_sequences(Table& table) {
  table.add("arange.start_step", "start, end, step=1, OPTIONS", Keep, arange);
  table.add("arange.start", "start, end, OPTIONS", Keep,
            [](Context& context, Term start, Term end, OptionalDType dtype) {
              return arange(context, start, end, whole_number(context, 1), dtype);
            });
  table.add("arange", "end, OPTIONS", Keep, [](Context& context, Term end, OptionalDType dtype) {
    return arange(context, whole_number(context, 0), end, whole_number(context, 1), dtype);
  });
  table.add("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor",
            "start, end, steps, OPTIONS", Keep, linspace);
  table.add("logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor",
            "start, end, steps, base=10.0, OPTIONS", Keep, logspace);
  table.add("eye.m", "n, m, OPTIONS", Keep, eye);
  table.add("eye", "n, OPTIONS", Keep, [](Context& context, const Size& n, OptionalDType dtype) {
    return eye(context, n, n, dtype);
  });
  add_taper<Taper::Bartlett>(table, "bartlett_window");
  add_taper<Taper::Blackman>(table, "blackman_window");
  add_taper<Taper::Hamming>(table, "hamming_window");
  add_taper<Taper::Hann>(table, "hann_window");
  table.add("kaiser_window.beta", "window_length, periodic, beta, OPTIONS", Keep, kaiser_window);
  table.add("kaiser_window.periodic", "window_length, periodic, OPTIONS", Keep,
            [](Context& context, const Size& length, bool periodic, OptionalDType dtype) {
              return kaiser_window(context, length, periodic, whole_number(context, 12), dtype);
            });
  table.add("kaiser_window", "window_length, OPTIONS", Keep,
            [](Context& context, const Size& length, OptionalDType dtype) {
              return kaiser_window(context, length, true, whole_number(context, 12), dtype);
            });
  table.add("hamming_window.periodic_alpha_beta", "window_length, periodic, alpha, beta, OPTIONS",
            Keep, hamming_window);
  table.add(
      "hamming_window.periodic_alpha", "window_length, periodic, alpha, OPTIONS", Keep,
      [](Context& context, const Size& length, bool periodic, double alpha, OptionalDType dtype) {
        return hamming_window(context, length, periodic, alpha, 0.46, dtype);
      });
  constexpr std::string_view kTriangle =
      "row, col, offset=0, dtype=int64, layout=None, device=None, pin_memory=None";
  table.add("tril_indices", kTriangle, Keep, triangle_indices<true>);
  table.add("triu_indices", kTriangle, Keep, triangle_indices<false>);
}

}  // namespace

void add_creation(Table& table) {
  add_uniform_tensors(table);
  add_sequences(table);
}

}  // namespace firesteel::aten
