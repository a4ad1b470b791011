// Matrix products and convolutions.
#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {

using shaping::joined;

namespace {

// An image with this many channels in a group is worth copying so that they are contiguous.
constexpr std::int64_t kManyChannels = 8;
// So is a left operand that meets this many columns, so that its rows are.
constexpr std::int64_t kManyColumns = 64;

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
  Size group;
};

SummedAxis loops_along(Kernel& kernel, const Size& extent, const ProductFormat& format) {
  SummedAxis axis;
  if (format.group > 0) {
    axis.group = axis.loops.emplace_back(kernel.new_loop(extent / format.group)).counter;
  }
  const Size steps = (format.group > 0 ? format.group : extent) / format.dot_length;
  const Size step = axis.loops.emplace_back(kernel.new_loop(steps)).counter;
  if (format.is_narrow()) axis.dot = kernel.new_loop(format.dot_length);
  axis.position =
      axis.group * format.group + step * format.dot_length + (axis.dot ? axis.dot->counter : 0);
  return axis;
}

}  // namespace

// Any view of memory will do, so a packed weight stays packed, and a 16-bit one stays narrow.
TermRef Lowering::read_weights(NodeId id, const Shape& index) {
  TermRef term = read(id, index);
  const Term& stored = term->is(Primitive::Cast) ? *term->operands[0] : *term;
  return stored.is_direct_load() ? term : element(strided(id), index);
}

void Lowering::read_scales(const Node& own, const Shape& left_index, const Shape& conditions,
                           const Shape& right_index, Product& product) {
  if (product.format.group == 0) return;
  product.left_scale = guarded_term(conditions, element(strided(own.operands[2]), left_index),
                                    constant_term(DType::Float32, 0.0));
  product.right_scale = read_weights(own.operands[3], right_index);
  if (product.format.left_zero != 0) product.right_sum = read_weights(own.operands[4], right_index);
}

void Lowering::add_product(NodeId id, Kernel kernel, const Shape& index, const Axes& order) {
  const Type& type = node(id).type;
  const Placement placement = allocate(type, order);
  placements_[id] = placement;
  kernel.passes = {{{}, {{element(placement, index), result_term(type.dtype, 0, true)}}}};
  fuser_.add(std::move(kernel), Coverage::Whole);
}

void Lowering::store_matmul(NodeId id) {
  const Node& own = node(id);
  const int rank = own.type.rank();
  Kernel kernel = new_kernel(id);
  Shape batch = new_index(kernel, {own.type.shape.begin(), own.type.shape.end() - 1});
  kernel.loops = loops_over(batch, row_major(rank - 1));
  const Size row = batch.back();
  batch.pop_back();
  const Loop column = kernel.loops.emplace_back(kernel.new_loop(own.type.shape.back()));
  const ProductFormat format = format_in(own.attributes);
  const SummedAxis depth = loops_along(kernel, node(own.operands[0]).type.shape.back(), format);
  const bool needs_rows = column.extent.hint() >= kManyColumns || format.is_narrow();
  const TermRef left =
      element(strided(own.operands[0], needs_rows ? std::optional(rank - 1) : std::nullopt),
              joined(batch, {row, depth.position}));
  const TermRef right =
      read_weights(own.operands[1], joined(batch, {depth.position, column.counter}));
  Product product{depth.loops, left, right, format, depth.dot};
  read_scales(own, joined(batch, {row, depth.group}), {},
              joined(batch, {depth.group, column.counter}), product);
  kernel.form = std::move(product);
  add_product(id, std::move(kernel), joined(batch, {row, column.counter}), row_major(rank));
}

// The result is channels-last: pixels are the rows of a product, and filters its columns.
void Lowering::store_convolution(NodeId id) {
  const Node& own = node(id);
  const Shape& filters = node(own.operands[1]).type.shape;
  const std::int64_t groups = own.get<ConvolutionAttributes>().groups;
  const bool depthwise = groups > 1 && filters[1] == 1;
  const Axes order = with_fastest(own.type.rank(), 1);

  Kernel kernel = new_kernel(id);
  Shape shape = own.type.shape;
  shape[1] = groups;
  Shape index = new_index(kernel, shape);
  kernel.loops = loops_over(index, order);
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
  const TermRef weight = read_weights(own.operands[1], joined({index[1], channel}, taps));

  // The sum follows the weights through memory, and the image is laid out to match.
  const Term& stored = weight->is_direct_load() ? *weight : *weight->operands[0];
  const bool along_taps =
      !depthwise && !depth.empty() && !format.is_narrow() &&
      (!has_channels || typical_step(stored, channel) > typical_step(stored, depth.back().counter));
  std::optional<int> fastest;
  if (depthwise || format.is_narrow() || filters[1].hint() >= kManyChannels) fastest = 1;
  if (along_taps) fastest = own.type.rank() - 1;
  depth.insert(along_taps ? depth.begin() : depth.end(), channels.loops.begin(),
               channels.loops.end());
  const Placement image = strided(own.operands[0], fastest);
  const Tap tap = tap_of(own, node(own.operands[0]).type.shape, index, group * filters[1] + channel,
                         taps, tap_counts);
  const TermRef pixel = element(image, tap.index);
  const TermRef zero = constant_term(pixel->dtype, 0.0);
  if (!depthwise) {
    Product product{depth, guarded_term(tap.conditions, pixel, zero), weight, format, channels.dot};
    Shape scale_index = tap.index;
    if (format.group > 0) scale_index[1] = group * (filters[1] / format.group) + channels.group;
    read_scales(own, scale_index, tap.conditions, joined({index[1], channels.group}, taps),
                product);
    kernel.form = std::move(product);
    add_product(id, std::move(kernel), index, order);
    return;
  }
  // Nothing is shared between channels, so this is a plain reduction with channels side by side.
  const Placement placement = allocate(own.type, order);
  placements_[id] = placement;
  Store store{element(placement, index),
              guarded_term(tap.conditions,
                           apply_term(Primitive::Multiply, own.type.dtype, {pixel, weight}), zero)};
  if (!depth.empty()) store = {store.place, store.value, Store::Mode::Reduce, Primitive::Add};
  kernel.passes = {{depth, {store}}};
  fuser_.add(std::move(kernel), Coverage::Whole);
}

}  // namespace firesteel::loop
