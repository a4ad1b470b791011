// torchvision's operators.
#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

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
  return narrow(kept[0], 0, 0, find_size(kept[1], {0, count.range().high}, count.hint()));
}

}  // namespace

void add_vision(Table& table) {
  table.add("torchvision.nms", "dets, scores, iou_threshold", Keep, suppress_overlaps);
}

}  // namespace firesteel::aten
