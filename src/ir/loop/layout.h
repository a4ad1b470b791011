// Index arithmetic for views and layouts, and how a term moves through memory.
#pragma once

#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"

namespace firesteel::loop {

// Where a value's elements are.
struct Placement {
  int buffer;
  Shape strides;
  Size offset;

  Size offset_at(const Shape& index) const;
};

// `order` lists the axes from the slowest to the fastest.
Shape strides_in_order(const Shape& shape, const Axes& order);
Axes row_major(int rank);
// Row-major, but with `axis` the fastest.
Axes with_fastest(int rank, int axis);

// New counters of `kernel`, one for each axis, with 0 for an axis of size 1.
Shape new_index(Kernel& kernel, const Shape& shape);
// The loops of these axes of an index from new_index.
Loops loops_over(const Shape& index, const Axes& axes);

// The index into the operand of a view.
Shape index_through_view(const Node& view, const Shape& operand_shape, const Shape& index);
// The index along an axis with this stride and extent of the element at `offset`, in a dense layout
// of `total` elements.
Size coordinate(const Size& offset, const Size& stride, const Size& extent, const Size& total);

// By how many elements a load moves, on average and by the hints, when `counter` grows by one.
double typical_step(const Term& load, const Size& counter);
// The order in which the axes of `index` are best walked to compute `term`.
Axes natural_order(const TermRef& term, const Shape& index);

}  // namespace firesteel::loop
