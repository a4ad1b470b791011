#include <algorithm>

#include "frontends/aten/families.h"
#include "passes/autodiff/formulas.h"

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
    require(!provably_different(image.size(1), weights.size(0)),
            "the channels of input and weight do not fit");
    result = autodiff::image_gradient(image, weights, steps, sizes);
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

}  // namespace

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
}

}  // namespace firesteel::aten
