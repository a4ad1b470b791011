#include "frontends/cpp/memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "frontends/cpp/lines.h"
#include "runtime/tensor/indirect.h"
#include "support/message.h"

namespace firesteel::cpp {

Extent extent_of(const Tensor& tensor) { return runtime::extent_of(runtime::view_of(tensor)); }

std::vector<std::int64_t> strides_of(const Tensor& tensor) {
  const std::span<const std::int64_t> own = Access::memory(tensor).strides;
  if (!own.empty()) return {own.begin(), own.end()};
  const std::vector<std::int64_t>& shape = Access::shape(tensor);
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  const io::Memory first = Access::memory(a);
  const io::Memory second = Access::memory(b);
  return first.data == second.data && a.dtype() == b.dtype() &&
         Access::shape(a) == Access::shape(b) && std::ranges::equal(first.strides, second.strides);
}

Tensor view_at(const Tensor& base, DType dtype, std::vector<std::int64_t> shape,
               std::span<const std::int64_t> strides, std::int64_t offset) {
  auto* data = static_cast<char*>(Access::memory(base).data);
  if (std::ranges::count(shape, 0) == 0) data += offset * byte_size(dtype);
  return Access::in_memory(data, dtype, std::move(shape), strides, Access::owner(base));
}

Tensor snapshot(const Tensor& tensor) {
  const auto [begin, end] = extent_of(tensor);
  const io::Memory memory = Access::memory(tensor);
  const int width = byte_size(tensor.dtype());
  const Tensor copy =
      Tensor::empty(tensor.dtype(), {static_cast<std::int64_t>(end - begin) / width});
  const auto lead =
      static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(memory.data) - begin);
  if (end > begin) {
    std::memcpy(Access::memory(copy).data, static_cast<const char*>(memory.data) - lead,
                end - begin);
  }
  return view_at(copy, tensor.dtype(), Access::shape(tensor), memory.strides, lead / width);
}

std::string describe(const Tensor& tensor) {
  return io::concatenate(tensor.dtype(), Access::shape(tensor));
}

}  // namespace firesteel::cpp
