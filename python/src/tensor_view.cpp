#include "tensor_view.h"

#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <vector>

#include "firesteel/dlpack.h"
#include "support/text.h"

namespace firesteel::python {
namespace {

// The start of the table of functions that a tensor type publishes. It came with DLPack 1.2, which
// is newer than the header that Debian and Ubuntu have.
struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeTable* older;
  std::array<void*, 3> owning_conversions;
  int (*borrow)(void* object, DLTensor* tensor);
};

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

DLTensor borrow(nb::handle tensor) {
  // The GIL guards this. A static's own lock could deadlock with it during the import.
  static const ExchangeTable* table = nullptr;
  if (table == nullptr) table = find_exchange_table();

  DLTensor borrowed{};
  if (table->borrow(tensor.ptr(), &borrowed) != 0) throw nb::python_error();
  if (borrowed.device.device_type != kDLCPU && borrowed.device.device_type != kDLCUDA) {
    fail(ErrorKind::Invalid, "a tensor is neither on the CPU nor on a CUDA device");
  }
  borrowed.data = static_cast<std::byte*>(borrowed.data) + borrowed.byte_offset;
  return borrowed;
}

// PyTorch adds a view's offset even to a storage's null address. Asking is slow, so it is only done
// below the program's own image, where memory is hardly ever mapped.
bool has_lost_its_storage(nb::handle tensor, const void* data) {
  constexpr std::uintptr_t kLargestOffset = std::uintptr_t{1} << 40;
  static const auto lowest_usual = std::min<std::uintptr_t>(getauxval(AT_PHDR), kLargestOffset);
  return data != nullptr && reinterpret_cast<std::uintptr_t>(data) < lowest_usual &&
         nb::len(tensor.attr("untyped_storage")()) == 0;
}

}  // namespace

Located locate(nb::handle tensor) {
  const DLTensor borrowed = borrow(tensor);
  const auto rank = static_cast<std::size_t>(borrowed.ndim);
  void* const data = has_lost_its_storage(tensor, borrowed.data) ? nullptr : borrowed.data;
  return {{static_cast<std::byte*>(data),
           tensor_api::from_dlpack_type(borrowed.dtype),
           {borrowed.shape, rank},
           {borrowed.strides, rank}},
          borrowed.device.device_type == kDLCUDA ? borrowed.device.device_id : -1};
}

runtime::TensorView view_of(nb::handle tensor) {
  const auto [view, gpu] = locate(tensor);
  if (gpu >= 0) fail(ErrorKind::Invalid, "a tensor is not on the CPU");
  return view;
}

std::optional<Located> try_to_locate(nb::handle tensor) {
  try {
    return locate(tensor);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

bool any_overlap(const nb::tuple& written, const nb::tuple& others) {
  std::vector<runtime::Use> uses;
  uses.reserve(written.size() + others.size());
  for (const nb::tuple* const group : {&written, &others}) {
    for (const nb::handle tensor : *group) {
      const DLTensor borrowed = borrow(tensor);
      const auto rank = static_cast<std::size_t>(borrowed.ndim);
      uses.push_back({runtime::extent_of(borrowed.data, borrowed.dtype.bits / 8,
                                         {borrowed.shape, rank}, {borrowed.strides, rank}),
                      group == &written});
    }
  }
  return !runtime::find_overlaps(uses).empty();
}

}  // namespace firesteel::python
