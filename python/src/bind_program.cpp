// What firesteel.load is built on. Nothing here may import torch.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <optional>

#include "bindings.h"
#include "frontends/exported/convert.h"
#include "frontends/exported/runner.h"
#include "support/text.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

using ForeignArray = nb::ndarray<nb::ro>;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  // In the order of DType.
  constexpr std::array kCodes = {Code::Bool, Code::UInt,  Code::Int,    Code::Int,   Code::Int,
                                 Code::Int,  Code::Float, Code::Bfloat, Code::Float, Code::Float};
  return {static_cast<std::uint8_t>(kCodes[static_cast<int>(dtype)]),
          static_cast<std::uint8_t>(8 * byte_size(dtype)), 1};
}

std::optional<DType> dtype_of_array(const ForeignArray& array) {
  for (int number = 0; number <= static_cast<int>(DType::Float64); ++number) {
    if (dlpack_dtype(static_cast<DType>(number)) == array.dtype())
      return static_cast<DType>(number);
  }
  return std::nullopt;
}

// Perhaps a view with strides. `array` keeps the memory alive.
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
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(array.data()) % byte_size(dtype) == 0;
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

void convert_with_warning(const runtime::Port& port, Tensor& tensor) {
  const std::optional<std::string> notice = exported::convert_input(port, tensor);
  // The user's line, which called a method of Program, which called its _run.
  constexpr int kStackLevel = 3;
  if (notice && PyErr_WarnEx(PyExc_UserWarning, notice->c_str(), kStackLevel) != 0) {
    throw nb::python_error();
  }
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

// Python threads take turns on it.
class SharedRunner {
 public:
  SharedRunner(std::shared_ptr<exported::ExportedModel> exported, int threads)
      : runner_(std::move(exported), threads) {}

  const pt2::Description& description() const { return runner_.exported()->description(); }
  int quantized_products() const { return runner_.exported()->quantized().products; }
  SharedRunner* clone(int threads) const {
    const WithoutGil unlocked;
    return new SharedRunner(runner_.exported(), threads);
  }

  void reset() {
    alone([&] { runner_.context().reset(); });
  }

  nb::list run(const nb::list& inputs) {
    std::vector<Tensor> outputs;
    with_tensors(inputs, [&](const auto& tensors) { outputs = runner_.context().run(tensors); });
    nb::list arrays;
    for (const Tensor& output : outputs) arrays.append(array_of(output));
    return arrays;
  }

  nb::list value_and_gradients(const nb::list& inputs) {
    std::vector<io::NamedTensor> outputs;
    with_tensors(inputs,
                 [&](const auto& tensors) { outputs = runner_.value_and_gradients(tensors); });
    nb::list pairs;
    for (const auto& [name, tensor] : outputs) pairs.append(nb::make_tuple(name, array_of(tensor)));
    return pairs;
  }

 private:
  template <typename Action>
  void alone(Action action) {
    const WithoutGil unlocked;
    const std::scoped_lock lock(mutex_);
    action();
  }

  template <typename Action>
  void with_tensors(const nb::list& inputs, Action action) {
    const std::vector<runtime::Port>& ports = runner_.signature().inputs;
    std::vector<ForeignArray> arrays(inputs.size());
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      tensors.push_back(tensor_of(inputs[i], ports.at(i), arrays[i]));
    }
    tensors = exported::pack_inputs(ports, std::move(tensors));
    for (std::size_t i = 0; i < tensors.size(); ++i) convert_with_warning(ports[i], tensors[i]);
    alone([&] { action(tensors); });
  }

  exported::Runner runner_;
  std::mutex mutex_;
};

// (kind, keys, children)
nb::tuple tuple_of(const pt2::Tree& tree) {
  constexpr std::array kKinds = {"leaf", "tuple", "list", "namedtuple", "mapping"};
  nb::list children;
  for (const pt2::Tree& child : tree.children) children.append(tuple_of(child));
  return nb::make_tuple(kKinds[static_cast<int>(tree.kind)], tree.keys, children);
}

// (port, is_number, constant) for each
nb::list list_of(const std::vector<pt2::Leaf>& leaves) {
  nb::list list;
  for (const auto& [port, is_number, constant] : leaves) {
    list.append(nb::make_tuple(port, is_number, constant));
  }
  return list;
}

// (name, dtype, [(formula, minimum, maximum)], is_written) for each
nb::list list_of(const std::vector<runtime::Port>& ports) {
  nb::list list;
  for (const runtime::Port& port : ports) {
    nb::list shape;
    for (const runtime::Dimension& size : port.shape) {
      shape.append(nb::make_tuple(size.text, size.minimum, size.maximum));
    }
    list.append(
        nb::make_tuple(port.name, std::string(name_of(port.dtype)), shape, port.is_written));
  }
  return list;
}

SharedRunner* load_runner(const nb::bytes& path, int threads, const Options& options) {
  const std::string file(path.c_str(), path.size());
  const WithoutGil unlocked;
  return new SharedRunner(
      std::make_shared<exported::ExportedModel>(file, exported::Progress{}, options), threads);
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<SharedRunner>(module, "Runner")
      .def_static("load", raising_value_error(load_runner))
      .def("clone", raising_value_error(+[](const SharedRunner& runner, int threads) {
             return runner.clone(threads);
           }))
      .def("quantized_products", &SharedRunner::quantized_products)
      .def("reset", &SharedRunner::reset)
      .def("run", raising_value_error(+[](SharedRunner& runner, const nb::list& inputs) {
             return runner.run(inputs);
           }))
      .def("value_and_gradients",
           raising_value_error(+[](SharedRunner& runner, const nb::list& inputs) {
             return runner.value_and_gradients(inputs);
           }))
      .def("trees",
           [](const SharedRunner& runner) {
             const auto& [positional, keywords, outputs] = runner.description().trees;
             return nb::make_tuple(tuple_of(positional), tuple_of(keywords), tuple_of(outputs));
           })
      .def("leaves",
           [](const SharedRunner& runner) {
             const pt2::Description& description = runner.description();
             return nb::make_tuple(list_of(description.input_leaves),
                                   list_of(description.output_leaves));
           })
      .def("ports", [](const SharedRunner& runner) {
        const runtime::Signature& signature = runner.description().signature;
        return nb::make_tuple(list_of(signature.inputs), list_of(signature.outputs));
      });
}

}  // namespace firesteel::python
