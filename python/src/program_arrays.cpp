#include "program_arrays.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "frontends/exported/convert.h"
#include "runtime/c_api/custom_operators.h"
#include "runtime/tensor/tensors.h"
#include "support/text.h"

namespace firesteel::python {
namespace {

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  // In the order of DType.
  constexpr std::array kCodes = {Code::Bool,  Code::UInt,  Code::Int,     Code::Int,
                                 Code::Int,   Code::Int,   Code::Float,   Code::Bfloat,
                                 Code::Float, Code::Float, Code::Complex, Code::Complex};
  return {static_cast<std::uint8_t>(kCodes[static_cast<int>(dtype)]),
          static_cast<std::uint8_t>(8 * byte_size(dtype)), 1};
}

std::optional<DType> dtype_of_array(const ForeignArray& array) {
  for (int number = 0; number <= static_cast<int>(DType::Complex128); ++number) {
    if (dlpack_dtype(static_cast<DType>(number)) == array.dtype())
      return static_cast<DType>(number);
  }
  return std::nullopt;
}

// A tensor of a custom operator, and the copy that Python has of it.
struct Lent {
  const CustomArgument* argument;
  Tensor copy;
};

Tensor copy_for_numpy(const Tensor& tensor) {
  return tensor.dtype() == DType::BFloat16 ? exported::with_dtype(tensor, DType::Float32)
                                           : io::copy_of(tensor);
}

nb::object object_of(const CustomArgument& argument, std::vector<Lent>& lent) {
  const auto convert = [&]<typename Value>(const Value& value) -> nb::object {
    if constexpr (std::is_same_v<Value, std::monostate>) {
      return nb::none();
    } else if constexpr (std::is_same_v<Value, Tensor>) {
      return array_of(lent.emplace_back(Lent{&argument, copy_for_numpy(value)}).copy);
    } else if constexpr (std::is_same_v<Value, CustomArgument::List>) {
      nb::list items;
      for (const CustomArgument& item : value) items.append(object_of(item, lent));
      return items;
    } else {
      return nb::cast(value);
    }
  };
  return std::visit(convert, argument.value);
}

void take_back(const Lent& lent) {
  const auto& tensor = std::get<Tensor>(lent.argument->value);
  const bool is_widened = lent.copy.dtype() != tensor.dtype();
  if (lent.argument->is_written) {
    const Tensor changed = is_widened ? exported::with_dtype(lent.copy, tensor.dtype()) : lent.copy;
    std::ranges::copy(io::bytes_of(changed), static_cast<char*>(tensor.data()));
  } else if (io::bytes_of(is_widened ? copy_for_numpy(tensor) : tensor) !=
             io::bytes_of(lent.copy)) {
    throw runtime::OperatorFailure(
        "it has changed an argument in place, which the file does not provide for. Name that one "
        "in mutates_args, and save the result of run_decompositions()");
  }
}

}  // namespace

Tensor tensor_of(nb::handle object, const runtime::Port& port, ForeignArray& array) {
  if (!nb::try_cast(object, array, false) || array.device_type() != nb::device::cpu::value ||
      !dtype_of_array(array)) {
    const nb::str dtype(nb::getattr(object, "dtype", nb::str("no dtype")));
    throw nb::type_error(
        text("the input '{}' must be a NumPy or DLPack array on the CPU, dense and of {}, but is a "
             "{} of {}",
             port.name, name_of(port.dtype), nb::inst_name(object).c_str(), dtype.c_str())
            .c_str());
  }
  const DType dtype = *dtype_of_array(array);
  const bool is_aligned =
      reinterpret_cast<std::uintptr_t>(array.data()) % byte_size(part_type(dtype)) == 0;
  nb::ndarray<> writable;
  if (port.is_written &&
      (dtype != port.dtype || !is_aligned || !nb::try_cast(object, writable, false))) {
    fail(ErrorKind::Invalid,
         "the model changes the input '{}' in place, so it must be a contiguous, writable array of "
         "{}; this one is {}",
         port.name, name_of(port.dtype),
         dtype != port.dtype ? name_of(dtype)
         : is_aligned        ? "read-only"
                             : "not aligned");
  }
  const std::vector<std::int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const std::vector<std::int64_t> strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
  if (!is_aligned) return io::contiguous(array.data(), dtype, shape, strides, {});
  return Tensor::strided_view(const_cast<void*>(array.data()), dtype, shape, strides);
}

nb::object array_of(const Tensor& result) {
  auto kept = std::make_unique<Tensor>(
      result.dtype() == DType::BFloat16 ? exported::with_dtype(result, DType::Float32) : result);
  const nb::capsule owner(kept.get(),
                          [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  const Tensor& tensor = *kept.release();
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_dtype(tensor.dtype()))
      .cast();
}

void answer_in_python(nb::handle answer, CustomCall& call) {
  std::vector<Lent> lent;
  nb::list arguments;
  for (const CustomArgument& argument : call.arguments) {
    arguments.append(nb::make_tuple(argument.name, object_of(argument, lent), argument.is_keyword));
  }
  const auto returned = nb::cast<nb::list>(answer(call.name, arguments));
  std::ranges::for_each(lent, take_back);

  std::vector<Tensor> outputs;
  for (const nb::handle object : returned) {
    const std::size_t i = outputs.size();
    ForeignArray array;
    if (!nb::try_cast(object, array, false) || array.device_type() != nb::device::cpu::value ||
        !dtype_of_array(array)) {
      throw runtime::OperatorFailure(text("its output {} is no array of numbers on the CPU", i));
    }
    const runtime::Port port{text("output {}", i), i < call.outputs.size()
                                                       ? call.outputs[i].dtype()
                                                       : *dtype_of_array(array)};
    Tensor& output = outputs.emplace_back(io::copy_of(io::packed(tensor_of(object, port, array))));
    try {
      exported::convert_input(port, output);
    } catch (const Error& error) {
      // The caller says which dtype it should have had.
      if (error.kind() != ErrorKind::Invalid) throw;
    }
  }
  call.outputs = std::move(outputs);
}

}  // namespace firesteel::python
