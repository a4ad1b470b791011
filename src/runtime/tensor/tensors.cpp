#include "runtime/tensor/tensors.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "runtime/tensor/indirect.h"
#include "support/message.h"

namespace firesteel {
namespace {

using tensor_api::Access;

class Strided final : public io::Indirect {
 public:
  Strided(void* data, std::span<const std::int64_t> strides, std::shared_ptr<const void> owner)
      : data_(data), strides_(strides.begin(), strides.end()), owner_(std::move(owner)) {}
  io::Memory memory() const override { return {data_, strides_}; }
  const std::shared_ptr<const void>& owner() const override { return owner_; }

 private:
  void* data_;
  std::vector<std::int64_t> strides_;
  std::shared_ptr<const void> owner_;
};

bool is_aligned_for(const void* data, DType dtype) {
  return reinterpret_cast<std::uintptr_t>(data) % byte_size(part_type(dtype)) == 0;
}

bool is_row_major(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides) {
  std::int64_t step = 1;
  for (std::size_t axis = strides.size(); axis-- > 0; step *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != step) return false;
  }
  return true;
}

template <int kWidth>
void gather_elements(const char* source, std::span<const std::int64_t> shape,
                     std::span<const std::int64_t> strides, char*& destination) {
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    const char* const start = source + (i * strides[0] * kWidth);
    if (shape.size() > 1) {
      gather_elements<kWidth>(start, shape.subspan(1), strides.subspan(1), destination);
    } else {
      std::memcpy(std::exchange(destination, destination + kWidth), start, kWidth);
    }
  }
}

Tensor wrap(void* data, DType dtype, std::vector<std::int64_t> shape,
            std::span<const std::int64_t> strides, std::shared_ptr<const void> owner) {
  if (io::checked_byte_count(dtype, shape) > 0 &&
      (data == nullptr || !is_aligned_for(data, dtype))) {
    io::refuse("the address of a ", dtype, " tensor is null or not a multiple of ",
               byte_size(part_type(dtype)));
  }
  const bool is_borrowed = owner.use_count() == 0;
  Tensor tensor = Access::in_memory(data, dtype, std::move(shape), strides, std::move(owner));
  if (io::Watcher* const watcher = io::watcher()) watcher->note_made(tensor, is_borrowed);
  return tensor;
}

}  // namespace

Tensor Tensor::empty(DType dtype, std::vector<std::int64_t> shape) {
  constexpr std::int64_t kCacheLine = 64;
  const std::int64_t bytes = io::checked_byte_count(dtype, shape);
  // Aligned by hand: on a fragmented heap, aligned_alloc takes longer than a small call.
  std::size_t room = static_cast<std::size_t>(bytes) + kCacheLine;
  void* data = std::malloc(room);
  if (data == nullptr) {
    throw Error(ErrorKind::OutOfMemory,
                io::concatenate("cannot allocate ", bytes, " bytes for ", dtype, shape));
  }
  const std::shared_ptr<void> owner(data, [](void* memory) { std::free(memory); });
  return view(std::align(kCacheLine, bytes, data, room), dtype, std::move(shape), owner);
}

Tensor Tensor::view(void* data, DType dtype, std::vector<std::int64_t> shape,
                    std::shared_ptr<const void> owner) {
  return wrap(data, dtype, std::move(shape), {}, std::move(owner));
}

Tensor Tensor::strided_view(void* data, DType dtype, std::vector<std::int64_t> shape,
                            std::vector<std::int64_t> strides, std::shared_ptr<const void> owner) {
  const bool is_empty = io::checked_byte_count(dtype, shape) == 0;
  if (strides.size() != shape.size()) {
    io::refuse("the shape ", shape, " needs one stride for each axis, not ", strides);
  }
  for (std::size_t axis = 0; axis < shape.size() && !is_empty; ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
    const std::int64_t most = io::kMostTensorBytes / shape[axis];
    if (strides[axis] > most || strides[axis] < -most) {
      io::refuse("the strides ", strides, " are too large: a tensor is limited to 2^46 bytes");
    }
  }
  return wrap(data, dtype, std::move(shape), strides, std::move(owner));
}

