#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// Windows over the last axes of a tensor.
class Sliding {
 public:
  // `x` is any value of the call.
  Sliding(Value x, int spatial, const Shape& shape, const Shape& kernel, const Shape& strides,
          const Shape& padding, const Shape& dilations, bool ceil_mode)
      : sizes_(sub_shape(shape, static_cast<int>(shape.size()) - spatial,
                         static_cast<int>(shape.size()))),
        kernel_(per_axis(kernel, spatial)),
        strides_(strides.empty() ? kernel_ : per_axis(strides, spatial)),
        padding_(per_axis(padding, spatial)),
        dilations_(per_axis(dilations, spatial)),
        ceil_mode_(ceil_mode) {
    for (int i = 0; i < spatial; ++i) {
      require_sizes(x, has_elements({kernel_[i], strides_[i], dilations_[i]}),
                    "kernel size, stride and dilation must be positive");
      const Size room = sizes_[i] + 2 * padding_[i] - reach(i);
      // A last window that would start in the padding is left out.
      counts_.push_back(1 + (ceil_mode ? min(ceil_divide(room, strides_[i]),
                                             (sizes_[i] + padding_[i] - 1) / strides_[i])
                                       : room / strides_[i]));
      require_sizes(x, is_at_most(0, padding_[i]), "the padding must not be negative");
    }
    require_sizes(x, has_elements(counts_), "the kernel is larger than the input");
  }

  // Pooling also asks that each window hold an element of the image.
  static Sliding for_pooling(Value x, int spatial, const Shape& kernel, const Shape& strides,
                             const Shape& padding, const Shape& dilations, bool ceil_mode) {
    require_images(x, spatial);
    Sliding sliding(x, spatial, x.shape(), kernel, strides, padding, dilations, ceil_mode);
    for (int i = 0; i < spatial; ++i) {
      require_sizes(x, is_at_most(sliding.padding_[i], sliding.reach(i) / 2),
                    "the padding must be at most half of the kernel");
    }
    return sliding;
  }

  int spatial() const { return static_cast<int>(sizes_.size()); }
  const Shape& counts() const { return counts_; }
  const Shape& kernel() const { return kernel_; }

  // [..., sizes...] to [..., counts..., kernel...]
  Value windows(Value x, Number filler) const {
    const int first = x.rank() - spatial();
    Shape after(first, 0);
    for (int i = 0; i < spatial(); ++i) {
      const Size needed = (counts_[i] - 1) * strides_[i] + reach(i) - sizes_[i] - padding_[i];
      after.push_back(ceil_mode_ || needed.is_constant() ? max(needed, 0) : padding_[i]);
    }
    x = pad(x, joined(Shape(first, 0), padding_), after, filler);
    for (int i = 0; i < spatial(); ++i) {
      x = window(x, first + i, counts_[i], kernel_[i], strides_[i], dilations_[i]);
    }
    return x;
  }

  // Where in the flattened image each element of each window lies; -1 in the padding.
  Value places(Graph& graph) const {
    return windows(reshape(iota(graph, product(sizes_)), sizes_), -1);
  }

  // How many elements each window of `x` averages.
  Value divisor(Value x, bool count_padding) const {
    if (!ceil_mode_ && (count_padding || padding_ == Shape(spatial(), 0)))
      return size_like(x, product(kernel_));
    Value result = number_like(x, 1);
    for (int i = 0; i < spatial(); ++i) {
      const Value index = iota(*x.graph, counts_[i]);
      const auto number = [&](const Size& size) { return size_like(index, size); };
      const Value start = index * number(strides_[i]) - number(padding_[i]);
      const Size margin = count_padding ? padding_[i] : 0;
      const Value length = minimum(start + number(kernel_[i]), number(sizes_[i] + margin)) -
                           maximum(start, number(-margin));
      result = result * along(to(length, x.dtype()), i, spatial());
    }
    return result;
  }

  // The transpose of `windows`: adds each element of [..., counts..., kernel...] to its place.
  Value add_back(Value x) const {
    const int first = x.rank() - (2 * spatial());
    const Shape leading = sub_shape(x.shape(), 0, first);
    const Value base = filled(x, joined(leading, {product(sizes_) + 1}), 0);
    const Value total = scatter(base, x, indices_across(base, first, places(*x.graph) + 1),
                                sum_combiner(x.dtype()));
    return reshape(narrow(total, first, 1, product(sizes_)), joined(leading, sizes_));
  }

 private:
  Size reach(int i) const { return dilations_[i] * (kernel_[i] - 1) + 1; }

