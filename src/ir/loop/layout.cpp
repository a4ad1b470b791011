#include "ir/loop/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace firesteel::loop {
namespace {

// Runs of axes that hold the same elements on both sides are handled apart, so that an axis that
// is merely carried over never goes through a division.
Shape index_through_reshape(const Shape& from, const Shape& to, const Shape& index) {
  Shape result(to.size());
  std::size_t next_from = 0;
  std::size_t next_to = 0;
  while (next_to < to.size()) {
    const std::size_t first = next_to;
    Size flat;
    Size from_count = 1;
    Size to_count = to[next_to++];
    while (from_count != to_count && (next_from < from.size() || next_to < to.size())) {
      const bool behind = from_count.hint() <= to_count.hint();
      if (next_to == to.size() || (behind && next_from < from.size())) {
        flat = flat * from[next_from] + index[next_from];
        from_count = from_count * from[next_from++];
      } else {
        to_count = to_count * to[next_to++];
      }
    }
    Size stride = 1;
    for (std::size_t axis = next_to; axis-- > first;) {
      result[axis] = coordinate(flat, stride, to[axis], to_count);
      stride = stride * to[axis];
    }
  }
  return result;
}

// With the parameters at their hints, counter `id` at `value` and the other counters at 0.
double typical_value(const Size& size, int id, double value) {
  auto sum = static_cast<double>(size.constant());
  for (const Monomial& monomial : size.monomials()) {
    auto term = static_cast<double>(monomial.coefficient);
    for (const AtomRef& atom : monomial.factors) {
      if (atom->counters == 0) {
        term *= static_cast<double>(atom->hint);
      } else if (atom->is_symbol()) {
        term *= atom->id == id ? value : 0;
      } else {
        const double a = typical_value(atom->left, id, value);
        const double b = typical_value(atom->right, id, value);
        if (atom->kind == Atom::Kind::FloorDivide) {
          term *= b == 0 ? 0 : std::floor(a / b);
        } else {
          term *= atom->kind == Atom::Kind::Minimum ? std::min(a, b) : std::max(a, b);
        }
      }
    }
    sum += term;
  }
  return sum;
}

double typical_step(const Size& size, const Atom& counter) {
  const auto last = static_cast<double>(std::max<std::int64_t>(counter.left.hint() - 1, 1));
  return std::abs(typical_value(size, counter.id, last) - typical_value(size, counter.id, 0)) /
         last;
}

// Of a sum of indices times strides. An index that comes from data is taken to move by one.
double typical_indirect_step(const Term& term, const Atom& counter) {
  if ((term.counters & counter.counters) == 0) return 0;
  if (term.is(Primitive::Add)) {
    return typical_indirect_step(*term.operands[0], counter) +
           typical_indirect_step(*term.operands[1], counter);
  }
  const auto stride = term.is(Primitive::Multiply) ? as_size(*term.operands[1]) : std::nullopt;
  return stride ? std::abs(static_cast<double>(stride->hint())) : 1;
}

// An axis that joins several, such as merged heads, mostly moves as the innermost of them.
double usual_step(const Term& load, const Size& counter) {
  const double mean = typical_step(load, counter);
  const int id = counter.as_atom()->id;
  const double first =
      std::abs(typical_value(load.offset(), id, 1) - typical_value(load.offset(), id, 0));
  return load.is_direct_load() && first > 0 ? std::min(mean, first) : mean;
}

}  // namespace

Size Placement::offset_at(const Shape& index) const {
  Size sum = offset;
  for (std::size_t axis = 0; axis < index.size(); ++axis) sum = sum + index[axis] * strides[axis];
  return sum;
}

Shape strides_in_order(const Shape& shape, const Axes& order) {
  Shape strides(shape.size());
  Size stride = 1;
  for (const int axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

Axes row_major(int rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Axes with_fastest(int rank, int axis) {
  Axes order = row_major(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

Shape new_index(Kernel& kernel, const Shape& shape) {
  Shape index;
  for (const Size& size : shape) index.push_back(size == 1 ? 0 : kernel.new_loop(size).counter);
  return index;
}

Loops loops_over(const Shape& index, const Axes& axes) {
  Loops loops;
  for (const int axis : axes) {
    if (const Atom* counter = index[axis].as_atom()) loops.push_back({index[axis], counter->left});
  }
  return loops;
}

Shape index_through_view(const Node& view, const Shape& operand_shape, const Shape& index) {
  if (view.primitive == Primitive::Reshape) {
    return index_through_reshape(view.type.shape, operand_shape, index);
  }
  Shape result = index;
  if (view.primitive == Primitive::Window) {
    const auto& [axis, step, dilation] = view.get<WindowAttributes>();
    result[axis] = result[axis] * step + index.back() * dilation;
    result.pop_back();
    return result;
  }
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (view.primitive == Primitive::Permute) {
      result[view.get<PermuteAttributes>().order[axis]] = index[axis];
    } else if (view.primitive == Primitive::Slice) {
      const auto& [starts, steps] = view.get<RegionAttributes>();
      result[axis] = starts[axis] + index[axis] * steps[axis];
    } else if (operand_shape[axis] == 1) {
      result[axis] = 0;
    }
  }
  return result;
}

Size coordinate(const Size& offset, const Size& stride, const Size& extent, const Size& total) {
  if (extent == 1) return 0;
  // Written so that the coordinates times their strides add up to `offset` by cancellation.
  const Size span = stride * extent;
  return span == total ? offset / stride : offset / stride - extent * (offset / span);
}

double typical_step(const Term& load, const Size& counter) {
  const Atom& atom = *counter.as_atom();
  if ((load.counters & atom.counters) == 0) return 0;
  return typical_step(load.offset(), atom) +
         (load.operands.empty() ? 0 : typical_indirect_step(*load.operands[0], atom));
}

Axes natural_order(const TermRef& term, const Shape& index) {
  const int rank = static_cast<int>(index.size());
  std::vector<double> steps(rank);
  double largest = 0;
  for (const TermRef& load : loads_in(term)) {
    std::vector<double> own(rank);
    double elements = 1;
    for (int axis = 0; axis < rank; ++axis) {
      if (index[axis].is_constant()) continue;
      own[axis] = usual_step(*load, index[axis]);
      if (own[axis] > 0) elements *= static_cast<double>(index[axis].as_atom()->left.hint());
    }
    if (elements > largest) {
      largest = elements;
      steps = std::move(own);
    }
  }
  // An axis that the load does not move along stays behind its neighbour, so the two can merge.
  for (int axis = 0; axis < rank; ++axis) {
    if (steps[axis] == 0) steps[axis] = axis == 0 ? HUGE_VAL : steps[axis - 1];
  }
  Axes order = row_major(rank);
  std::ranges::stable_sort(order, [&](int a, int b) { return steps[a] > steps[b]; });
  return order;
}

}  // namespace firesteel::loop
