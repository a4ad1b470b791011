// How generated code tells the runtime's sort what it wants, in one integer:
// count * kSortCountUnit + sort_flags(dtype, descending).
#pragma once

#include <cstdint>

#include "support/dtype.h"

namespace firesteel {

inline constexpr std::int64_t kSortDescending = 1 << 7;  // The bits below it hold the dtype.
inline constexpr std::int64_t kSortCountUnit = 1 << 8;

constexpr std::int64_t sort_flags(DType dtype, bool descending) {
  return (descending ? kSortDescending : 0) | static_cast<std::int64_t>(dtype);
}

}  // namespace firesteel
