// What kernels call for work that is not worth generating.
#pragma once

#include <cstdint>
#include <string_view>

// Writes the first `count` positions of the stable sort of `length` contiguous keys to `order`,
// which has room for `length` entries. NaN is the largest key. support/sort_request.h describes
// `request`.
extern "C" void firesteel_argsort(const void* keys, std::int64_t* order, std::int64_t length,
                                  std::int64_t request);

namespace firesteel::runtime {

// The address of one of the functions above, or null.
void* find_support_function(std::string_view name);

}  // namespace firesteel::runtime
