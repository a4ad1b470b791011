#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <vector>

#include "formats/file_kind.h"
#include "support/message.h"

namespace firesteel::io {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 12> kNumpyCodes = {"b1", "u1", "i1", "i2", "i4", "i8",
                                                          "f2", "",   "f4", "f8", "c8", "c16"};

struct NpyHeader {
  std::optional<std::string_view> type;
  std::optional<bool> fortran_order;
  std::optional<std::vector<std::int64_t>> shape;
};

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    expect("{");
    while (!take("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (take("[")) refuse("it holds a structured array; save each field as a plain array");
        header.type = quoted();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = sizes();
      } else {
        malformed();
      }
      take(",");
    }
    if (!header.type || !header.fortran_order || !header.shape) malformed();
    return header;
  }

 private:
  [[noreturn]] static void malformed() {
    refuse("its .npy header is corrupt. Write the file again with numpy.save");
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) malformed();
  }

  std::string_view quoted() {
    const bool single = take("'");
    if (!single) expect("\"");
    const std::size_t length = rest_.find(single ? '\'' : '"');
    if (length == std::string_view::npos) malformed();
    const std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return word;
  }

  std::vector<std::int64_t> sizes() {
    std::vector<std::int64_t> shape;
    expect("(");
    while (!take(")")) {
      const auto [end, problem] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (problem == std::errc::result_out_of_range) refuse("a size in it overflows 64 bits");
      if (problem != std::errc{}) malformed();
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2 marked long integers.
      take(",");
    }
    return shape;
  }

  std::string_view rest_;
};

DType dtype_of_code(std::string_view type) {
  const std::string_view code = type.substr(std::min(type.find_first_not_of("<>|="), type.size()));
  if (code.starts_with('O')) {
    refuse("it holds pickled Python objects, which are never read; save an array of numbers");
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    refuse("it holds strings, and a model takes numbers");
  }
  const auto* const known = std::ranges::find(kNumpyCodes, code);
  if (code.empty() || known == kNumpyCodes.end()) {
    refuse("the dtype '", type, "' is not supported; save the array as bool, uint8, a signed ",
           "integer, a float of at most 64 bits, complex64 or complex128");
  }
  return static_cast<DType>(known - kNumpyCodes.begin());
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  Tensor swapped = copy_of(tensor);
  const int width = byte_size(part_type(tensor.dtype()));
  auto* element = static_cast<char*>(swapped.data());
  for (std::int64_t left = swapped.byte_count() / width; left > 0; --left, element += width) {
    std::reverse(element, element + width);
  }
  return swapped;
}

}  // namespace

Tensor read_npy(const Source& source) {
  if (identify_file(source.bytes()).family != FileKind::Family::Npy)
    refuse("it is not a .npy file");
  const auto version = source.read<std::uint8_t>(6, "the version");
  if (version < 1 || version > 3) refuse("version ", version, " of .npy is not supported");
  const std::uint64_t start = version == 1 ? 10 : 12;
  const std::uint64_t length = version == 1 ? source.read<std::uint16_t>(8, "the header")
                                            : source.read<std::uint32_t>(8, "the header");
  const NpyHeader header =
      NpyHeaderParser(source.part(start, length, "the header").bytes()).parse();
  const DType dtype = dtype_of_code(*header.type);
  const std::vector<std::int64_t>& shape = *header.shape;
  const Source data =
      source.part(start + length, checked_byte_count(dtype, shape), concatenate(dtype, shape));

  std::vector<std::int64_t> strides;
  for (std::int64_t step = 1; *header.fortran_order && strides.size() < shape.size();) {
    strides.push_back(step);
    step *= shape[strides.size() - 1];
  }
  const Tensor tensor = contiguous(data.bytes().data(), dtype, shape, strides, data.borrow());
  return header.type->starts_with('>') ? with_bytes_swapped(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  const std::string_view code = kNumpyCodes[static_cast<int>(tensor.dtype())];
  if (code.empty()) refuse("NumPy has no dtype ", tensor.dtype());
  std::string header = concatenate(std::string_view("\x93NUMPY\1\0\0\0", 10), "{'descr': '",
                                   byte_size(tensor.dtype()) == 1 ? "|" : "<", code,
                                   "', 'fortran_order': False, 'shape': (");
  for (const std::int64_t size : tensor.shape()) header += concatenate(size, ", ");
  header += "), }";
  constexpr std::size_t kLine = 64;
  header.resize(((header.size() / kLine) + 1) * kLine, ' ');
  header.back() = '\n';
  const auto length = static_cast<std::uint16_t>(header.size() - 10);
  std::memcpy(&header[8], &length, sizeof length);
  return header;
}

}  // namespace firesteel::io
