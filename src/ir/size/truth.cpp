#include "ir/size/truth.h"

namespace firesteel {

Size is_at_most(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant() ? 1 : 0;
  if (provably_at_most(a, b)) return 1;
  return provably_less(b, a) ? 0 : is_positive(b - a + 1);
}

Size is_equal(const Size& a, const Size& b) {
  return a == b ? 1 : both(is_at_most(a, b), is_at_most(b, a));
}

Size is_same_shape(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return 0;
  Size same = 1;
  for (std::size_t axis = 0; axis < a.size(); ++axis) same = both(same, is_equal(a[axis], b[axis]));
  return same;
}

Size has_elements(const Shape& shape) {
  Size filled = 1;
  for (const Size& size : shape) filled = both(filled, is_at_most(1, size));
  return filled;
}

}  // namespace firesteel
