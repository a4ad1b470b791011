// Matrix products and convolutions.
#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {

using shaping::joined;

namespace {

// The element of a convolution's image under `taps` of the output element `at`, and the conditions
// for it to be inside.
struct Tap {
  Shape index;
  Shape conditions;
};

Tap tap_of(const Node& convolution, const Shape& image, const Shape& at, const Size& channel,
           const Shape& taps, const Shape& tap_counts) {
  const auto& attributes = convolution.get<ConvolutionAttributes>();
  Tap tap{{at[0], channel}, {}};
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const auto position = [&](const Size& output, const Size& step) {
      return output * attributes.strides[i] + step * attributes.dilations[i] -
             attributes.padding_before[i];
    };
    tap.index.push_back(position(at[i + 2], taps[i]));
    tap.conditions.push_back(tap.index.back());
    const Size farthest = position(convolution.type.shape[i + 2] - 1, tap_counts[i] - 1);
    if (!provably_less(farthest, image[i + 2])) {
      tap.conditions.push_back(image[i + 2] - 1 - tap.index.back());
    }
  }
  return tap;
}

// The axis that a product sums along, as loops. A narrow one is cut into groups, if it has any,
// steps, and the neighbours that one step takes.
struct SummedAxis {
  Loops loops;
  std::optional<Loop> dot;
  Size position;
  Size right_position;  // Another only for nibbles.
  Size group;
};

SummedAxis loops_along(Kernel& kernel, const Size& extent, const ProductFormat& format) {
  SummedAxis axis;
  if (format.group > 0) {
    axis.group = axis.loops.emplace_back(kernel.new_loop(extent / format.group)).counter;
  }
  const int right_group = format.group / format.right_numbers_in_an_element();
  const Size steps = (format.group > 0 ? right_group : extent) / format.dot_length;
  const Size step = axis.loops.emplace_back(kernel.new_loop(steps)).counter;
  if (format.is_narrow()) axis.dot = kernel.new_loop(format.dot_length);
  const Size within = step * format.dot_length + (axis.dot ? axis.dot->counter : 0);
  axis.position = axis.group * format.group + within;
  axis.right_position = axis.group * right_group + within;
  return axis;
}

}  // namespace

void Lowering::read_scales(const Compute& step, const Shape& left_index, const Shape& conditions,
                           const Shape& right_index, Product& product) {
  if (product.format.group == 0) return;
  product.left_scale = guarded_term(conditions, read_operand(step, 2, left_index),
                                    constant_term(DType::Float32, 0.0));
  product.right_scale = read_operand(step, 3, right_index);
  if (product.format.left_zero != 0) product.group_sum = read_operand(step, 4, right_index);
  if (product.format.right_zero != 0) product.group_sum = read_operand(step, 4, left_index);
}

void Lowering::add_product(const Compute& step, Kernel kernel, const Shape& index) {
  const TermRef sum = result_term(node(step.node).type.dtype, 0, true);
  kernel.passes = {{{}, {{values_.element(step.results[0], index), sum}}}};
  add(std::move(kernel));
}

void Lowering::lower_matmul(const Compute& step) {
  const Node& own = node(step.node);
  const int rank = own.type.rank();
  Kernel kernel = new_kernel(step.node);
  Shape batch = new_index(kernel, {own.type.shape.begin(), own.type.shape.end() - 1});
  kernel.loops = loops_over(batch, row_major(rank - 1));
  const Size row = batch.back();
  batch.pop_back();
  const Loop column = kernel.loops.emplace_back(kernel.new_loop(own.type.shape.back()));
  const ProductFormat format = format_in(own.attributes);
  const SummedAxis depth = loops_along(kernel, node(own.operands[0]).type.shape.back(), format);
  const TermRef left = read_operand(step, 0, joined(batch, {row, depth.position}));
  const TermRef right =
      read_operand(step, 1, joined(batch, {depth.right_position, column.counter}));
  Product product{depth.loops, left, right, format, depth.dot};
  read_scales(step, joined(batch, {row, depth.group}), {},
              joined(batch, {depth.group, column.counter}), product);
  if (format.is_paired) {
    const Shape of_row = joined(batch, {row, 0});
    const Shape of_column = joined(batch, {0, column.counter});
    product.pairing = {read_operand(step, 2, of_row), read_operand(step, 3, of_column),
                       read_operand(step, 4, of_row), read_operand(step, 5, of_column)};
  }
  kernel.form = std::move(product);
  add_product(step, std::move(kernel), joined(batch, {row, column.counter}));
}

