#include "tensor_view.h"

#include <algorithm>
#include <array>
#include <vector>

#include "support/text.h"

namespace firesteel::python {
namespace {

// The layouts that version 1 of the DLPack standard fixes for a tensor and for the table of
// functions that a tensor type publishes.
struct PackedTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_index;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeTable* older;
  std::array<void*, 3> owning_conversions;
  int (*borrow)(void* object, PackedTensor* tensor);
};

constexpr std::int32_t kCpuDevice = 1;

const ExchangeTable* find_exchange_table() {
  const nb::object capsule =
      nb::module_::import_("torch").attr("Tensor").attr("__dlpack_c_exchange_api__");
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (table == nullptr) throw nb::python_error();
  while (table != nullptr && table->major_version != 1) table = table->older;
  if (table == nullptr || table->borrow == nullptr) {
    fail(ErrorKind::Runtime, "this PyTorch does not offer version 1 of DLPack's C interface");
  }
  return table;
}

}  // namespace

std::int64_t TensorView::extent_bytes() const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return 0;
    last += (shape[axis] - 1) * strides[axis];
  }
  return (last + 1) * element_bytes;
}

TensorView view_of(nb::handle tensor) {
  // The GIL guards this. A static's own lock could deadlock with it during the import.
  static const ExchangeTable* table = nullptr;
  if (table == nullptr) table = find_exchange_table();

  PackedTensor packed{};
  if (table->borrow(tensor.ptr(), &packed) != 0) throw nb::python_error();
  if (packed.device_type != kCpuDevice) fail(ErrorKind::Invalid, "a tensor is not on the CPU");
  const auto rank = static_cast<std::size_t>(packed.rank);
  return {static_cast<std::byte*>(packed.data) + packed.byte_offset,
          packed.bits / 8,
          {packed.shape, rank},
          {packed.strides, rank}};
}

bool any_overlap(const nb::tuple& written, const nb::tuple& others) {
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    bool written;
  };
  std::vector<Extent> extents;
  extents.reserve(written.size() + others.size());
  const auto add = [&](const nb::tuple& tensors, bool is_written) {
    for (const nb::handle tensor : tensors) {
      const TensorView view = view_of(tensor);
      const auto begin = reinterpret_cast<std::uintptr_t>(view.data);
      const std::int64_t bytes = view.extent_bytes();
      if (bytes > 0) extents.push_back({begin, begin + bytes, is_written});
    }
  };
  add(written, true);
  add(others, false);

  std::ranges::sort(extents, {}, &Extent::begin);
  std::uintptr_t any_end = 0;
  std::uintptr_t written_end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin < (extent.written ? any_end : written_end)) return true;
    any_end = std::max(any_end, extent.end);
    if (extent.written) written_end = std::max(written_end, extent.end);
  }
  return false;
}

}  // namespace firesteel::python
