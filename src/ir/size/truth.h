// Truth values as sizes: 1 where a relation holds and 0 elsewhere. One that the symbols' ranges
// settle is a constant.
#pragma once

#include <string>

#include "ir/size/size.h"

namespace firesteel {

Size is_at_most(const Size& a, const Size& b);
inline Size is_less(const Size& a, const Size& b) { return 1 - is_at_most(b, a); }
Size is_equal(const Size& a, const Size& b);
inline Size is_unequal(const Size& a, const Size& b) { return 1 - is_equal(a, b); }
// 1 if `size` is above zero, else 0.
inline Size is_positive(const Size& size) { return min(max(size, 0), 1); }
inline Size both(const Size& a, const Size& b) { return min(a, b); }
inline Size either(const Size& a, const Size& b) { return max(a, b); }

Size is_same_shape(const Shape& a, const Shape& b);
Size has_elements(const Shape& shape);

// Something that must hold of the parameters for a graph to be right.
struct SizeCondition {
  Size holds;
  std::string text;

  bool operator==(const SizeCondition&) const = default;
};

}  // namespace firesteel
