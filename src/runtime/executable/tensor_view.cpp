#include "runtime/executable/tensor_view.h"

#include <algorithm>

#include "support/dtype.h"

namespace firesteel::runtime {

Extent extent_of(const TensorView& view) {
  return extent_of(view.data, byte_size(view.dtype), view.shape, view.strides);
}

Extent extent_of(const void* data, int element_bytes, std::span<const std::int64_t> shape,
                 std::span<const std::int64_t> strides) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  if (count == 0) return {};
  std::int64_t lowest = 0;
  std::int64_t end = strides.empty() ? count : 1;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    (strides[axis] < 0 ? lowest : end) += strides[axis] * (shape[axis] - 1);
  }
  const auto first = reinterpret_cast<std::uintptr_t>(data);
  return {first + (lowest * element_bytes), first + (end * element_bytes)};
}

std::vector<std::pair<int, int>> find_overlaps(std::span<const Use> uses) {
  // Among so few, trying every pair is quicker than an allocation.
  constexpr std::size_t kFew = 8;
  const auto meets_another = [&](const Use& write) {
    return write.is_written && std::ranges::any_of(uses, [&](const Use& use) {
             return &use != &write && use.extent.overlaps(write.extent);
           });
  };
  if (uses.size() <= kFew && std::ranges::none_of(uses, meets_another)) return {};

  struct Write {
    Extent extent;
    int position;
    std::uintptr_t reach;  // The highest end among this write and those that begin lower.
  };
  std::vector<Write> writes;
  writes.reserve(std::ranges::count(uses, true, &Use::is_written));
  for (int i = 0; i < std::ssize(uses); ++i) {
    if (uses[i].is_written) writes.push_back({uses[i].extent, i, 0});
  }
  const auto begin_of = [](const Write& write) { return write.extent.begin; };
  std::ranges::sort(writes, {}, begin_of);
  std::uintptr_t reach = 0;
  for (Write& write : writes) write.reach = reach = std::max(reach, write.extent.end);

  std::vector<std::pair<int, int>> overlaps;
  for (int i = 0; i < std::ssize(uses); ++i) {
    const Extent& extent = uses[i].extent;
    auto above = std::ranges::lower_bound(writes, extent.end, {}, begin_of);
    for (; above != writes.begin() && above[-1].reach > extent.begin; --above) {
      const Write& write = above[-1];
      if (write.position != i && write.extent.overlaps(extent)) {
        overlaps.emplace_back(write.position, i);
      }
    }
  }
  return overlaps;
}

}  // namespace firesteel::runtime
