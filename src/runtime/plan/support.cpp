#include "runtime/plan/support.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "support/sort_request.h"

namespace firesteel::runtime {
namespace {

struct SortRequest {
  const void* keys;
  std::int64_t* order;
  std::int64_t length;
  std::int64_t count;
  bool descending;
};

template <typename Key>
bool is_below(Key a, Key b) {
  if constexpr (std::is_floating_point_v<Key>) {
    if (std::isnan(b)) return !std::isnan(a);
  }
  return a < b;
}

// Ties are broken by position, which makes any sort stable and needs no memory.
template <typename Key>
void argsort(const SortRequest& request) {
  const auto [untyped, order, length, count, descending] = request;
  const auto* const keys = static_cast<const Key*>(untyped);
  const auto precedes = [keys, reverse = descending](std::int64_t a, std::int64_t b) {
    if (is_below(keys[a], keys[b])) return !reverse;
    return is_below(keys[b], keys[a]) ? reverse : a < b;
  };
  std::iota(order, order + length, 0);
  // A heap of the best keys so far turns most others away with one comparison, while it is small.
  constexpr std::int64_t kHeapRatio = 16;
  if (count <= length / kHeapRatio) {
    std::partial_sort(order, order + count, order + length, precedes);
    return;
  }
  std::nth_element(order, order + count, order + length, precedes);
  std::sort(order, order + count, precedes);
}

void argsort(DType dtype, const SortRequest& request) {
  switch (dtype) {
    case DType::Int8: argsort<std::int8_t>(request); break;
    case DType::Int16: argsort<std::int16_t>(request); break;
    case DType::Int32: argsort<std::int32_t>(request); break;
    case DType::Int64: argsort<std::int64_t>(request); break;
    case DType::Float32: argsort<float>(request); break;
    case DType::Float64: argsort<double>(request); break;
    default: argsort<std::uint8_t>(request);  // Also bool. 16-bit floats are widened first.
  }
}

}  // namespace

void* find_support_function(std::string_view name) {
  return name == "firesteel_argsort" ? reinterpret_cast<void*>(&firesteel_argsort) : nullptr;
}

}  // namespace firesteel::runtime

void firesteel_argsort(const void* keys, std::int64_t* order, std::int64_t length,
                       std::int64_t request) {
  firesteel::runtime::argsort(
      static_cast<firesteel::DType>(request % firesteel::kSortDescending),
      {keys, order, length, std::min(request / firesteel::kSortCountUnit, length),
       (request & firesteel::kSortDescending) != 0});
}
