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
    require_sizes(weights,
                  both(has_elements({steps.strides[i], steps.dilations[i]}),
                       is_at_most(0, steps.padding_before[i])),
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
  require_sizes(image, has_elements(joined(sub_shape(image.shape(), 1, 2), weights.shape())),
                "the weight must not be empty");
  require_sizes(image, either(has_elements(image.shape()), is_equal(image.size(0), 0)),
                "only the batch may be empty");
  Value result;
  if (output_padding) {
    Shape sizes = per_axis(*output_padding, image.rank() - 2);
    for (int i = 0; i < std::ssize(sizes); ++i) {
      sizes[i] = sizes[i] + (image.size(i + 2) - 1) * steps.strides[i] +
                 reach_of(weights, steps, i) + 1 - 2 * steps.padding_before[i];
    }
    require_sizes(image, is_equal(image.size(1), weights.size(0)),
                  "the channels of input and weight do not fit");
    require_sizes(image, either(has_elements(sizes), is_equal(image.size(0), 0)),
                  "the padding is larger than the result");
    result = autodiff::image_gradient(image, weights, steps, sizes);
  } else {
    for (int i = 0; i + 2 < image.rank(); ++i) {
      const Size padded = steps.padding_before[i] + image.size(i + 2) + steps.padding_after[i];
      require_sizes(image, is_less(reach_of(weights, steps, i), padded),
                    "the kernel is larger than the input");
    }
    result = convolution(image, weights, steps);
  }
  if (bias) require_shape(*bias, {result.size(1)}, "the bias");
  return bias ? result + along(*bias, 1, result.rank()) : result;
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

template <int Spatial>
Value checked_weights(Value weights) {
  require(weights.rank() == Spatial + 2, "the weight needs {} dimensions", Spatial + 2);
  return weights;
}

template <int Spatial>
void add_with_rank(Table& table) {
  table.add(text("conv{}d", Spatial),
            "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1", Same,
            [](Value image, Value weights, OptionalValue bias, const Shape& strides,
               const Shape& padding, const Shape& dilations, std::int64_t groups) {
              return general(image, checked_weights<Spatial>(weights), bias, strides, padding,
                             dilations, false, {}, groups);
            });
  table.add(text("conv{}d.padding", Spatial),
            "input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1", Same,
            [](Value image, Value weights, OptionalValue bias, const Shape& strides,
               const std::string& padding, const Shape& dilations, std::int64_t groups) {
              return with_named_padding(image, checked_weights<Spatial>(weights), bias, strides,
                                        padding, dilations, groups);
            });
  table.add(
      text("conv_transpose{}d{}", Spatial, Spatial == 1 ? "" : ".input"),
      "input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1", Same,
      [](Value image, Value weights, OptionalValue bias, const Shape& strides, const Shape& padding,
         const Shape& output_padding, std::int64_t groups, const Shape& dilations) {
        return general(image, checked_weights<Spatial>(weights), bias, strides, padding, dilations,
                       true, output_padding, groups);
      });
}

}  // namespace

void add_convolutions(Table& table) {
  add_with_rank<1>(table);
  add_with_rank<2>(table);
  add_with_rank<3>(table);
  table.add("convolution",
            "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups",
            Same, general);
  table.add("_convolution",
            "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups, "
            "benchmark, deterministic, cudnn_enabled, allow_tf32",
            Same, general);
}

}  // namespace firesteel::aten