  Shape sizes_;
  Shape kernel_;
  Shape strides_;
  Shape padding_;
  Shape dilations_;
  bool ceil_mode_;
  Shape counts_;
};

Axes last_axes(Value x, int count) { return axis_range(x.rank() - count, x.rank()); }

Value fold(Value windows, Primitive combiner, const Axes& axes) {
  return squeeze(reduce(windows, combiner, axes), axes);
}

// As in eager, the first of equal maxima gets the gradient, or else the last NaN. Its number in the
// window is all that the backward pass needs, and mostly fits a byte.
Value maxima(Value windows, Value places, const Axes& axes) {
  const Value best = reduce(windows, Primitive::Maximum, axes);
  if (!is_float(windows.dtype())) return squeeze(best, axes);
  Shape shape(windows.rank(), 1);
  for (const int axis : axes) shape[axis] = windows.size(axis);
  const DType dtype = provably_at_most(product(shape), 1 << 30) ? DType::Int32 : DType::Int64;
  const Value taps = to(reshape(iota(*windows.graph, product(shape)), shape), dtype);
  const Value ranks = where(is_nan(windows), ~taps,
                            where(equal(windows, best) & (places >= 0), taps, highest(dtype)));
  const Value first = reduce(ranks, Primitive::Minimum, axes);
  const Value winner =
      to(maximum(first, ~first), provably_at_most(product(shape), 256) ? DType::UInt8 : dtype);
  const Value chosen = sum(where(equal(taps, to(winner, dtype)), windows, 0), axes);
  return squeeze(with_gradient_of(best, chosen), axes);
}

// Likewise, the first of equal maxima wins, but the last NaN.
Values maxima_and_places(Value windows, Value places, const Axes& axes) {
  const Value best = reduce(windows, Primitive::Maximum, axes);
  const Value hits = equal(windows, best) & (places >= 0);
  Value place = fold(where(hits, places, highest(DType::Int64)), Primitive::Minimum, axes);
  if (is_float(windows.dtype())) {
    place = where(is_nan(squeeze(best, axes)),
                  fold(where(is_nan(windows), places, 0), Primitive::Maximum, axes), place);
  }
  return {maxima(windows, places, axes), place};
}

template <int Spatial>
Values max_pool_with_indices(Value x, const Shape& kernel, const Shape& strides,
                             const Shape& padding, const Shape& dilations, bool ceil_mode) {
  const auto sliding =
      Sliding::for_pooling(x, Spatial, kernel, strides, padding, dilations, ceil_mode);
  const Value windows = sliding.windows(x, lowest(x.dtype()));
  return maxima_and_places(windows, sliding.places(*x.graph), last_axes(windows, Spatial));
}

template <int Spatial>
Value max_pool(Value x, const Shape& kernel, const Shape& strides, const Shape& padding,
               const Shape& dilations, bool ceil_mode) {
  const auto sliding =
      Sliding::for_pooling(x, Spatial, kernel, strides, padding, dilations, ceil_mode);
  const Value windows = sliding.windows(x, lowest(x.dtype()));
  return maxima(windows, sliding.places(*x.graph), last_axes(windows, Spatial));
}

template <int Spatial>
Value average_pool(Value x, const Shape& kernel, const Shape& strides, const Shape& padding,
                   bool ceil_mode, bool count_padding, const std::optional<Size>& divisor) {
  const auto sliding = Sliding::for_pooling(x, Spatial, kernel, strides, padding, {1}, ceil_mode);
  for (int i = 0; Spatial == 3 && i < Spatial; ++i) {
    require_sizes(x, is_at_most(sliding.kernel()[i], x.size(x.rank() - Spatial + i)),
                  "the kernel is larger than the input");
  }
  const Value windows = sliding.windows(x, 0);
  return fold(windows, Primitive::Add, last_axes(windows, Spatial)) /
         (divisor ? size_like(x, *divisor) : sliding.divisor(x, count_padding));
}

// Writes each element of `x` to its place in the flattened image.
Value unpool(Value x, Value places, const Shape& sizes, std::optional<Primitive> combiner) {
  const int first = x.rank() - static_cast<int>(sizes.size());
  const Shape leading = sub_shape(x.shape(), 0, first);
  require_shape(places, x.shape(), "the indices");
  places = checked_index(merge_axes(places, first, x.rank()), product(sizes), ErrorKind::Runtime);
  const Value flat =
      scatter(filled(x, joined(leading, {product(sizes)}), 0), merge_axes(x, first, x.rank()),
              indices_along(places, first), combiner);
  return reshape(flat, joined(leading, sizes));
}

