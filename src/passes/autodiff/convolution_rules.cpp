// Both gradients of a convolution are convolutions again.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "passes/autodiff/formulas.h"
#include "passes/autodiff/rules.h"

namespace firesteel::autodiff {
namespace {

// The convolution with a result of these spatial sizes. Padding may be negative.
Value convolve_to(Value image, Value weights, const ConvolutionSteps& steps, const Shape& sizes) {
  const Shape leading = {image.size(0), weights.size(0)};
  Shape padding;
  Shape skipped = {0, 0};
  Shape shape = leading;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Size& before = steps.padding_before[i];
    skipped.push_back(max(ceil_divide(-before, steps.strides[i]), 0));
    padding.push_back(before + skipped.back() * steps.strides[i]);
    shape.push_back(skipped.back() + sizes[i]);
  }
  const Value whole = add_node(
      *image.graph, Primitive::Convolution, std::array{image, weights}, {image.dtype(), shape},
      ConvolutionAttributes{steps.strides, padding, steps.dilations, steps.groups});
  return slice(whole, skipped, Shape(shape.size(), 1), joined(leading, sizes));
}

// [groups * a, b, ...] to [groups * b, a, ...]
Value exchange_channels(Value x, std::int64_t groups) {
  if (groups == 1) return transpose(x, 0, 1);
  return merge_axes(transpose(regroup(x, 0, 1, {groups, x.size(0) / groups}), 1, 2), 0, 2);
}

// The image's gradient for strides of 1: a convolution with mirrored taps.
Value mirrored_convolution(Value g, Value weights, ConvolutionSteps steps, const Shape& sizes) {
  weights = exchange_channels(weights, steps.groups);
  for (int i = 0; i < std::ssize(sizes); ++i) {
    weights = reverse(weights, i + 2);
    steps.padding_before[i] =
        steps.dilations[i] * (weights.size(i + 2) - 1) - steps.padding_before[i];
    steps.strides[i] = 1;
  }
  return convolve_to(g, weights, steps, sizes);
}

// Where each stride divides its kernel, the pixels of every phase use as many taps as each other.
// So the phases become channels of one convolution.
Value phases_as_channels(Value g, Value weights, ConvolutionSteps steps, const Shape& sizes) {
  const int spatial = static_cast<int>(sizes.size());
  const Shape strides = steps.strides;
  const Size channels = weights.size(1) * steps.groups;
  Shape split = sub_shape(weights.shape(), 0, 2);
  Axes order = {0, 1};
  Shape blocks;
  Shape crop = {0, 0};
  for (int i = 0; i < spatial; ++i) {
    split = joined(split, {weights.size(i + 2) / strides[i], strides[i]});
    order.insert(order.begin() + 2 + i, 3 + (2 * i));
    order.push_back(2 + (2 * i));
    crop.push_back(steps.padding_before[i] % strides[i]);
    blocks.push_back(ceil_divide(crop.back() + sizes[i], strides[i]));
    steps.padding_before[i] = steps.padding_before[i] / strides[i];
  }
  // [filters, channels, (taps, phases)...] to [filters, (channels, phases...), taps...]
  weights = merge_axes(permute(reshape(weights, split), order), 1, 2 + spatial);
  Value result =
      regroup(mirrored_convolution(g, weights, steps, blocks), 1, 2, joined({channels}, strides));
  for (int i = spatial - 1; i >= 0; --i) {
    // Phase i is the last one left, and goes behind its own spatial axis.
    result = merge_axes(move_axis(result, 2 + i, 3 + (2 * i)), 2 + (2 * i), 4 + (2 * i));
  }
  return slice(result, crop, Shape(result.rank(), 1), joined({g.size(0), channels}, sizes));
}

// The pixels first, first + stride, ... of each axis, and the taps that reach them.
struct Phase {
  Value weights;
  ConvolutionSteps steps;
  Shape firsts;
  Shape counts;
};

// Splits each phase along spatial axis `i`, and leaves out the parts that no tap reaches.
std::vector<Phase> split_phases(const std::vector<Phase>& phases, int i) {
  std::vector<Phase> parts;
  for (const Phase& whole : phases) {
    const std::int64_t stride = whole.steps.strides[i].constant();
    const std::int64_t dilation = whole.steps.dilations[i].constant();
    const std::int64_t period = stride / std::gcd(stride, dilation);
    const Size taps = whole.weights.size(i + 2);
    for (std::int64_t tap = 0; tap < period && !provably_at_most(taps, tap); ++tap) {
      Phase& part = parts.emplace_back(whole);
      const Size offset = tap * dilation - whole.steps.padding_before[i];
      part.weights = narrow(whole.weights, i + 2, tap, ceil_divide(taps - tap, period), period);
      part.firsts[i] = offset % stride;
      part.counts[i] = ceil_divide(whole.counts[i] - part.firsts[i], stride);
      part.steps.padding_before[i] = -(offset / stride);
      part.steps.dilations[i] = dilation * period / stride;
    }
  }
  return parts;
}

// One convolution for each phase, so that no zero is multiplied. They are put together with the
// channels last, which is how they are produced.
Value phase_by_phase(Value g, Value weights, const ConvolutionSteps& steps, const Shape& sizes) {
  const int last = g.rank() - 1;
  std::vector<Phase> phases = {{weights, steps, Shape(sizes.size(), 0), sizes}};
  for (int i = 0; i < std::ssize(sizes); ++i) phases = split_phases(phases, i);
  const auto between = [](const Size& batch, const Shape& spatial, const Size& channels) {
    return joined(joined({batch}, spatial), {channels});
  };
  Value result = constant(
      *g.graph, {g.dtype(), between(g.size(0), sizes, weights.size(1) * steps.groups)}, 0.0);
  for (const Phase& phase : phases) {
    const Value part = mirrored_convolution(g, phase.weights, phase.steps, phase.counts);
    result = insert(result, move_axis(part, 1, last), between(0, phase.firsts, 0),
                    between(1, steps.strides, 1));
  }
  return move_axis(result, last, 1);
}

// `g` with zeros between its pixels, which stands for strides that are known only in a run.
Value spread_out(Value g, const Shape& strides) {
  Shape shape = g.shape();
  for (std::size_t i = 0; i < strides.size(); ++i) shape[i + 2] = shape[i + 2] * strides[i];
  return insert(constant(*g.graph, {g.dtype(), shape}, 0.0), g, Shape(g.rank(), 0),
                joined({1, 1}, strides));
}

// Channels share nothing, so there is no product of matrices: each tap is a sum of its own.
Value depthwise_weight_gradient(Value g, Value image, const ConvolutionSteps& steps,
                                const Shape& weights) {
  const int rank = image.rank();
  Shape after = {0, 0};
  for (int i = 0; i + 2 < rank; ++i) {
    const Size reach =
        (g.size(i + 2) - 1) * steps.strides[i] + (weights[i + 2] - 1) * steps.dilations[i] + 1;
    after.push_back(max(reach - steps.padding_before[i] - image.size(i + 2), 0));
  }
  Value windows = pad(image, joined({0, 0}, steps.padding_before), after, 0.0);
  for (int i = 0; i + 2 < rank; ++i) {
    windows =
        window(windows, i + 2, g.size(i + 2), weights[i + 2], steps.strides[i], steps.dilations[i]);
  }
  // [batch, channels, filters of a channel, pixels..., taps...]
  const Value by_channel = regroup(g, 1, 2, {steps.groups, weights[0] / steps.groups});
  const Value terms = unsqueeze(windows, 2) * along(by_channel, 0, windows.rank() + 1);
  Axes summed = axis_range(3, rank + 1);
  summed.push_back(0);
  return reshape(sum(terms, summed), weights);
}

}  // namespace

