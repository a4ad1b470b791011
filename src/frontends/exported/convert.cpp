#include "frontends/exported/convert.h"

#include <algorithm>
#include <span>
#include <utility>

#include "support/number.h"
#include "support/text.h"

namespace firesteel::exported {
namespace {

bool is_habitual(const Tensor& input, DType wanted) {
  switch (input.dtype()) {
    case DType::Float64: return is_float(wanted);
    case DType::Float32: return wanted == DType::BFloat16;
    case DType::Int32: return wanted == DType::Int64;
    case DType::Int64:
      return wanted == DType::Int32 &&
             std::ranges::all_of(
                 std::span(input.data<std::int64_t>(), input.element_count()),
                 [](std::int64_t value) { return std::in_range<std::int32_t>(value); });
    default: return false;
  }
}

}  // namespace

Tensor with_dtype(const Tensor& tensor, DType dtype) {
  Tensor result = Tensor::empty(dtype, tensor.shape());
  const std::int64_t count = tensor.element_count();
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

std::optional<std::string> convert_input(const runtime::Port& port, Tensor& input) {
  if (input.dtype() == port.dtype || !is_habitual(input, port.dtype)) return std::nullopt;
  const DType given = input.dtype();
  input = with_dtype(input, port.dtype);
  return text("converted the input '{}' from {} to {}, which the model takes", port.name,
              name_of(given), name_of(port.dtype));
}

}  // namespace firesteel::exported
