// Tensors as text, in PyTorch's layout.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>

#include "frontends/cpp/session.h"

namespace firesteel {
namespace {

// PyTorch's default print options.
constexpr std::int64_t kMostShown = 1000;
constexpr std::int64_t kEdgeItems = 3;
constexpr std::size_t kLineWidth = 80;
constexpr std::string_view kPrefix = "tensor(";
constexpr std::int64_t kGap = -1;  // In place of an index: what is left out.

// How the numbers of one tensor are written, or one part of its complex numbers.
class Format {
 public:
  Format(DType dtype, const std::vector<Number>& shown) : dtype_(dtype) {
    if (is_float(dtype)) choose_notation(shown);
    for (const Number number : shown) {
      // As in PyTorch, zeros, infinities and NaN have no say in the width of floats.
      if (is_float(dtype) && !is_telling(as_double(number))) continue;
      width_ = std::max(width_, spell(number).size());
    }
  }

  std::size_t width() const { return width_; }

  std::string spell(Number number) const {
    if (const auto* const integer = std::get_if<std::int64_t>(&number)) {
      if (dtype_ == DType::Bool) return *integer != 0 ? "True" : "False";
      return std::to_string(*integer);
    }
    const double real = as_double(number);
    if (std::isnan(real)) return "nan";
    if (notation_ == Notation::Scientific) return text("{:.4e}", real);
    if (notation_ == Notation::Fixed || std::isinf(real)) return text("{:.4f}", real);
    return text("{:.0f}.", real);
  }

 private:
  enum class Notation : std::uint8_t { Whole, Fixed, Scientific };

  static bool is_telling(double number) { return std::isfinite(number) && number != 0; }

  void choose_notation(const std::vector<Number>& shown) {
    double smallest = std::numeric_limits<double>::infinity();
    double largest = 0;
    for (const Number number : shown) {
      const double magnitude = std::abs(as_double(number));
      if (!is_telling(magnitude)) continue;
      smallest = std::min(smallest, magnitude);
      largest = std::max(largest, magnitude);
      if (magnitude != std::floor(magnitude)) notation_ = Notation::Fixed;
    }
    if (largest > 1e3 * smallest || largest > 1e8 || smallest < 1e-4)
      notation_ = Notation::Scientific;
  }

  DType dtype_;
  Notation notation_ = Notation::Whole;
  std::size_t width_ = 1;
};

class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : tensor_(tensor),
        strides_(cpp::strides_of(tensor)),
        data_(static_cast<const char*>(tensor_api::Access::memory(tensor).data)) {
    for (int part = 0; part < (is_complex(tensor.dtype()) ? 2 : 1); ++part) {
      std::vector<Number> shown;
      collect(0, 0, part, shown);
      width_ += formats_.emplace_back(part_type(tensor.dtype()), shown).width() + part;
    }
  }

  std::string print(int axis, std::int64_t offset) const {
    if (axis == tensor_.dim()) return spell(offset);
    const std::size_t indent = kPrefix.size() + axis + 1;
    const int inner_axes = tensor_.dim() - axis - 1;
    const std::size_t per_line =
        inner_axes > 0 ? 1
                       : std::max<std::size_t>(
                             (kLineWidth - std::min(indent - 1, kLineWidth)) / (width_ + 2), 1);
    const std::string line_end =
        "," + std::string(std::max(inner_axes, 1), '\n') + std::string(indent, ' ');
    std::string printed = "[";
    std::size_t count = 0;
    for (const std::int64_t index : shown_indices(axis)) {
      if (count > 0) printed += count % per_line == 0 ? line_end : ", ";
      ++count;
      if (index == kGap) {
        printed += inner_axes > 0 ? "..." : " ...";
      } else {
        printed += print(axis + 1, offset + (index * strides_[axis]));
      }
    }
    return printed + "]";
  }

 private:
  Number element(std::int64_t offset, int part) const {
    const DType dtype = part_type(tensor_.dtype());
    const char* const first = data_ + (offset * byte_size(tensor_.dtype()));
    return load_number(first + (std::int64_t{part} * byte_size(dtype)), dtype);
  }

  std::string spell(std::int64_t offset) const {
    std::string real = text("{:>{}}", formats_[0].spell(element(offset, 0)), formats_[0].width());
    if (formats_.size() == 1) return real;
    const std::string imaginary = formats_[1].spell(element(offset, 1));
    return text("{}{}{}j", real, imaginary.starts_with('-') ? "" : "+", imaginary);
  }

  std::vector<std::int64_t> shown_indices(int axis) const {
    const std::int64_t size = tensor_.shape()[axis];
    const bool is_cut = tensor_.element_count() > kMostShown && size > 2 * kEdgeItems;
    std::vector<std::int64_t> indices;
    for (std::int64_t index = 0; index < size; ++index) {
      if (is_cut && index == kEdgeItems) {
        indices.push_back(kGap);
        index = size - kEdgeItems;
      }
      indices.push_back(index);
    }
    return indices;
  }

  void collect(int axis, std::int64_t offset, int part, std::vector<Number>& shown) const {
    if (axis == tensor_.dim()) return shown.push_back(element(offset, part));
    for (const std::int64_t index : shown_indices(axis)) {
      if (index != kGap) collect(axis + 1, offset + (index * strides_[axis]), part, shown);
    }
  }

  const Tensor& tensor_;
  std::vector<std::int64_t> strides_;
  const char* data_;
  std::vector<Format> formats_;
  std::size_t width_ = 0;
};

}  // namespace

std::string to_string(const Tensor& x, Here here) {
  cpp::Session* const session = cpp::Session::current();
  const Tensor elements =
      session != nullptr ? session->read(x, "printing", here) : cpp::Traced::settled(x);
  const bool is_empty = elements.element_count() == 0;
  std::string printed = std::string(kPrefix) + (is_empty ? "[]" : Printer(elements).print(0, 0));
  if (is_empty && x.dim() > 1) {
    printed += text(", size=({})",
                    join(x.shape(), [](std::int64_t size) { return std::to_string(size); }));
  }
  const bool shows_itself = !is_empty && (x.dtype() == DType::Int64 || x.dtype() == DType::Bool);
  if (part_type(x.dtype()) != DType::Float32 && !shows_itself)
    printed += text(", dtype={}", name_of(x.dtype()));
  return printed + ")";
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) {
  const cpp::Traced* const traced = cpp::Traced::waiting(x);
  return stream << to_string(x, traced != nullptr ? traced->made() : Here({}, "operator<<", 0));
}

}  // namespace firesteel