Value image_gradient(Value g, Value weights, const ConvolutionSteps& steps, const Shape& sizes) {
  if (steps.strides == Shape(sizes.size(), 1))
    return mirrored_convolution(g, weights, steps, sizes);
  bool strides_divide = true;
  for (int i = 0; i < std::ssize(sizes); ++i) {
    if (!steps.strides[i].is_constant() || !steps.dilations[i].is_constant()) {
      return mirrored_convolution(spread_out(g, steps.strides), weights, steps, sizes);
    }
    strides_divide =
        strides_divide && steps.dilations[i] == 1 && weights.size(i + 2) % steps.strides[i] == 0;
  }
  return strides_divide ? phases_as_channels(g, weights, steps, sizes)
                        : phase_by_phase(g, weights, steps, sizes);
}

// Correlates the image with the gradient, the batch taking the place of the channels.
Value weight_gradient(Value g, Value image, const ConvolutionSteps& steps, const Shape& weights) {
  if (steps.groups > 1 && weights[1] == 1 &&
      std::ranges::all_of(steps.padding_before, provably_nonnegative)) {
    return depthwise_weight_gradient(g, image, steps, weights);
  }
  ConvolutionSteps exchanged = steps;
  std::swap(exchanged.strides, exchanged.dilations);
  const Value by_channel = transpose(exchange_channels(transpose(image, 0, 1), steps.groups), 0, 1);
  const Shape taps = sub_shape(weights, 2, g.rank());
  return transpose(convolve_to(by_channel, transpose(g, 0, 1), exchanged, taps), 0, 1);
}

void convolution_rule(const Step& step) {
  const Value image = step.operands[0];
  const Value weights = step.operands[1];
  const auto& own = step.get<ConvolutionAttributes>();
  const ConvolutionSteps steps{.strides = own.strides,
                               .padding_before = own.padding_before,
                               .dilations = own.dilations,
                               .groups = own.groups};
  if (step.wants(0)) {
    step.add(0, image_gradient(step.upstream, weights, steps,
                               sub_shape(image.shape(), 2, image.rank())));
  }
  // Nothing reads the weights after this, so an optimiser may update them in its epilogue.
  if (step.wants(1)) step.add(1, weight_gradient(step.upstream, image, steps, weights.shape()));
}

}  // namespace firesteel::autodiff