template <int Spatial>
Value max_pool_backward(Value gradient, Value x, Raw places) {
  return unpool(gradient, places, sub_shape(x.shape(), x.rank() - Spatial, x.rank()),
                Primitive::Add);
}

// Bin i of `count` covers [floor(i size / count), ceil((i + 1) size / count)).
struct Bins {
  Value index;   // [count, longest]; a shorter bin repeats its last element.
  Value inside;  // False for those repeats.
  Value length;  // [count, 1]
};

Bins adaptive_bins(Graph& graph, const Size& size, const Size& count) {
  const Value bin = unsqueeze(iota(graph, count), 1);
  const Value total = size_like(bin, size);
  const Value parts = size_like(bin, max(count, 1));
  const Value start = bin * total / parts;
  const Value end = ((bin + 1) * total + parts - 1) / parts;
  const Value index = start + iota(graph, min(ceil_divide(size, max(count, 1)) + 1, size));
  return {minimum(index, end - 1), index < end, end - start};
}

bool splits_evenly(const Size& size, const Size& count) { return count != 0 && size % count == 0; }

// Replaces `axis` by two: the bin and the position in it.
Value binned(Value x, int axis, const Size& count) {
  const Size size = x.size(axis);
  if (splits_evenly(size, count)) return regroup(x, axis, axis + 1, {count, size / count});
  return take(x, axis, adaptive_bins(*x.graph, size, count).index);
}

template <int Spatial>
Value adaptive_average_pool(Value x, const Shape& output_size) {
  const Shape counts = per_axis(output_size, Spatial);
  const int first = x.rank() - Spatial;
  require(first >= 0 && (Spatial > 1 || first == 1 || first == 2), "the input has the wrong rank");
  if (counts == Shape(Spatial, 1)) return mean(x, last_axes(x, Spatial));
  require_images(x, Spatial, Spatial == 3);
  for (int axis = first; axis < x.rank(); ++axis) {
    const Size& count = counts[axis - first];
    const Value bins = binned(x, axis, count);
    if (splits_evenly(x.size(axis), count)) {
      x = squeeze(mean(bins, {axis + 1}), {axis + 1});
      continue;
    }
    const Bins layout = adaptive_bins(*x.graph, x.size(axis), count);
    const Value total = sum(where(along(layout.inside, axis, bins.rank()), bins, 0), {axis + 1});
    x = squeeze(total / along(to(layout.length, x.dtype()), axis, bins.rank()), {axis + 1});
  }
  return x;
}

template <int Spatial>
Values adaptive_max_pool(Value x, const Shape& output_size) {
  const Shape counts = per_axis(output_size, Spatial);
  const int first = x.rank() - Spatial;
  require_images(x, Spatial);
  const Shape sizes = sub_shape(x.shape(), first, x.rank());
  Value places = reshape(iota(*x.graph, product(sizes)), sizes);
  Axes within_bins;
  for (int i = 0; i < Spatial; ++i) {
    x = binned(x, first + (2 * i), counts[i]);
    places = binned(places, 2 * i, counts[i]);
    within_bins.push_back(first + (2 * i) + 1);
  }
  return maxima_and_places(x, places, within_bins);
}

// Each plane has its own windows, which start at uneven steps that one random number decides.
template <int Spatial>
Values fractional_max_pool(Value x, const Shape& kernel_size, const Shape& output_size,
                           Value samples) {
  const Shape kernel = per_axis(kernel_size, Spatial);
  const Shape counts = per_axis(output_size, Spatial);
  const int first = x.rank() - Spatial;
  const int rank = x.rank() + Spatial;
  require(samples.rank() == 3 && (first == 1 || first == 2), "the input has the wrong rank");
  require_images(x, Spatial);
  samples = first == 1 ? select(samples, 0, 0) : narrow(samples, 0, 0, x.size(0));
  Values indices;
  for (int axis = 0; axis < first; ++axis) indices.push_back(along(positions(x, axis), 0, rank));
  Value places = number_like(indices[0], 0);
  for (int i = 0; i < Spatial; ++i) {
    const Size size = x.size(first + i);
    require_sizes(x, is_at_most(counts[i] + kernel[i] - (Spatial == 2 ? 1 : 0), size),
                  "the kernel is too large for the input");
    const Value sample = along(select(samples, first, Spatial == 2 ? 1 - i : i), 0, rank);
    const Value slot = along(iota(*x.graph, counts[i]), first + i, rank);
    const Value step = size_like(x, size - kernel[i]) / size_like(x, max(counts[i] - 1, 1));
    const Value start =
        where(equal(slot, size_like(slot, counts[i] - 1)), size_like(slot, size - kernel[i]),
              to_long((to(slot, x.dtype()) + sample) * step) - to_long(sample * step));
    indices.push_back(start + along(iota(*x.graph, kernel[i]), x.rank() + i, rank));
    places = places * size_like(places, size) + indices.back();
  }
  const Value windows = gather(x, indices);
  return maxima_and_places(windows, places, last_axes(windows, Spatial));
}

