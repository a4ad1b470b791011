// The primitives that move elements.
#include <array>

#include "ir/reference/evaluate_elementwise.h"
#include "ir/reference/evaluate_step.h"
#include "support/text.h"

namespace firesteel::reference {
namespace {

// The elements starts + steps * index.
struct Region {
  explicit Region(const Step& step)
      : starts(step.concrete(step.node.get<RegionAttributes>().starts)),
        steps(step.concrete(step.node.get<RegionAttributes>().steps)) {}

  void locate(const Integers& index, Integers& place) const {
    for (std::size_t axis = 0; axis < place.size(); ++axis) {
      place[axis] = starts[axis] + (steps[axis] * index[axis]);
    }
  }

  Integers starts;
  Integers steps;
};

// Sets `place` to the operand's index that a permutation, broadcast or window reads for `index`.
void locate_in_view(const Step& step, const Integers& index, Integers& place) {
  const Node& node = step.node;
  for (std::size_t axis = 0; axis < place.size(); ++axis) {
    if (node.primitive == Primitive::Permute) {
      place[node.get<PermuteAttributes>().order[axis]] = index[axis];
    } else {
      const bool stretched =
          node.primitive == Primitive::Broadcast && step.operand(0).shape[axis] == 1;
      place[axis] = stretched ? 0 : index[axis];
    }
  }
  if (const auto* window = std::get_if<WindowAttributes>(&node.attributes)) {
    place[window->axis] = (index[window->axis] * evaluate(window->step, step.parameters)) +
                          (index.back() * evaluate(window->dilation, step.parameters));
  }
}

// The position in the first operand that the trailing operands name at `position`.
std::int64_t indexed_position(const Step& step, std::int64_t position) {
  const Array& target = step.operand(0);
  Integers place;
  for (const Array* indices : step.operands.last(target.shape.size())) {
    place.push_back(std::get<std::int64_t>(indices->get(position)));
  }
  return target.position_of(place);
}

}  // namespace

void view(const Step& step, Array& result) {
  const Array& x = step.operand(0);
  if (step.node.primitive == Primitive::Reshape) {
    if (x.count() != result.count()) {
      fail(ErrorKind::Invalid, "cannot reshape {} elements to {}", x.count(), result.count());
    }
    result.bytes = x.bytes;
    return;
  }
  Integers place(x.shape.size());
  const auto region =
      step.node.primitive == Primitive::Slice ? std::optional(Region(step)) : std::nullopt;
  for_each_index(result.shape, [&](const Integers& index, std::int64_t position) {
    if (region) {
      region->locate(index, place);
    } else {
      locate_in_view(step, index, place);
    }
    result.copy(position, x, x.position_of(place));
  });
}

void insert(const Step& step, Array& result) {
  result = step.operand(0);
  const Array& part = step.operand(1);
  Integers place(part.shape.size());
  const Region region(step);
  for_each_index(part.shape, [&](const Integers& index, std::int64_t position) {
    region.locate(index, place);
    result.copy(result.position_of(place), part, position);
  });
}

void concatenate(const Step& step, Array& result) {
  const int axis = step.node.get<AxisAttributes>().axis;
  std::int64_t start = 0;
  Integers place;
  for (const Array* piece : step.operands) {
    for_each_index(piece->shape, [&](const Integers& index, std::int64_t position) {
      place = index;
      place[axis] += start;
      result.copy(result.position_of(place), *piece, position);
    });
    start += piece->shape[axis];
  }
}

void gather(const Step& step, Array& result) {
  const std::int64_t count = result.count();
  for (std::int64_t i = 0; i < count; ++i) {
    result.copy(i, step.operand(0), indexed_position(step, i));
  }
}

void scatter(const Step& step, Array& result) {
  result = step.operand(0);
  const Array& updates = step.operand(1);
  const std::int64_t count = updates.count();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t target = indexed_position(step, i);
    if (const auto combiner = step.node.get<ScatterAttributes>().combiner) {
      const std::array pair = {result.get(target), updates.get(i)};
      result.set(target, evaluate_elementwise(*combiner, pair, result.dtype, result.dtype));
    } else {
      result.copy(target, updates, i);
    }
  }
}

}  // namespace firesteel::reference
