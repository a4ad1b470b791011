#include <algorithm>

#include "aten/families.h"

namespace firesteel::aten {
namespace {

ConvolutionSteps steps_for(Value weights, const Shape& strides, const Shape& padding,
                           const Shape& dilations, std::int64_t groups) {
  const int spatial = weights.rank() - 2;
  require(spatial > 0 && groups > 0,
          "weight needs at least 3 dimensions, and groups must be positive");
  const ConvolutionSteps steps{per_axis(strides, spatial), per_axis(padding, spatial),
                               per_axis(padding, spatial), per_axis(dilations, spatial), groups};
  for (int i = 0; i < spatial; ++i) {
    require(steps.strides[i].hint() > 0 && steps.dilations[i].hint() > 0 &&
                steps.padding_before[i].hint() >= 0,
            "stride and dilation must be positive, and padding must not be negative");
  }
  return steps;
}

Size reach_of(Value weights, const ConvolutionSteps& steps, int i) {
  return steps.dilations[i] * (weights.size(i + 2) - 1);
}

// Takes an image with or without a batch axis. Transposed if `output_padding` is given.
Value convolve(Value image, Value weights, OptionalValue bias, const ConvolutionSteps& steps,
               const std::optional<Shape>& output_padding = {}) {
  if (image.rank() == weights.rank() - 1) {
    return squeeze(convolve(unsqueeze(image, 0), weights, bias, steps, output_padding), {0});
  }
  require(image.rank() == weights.rank(), "input and weight must have as many dimensions");
  support(image.size(1) != 0, "a convolution without input channels");
  Value result;
  if (output_padding) {
    Shape sizes = per_axis(*output_padding, image.rank() - 2);
    for (int i = 0; i < std::ssize(sizes); ++i) {
      sizes[i] = sizes[i] + (image.size(i + 2) - 1) * steps.strides[i] +
                 reach_of(weights, steps, i) + 1 - 2 * steps.padding_before[i];
    }
    result = transposed_convolution(image, weights, steps, sizes);
  } else {
    result = convolution(image, weights, steps);
  }
  return bias ? result + along(*bias, 1, result.rank()) : result;
}

Value plain(Value image, Value weights, OptionalValue bias, const Shape& strides,
            const Shape& padding, const Shape& dilations, std::int64_t groups) {
  return convolve(image, weights, bias, steps_for(weights, strides, padding, dilations, groups));
}

Value with_named_padding(Value image, Value weights, OptionalValue bias, const Shape& strides,
                         const std::string& padding, const Shape& dilations, std::int64_t groups) {
  ConvolutionSteps steps = steps_for(weights, strides, {0}, dilations, groups);
  require(padding == "valid" || padding == "same", "padding must be 'valid' or 'same'");
  for (int i = 0; padding == "same" && i < std::ssize(steps.strides); ++i) {
    require(steps.strides[i] == 1, "padding='same' needs stride 1");
    steps.padding_before[i] = reach_of(weights, steps, i) / 2;
    steps.padding_after[i] = reach_of(weights, steps, i) - steps.padding_before[i];
  }
  return convolve(image, weights, bias, steps);
}

Value general(Value image, Value weights, OptionalValue bias, const Shape& strides,
              const Shape& padding, const Shape& dilations, bool transposed,
              const Shape& output_padding, std::int64_t groups) {
  return convolve(image, weights, bias, steps_for(weights, strides, padding, dilations, groups),
                  transposed ? std::optional(output_padding) : std::nullopt);
}

// Correlates the image with the gradient, the batch taking the place of the channels.
Value weight_gradient(Value image, Value gradient, const Shape& weight_shape,
                      ConvolutionSteps steps) {
  std::swap(steps.strides, steps.dilations);
  const Size per_group = weight_shape[1];
  const Value grouped = transpose(regroup(image, 1, 2, {steps.groups, per_group}), 0, 2);
  const Value full =
      transpose(convolution(merge_axes(grouped, 1, 3), transpose(gradient, 0, 1), steps), 0, 1);
  return slice(full, Shape(full.rank(), 0), Shape(full.rank(), 1), weight_shape);
}

Values convolution_backward(Value gradient, Value image, Value weights, Unused /*bias_sizes*/,
                            const Shape& strides, const Shape& padding, const Shape& dilations,
                            bool transposed, Unused /*output_padding*/, std::int64_t groups,
                            const Integers& wanted) {
  const ConvolutionSteps steps = steps_for(weights, strides, padding, dilations, groups);
  Values results(3);
  if (wanted.at(0) != 0) {
    const Shape sizes = sub_shape(image.shape(), 2, image.rank());
    const Value full = transposed ? convolution(gradient, weights, steps)
                                  : transposed_convolution(gradient, weights, steps, sizes);
    results[0] = slice(full, Shape(full.rank(), 0), Shape(full.rank(), 1), image.shape());
  }
  if (wanted.at(1) != 0) {
    results[1] = transposed ? weight_gradient(gradient, image, weights.shape(), steps)
                            : weight_gradient(image, gradient, weights.shape(), steps);
  }
  if (wanted.at(2) != 0) {
    Axes others = all_axes(gradient);
    std::erase(others, 1);
    results[2] = flatten(sum(gradient, others));
  }
  return results;
}

}  // namespace

// A convolution with mirrored taps. Where the stride divides the kernel, each of the `stride`
// phases of the result uses its own taps and becomes a filter of its own, so no zero is ever
// multiplied. On any other axis the image is spread out with zeros.
Value transposed_convolution(Value image, Value weights, const ConvolutionSteps& steps,
                             const Shape& sizes) {
  const int spatial = static_cast<int>(sizes.size());
  const Size channels = weights.size(0) / steps.groups;
  const Size filters = weights.size(1) * steps.groups;
  ConvolutionSteps plain_steps{Shape(spatial, 1), {}, {}, steps.dilations, steps.groups};
  Shape spacing = {1, 1};
  Shape spread = {image.size(0), image.size(1)};
  Shape crop = {0, 0};
  Shape phases;
  Shape taps;
  Shape split = {steps.groups, channels, weights.size(1)};
  for (int i = 0; i < spatial; ++i) {
    const Size& stride = steps.strides[i];
    const bool by_phase = steps.dilations[i] == 1 && weights.size(i + 2) % stride == 0;
    phases.push_back(by_phase ? stride : 1);
    taps.push_back(weights.size(i + 2) / phases[i]);
    split = joined(split, {taps[i], phases[i]});
    spacing.push_back(by_phase ? 1 : stride);
    spread.push_back((image.size(i + 2) - 1) * spacing.back() + 1);
    const Size reach = steps.dilations[i] * (taps[i] - 1);
    const Size skipped = min(steps.padding_before[i] / phases[i], reach);
    plain_steps.padding_before.push_back(reach - skipped);
    plain_steps.padding_after.push_back(
        max(ceil_divide(steps.padding_before[i] + sizes[i], phases[i]) - spread.back(), 0));
    crop.push_back(steps.padding_before[i] - skipped * phases[i]);
  }

  // [groups, channels, filters, (taps, phases)...] to [groups, filters, phases..., channels,
  // taps...]
  weights = reshape(weights, split);
  Axes order = {0, 2};
  for (int i = 0; i < spatial; ++i) order.push_back(4 + (2 * i));
  order.push_back(1);
  for (int i = 0; i < spatial; ++i) {
    order.push_back(3 + (2 * i));
    weights = reverse(weights, order.back());
  }
  weights = merge_axes(permute(weights, order), 0, 2 + spatial);

  image = insert(filled(image, spread, 0), image, Shape(image.rank(), 0), spacing);
  Value result = regroup(convolution(image, weights, plain_steps), 1, 2, joined({filters}, phases));
  for (int i = spatial - 1; i >= 0; --i) {
    // Phase i is the last one left, and goes behind its own spatial axis.
    result = merge_axes(move_axis(result, 2 + i, 3 + (2 * i)), 2 + (2 * i), 4 + (2 * i));
  }
  return slice(result, crop, Shape(result.rank(), 1), joined({image.size(0), filters}, sizes));
}

void add_convolutions(Table& table) {
  table.add("conv1d conv2d conv3d",
            "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1", Same, plain);
  table.add("conv1d.padding conv2d.padding conv3d.padding",
            "input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1", Same,
            with_named_padding);
  table.add(
      "conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
      "input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1", Same,
      [](Value image, Value weights, OptionalValue bias, const Shape& strides, const Shape& padding,
         const Shape& output_padding, std::int64_t groups, const Shape& dilations) {
        return general(image, weights, bias, strides, padding, dilations, true, output_padding,
                       groups);
      });
  table.add("convolution",
            "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups",
            Same, general);
  table.add("_convolution",
            "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups, "
            "benchmark, deterministic, cudnn_enabled, allow_tf32",
            Same, general);
  table.add("convolution_backward",
            "grad_output, input, weight, bias_sizes, stride, padding, dilation, transposed, "
            "output_padding, groups, output_mask",
            Same, convolution_backward);
}

}  // namespace firesteel::aten
