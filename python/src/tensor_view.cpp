#include "tensor_view.h"

#include <algorithm>
#include <array>
#include <cstring>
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

// Which word of a tensor's Python object points to PyTorch's own record of it. 0 if none does.
std::size_t find_record_word(nb::handle tensor) {
  const auto record = nb::cast<std::uintptr_t>(tensor.attr("_cdata"));
  const auto* words = reinterpret_cast<const std::uintptr_t*>(tensor.ptr());
  const std::size_t count = Py_TYPE(tensor.ptr())->tp_basicsize / sizeof(std::uintptr_t);
  const std::size_t found = std::find(words, words + count, record) - words;
  return found < count ? found : 0;
}

}  // namespace

void prefetch_tensors(const nb::tuple& tensors) {
  constexpr std::size_t kFewest = 16;
  // A record spans three cache lines, and starts with the addresses of its other parts.
  constexpr int kRecordBytes = 192;
  constexpr int kLineBytes = 64;
  constexpr int kLeadingWords = 6;
  if (tensors.size() < kFewest) return;
  // The GIL guards these, as in `view_of`.
  static PyTypeObject* tensor_type = nullptr;
  static std::size_t record_word = 0;
  if (tensor_type == nullptr) {
    const nb::object sample = nb::module_::import_("torch").attr("Tensor")();
    record_word = find_record_word(sample);
    tensor_type = Py_TYPE(sample.ptr());
  }
  if (record_word == 0) return;

  std::vector<const char*> records;
  records.reserve(tensors.size());
  for (const nb::handle tensor : tensors) {
    if (PyObject_TypeCheck(tensor.ptr(), tensor_type) == 0) continue;
    const char* record = reinterpret_cast<const char* const*>(tensor.ptr())[record_word];
    if (record == nullptr) continue;
    for (int byte = 0; byte < kRecordBytes; byte += kLineBytes) __builtin_prefetch(record + byte);
    records.push_back(record);
  }
  // Nothing rests on what these words are: any address may be prefetched.
  for (const char* record : records) {
    std::array<const void*, kLeadingWords> words{};
    std::memcpy(static_cast<void*>(words.data()), record, sizeof(words));
    for (const void* word : words) {
      if (word != nullptr) __builtin_prefetch(word);
    }
  }
}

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
  };
  const auto extent_of = [](nb::handle tensor) {
    const TensorView view = view_of(tensor);
    const auto begin = reinterpret_cast<std::uintptr_t>(view.data);
    return Extent{begin, begin + view.extent_bytes()};
  };
  prefetch_tensors(written);
  prefetch_tensors(others);

  std::vector<Extent> extents;
  extents.reserve(written.size());
  for (const nb::handle tensor : written) {
    if (const Extent extent = extent_of(tensor); extent.begin < extent.end) {
      extents.push_back(extent);
    }
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  const auto meet = [](const Extent& low, const Extent& high) { return high.begin < low.end; };
  if (std::ranges::adjacent_find(extents, meet) != extents.end()) return true;
  for (const nb::handle tensor : others) {
    const auto [begin, end] = extent_of(tensor);
    const auto next = std::ranges::upper_bound(extents, begin, {}, &Extent::end);
    if (begin < end && next != extents.end() && next->begin < end) return true;
  }
  return false;
}

}  // namespace firesteel::python