// [..., channels, height, width] to [..., channels * taps, windows]
Value image_to_columns(Value x, const Shape& kernel, const Shape& dilations, const Shape& padding,
                       const Shape& strides) {
  require_images(x, 2);
  const int channels = x.rank() - 3;
  const Value windows =
      Sliding(x, 2, x.shape(), kernel, strides, padding, dilations, false).windows(x, 0);
  const Value listed =
      move_axis(merge_axes(windows, channels + 1, channels + 3), channels + 1, channels + 3);
  return merge_axes(listed, channels, channels + 3);
}

Value columns_to_image(Value x, const Shape& sizes, const Shape& kernel, const Shape& dilations,
                       const Shape& padding, const Shape& strides) {
  const Sliding sliding(x, 2, sizes, kernel, strides, padding, dilations, false);
  require_images(x, 1);
  const int channels = x.rank() - 2;
  const Size taps = product(sliding.kernel());
  x = regroup(x, channels, channels + 1, {x.shape().at(channels) / taps, taps});
  x = transpose(x, channels + 1, channels + 2);
  return sliding.add_back(
      regroup(x, channels + 1, channels + 3, joined(sliding.counts(), sliding.kernel())));
}

template <int Spatial>
void add_pools(Table& table) {
  const auto named = [](std::string_view stem, std::string_view suffix = "") {
    return text("{}{}d{}", stem, Spatial, suffix);
  };
  constexpr std::string_view kMax =
      "self, kernel_size, stride=[], padding=0, dilation=1, ceil_mode=False";
  table.add(named("max_pool"), kMax, Same, max_pool<Spatial>);
  table.add(named("max_pool", "_with_indices"), kMax, Same, max_pool_with_indices<Spatial>);
  table.add(named("adaptive_avg_pool"), "self, output_size", Same, adaptive_average_pool<Spatial>);
  table.add(named("adaptive_max_pool"), "self, output_size", Same, adaptive_max_pool<Spatial>);
  if (Spatial == 1) return;
  table.add(named("avg_pool"),
            "self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True, "
            "divisor_override=None",
            Same, average_pool<Spatial>);
  table.add(named("fractional_max_pool"), "self, kernel_size, output_size, random_samples", Same,
            fractional_max_pool<Spatial>);
  table.add(named("_adaptive_avg_pool"), "self, output_size", Same, adaptive_average_pool<Spatial>);
  table.add(named("max_pool", "_with_indices_backward"),
            "grad_output, self, kernel_size, stride, padding, dilation, ceil_mode, indices", Same,
            [](Value gradient, Value x, Unused, Unused, Unused, Unused, Unused, Raw places) {
              return max_pool_backward<Spatial>(gradient, x, places);
            });
  table.add(named("fractional_max_pool", "_backward"),
            "grad_output, self, kernel_size, output_size, indices", Same,
            [](Value gradient, Value x, Unused, Unused, Raw places) {
              return max_pool_backward<Spatial>(gradient, x, places);
            });
  table.add(named("adaptive_max_pool", "_backward"), "grad_output, self, indices", Same,
            max_pool_backward<Spatial>);
}

}  // namespace

void add_pooling(Table& table) {
  add_pools<1>(table);
  add_pools<2>(table);
  add_pools<3>(table);
  table.add("avg_pool1d",
            "self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True",
            Same,
            [](Value x, const Shape& kernel, const Shape& strides, const Shape& padding,
               bool ceil_mode, bool count_padding) {
              return average_pool<1>(x, kernel, strides, padding, ceil_mode, count_padding, {});
            });
  constexpr auto kUnpool = [](Value x, Raw places, const Shape& sizes) {
    require_images(x, static_cast<int>(sizes.size()), x.rank() == std::ssize(sizes) + 2);
    return unpool(x, places, sizes, {});
  };
  table.add("max_unpool2d", "self, indices, output_size", Keep, kUnpool);
  table.add("max_unpool3d", "self, indices, output_size, stride, padding", Keep, kUnpool);
  table.add("im2col", "self, kernel_size, dilation, padding, stride", Keep, image_to_columns);
  table.add("col2im", "self, output_size, kernel_size, dilation, padding, stride", Same,
            columns_to_image);
}

}  // namespace firesteel::aten
