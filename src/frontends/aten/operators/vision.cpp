// torchvision's operators on boxes: suppression, and the pooling of regions.
#include "frontends/aten/families.h"
#include "frontends/aten/found_sizes.h"
#include "frontends/aten/operators/deformable_convolution.h"
#include "passes/autodiff/regions.h"

namespace firesteel::aten {
namespace {

namespace regions = routines::regions;

// The positions of the boxes that overlap no kept box with a higher score, best first.
Value suppress_overlaps(Raw boxes, Raw scores, Term threshold) {
  require(boxes.rank() == 2 && scores.rank() == 1, "boxes need two dimensions, and scores one");
  require(is_float(boxes.dtype()) && boxes.dtype() == scores.dtype(),
          "boxes and scores need one floating-point dtype");
  require(threshold.value.rank() == 0, "iou_threshold must be a number");
  const Size count = boxes.size(0);
  require_shape(boxes, {count, 4}, "boxes");
  require_shape(scores, {count}, "scores");
  const Value sides = widen(detach(boxes));
  const Value order = argsort(with_sizes_spelled(widen(detach(scores)), {count}), 0, true, count);
  const Values kept = routine(*boxes.graph,
                              {.name = "suppress_overlaps",
                               .arguments = {sides.dtype() == DType::Float64 ? 1 : 0, count},
                               .work = count * min(count, 1000),
                               .scratch_bytes = 5 * (count + 4) * byte_size(sides.dtype())},
                              Values{sides, order, detach(to(threshold.value, DType::Float64))},
                              {{DType::Int64, {count}}, {DType::Int64, {}}});
  return narrow(kept[0], 0, 0, find_count(kept[1], {0, count.range().high}, count.hint()));
}

// Each sample is looked at, even where many share a pixel.
constexpr std::int64_t kMostSamples = 4096;

struct Pooling {
  regions::Pooling method;
  Size rows;
  Size columns;
  Size samples = 0;
  bool is_aligned = false;

