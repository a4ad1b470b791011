// torchvision's deform_conv2d: each tap is read between four pixels, at an offset of its own, and
// one product weighs the taps. The channels come last, so a vector of them shares each position.
#include "frontends/aten/operators/deformable_convolution.h"

#include <array>

#include "passes/autodiff/pull_back.h"

namespace firesteel::aten {
namespace {

// Rows come before columns.
struct Geometry {
  Shape strides;
  Shape padding;
  Shape dilations;
  Size groups;
  Size offset_groups;
  bool has_mask;
};

struct Operands {
  Value images;
  Value weights;
  Value offsets;
  Value mask;
  Value bias;
};

// Gives the sizes of the result's two spatial axes.
Shape check_operands(const Operands& operands, const Geometry& geometry) {
  const auto& [images, weights, offsets, mask, bias] = operands;
  require(is_float(images.dtype()), "it needs a floating-point dtype");
  require(images.rank() == 4 && weights.rank() == 4 && offsets.rank() == 4,
          "input, weight and offset need four dimensions each");
  Shape sides;
  for (const int axis : {0, 1}) {
    const Size taps = weights.size(2 + axis);
    require_sizes(images,
                  is_at_most(1, min(min(geometry.strides[axis], geometry.dilations[axis]), taps)),
                  "strides, dilations and the kernel's sizes must be positive");
    require_sizes(images, is_at_most(0, geometry.padding[axis]), "padding must not be negative");
    const Size room = images.size(2 + axis) + 2 * geometry.padding[axis] -
                      geometry.dilations[axis] * (taps - 1) - 1;
    // torchvision's division rounds towards zero.
    require_sizes(images, is_less(-geometry.strides[axis], room),
                  "the kernel is larger than the padded input");
    sides.push_back(max(room, 0) / geometry.strides[axis] + 1);
  }
  require_sizes(images, is_at_most(1, min(geometry.groups, geometry.offset_groups)),
                "there must be a group of weights and one of offsets");
  require_sizes(images,
                both(is_equal(weights.size(1) * geometry.groups, images.size(1)),
                     is_equal(weights.size(0) % geometry.groups, 0)),
                "the weight does not fit the input's channels and the groups");
  require_sizes(images, is_equal(images.size(1) % geometry.offset_groups, 0),
                "the groups of offsets must divide the input's channels");
  const Size points = geometry.offset_groups * weights.size(2) * weights.size(3);
  require_shape(offsets, joined({images.size(0), 2 * points}, sides), "the offset");
  if (geometry.has_mask) require_shape(mask, joined({images.size(0), points}, sides), "the mask");
  require_shape(bias, {weights.size(0)}, "the bias");
  return sub_shape(offsets.shape(), 2, 4);
}

// The two pixels around a point along one axis.
struct Neighbour {
  Value index;
  Value inside;
  Value weight;
};

std::array<Neighbour, 2> neighbours_of(Value point, const Size& size) {
  const Value limit = size_like(point, size);
  // This keeps the weights finite, and changes no result.
  point = clamp(point, -3, limit + 2);
  const Value below = floor(point);
  const auto neighbour = [&](Value pixel, Value weight) {
    const Value inside = (pixel >= 0) & (pixel < limit);
    return Neighbour{to_long(where(inside, pixel, 0)), inside, weight};
  };
  return {neighbour(below, 1 - (point - below)), neighbour(below + 1, point - below)};
}

// [batch, rows, columns, kernel rows, kernel columns, offset groups, channels of one]
Value read_taps(const Operands& operands, const Geometry& geometry, const Shape& sides) {
  const Size batch = operands.images.size(0);
  const Shape kernel = sub_shape(operands.weights.shape(), 2, 4);
  const auto by_point = [&](Value x, const Size& numbers) {
    const Shape shape = {batch, geometry.offset_groups, kernel[0], kernel[1], numbers};
    return permute(
        reshape(with_sizes_spelled(x, {batch, product(sub_shape(shape, 1, 5)), sides[0], sides[1]}),
                joined(shape, sides)),
        {0, 5, 6, 2, 3, 1, 4});
  };
  const Value offsets = by_point(operands.offsets, 2);
  Value images = operands.images;
  // An image without pixels has none to stand in for those outside it.
  const Shape filler = {0, 0, 1 - is_positive(images.size(2)), 1 - is_positive(images.size(3))};
  if (filler != Shape(4, 0)) images = pad(images, Shape(4, 0), filler, 0);
  const Shape channels = {geometry.offset_groups, images.size(1) / geometry.offset_groups};
  images = materialize(regroup(move_axis(images, 1, 3), 3, 4, channels));

  Values points;
  for (const int axis : {0, 1}) {
    const auto number = [&](const Size& size) { return size_value(*images.graph, size); };
    const Value regular = positions(offsets, 1 + axis) * number(geometry.strides[axis]) +
                          positions(offsets, 3 + axis) * number(geometry.dilations[axis]) -
                          number(geometry.padding[axis]);
    points.push_back(to(regular, offsets.dtype()) + narrow(offsets, 6, axis, 1));
  }
  const auto columns = neighbours_of(points[1], operands.images.size(3));
  OptionalValue total;
  for (const Neighbour& y : neighbours_of(points[0], operands.images.size(2))) {
    for (const Neighbour& x : columns) {
      const Value pixel = gather(images, {positions(offsets, 0), y.index, x.index,
                                          positions(offsets, 5), iota(*images.graph, channels[1])});
      const Value term = where(y.inside & x.inside, pixel, 0) * (y.weight * x.weight);
      total = total ? *total + term : term;
    }
  }
  // At -1 a point reads nothing, not even a NaN times zero, but it has a slope.
  const Value taps =
      with_gradient_of(where((points[0] <= -1) | (points[1] <= -1), 0, *total), *total);
  return geometry.has_mask ? taps * by_point(operands.mask, 1) : taps;
}

Value convolve(const Operands& operands, const Geometry& geometry) {
  const Shape sides = check_operands(operands, geometry);
  const Value weights = operands.weights;
  const Size batch = operands.images.size(0);
  const Size pixels = batch * product(sides);
  const Size taps = weights.size(2) * weights.size(3);
  const Size depth = taps * weights.size(1);
  const Size filters = weights.size(0) / geometry.groups;

  const Value read = reshape(materialize(read_taps(operands, geometry, sides)),
                             {pixels, taps, geometry.groups, weights.size(1)});
  const Value left = reshape(move_axis(read, 2, 0), {geometry.groups, pixels, depth});
  const Value right = reshape(move_axis(weights, 1, 3), {geometry.groups, filters, depth});
  const Value sums = reshape(transpose(matmul(left, transpose(right, 1, 2)), 0, 1),
                             {batch, sides[0], sides[1], weights.size(0)});
  return move_axis(sums + with_sizes_spelled(operands.bias, {weights.size(0)}), 3, 1);
}

Values gradients(Value upstream, const Operands& operands, const Geometry& geometry) {
  Values variables = {operands.images, operands.weights, operands.offsets, operands.mask,
                      operands.bias};
  for (Value& variable : variables) variable = autodiff::as_variable(variable);
  const Value result =
      convolve({variables[0], variables[1], variables[2], variables[3], variables[4]}, geometry);
  const autodiff::Seed seed{result, with_sizes_spelled(upstream, result.shape())};
  Values found;
  for (const OptionalValue gradient : autodiff::pull_back({&seed, 1}, variables))
    found.push_back(gradient ? *gradient : zeros_like(variables[found.size()]));
  return found;
}

}  // namespace

void add_deformable_convolution(Table& table) {
  constexpr std::string_view kParameters =
      "input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w, dilation_h, "
      "dilation_w, groups, offset_groups, use_mask";
  table.add(
      "torchvision.deform_conv2d", kParameters, Same,
      [](Value images, Value weights, Value offsets, Value mask, Value bias, const Size& stride_h,
         const Size& stride_w, const Size& pad_h, const Size& pad_w, const Size& dilation_h,
         const Size& dilation_w, const Size& groups, const Size& offset_groups, bool has_mask) {
        return convolve({images, weights, offsets, mask, bias}, {{stride_h, stride_w},
                                                                 {pad_h, pad_w},
                                                                 {dilation_h, dilation_w},
                                                                 groups,
                                                                 offset_groups,
                                                                 has_mask});
      });
  table.add("torchvision._deform_conv2d_backward", text("grad, {}", kParameters), Same,
            [](Value upstream, Value images, Value weights, Value offsets, Value mask, Value bias,
               const Size& stride_h, const Size& stride_w, const Size& pad_h, const Size& pad_w,
               const Size& dilation_h, const Size& dilation_w, const Size& groups,
               const Size& offset_groups, bool has_mask) {
              return gradients(upstream, {images, weights, offsets, mask, bias},
                               {{stride_h, stride_w},
                                {pad_h, pad_w},
                                {dilation_h, dilation_w},
                                groups,
                                offset_groups,
                                has_mask});
            });
}

}  // namespace firesteel::aten