std::optional<Product::Convolution> Lowering::describe_convolution(const Compute& step) {
  const Node& own = node(step.node);
  const auto& attributes = own.get<ConvolutionAttributes>();
  const std::optional<Placement> image = step.operand(0);
  if (!image || attributes.format.is_narrow()) return std::nullopt;

  const Shape& filters = node(own.operands[1]).type.shape;
  Kernel counters;
  const Shape index = new_index(counters, filters);
  TermRef weight = read_operand(step, 1, index);
  if (weight->is(Primitive::Cast)) weight = weight->operands[0];
  if (!weight->is_direct_load()) return std::nullopt;
  Shape filter_strides;
  for (const Size& counter : index) {
    const auto stride = counter == 0 ? Size(0) : stride_along(weight->offset(), counter);
    if (!stride || has_counters(*stride)) return std::nullopt;
    filter_strides.push_back(*stride);
  }
  return Product::Convolution{.image = node(own.operands[0]).type.shape,
                              .image_strides = image->strides,
                              .filters = filters,
                              .filter_strides = std::move(filter_strides),
                              .result = own.type.shape,
                              .steps = attributes.strides,
                              .padding_before = attributes.padding_before,
                              .dilations = attributes.dilations};
}

// Pixels are the rows of a product, and filters its columns.
void Lowering::lower_convolution(const Compute& step) {
  const Node& own = node(step.node);
  const Shape& filters = node(own.operands[1]).type.shape;
  const std::int64_t groups = own.get<ConvolutionAttributes>().groups;
  const bool depthwise = is_depthwise(graph_, own);

  Kernel kernel = new_kernel(step.node);
  Shape shape = own.type.shape;
  shape[1] = groups;
  Shape index = new_index(kernel, shape);
  kernel.loops = loops_over(index, with_fastest(own.type.rank(), 1));
  const Size group = index[1];
  const Loop filter = kernel.new_loop(filters[0] / groups);
  const bool has_filter_loop = !depthwise || filter.extent != 1;
  if (has_filter_loop) kernel.loops.push_back(filter);
  index[1] = group * filter.extent + (has_filter_loop ? filter.counter : 0);

  const Shape tap_counts(filters.begin() + 2, filters.end());
  const Shape taps = new_index(kernel, tap_counts);
  Loops depth = loops_over(taps, row_major(static_cast<int>(taps.size())));
  const ProductFormat format = format_in(own.attributes);
  const bool has_channels = !depthwise && (filters[1] != 1 || depth.empty());
  const SummedAxis channels = has_channels ? loops_along(kernel, filters[1], format) : SummedAxis{};
  const Size& channel = channels.position;
  const bool along_taps = step.order.back() != 1;
  depth.insert(along_taps ? depth.begin() : depth.end(), channels.loops.begin(),
               channels.loops.end());

  const TermRef weight = read_operand(step, 1, joined({index[1], channel}, taps));
  const Tap tap = tap_of(own, node(own.operands[0]).type.shape, index, group * filters[1] + channel,
                         taps, tap_counts);
  const TermRef pixel = read_operand(step, 0, tap.index);
  const TermRef zero = constant_term(pixel->dtype, 0.0);
  if (!depthwise) {
    Product product{depth, guarded_term(tap.conditions, pixel, zero), weight, format, channels.dot};
    Shape scale_index = tap.index;
    if (format.group > 0) scale_index[1] = group * (filters[1] / format.group) + channels.group;
    read_scales(step, scale_index, tap.conditions, joined({index[1], channels.group}, taps),
                product);
    product.convolution = describe_convolution(step);
    kernel.form = std::move(product);
    add_product(step, std::move(kernel), index);
    return;
  }
  // Nothing is shared between channels, so this is a reduction with channels side by side.
  kernel.form = Nest{.is_depthwise = !depth.empty()};
  Store store{values_.element(step.results[0], index),
              guarded_term(tap.conditions,
                           apply_term(Primitive::Multiply, own.type.dtype, {pixel, weight}), zero)};
  if (!depth.empty()) store = {store.place, store.value, Store::Mode::Reduce, Primitive::Add};
  kernel.passes = {{depth, {store}}};
  add(std::move(kernel));
}

}  // namespace firesteel::loop