  bool is_sensitive() const { return method != regions::Align && method != regions::Maximum; }
};

// The boxes in pixels. `like` is the operator's other tensor.
Value scaled_boxes(Context& context, Value like, Value rois, Value scale) {
  require(is_float(like.dtype()), "it needs a floating-point dtype");
  require(like.rank() == 4 && rois.rank() == 2, "it needs a batch of images, and rois as a matrix");
  require_shape(rois, {rois.size(0), 5}, "rois");
  return detach(where(positions(rois, 1) > 0, context.rounded(rois * scale), rois));
}

// Channels in the lanes are several times as quick. Most images are computed in that order anyway,
// and others are worth transposing unless the bins are few.
bool prefers_channels_last(const Pooling& pooling, const Shape& images, Value boxes,
                           bool lie_channels_first) {
  constexpr std::int64_t kPixelsWorthOneBin = 8;
  const Size bins = boxes.size(0) * pooling.rows * pooling.columns;
  return pooling.method == regions::Align &&
         (!lie_channels_first ||
          bins.hint() > (images[0] * images[2] * images[3]).hint() / kPixelsWorthOneBin);
}

bool lies_channels_first(Value images) {
  const auto* const input = std::get_if<InputAttributes>(&images.node().attributes);
  return input != nullptr && input->position >= 0 &&
         images.graph->inputs[input->position].strides[3] == 1;
}

Shape arguments_for(const Pooling& pooling, const Shape& images, Value boxes, bool channels_last) {
  const Size bins = pooling.rows * pooling.columns;
  require_sizes(boxes, both(is_at_most(0, pooling.rows), is_at_most(0, pooling.columns)),
                "the output size must not be negative");
  require_sizes(boxes, is_at_most(pooling.samples, kMostSamples),
                "sampling_ratio may be at most {}", kMostSamples);
  if (pooling.is_sensitive()) {
    require_sizes(boxes, both(is_at_most(1, bins), is_equal(images[1] % bins, 0)),
                  "input channels must be a multiple of pooling height * pooling width");
  }
  if (pooling.method == regions::Maximum) {
    require_sizes(boxes, is_at_most(images[2] * images[3], std::numeric_limits<int>::max()),
                  "an image has more pixels than int32 can count");
  }
  Shape arguments(regions::ArgumentCount);
  arguments[regions::IsDouble] = boxes.dtype() == DType::Float64 ? 1 : 0;
  arguments[regions::Method] = pooling.method;
  arguments[regions::Images] = images[0];
  arguments[regions::Channels] = pooling.is_sensitive() ? images[1] / bins : images[1];
  arguments[regions::Height] = images[2];
  arguments[regions::Width] = images[3];
  arguments[regions::Boxes] = boxes.size(0);
  arguments[regions::Rows] = pooling.rows;
  arguments[regions::Columns] = pooling.columns;
  arguments[regions::Samples] = pooling.samples;
  arguments[regions::IsAligned] = pooling.is_aligned ? 1 : 0;
  arguments[regions::ChannelsLast] = channels_last ? 1 : 0;
  return arguments;
}

Value pool(Context& context, Value images, Value rois, Value scale, const Pooling& pooling) {
  const Value boxes = scaled_boxes(context, images, rois, scale);
  const bool last =
      prefers_channels_last(pooling, images.shape(), boxes, lies_channels_first(images));
  const Value bins = autodiff::pool_regions(last ? move_axis(images, 1, 3) : images, boxes,
                                            arguments_for(pooling, images.shape(), boxes, last));
  return last ? move_axis(bins, 3, 1) : bins;
}

Value spread(Context& context, Value gradient, Value rois, Value scale, const Pooling& pooling,
             const Shape& images) {
  const Value boxes = scaled_boxes(context, gradient, rois, scale);
  for (const Size& size : images)
    require_sizes(boxes, is_at_most(0, size), "the input's sizes must not be negative");
  const bool last = prefers_channels_last(pooling, images, boxes, true);
  const Shape arguments = arguments_for(pooling, images, boxes, last);
  if (last) gradient = move_axis(gradient, 1, 3);
  require_shape(gradient, autodiff::shape_of_bins(arguments), "the gradient");
  const Value result = autodiff::spread_regions(gradient, boxes, arguments);
  return with_sizes_spelled(last ? move_axis(result, 3, 1) : result, images);
}

// The bins of a position-sensitive pooling, and the channel that each has read.
Values with_channels(Value bins) {
  const Shape shape = sub_shape(bins.shape(), 1, 4);
  const Value channels = reshape(iota(*bins.graph, product(shape)), shape);
  return {bins, broadcast(to(channels, DType::Int32), bins.shape())};
}

// Where each maximum came from, in images [batch, channels, pixels + 1]. The last pixel stands for
// none.
Values places_of_maxima(Value winners, Value boxes, const Size& batch, const Size& pixels) {
  const Value images = checked_index(to_long(select(boxes, 1, 0)), batch, ErrorKind::Index);
  return {along(images, 0, 4), positions(winners, 1),
          where(winners < 0, size_value(*boxes.graph, pixels), to_long(winners))};
}

Values pool_maxima(Context& context, Value images, Value rois, Scalar scale, const Size& rows,
                   const Size& columns) {
  const Value boxes = scaled_boxes(context, images, rois, scale);
  const Values found = autodiff::find_region_maxima(
      images, boxes,
      arguments_for({regions::Maximum, rows, columns}, images.shape(), boxes, false));
  // The routine checks the boxes.
  const std::size_t check_count = context.graph.checks.size();
  const Values places =
      places_of_maxima(found[1], boxes, images.size(0), images.size(2) * images.size(3));
  context.graph.checks.resize(check_count);
  const Value twin = gather(pad(merge_axes(images, 2, 4), {0, 0, 0}, {0, 0, 1}, 0), places);
  return {with_gradient_of(found[0], twin), found[1]};
}

Value spread_maxima(Context& context, Value gradient, Value rois, Raw winners, Scalar scale,
                    const Size& rows, const Size& columns, const Size& batch, const Size& channels,
                    const Size& height, const Size& width) {
  const Value boxes = scaled_boxes(context, gradient, rois, scale);
  require_shape(gradient, {boxes.size(0), channels, rows, columns}, "the gradient");
  require_shape(winners, gradient.shape(), "argmax");
  require(is_integer(winners.dtype()), "argmax must hold integers");
  const Size pixels = height * width;
  const Value totals = scatter(filled(gradient, {batch, channels, pixels + 1}, 0), gradient,
                               places_of_maxima(winners, boxes, batch, pixels), Primitive::Add);
  return regroup(narrow(totals, 2, 0, pixels), 2, 3, {height, width});
}

void add_pooling_of_regions(Table& table) {
  constexpr std::string_view kBins = "spatial_scale, pooled_height, pooled_width";
  table.add("torchvision.roi_align", text("input, rois, {}, sampling_ratio, aligned", kBins), Same,
            [](Context& context, Value images, Value rois, Scalar scale, const Size& rows,
               const Size& columns, const Size& samples, bool is_aligned) {
              return pool(context, images, rois, scale,
                          {regions::Align, rows, columns, samples, is_aligned});
            });
  table.add("torchvision.ps_roi_align", text("input, rois, {}, sampling_ratio", kBins), Same,
            [](Context& context, Value images, Value rois, Scalar scale, const Size& rows,
               const Size& columns, const Size& samples) {
              return with_channels(pool(context, images, rois, scale,
                                        {regions::SensitiveAlign, rows, columns, samples, true}));
            });
  table.add("torchvision.ps_roi_pool", text("input, rois, {}", kBins), Same,
            [](Context& context, Value images, Value rois, Scalar scale, const Size& rows,
               const Size& columns) {
              return with_channels(
                  pool(context, images, rois, scale, {regions::SensitiveMean, rows, columns}));
            });
  table.add("torchvision.roi_pool", text("input, rois, {}", kBins), Same, pool_maxima);

  constexpr std::string_view kImages = "batch_size, channels, height, width";
  table.add("torchvision._roi_align_backward",
            text("grad, rois, {}, {}, sampling_ratio, aligned", kBins, kImages), Same,
            [](Context& context, Value gradient, Value rois, Scalar scale, const Size& rows,
               const Size& columns, const Size& batch, const Size& channels, const Size& height,
               const Size& width, const Size& samples, bool is_aligned) {
              return spread(context, gradient, rois, scale,
                            {regions::Align, rows, columns, samples, is_aligned},
                            {batch, channels, height, width});
            });
  table.add("torchvision._ps_roi_align_backward",
            text("grad, rois, channel_mapping, {}, sampling_ratio, {}", kBins, kImages), Same,
            [](Context& context, Value gradient, Value rois, Unused, Scalar scale, const Size& rows,
               const Size& columns, const Size& samples, const Size& batch, const Size& channels,
               const Size& height, const Size& width) {
              return spread(context, gradient, rois, scale,
                            {regions::SensitiveAlign, rows, columns, samples, true},
                            {batch, channels, height, width});
            });
  table.add("torchvision._ps_roi_pool_backward",
            text("grad, rois, channel_mapping, {}, {}", kBins, kImages), Same,
            [](Context& context, Value gradient, Value rois, Unused, Scalar scale, const Size& rows,
               const Size& columns, const Size& batch, const Size& channels, const Size& height,
               const Size& width) {
              return spread(context, gradient, rois, scale, {regions::SensitiveMean, rows, columns},
                            {batch, channels, height, width});
            });
  table.add("torchvision._roi_pool_backward", text("grad, rois, argmax, {}, {}", kBins, kImages),
            Same, spread_maxima);
}

}  // namespace

void add_vision(Table& table) {
  table.add("torchvision.nms", "dets, scores, iou_threshold", Keep, suppress_overlaps);
  add_pooling_of_regions(table);
  add_deformable_convolution(table);
}

}  // namespace firesteel::aten
