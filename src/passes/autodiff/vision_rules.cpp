#include <utility>

#include "ir/graph/control.h"
#include "passes/autodiff/regions.h"
#include "passes/autodiff/routine_rules.h"

namespace firesteel::autodiff {
namespace {

namespace regions = routines::regions;

constexpr const char* kPool = "pool_regions";
constexpr const char* kSpread = "spread_regions";

Shape in_layout(const Shape& arguments, const Size& count, const Size& channels, int first_side) {
  const Shape sides = sub_shape(arguments, first_side, first_side + 2);
  return arguments[regions::ChannelsLast] == 1 ? Shape{count, sides[0], sides[1], channels}
                                               : Shape{count, channels, sides[0], sides[1]};
}

std::vector<Value> call(const char* name, Value source, Value boxes, const Shape& arguments,
                        const Size& tasks, std::vector<Type> results) {
  constexpr std::int64_t kWorkOfBin = 30;
  return routine(
      *source.graph,
      {.name = name,
       .arguments = arguments,
       .tasks = tasks,
       .work = kWorkOfBin * product(shape_of_bins(arguments)) + product(results[0].shape),
       .faults = {{ErrorKind::Index, "a box names an image that is not in the batch"}}},
      std::vector{source, boxes}, results);
}

}  // namespace

Shape shape_of_images(const Shape& arguments) {
  const Size& method = arguments[regions::Method];
  const bool is_sensitive = method == regions::SensitiveAlign || method == regions::SensitiveMean;
  const Size bins = is_sensitive ? arguments[regions::Rows] * arguments[regions::Columns] : 1;
  return in_layout(arguments, arguments[regions::Images], arguments[regions::Channels] * bins,
                   regions::Height);
}

Shape shape_of_bins(const Shape& arguments) {
  return in_layout(arguments, arguments[regions::Boxes], arguments[regions::Channels],
                   regions::Rows);
}

Value pool_regions(Value images, Value boxes, const Shape& arguments) {
  return call(kPool, images, boxes, arguments, arguments[regions::Boxes],
              {{images.dtype(), shape_of_bins(arguments)}})[0];
}

Value spread_regions(Value bins, Value boxes, Shape arguments) {
  arguments[regions::IsGradient] = 1;
  const Size blocks =
      ceil_divide(arguments[regions::Channels],
                  regions::channels_in_block(arguments[regions::ChannelsLast] == 1));
  return call(kSpread, bins, boxes, arguments, arguments[regions::Images] * blocks,
              {{bins.dtype(), shape_of_images(arguments)}})[0];
}

std::vector<Value> find_region_maxima(Value images, Value boxes, const Shape& arguments) {
  const Shape shape = shape_of_bins(arguments);
  return call("find_region_maxima", detach(images), boxes, arguments, arguments[regions::Boxes],
              {{images.dtype(), shape}, {DType::Int32, shape}});
}

// Each of the two is linear, and the other's transpose. As in torchvision, boxes get no gradient.
bool vision_rule(const Step& step, Upstreams upstreams) {
  const auto& own = step.get<RoutineAttributes>();
  if (own.name != kPool && own.name != kSpread) return false;
  // The routine that is differentiated has looked at the boxes, so this one need not always run.
  std::vector<NodeId>& checks = step.result.graph->checks;
  const std::size_t check_count = checks.size();
  const Value upstream = upstreams[0].value();
  step.add(0, own.name == kPool ? spread_regions(upstream, step.operands[1], own.arguments)
                                : pool_regions(upstream, step.operands[1], own.arguments));
  checks.resize(check_count);
  return true;
}

}  // namespace firesteel::autodiff
