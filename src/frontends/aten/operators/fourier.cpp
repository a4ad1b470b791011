// torch.fft, the three kernels behind it, and the short-time transforms.
#include "ir/graph/fourier.h"

#include <algorithm>

#include "frontends/aten/families.h"
#include "frontends/aten/operators/elementary.h"
#include "frontends/aten/tensor.h"
#include "ir/graph/complex.h"

namespace firesteel::aten {
namespace {

using enum Fourier;
using OptionalSize = std::optional<Size>;
using Norm = std::optional<std::string>;

// In the order of PyTorch's codes.
enum class Scaling : std::uint8_t { None, ByRoot, ByLength };

Scaling scaling_of(const Norm& norm, bool is_forward) {
  if (norm == "ortho") return Scaling::ByRoot;
  require(!norm || norm == "backward" || norm == "forward", "unknown normalization mode '{}'",
          norm.value_or(""));
  return (norm == "forward") == is_forward ? Scaling::ByLength : Scaling::None;
}

Scaling scaling_of(std::int64_t code) {
  require(code >= 0 && code <= 2, "unknown normalization {}", code);
  return static_cast<Scaling>(code);
}

Value scaled(Value x, Scaling scaling, const Size& count) {
  if (scaling == Scaling::None) return x;
  const Value points = to(size_value(*x.graph, count), DType::Float64);
  return x * to(1 / (scaling == Scaling::ByRoot ? sqrt(points) : points), x.dtype());
}

// Cut off, or filled up with zeros.
Value with_length(Value x, int axis, const Size& length) {
  if (x.size(axis) == length) return x;
  Shape after(x.rank(), 0);
  after[axis] = max(length - x.size(axis), 0);
  return narrow(pad(x, Shape(x.rank(), 0), after, 0), axis, 0, length);
}

// The whole spectrum of a real signal from its first half, which is along the last of `axes`.
Value with_mirror_image(Value half, const Axes& axes, const Size& length) {
  const int last = axes.back();
  const Size missing = (length - 1) / 2;
  Value image = conjugate(narrow(half, last, missing, missing, -1));
  for (const int axis : std::span(axes).first(axes.size() - 1)) {
    const Size rest = half.size(axis) - 1;
    image =
        concatenate(Values{narrow(image, axis, 0, 1), narrow(image, axis, rest, rest, -1)}, axis);
  }
  return with_length(concatenate(Values{half, image}, last), last, length);
}

// Over each of `axes`, where the signal has `lengths`. The last is the one that a real signal
// halves.
Value transform(Value x, const Axes& axes, const Shape& lengths, Fourier kind, Scaling scaling) {
  support(!is_half(x.dtype()), "a transform of 16-bit floats");
  require(kind == FromReal ? is_float(x.dtype()) : is_complex(x.dtype()), "it needs a {} tensor",
          kind == FromReal ? "real" : "complex");
  require(!axes.empty() || kind == Forward || kind == Inverse, "it needs at least one dimension");
  const int count = static_cast<int>(axes.size());
  for (int i = 0; i < count; ++i) {
    require_sizes(x, is_at_most(1, lengths[i]), "the number of data points must be positive");
    const bool is_halved = kind == ToReal && i == count - 1;
    x = with_length(x, axes[i], is_halved ? lengths[i] / 2 + 1 : lengths[i]);
  }
  if (kind == FromReal) x = fourier(x, axes.back(), kind, lengths.back());
  for (int i = 0; i < count - (kind == FromReal || kind == ToReal ? 1 : 0); ++i)
    x = fourier(x, axes[i], kind == Forward || kind == FromReal ? Forward : Inverse, lengths[i]);
  if (kind == ToReal) x = fourier(x, axes.back(), kind, lengths.back());
  return scaled(x, scaling, product(lengths));
}

// In the order given.
Axes axes_of(Value x, const Integers& dims) {
  require(wrap_axes(dims, x.rank()).size() == dims.size(), "it needs at least one dimension");
  Axes axes;
  for (const std::int64_t dim : dims) axes.push_back(wrap_axis(dim, x.rank()));
  return axes;
}

Shape sizes_along(Value x, const Axes& axes) {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(x.size(axis));
  return sizes;
}

Value whole_spectrum(Value x, const Axes& axes, const Shape& lengths, Scaling scaling) {
  const Value half = transform(x, axes, lengths, FromReal, scaling);
  return with_mirror_image(half, axes, lengths.back());
}

// A function of torch.fft. `IsForward` says which way its exponent turns, and so what `norm` means:
// ihfft is FromReal the other way, and hfft ToReal.
template <Fourier Kind, bool IsForward>
Value transform_many(Context& context, Value x, const std::optional<Shape>& sizes,
                     const std::optional<Integers>& dims, const Norm& norm) {
  const int count = sizes ? static_cast<int>(sizes->size()) : x.rank();
  require(dims ? !sizes || dims->size() == sizes->size() : count <= x.rank(),
          "each size needs one dimension");
  const Axes axes = dims ? axes_of(x, *dims) : axis_range(x.rank() - count, x.rank());
  Shape lengths = sizes_along(x, axes);
  if (Kind == ToReal && !axes.empty()) lengths.back() = 2 * (lengths.back() - 1);
  for (std::size_t i = 0; sizes && i < axes.size(); ++i) {
    if ((*sizes)[i] != -1) lengths[i] = (*sizes)[i];
  }

  if (!is_float(part_type(x.dtype()))) x = to(x, context.default_dtype);
  support(!is_half(x.dtype()), "a transform of 16-bit floats");
  const Scaling scaling = scaling_of(norm, IsForward);
  const auto turned = [](Value z, bool is_forward) { return is_forward ? z : conjugate(z); };
  if (Kind == FromReal) return turned(transform(x, axes, lengths, Kind, scaling), IsForward);
  if (Kind != ToReal && is_float(x.dtype()) && !axes.empty())
    return turned(whole_spectrum(x, axes, lengths, scaling), IsForward);
  x = turned(to(x, complex_type(x.dtype())), Kind != ToReal || !IsForward);
  return transform(x, axes, lengths, Kind, scaling);
}

template <Fourier Kind, bool IsForward>
void add_transforms(Table& table, std::string_view name) {
  table.add(text("fft_{}n", name), "self, s=None, dim=None, norm=None", Keep,
            transform_many<Kind, IsForward>);
  table.synonym(text("fft_{}2", name), text("fft_{}n", name),
                "self, s=None, dim=[-2,-1], norm=None");
  table.add(
      text("fft_{}", name), "self, n=None, dim=-1, norm=None", Keep,
      [](Context& context, Value x, const OptionalSize& n, std::int64_t dim, const Norm& norm) {
        require(n != Size(-1), "the number of data points must be positive");
        return transform_many<Kind, IsForward>(context, x, Shape{n.value_or(-1)}, Integers{dim},
                                               norm);
      });
}

void add_kernels(Table& table) {
  table.add("_fft_r2c", "self, dim, normalization, onesided", Keep,
            [](Value x, const Integers& dims, std::int64_t code, bool is_onesided) {
              const Axes axes = axes_of(x, dims);
              const Shape lengths = sizes_along(x, axes);
              return is_onesided ? transform(x, axes, lengths, FromReal, scaling_of(code))
                                 : whole_spectrum(x, axes, lengths, scaling_of(code));
            });
  table.add("_fft_c2r", "self, dim, normalization, last_dim_size", Keep,
            [](Value x, const Integers& dims, std::int64_t code, const Size& length) {
              const Axes axes = axes_of(x, dims);
              Shape lengths = sizes_along(x, axes);
              lengths.at(lengths.size() - 1) = length;
              return transform(x, axes, lengths, ToReal, scaling_of(code));
            });
  table.add("_fft_c2c", "self, dim, normalization, forward", Keep,
            [](Value x, const Integers& dims, std::int64_t code, bool is_forward) {
              const Axes axes = axes_of(x, dims);
              return transform(x, axes, sizes_along(x, axes), is_forward ? Forward : Inverse,
                               scaling_of(code));
            });
}

template <bool IsInverse>
Tensor shift(Context& context, const Tensor& x, const std::optional<Integers>& dims) {
  List axes;
  List shifts;
  for (int axis = 0; !dims && axis < x.rank(); ++axis) axes.emplace_back(Size(axis));
  for (const std::int64_t dim : dims.value_or(Integers{}))
    axes.emplace_back(Size(wrap_axis(dim, x.rank())));
  for (const Argument& axis : axes)
    shifts.emplace_back((x.shape().at(std::get<Size>(axis).constant()) + (IsInverse ? 1 : 0)) / 2);
  return context.apply("roll", {x, shifts, axes});
}

template <bool IsOnesided>
Value frequencies(Context& context, const Size& n, Term spacing, OptionalDType wanted) {
  const DType dtype = wanted.value_or(context.default_dtype);
  require(is_float(part_type(dtype)), "it needs a float or complex dtype");
  Value k = iota(context.graph, IsOnesided ? n / 2 + 1 : n);
  if (!IsOnesided) k = where(k * 2 < size_like(k, n), k, k - size_like(k, n));
  k = to(k, DType::Float64);
  return to(k / (size_like(k, n) * to(spacing.value, DType::Float64)), dtype);
}

// How a signal is cut into frames.
struct Framing {
  Size length;
  Size hop;
  Size window_length;
  OptionalValue window;  // In the middle of `length`. None stands for ones throughout.
};

Framing framing_of(Value x, const Size& length, const OptionalSize& hop,
                   const OptionalSize& window_length, OptionalValue window) {
  Framing own{length, hop.value_or(length / 4), window_length.value_or(length), window};
  require_sizes(x, is_at_most(1, own.hop), "hop_length must be positive");
  require_sizes(x, both(is_at_most(1, own.window_length), is_at_most(own.window_length, length)),
                "it needs 0 < win_length <= n_fft");
  if (window) require_shape(*window, {own.window_length}, "the window");
  if (!window && own.window_length == length) return own;
  const Value taper = window ? *window : filled(real_part(x), {own.window_length}, 1);
  const Size before = (length - own.window_length) / 2;
  own.window = insert(filled(taper, {length}, 0), taper, {before}, {1});
  return own;
}

Value windowed(Value frames, OptionalValue window) {
  if (!window) return frames;
  const DType dtype = promote_types(frames.dtype(), window->dtype());
  return to(frames, dtype) * to(*window, dtype);
}

Value short_time(Context& context, Value x, const Size& length, const OptionalSize& hop,
                 const OptionalSize& window_length, OptionalValue taper, bool is_centered,
                 const std::string& pad_mode, bool is_normalized, std::optional<bool> is_onesided,
                 std::optional<bool> gives_complex, std::optional<bool> is_aligned) {
  require(is_float(part_type(x.dtype())) && (x.rank() == 1 || x.rank() == 2),
          "it needs floats or complex numbers in 1 or 2 dimensions");
  require(!is_centered || !is_aligned, "align_to_window is only for center=False");
  const bool has_complex = is_complex(x.dtype()) || (taper && is_complex(taper->dtype()));
  require(gives_complex || has_complex, "return_complex must be given for a real input");
  require(!has_complex || is_onesided != true, "a complex input has no one-sided spectrum");
  const Framing framing = framing_of(x, length, hop, window_length, taper);
  const int axis = x.rank() - 1;
  const auto padded = [&](const Size& margin) {
    const Tensor rows = new_tensor(along(x, 2 - x.rank(), 2));
    const Value wide = context.apply("pad", {rows, List{margin, margin}, pad_mode}).value();
    return axis == 0 ? flatten(wide) : wide;
  };
  if (is_centered) x = padded(length / 2);
  require_sizes(x, is_at_most(length, x.size(axis)), "n_fft must not exceed the input's length");
  if (is_aligned == true) {
    const Size spare = length - framing.window_length;
    support(spare % 2 == 0, "aligning a window that leaves an odd number of samples");
    x = padded(spare / 2);
  }
  const Size count = (x.size(axis) - length) / framing.hop + 1;
  const Value frames = windowed(window(x, axis, count, length, framing.hop, 1), framing.window);
  const Scaling scaling = is_normalized ? Scaling::ByRoot : Scaling::None;
  const Value spectra =
      has_complex || is_onesided != false
          ? transform(frames, {axis + 1}, {length}, has_complex ? Forward : FromReal, scaling)
          : whole_spectrum(frames, {axis + 1}, {length}, scaling);
  const Value result = transpose(spectra, axis, axis + 1);
  return gives_complex.value_or(true) ? result : as_pairs(result);
}

Value inverse_short_time(Context& context, Value x, const Size& length, const OptionalSize& hop,
                         const OptionalSize& window_length, OptionalValue taper, bool is_centered,
                         bool is_normalized, std::optional<bool> is_onesided,
                         const OptionalSize& wanted, bool gives_complex) {
  require(is_complex(x.dtype()) && (x.rank() == 2 || x.rank() == 3),
          "it needs complex numbers in 2 or 3 dimensions");
  require_sizes(x, has_elements(x.shape()), "the input must not be empty");
  const int axis = x.rank() - 2;
  const Framing framing = framing_of(x, length, hop, window_length, taper);
  require_sizes(x, is_at_most(framing.hop, framing.window_length),
                "hop_length must not exceed win_length");
  if (!is_onesided)
    is_onesided = decide(x, is_unequal(x.size(axis), length), "the spectrum has as many sides");
  require_sizes(x, is_equal(x.size(axis), *is_onesided ? length / 2 + 1 : length),
                "the number of frequencies does not fit n_fft");
  require(!gives_complex || !*is_onesided, "a one-sided spectrum has no complex signal");
  require(gives_complex || !taper || !is_complex(taper->dtype()),
          "a complex window needs return_complex=True");

  const Size count = x.size(axis + 1);
  const Size covered = length + framing.hop * (count - 1);
  const Size start = is_centered ? length / 2 : 0;
  const Size kept = wanted ? min(*wanted, covered - start) : covered - 2 * start;
  require_sizes(x, is_at_most(1, kept), "the signal would be empty");
  const auto overlap_add = [&](Value frames) {
    const int along = frames.rank() - 2;
    const Shape shape = joined(sub_shape(frames.shape(), 0, along), {covered});
    const Tensor total = context.apply(
        "unfold_backward",
        {new_tensor(frames), List(shape.begin(), shape.end()), Size(along), length, framing.hop});
    return narrow(total.value(), along, start, kept);
  };
  const Value frames = transform(transpose(x, axis, axis + 1), {axis + 1}, {length},
                                 gives_complex ? Inverse : ToReal,
                                 is_normalized ? Scaling::ByRoot : Scaling::ByLength);
  const Value signal = overlap_add(windowed(frames, framing.window));
  const Value weights =
      framing.window ? square(widen(*framing.window)) : number_like(real_part(x), 1);
  const Value envelope = overlap_add(broadcast(weights, {count, length}));
  constexpr double kLeastEnvelope = 1e-11;  // As in eager.
  require_when_run(
      ~(magnitude(to(envelope, promote_types(envelope.dtype(), DType::Float32))) < kLeastEnvelope),
      ErrorKind::Runtime, "window overlap add min: the windows leave a gap");
  const Value result = signal / to(envelope, signal.dtype());
  return wanted ? with_length(result, axis, *wanted) : result;
}

void add_short_time(Table& table) {
  table.add("stft.center",
            "self, n_fft, hop_length=None, win_length=None, window=None, center=True, "
            "pad_mode='reflect', normalized=False, onesided=None, return_complex=None, "
            "align_to_window=None",
            Keep, short_time);
  table.add("stft",
            "self, n_fft, hop_length=None, win_length=None, window=None, normalized=False, "
            "onesided=None, return_complex=None, align_to_window=None",
            Keep,
            [](Context& context, Value x, const Size& length, const OptionalSize& hop,
               const OptionalSize& window_length, OptionalValue taper, bool is_normalized,
               std::optional<bool> is_onesided, std::optional<bool> gives_complex,
               std::optional<bool> is_aligned) {
              return short_time(context, x, length, hop, window_length, taper, false, "constant",
                                is_normalized, is_onesided, gives_complex, is_aligned);
            });
  table.add("istft",
            "self, n_fft, hop_length=None, win_length=None, window=None, center=True, "
            "normalized=False, onesided=None, length=None, return_complex=False",
            Keep, inverse_short_time);
}

}  // namespace

void add_fourier(Table& table) {
  add_kernels(table);
  add_transforms<Forward, true>(table, "fft");
  add_transforms<Inverse, false>(table, "ifft");
  add_transforms<FromReal, true>(table, "rfft");
  add_transforms<ToReal, false>(table, "irfft");
  add_transforms<ToReal, true>(table, "hfft");
  add_transforms<FromReal, false>(table, "ihfft");
  table.add("fft_fftshift", "self, dim=None", Keep, shift<false>);
  table.add("fft_ifftshift", "self, dim=None", Keep, shift<true>);
  table.add("fft_fftfreq", "n, d=1.0, OPTIONS", Keep, frequencies<false>);
  table.add("fft_rfftfreq", "n, d=1.0, OPTIONS", Keep, frequencies<true>);
  add_short_time(table);
}

}  // namespace firesteel::aten
