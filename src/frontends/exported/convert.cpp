#include "frontends/exported/convert.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "runtime/tensor/indirect.h"
#include "runtime/tensor/tensors.h"
#include "support/number.h"
#include "support/text.h"

namespace firesteel::exported {
namespace {

bool is_habitual(DType given, DType wanted) {
  switch (given) {
    case DType::Float64: return is_float(wanted);
    case DType::Float32: return wanted == DType::BFloat16;
    case DType::Complex128: return wanted == DType::Complex64;
    case DType::Int32: return wanted == DType::Int64;
    case DType::Int64: return wanted == DType::Int32;
    default: return false;
  }
}

// A float may be rounded, but not to infinity.
bool fits(Number value, DType dtype) {
  const Number converted = convert(value, dtype);
  if (is_float(dtype))
    return std::isfinite(as_double(converted)) || !std::isfinite(as_double(value));
  return as_double(converted) == as_double(value);
}

// A row of two parts for each complex number.
Tensor parts_of(const Tensor& tensor) {
  return Tensor::view(tensor.data(), part_type(tensor.dtype()), {tensor.element_count(), 2});
}

std::optional<Number> find_misfit(const Tensor& tensor, DType dtype) {
  if (is_complex(tensor.dtype())) return find_misfit(parts_of(tensor), dtype);
  dtype = part_type(dtype);
  // The usual case, which needs no call for each element.
  if (tensor.dtype() == DType::Float64 && dtype == DType::Float32 &&
      std::ranges::all_of(std::span(tensor.data<double>(), tensor.element_count()),
                          [](double value) { return std::abs(value) < 0x1p127; })) {
    return std::nullopt;
  }
  const std::string_view bytes = io::bytes_of(tensor);
  const int step = byte_size(tensor.dtype());
  for (std::size_t offset = 0; offset < bytes.size(); offset += step) {
    const Number value = load_number(bytes.data() + offset, tensor.dtype());
    if (!fits(value, dtype)) return value;
  }
  return std::nullopt;
}

// NumPy takes any byte but 0 for true, and Pillow's bitmaps have 255. Kernels expect 1.
void normalize_bools(Tensor& input, bool in_place) {
  const auto is_plain = [](unsigned char byte) { return byte <= 1; };
  if (std::ranges::all_of(io::bytes_of(input), is_plain)) return;
  if (!in_place) input = io::copy_of(input);
  std::ranges::replace_if(std::span(static_cast<unsigned char*>(input.data()), input.byte_count()),
                          std::not_fn(is_plain), 1);
}

// Whether an element of the view that starts at `first` lies in [begin, end). All count elements.
bool reaches_into(std::int64_t first, std::span<const std::int64_t> shape,
                  std::span<const std::int64_t> strides, std::int64_t begin, std::int64_t end) {
  std::int64_t low = first;
  std::int64_t high = first;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
  }
  if (high < begin || low >= end) return false;
  if (shape.empty()) return true;
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    if (reaches_into(first + (i * strides[0]), shape.subspan(1), strides.subspan(1), begin, end)) {
      return true;
    }
  }
  return false;
}

bool shares_memory(const Tensor& view, const Tensor& written) {
  const io::Memory memory = tensor_api::Access::memory(view);
  const std::int64_t width = byte_size(view.dtype());
  // A complex number need not lie at a multiple of its width.
  const auto first = reinterpret_cast<std::intptr_t>(memory.data);
  const auto start = reinterpret_cast<std::intptr_t>(written.data_ptr()) - (first % width);
  return written.byte_count() > 0 &&
         reaches_into(first / width, view.shape(), memory.strides, start / width,
                      (start + written.byte_count() + width - 1) / width);
}

bool has_strides(const Tensor& tensor) {
  tensor.data_ptr();  // Computes a tensor of a trace.
  return !tensor_api::Access::memory(tensor).strides.empty();
}

}  // namespace

Tensor with_dtype(const Tensor& tensor, DType dtype) {
  Tensor result = Tensor::empty(dtype, tensor.shape());
  const std::int64_t count = tensor.element_count();
  if (tensor.dtype() == DType::Complex128 && dtype == DType::Complex64) {
    std::copy_n(parts_of(tensor).data<double>(), 2 * count, parts_of(result).data<float>());
    return result;
  }
  if (tensor.dtype() == DType::Float64 && dtype == DType::Float32) {
    std::copy_n(tensor.data<double>(), count, result.data<float>());
    return result;
  }
  const auto* source = static_cast<const char*>(tensor.data());
  auto* destination = static_cast<char*>(result.data());
  const int source_step = byte_size(tensor.dtype());
  const int step = byte_size(dtype);
  for (std::int64_t i = 0; i < count; ++i, source += source_step, destination += step) {
    store_number(destination, dtype, convert(load_number(source, tensor.dtype()), dtype));
  }
  return result;
}

std::vector<Tensor> pack_inputs(std::span<const runtime::Port> ports, std::vector<Tensor> inputs) {
  // A wrong count is reported where the inputs are bound, as is an overlap of contiguous ones.
  const std::size_t count = std::min(inputs.size(), ports.size());
  for (std::size_t i = 0; i < count; ++i) {
    if (!ports[i].is_written) continue;
    if (has_strides(inputs[i])) {
      fail(ErrorKind::Invalid,
           "the model changes the input '{}' in place, so it must be a contiguous, writable array; "
           "this one is not contiguous",
           ports[i].name);
    }
    for (std::size_t other = 0; other < count; ++other) {
      if (!has_strides(inputs[other]) || !shares_memory(inputs[other], inputs[i])) continue;
      fail(ErrorKind::Invalid,
           "'{}' is written, so it must not share memory with '{}'. Pass a copy", ports[i].name,
           ports[other].name);
    }
  }
  for (std::size_t i = 0; i < count; ++i) inputs[i] = io::packed(inputs[i]);
  return inputs;
}

std::optional<std::string> convert_input(const runtime::Port& port, Tensor& input) {
  const DType given = input.dtype();
  if (given == port.dtype) {
    if (given == DType::Bool) normalize_bools(input, port.is_written);
    return std::nullopt;
  }
  if (is_complex(given) && !is_complex(port.dtype)) return std::nullopt;
  // Also where nothing is converted here, lest the caller be told to make a cast that would wrap.
  if (const std::optional<Number> misfit = find_misfit(input, port.dtype)) {
    fail(ErrorKind::Invalid,
         "the input '{}' has dtype {}, but the model takes {}, and the value {} does not fit in "
         "{}. Change the input, or export the model for {}",
         port.name, name_of(given), to_string(port),
         std::visit([](auto value) { return text("{}", value); }, *misfit), name_of(port.dtype),
         name_of(given));
  }
  if (!is_habitual(given, port.dtype)) return std::nullopt;
  input = with_dtype(input, port.dtype);
  return text("converted the input '{}' from {} to {}, which the model takes", port.name,
              name_of(given), name_of(port.dtype));
}

}  // namespace firesteel::exported
