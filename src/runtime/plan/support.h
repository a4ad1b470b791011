// What kernels call for work that is not worth generating.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/dtype.h"

// Writes the first `count` positions of the stable sort of `length` contiguous keys to `order`,
// which has room for `length` entries. NaN is the largest key. `request` is
// count << 8 | argsort_flags(dtype, descending).
extern "C" void firesteel_argsort(const void* keys, std::int64_t* order, std::int64_t length,
                                  std::int64_t request);

namespace firesteel::runtime {

inline std::int64_t argsort_flags(DType dtype, bool descending) {
  return (descending ? 1 << 7 : 0) | static_cast<std::int64_t>(dtype);
}

// The address of one of the functions above, or null.
void* find_support_function(std::string_view name);

}  // namespace firesteel::runtime
