#include "frontends/aten/assumptions.h"

#include <utility>

namespace firesteel::aten {

void RecordedGraph::assume(SizeCondition condition) {
  if (condition.holds == 0 ||
      (runs_at_hints && condition.holds.hint() == 0 && !is_found(condition.holds))) {
    throw Error(ErrorKind::Invalid, condition.text);
  }
  if (condition.holds != 1) assumed.push_back(std::move(condition));
}

void require_shape(Value x, const Shape& shape, std::string_view name) {
  const Size same = is_same_shape(x.node().type.shape, shape);
  if (same != 1) require_sizes(x, same, "{} needs the shape {}", name, to_string(shape));
}

bool decide(Value x, const Size& truth, std::string_view reason) {
  const bool outcome = truth.hint() != 0;
  require_sizes(x, outcome ? truth : 1 - truth, "{}", reason);
  return outcome;
}

std::int64_t fix_size(Value x, const Size& size, std::string_view reason) {
  const std::int64_t value = size.hint();
  require_sizes(x, is_equal(size, value), "{} is {}", reason, value);
  return value;
}

Shape at_hints(Shape shape) {
  for (Size& size : shape) size = size.hint();
  return shape;
}

}  // namespace firesteel::aten
