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

}  // namespace

// Any view of memory will do, so a packed weight stays packed, and a 16-bit one stays narrow.
TermRef Lowering::read_weights(NodeId id, const Shape& index) {
  TermRef term = read(id, index);
  const Term& stored = term->is(Primitive::Cast) ? *term->operands[0] : *term;
  return stored.is_direct_load() ? term : element(strided(id), index);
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
  const Loop depth = kernel.new_loop(node(own.operands[0]).type.shape.back());
  const bool is_read_often = column.extent.hint() >= kManyColumns;
  const TermRef left =
      element(strided(own.operands[0], is_read_often ? std::optional(rank - 1) : std::nullopt),
              joined(batch, {row, depth.counter}));
  const TermRef right =
      read_weights(own.operands[1], joined(batch, {depth.counter, column.counter}));
  kernel.form = Product{{depth}, left, right, format_in(own.attributes).packing};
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
  std::optional<Loop> channels;
  if (!depthwise && (filters[1] != 1 || depth.empty())) channels = kernel.new_loop(filters[1]);
  const Size channel = channels ? channels->counter : 0;
  const TermRef weight = read_weights(own.operands[1], joined({index[1], channel}, taps));

  // The sum follows the weights through memory, and the image is laid out to match.
  const Term& stored = weight->is_direct_load() ? *weight : *weight->operands[0];
  const bool along_taps =
      !depthwise && !depth.empty() &&
      (!channels || typical_step(stored, channel) > typical_step(stored, depth.back().counter));
  std::optional<int> fastest;
  if (depthwise || filters[1].hint() >= kManyChannels) fastest = 1;
  if (along_taps) fastest = own.type.rank() - 1;
  if (channels) depth.insert(along_taps ? depth.begin() : depth.end(), *channels);
  const Placement image = strided(own.operands[0], fastest);
  const Tap tap = tap_of(own, node(own.operands[0]).type.shape, index, group * filters[1] + channel,
                         taps, tap_counts);
  const TermRef pixel = element(image, tap.index);
  const TermRef zero = constant_term(pixel->dtype, 0.0);
  if (!depthwise) {
    kernel.form = Product{depth, guarded_term(tap.conditions, pixel, zero), weight,
                          format_in(own.attributes).packing};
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