Tensor Access::in_memory(void* data, DType dtype, std::vector<std::int64_t> shape,
                         std::span<const std::int64_t> strides, std::shared_ptr<const void> owner) {
  if (!is_row_major(shape, strides) && std::ranges::count(shape, 0) == 0) {
    return behind(std::make_shared<const Strided>(data, strides, std::move(owner)), dtype,
                  std::move(shape));
  }
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.data_ = data;
  // Without an address, an owner that points somewhere would be taken for an Indirect.
  tensor.owner_ = data != nullptr ? std::move(owner) : std::shared_ptr<const void>(owner, nullptr);
  return tensor;
}

Tensor Access::behind(std::shared_ptr<const io::Indirect> indirect, DType dtype,
                      std::vector<std::int64_t> shape) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.owner_ = std::move(indirect);
  return tensor;
}

io::Watcher*& io::watcher() {
  static constinit thread_local Watcher* current = nullptr;
  return current;
}

void* Tensor::data_ptr() const {
  if (io::Watcher* const watcher = io::watcher()) watcher->note_access(*this);
  return Access::memory(*this).data;
}

void* Tensor::data() const {
  void* const address = data_ptr();
  if (const auto strides = Access::memory(*this).strides; !strides.empty()) {
    io::refuse("a ", dtype_, shape_, " view with the strides ", strides,
               " is not contiguous. Use contiguous(), or data_ptr() and strides()");
  }
  return address;
}

void Tensor::note_shape_read() const {
  if (const io::Indirect* const indirect = Access::indirect(*this)) indirect->note_shape_read();
}

std::int64_t Tensor::element_count() const {
  std::int64_t count = 1;
  for (const std::int64_t size : shape()) count *= size;
  return count;
}

std::int64_t Tensor::byte_count() const { return element_count() * byte_size(dtype_); }

void Tensor::require_dtype(DType dtype) const {
  if (dtype != dtype_) io::refuse("the tensor holds ", dtype_, ", not ", dtype);
}

std::int64_t io::checked_byte_count(DType dtype, std::span<const std::int64_t> shape) {
  if (dtype > DType::Complex128) refuse("there is no dtype number ", static_cast<int>(dtype));
  if (shape.size() > kMostAxes) {
    refuse("a tensor has ", shape.size(), " axes, and the limit is ", kMostAxes);
  }
  // An empty axis does not excuse the others: strides are products of them.
  std::int64_t bytes = byte_size(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("the shape ", shape, " has a negative size");
    if (size > kMostTensorBytes / bytes) {
      refuse("the shape ", shape, " is too large: a tensor is limited to 2^46 bytes");
    }
    bytes *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

Tensor io::copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  std::ranges::copy(bytes_of(tensor), static_cast<char*>(copy.data()));
  return copy;
}

Tensor io::packed(const Tensor& tensor) {
  const void* const data = tensor.data_ptr();
  const std::span<const std::int64_t> strides = Access::memory(tensor).strides;
  return strides.empty() ? tensor : contiguous(data, tensor.dtype(), tensor.shape(), strides, {});
}

Tensor io::contiguous(const void* data, DType dtype, std::span<const std::int64_t> shape,
                      std::span<const std::int64_t> strides, std::shared_ptr<const void> owner) {
  const std::int64_t bytes = checked_byte_count(dtype, shape);
  const bool in_order = bytes == 0 || is_row_major(shape, strides);
  if (in_order && is_aligned_for(data, dtype)) {
    return Tensor::view(const_cast<void*>(data), dtype, {shape.begin(), shape.end()},
                        std::move(owner));
  }
  Tensor copy = Tensor::empty(dtype, {shape.begin(), shape.end()});
  const auto* const source = static_cast<const char*>(data);
  auto* destination = static_cast<char*>(copy.data());
  if (in_order) {
    std::copy_n(source, bytes, destination);
    return copy;
  }
  switch (byte_size(dtype)) {
    case 1: gather_elements<1>(source, shape, strides, destination); break;
    case 2: gather_elements<2>(source, shape, strides, destination); break;
    case 4: gather_elements<4>(source, shape, strides, destination); break;
    case 8: gather_elements<8>(source, shape, strides, destination); break;
    default: gather_elements<16>(source, shape, strides, destination);
  }
  return copy;
}

}  // namespace firesteel
