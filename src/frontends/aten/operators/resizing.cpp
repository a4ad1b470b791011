// Each axis is resized on its own, with positions and weights that are computed on vectors.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontends/aten/families.h"
#include "frontends/aten/tensor.h"
#include "ir/size/real.h"

namespace firesteel::aten {
namespace {

using Factor = std::optional<double>;

enum class Filter : std::uint8_t {
  Nearest,
  NearestExact,
  Linear,
  Cubic,
  SmoothLinear,
  SmoothCubic,
  SmoothLanczos
};

constexpr bool is_nearest(Filter filter) { return filter <= Filter::NearestExact; }
constexpr bool is_smooth(Filter filter) { return filter >= Filter::SmoothLinear; }

struct Resize {
  int axis;
  Size from;
  Size to;
  Factor factor;
  bool align_corners;
};

// How far apart neighbouring results lie in the source, rounded as eager rounds it.
Value step_of(Value like, const Resize& resize) {
  if (resize.align_corners) {
    return size_like(like, (resize.from - 1) * is_positive(resize.to - 1)) /
           size_like(like, max(resize.to - 1, 1));
  }
  if (resize.factor > 0) return number_like(like, 1 / *resize.factor);
  return size_like(like, resize.from) / size_like(like, resize.to);
}

Value source_positions(Value x, const Resize& resize) {
  const Value index = to(iota(*x.graph, resize.to), x.dtype());
  const Value step = step_of(x, resize);
  return resize.align_corners ? step * index : step * (index + 0.5) - 0.5;
}

Value sample(Value x, const Resize& resize, Value index) {
  return take(x, resize.axis, clamp(index, 0, size_like(index, resize.from - 1)));
}

std::int64_t repeats_at_hints(const Resize& resize) {
  return resize.to.hint() / std::max<std::int64_t>(resize.from.hint(), 1);
}

// Whether every source element just repeats, even with the step rounded to float32.
bool repeats_evenly(const Resize& resize) {
  const Size ratio = repeats_at_hints(resize);
  const auto whole = static_cast<double>(ratio.constant());
  return resize.to == resize.from * ratio && resize.factor.value_or(whole) == whole &&
         static_cast<float>(1 / whole) * whole >= 1;
}

// Eager has a second kernel, for small and for channels-last images, which ignores the scale factor
// on an axis that keeps or doubles its size.
Size ignores_factor(const Tensor& image, const Shape& sizes) {
  const auto layout = layout_of(image, true);
  const Size& channels = image.shape()[1];
  const bool channels_last =
      sizes.size() > 1 && layout && layout->strides[1] == 1 && layout->strides.back() == channels;
  const Size small = sizes.size() == 2 ? is_positive(129 - sizes[0] - sizes[1]) : 0;
  return max(small, channels_last ? is_positive(channels - 3) : 0);
}

Value nearest(Value x, const Resize& resize, bool exact, const Size& ignore_factor) {
  if (repeats_evenly(resize)) return repeat_elements(x, resize.axis, repeats_at_hints(resize));
  const Value index = iota(*x.graph, resize.to);
  const bool wide = x.dtype() == DType::Float64;
  const Value real = to(index, wide ? DType::Float64 : DType::Float32);
  Value source = to_long(to((exact ? real + 0.5 : real) * step_of(real, resize), DType::Float32));
  if (!exact && ignore_factor != 0) {
    const Value size = size_like(index, resize.to * ignore_factor);
    source = where(equal(size, size_like(index, resize.from)), index,
                   where(equal(size, size_like(index, 2 * resize.from)), index >> 1, source));
  }
  return sample(x, resize, source);
}

Value linear_between(Value x, const Resize& resize) {
  if (resize.from == resize.to) return x;
  Value position = maximum(source_positions(x, resize), 0);
  if (!provably_different(resize.from, resize.to)) {
    position = where(truth(size_like(x, resize.from - resize.to)), position,
                     to(positions(position, 0), x.dtype()));
  }
  const Value below = minimum(floor(position), size_like(x, resize.from - 1));
  const Value weight = along(minimum(position - below, 1), resize.axis, x.rank());
  const Value index = to_long(below);
  return sample(x, resize, index) * (1 - weight) + sample(x, resize, index + 1) * weight;
}

Value cubic(Value x, const Resize& resize) {
  const Value position = source_positions(x, resize);
  const Value below = minimum(floor(position), size_like(x, resize.from - 1));
  const Values weights = cubic_weights(clamp(position - below, 0, 1));
  OptionalValue total;
  for (int i = 0; i < 4; ++i) {
    const Value term =
        sample(x, resize, to_long(below) + (i - 1)) * along(weights[i], resize.axis, x.rank());
    total = total ? *total + term : term;
  }
  return *total;
}

// Keys' kernel with parameter `a`, for distances up to 1 and from 1 to 2.
Value cubic_near(Value d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
Value cubic_far(Value d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

// Each result is a weighted sum of source elements. All three are [results, taps].
struct Taps {
  Value index;
  Value weights;
  Value used;
};

// An axis that keeps its size stays as it is, whatever the scale factor.
Value step_unless_kept(Value like, const Resize& resize) {
  const Value step = step_of(like, resize);
  if (provably_different(resize.from, resize.to)) return step;
  return where(truth(size_like(like, resize.from - resize.to)), step, 1);
}

int radius_of(Filter filter) {
  if (filter == Filter::SmoothLanczos) return 3;
  return filter == Filter::Cubic || filter == Filter::SmoothCubic ? 2 : 1;
}

Value smooth_curve(Value distance, Filter filter) {
  if (filter == Filter::SmoothLinear) return 1 - distance;
  if (filter == Filter::SmoothCubic)
    return where(distance < 1, cubic_near(distance, -0.5), cubic_far(distance, -0.5));
  const auto sinc = [](Value t) { return sin(t * std::numbers::pi) / (t * std::numbers::pi); };
  return where(equal(distance, 0), 1, sinc(distance) * sinc(distance / 3));
}

// The whole elements that `diameter` steps cover.
Size elements_within(int diameter, const Resize& resize) {
  if (resize.align_corners) return diameter * (resize.from - 1) / max(resize.to - 1, 1);
  if (resize.factor > 0) {
    constexpr double kLargestSize = 0x1p62;
    return static_cast<std::int64_t>(std::min(diameter / *resize.factor, kLargestSize));
  }
  return diameter * resize.from / resize.to;
}

// Antialiased: when shrinking, the filter widens to cover the whole source.
Taps smooth_taps(Value like, const Resize& resize, Filter filter) {
  const int radius = radius_of(filter);
  const Value step = step_unless_kept(like, resize);
  const Value width = maximum(step, 1);
  const Value centre = unsqueeze(step * (to(iota(*like.graph, resize.to), like.dtype()) + 0.5), 1);
  const Size count = min(max(elements_within(2 * radius, resize), 2 * radius) + 1, resize.from);
  const Value index = maximum(to_long(centre - width * radius + 0.5), 0) + iota(*like.graph, count);
  const Value distance = abs((to(index, like.dtype()) - centre + 0.5) * (1 / width));
  const Value used = (distance < radius) & (index < size_like(index, resize.from));
  const Value weights = where(used, smooth_curve(distance, filter), 0);
  const Value total = sum(weights, {1});
  return {index, where(used, weights / total, 0), used};
}

// Without antialiasing. The taps beyond an edge add their weights, one by one, to the last tap that
// reads the same element, so those that are not used hold the sums on the way.
Taps sharp_taps(Value like, const Resize& resize, Filter filter) {
  const int radius = radius_of(filter);
  const Value step = step_unless_kept(like, resize);
  const Value result = unsqueeze(to(iota(*like.graph, resize.to), like.dtype()), 1);
  Value position = resize.align_corners ? step * result : step * (result + 0.5) - 0.5;
  if (radius == 1) position = maximum(position, 0);
  const Value below = minimum(to(floor(to(position, DType::Float32)), like.dtype()),
                              size_like(like, resize.from - 1));
  const Value fraction = clamp(position - below, 0, 1);
  Values weights = radius == 1 ? Values{1 - fraction, fraction} : cubic_weights(fraction);
  const Value first = to_long(below) + (1 - radius);
  const auto repeats = [&](Value index) {
    return (index <= 0) | (index >= size_like(index, resize.from));
  };
  for (int i = 1; i < 2 * radius; ++i)
    weights[i] = weights[i] + where(repeats(first + i), weights[i - 1], 0);
  const Value tap = iota(*like.graph, 2 * radius);
  return {first + tap, concatenate(weights, 1),
          ~repeats(first + tap + 1) | equal(tap, 2 * radius - 1)};
}

Value smooth(Value x, const Resize& resize, Filter filter) {
  if (resize.from == resize.to) return x;
  const Taps taps = smooth_taps(x, resize, filter);
  const auto spread = [&](Value table) { return along(table, resize.axis, x.rank() + 1); };
  const Value terms = sample(x, resize, taps.index) * spread(taps.weights);
  return squeeze(sum(where(spread(taps.used), terms, 0), {resize.axis + 1}), {resize.axis + 1});
}

// The binary places of fixed-point weights: the most that leave `largest` within an int16.
Value places_for(Value largest) {
  constexpr int kMostPlaces = 22;
  const Value places = iota(*largest.graph, kMostPlaces) + 1;
  const Value scale = to(number_like(places, 1) << places, largest.dtype());
  return sum(to(largest * scale + 0.5 < 32768, DType::Int32), {0});
}

// Eager resizes bytes in fixed point, and rounds to bytes after each axis.
Value resize_bytes(Value x, const Resize& resize, Filter filter, bool channels_last) {
  if (resize.from == resize.to) return x;
  const Value wide = constant(*x.graph, {DType::Float64, {}}, 0.0);
  const Taps taps =
      is_smooth(filter) ? smooth_taps(wide, resize, filter) : sharp_taps(wide, resize, filter);
  const Value places = places_for(reduce(flatten(taps.weights), Primitive::Maximum, {0}));
  const Value one = number_like(places, 1) << places;
  const Value scaled = where(taps.used, taps.weights, 0) * to(one, DType::Float64);
  const Value weights = to(scaled + where(scaled < 0, number_like(wide, -0.5), 0.5), DType::Int32);

  // With the axis in front, each tap reads a run of memory and not scattered bytes. The height
  // comes last, so its runs lie as those of the result do.
  const Axes height_first = channels_last ? Axes{2, 0, 3, 1} : Axes{2, 0, 1, 3};
  const Axes order = resize.axis == 2 ? height_first : Axes{3, 0, 1, 2};
  const Value rows = materialize(permute(x, order));
  const Value index = materialize(clamp(taps.index, 0, size_like(taps.index, resize.from - 1)));
  const Value terms = to(take(merge_axes(rows, 1, x.rank()), 0, index), DType::Int32) *
                      unsqueeze(materialize(weights), 2);
  const Value bytes = to(clamp((sum(terms, {1}) + (one >> 1)) >> places, 0, 255), DType::UInt8);
  const Shape shape = joined({resize.to}, sub_shape(rows.shape(), 1, x.rank()));
  return permute(reshape(materialize(bytes), shape), inverse_order(order));
}

Value resize_image(const Tensor& image, Filter filter, const Shape& sizes, bool align_corners,
                   const std::vector<Factor>& factors) {
  require(image.rank() == std::ssize(sizes) + 2, "the input needs {} dimensions", sizes.size() + 2);
  const bool has_bytes = image.dtype() == DType::UInt8 && sizes.size() == 2;
  support(is_nearest(filter) || is_float(image.dtype()) || has_bytes, "interpolating integers");
  Value x = is_nearest(filter) ? image.value() : widen(image.value());
  require_images(x, x.rank() - 2);
  for (int i = static_cast<int>(sizes.size()) - 1; i >= 0; --i) {
    const Resize resize{i + 2, x.size(i + 2), sizes[i], factors.at(i), align_corners};
    require_sizes(x, has_elements({resize.from, resize.to}), "sizes must be positive");
    if (is_nearest(filter)) {
      const bool exact = filter == Filter::NearestExact;
      x = nearest(x, resize, exact, exact ? 0 : ignores_factor(image, sizes));
    } else if (has_bytes) {
      const auto layout = layout_of(image, true);
      x = resize_bytes(x, resize, filter, layout && layout->strides[1] == 1);
    } else if (is_smooth(filter)) {
      x = smooth(x, resize, filter);
    } else {
      x = filter == Filter::Linear ? linear_between(x, resize) : cubic(x, resize);
    }
  }
  return to(x, image.dtype());
}

Size scaled_size(const Context& context, const Size& size, double factor, int axis) {
  if (size.is_constant())
    return static_cast<std::int64_t>(static_cast<double>(size.constant()) * factor);
  // A factor with few binary places multiplies exactly.
  constexpr std::int64_t kDenominator = 1024;
  const double numerator = factor * kDenominator;
  if (numerator == std::floor(numerator))
    return size * static_cast<std::int64_t>(numerator) / kDenominator;
  if (context.expected() != nullptr) return context.expected()->type.shape.at(axis);
  return (RealSize(size) * RealSize(factor)).trunc();
}

template <Filter Which>
Value by_size_or_factors(Context& context, const Tensor& image, Shape sizes, bool align_corners,
                         std::vector<Factor> factors) {
  require(sizes.empty() != factors.empty(), "give either output_size or scale_factors");
  for (int i = 0; i < std::ssize(factors); ++i) {
    sizes.push_back(scaled_size(context, image.shape().at(i + 2), factors[i].value_or(1), i + 2));
  }
  factors.resize(sizes.size());
  return resize_image(image, Which, sizes, align_corners, factors);
}

template <Filter Which, typename... Factors>
void add_resize(Table& table, std::string_view name) {
  constexpr std::size_t kSpatial = sizeof...(Factors);
  const std::string_view scales = kSpatial == 1   ? "scales=None"
                                  : kSpatial == 2 ? "scales_h=None, scales_w=None"
                                                  : "scales_d=None, scales_h=None, scales_w=None";
  if constexpr (is_nearest(Which)) {
    table.add(name, text("self, output_size, {}", scales), Keep,
              [](const Tensor& image, const Shape& sizes, Factors... factors) {
                return resize_image(image, Which, sizes, false, {factors...});
              });
    table.add(text("{}.vec", name), "input, output_size, scale_factors", Keep,
              [](Context& context, const Tensor& image, const Shape& sizes,
                 const std::vector<Factor>& factors) {
                return by_size_or_factors<Which>(context, image, sizes, false, factors);
              });
  } else {
    table.add(name, text("self, output_size, align_corners, {}", scales), Keep,
              [](const Tensor& image, const Shape& sizes, bool align_corners, Factors... factors) {
                return resize_image(image, Which, sizes, align_corners, {factors...});
              });
    table.add(text("{}.vec", name), "input, output_size, align_corners, scale_factors", Keep,
              by_size_or_factors<Which>);
  }
}

}  // namespace

Values cubic_weights(Value fraction) {
  constexpr double kSharpness = -0.75;
  return {cubic_far(fraction + 1, kSharpness), cubic_near(fraction, kSharpness),
          cubic_near(1 - fraction, kSharpness), cubic_far(2 - fraction, kSharpness)};
}

void add_resizing(Table& table) {
  using enum Filter;
  add_resize<Nearest, Factor>(table, "upsample_nearest1d");
  add_resize<Nearest, Factor, Factor>(table, "upsample_nearest2d");
  add_resize<Nearest, Factor, Factor, Factor>(table, "upsample_nearest3d");
  add_resize<NearestExact, Factor>(table, "_upsample_nearest_exact1d");
  add_resize<NearestExact, Factor, Factor>(table, "_upsample_nearest_exact2d");
  add_resize<NearestExact, Factor, Factor, Factor>(table, "_upsample_nearest_exact3d");
  add_resize<Linear, Factor>(table, "upsample_linear1d");
  add_resize<Linear, Factor, Factor>(table, "upsample_bilinear2d");
  add_resize<Linear, Factor, Factor, Factor>(table, "upsample_trilinear3d");
  add_resize<Cubic, Factor, Factor>(table, "upsample_bicubic2d");
  add_resize<SmoothLinear, Factor, Factor>(table, "_upsample_bilinear2d_aa");
  add_resize<SmoothCubic, Factor, Factor>(table, "_upsample_bicubic2d_aa");
  add_resize<SmoothLanczos, Factor, Factor>(table, "_upsample_lanczos2d_aa");
}

}  // namespace firesteel::aten
