// Launches a compiled graph on PyTorch's CUDA tensors, with memory from PyTorch's allocator.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings.h"
#include "compiler/gpu_backend.h"
#include "compiler/make_executable.h"
#include "gpu/launcher.h"
#include "ports.h"
#include "private_torch.h"
#include "support/message.h"
#include "tensor_view.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

using gpu::Launcher;
using runtime::Fit;
using runtime::Port;

// The GIL is kept while steps are launched, which waits for nothing. So no other Python thread can
// spoil a capture by waiting for the whole device.
class GpuCall {
 public:
  // `bring` gives a copy on the GPU of a tensor that is on the CPU.
  GpuCall(const Graph& graph, const CompiledGraph& compiled, int ordinal, nb::object bring)
      : signature_(signature_of(graph)),
        output_dtypes_(dtypes_of(signature_.outputs)),
        bring_(std::move(bring)) {
    if (!compiled.prepared.empty()) {
      throw Error(ErrorKind::Internal, "PyTorch's weights cannot be frozen on a GPU");
    }
    const WithoutGil unlocked;
    launcher_ = std::make_unique<Launcher>(compiled.main.plan(), gpu::Gpu::at(ordinal));
  }

  // The GPU must be PyTorch's current one. Gives the outputs, and if `is_timed` the steps' times.
  std::pair<nb::list, std::vector<double>> run(const nb::tuple& inputs,
                                               const std::vector<std::int64_t>& parameters,
                                               std::uintptr_t stream, bool tf32_products,
                                               bool tf32_convolutions, bool is_timed) {
    if (inputs.size() != signature_.inputs.size() ||
        std::ssize(parameters) != signature_.formulas.parameter_count) {
      throw Error(ErrorKind::Internal, "a compiled graph got the wrong number of arguments");
    }
    const std::vector<std::int64_t> values = signature_.formulas.evaluate(parameters);
    const auto sized = launcher_->size_for(parameters, {tf32_products, tf32_convolutions});
    Arguments arguments{reinterpret_cast<gpu::Stream>(stream)};
    for (const nb::handle input : inputs) add_input(arguments, input, values);
    nb::list outputs;
    for (const Port& port : signature_.outputs) {
      const nb::object output = allocate(allocate_, port, values, output_dtypes_[outputs.size()]);
      arguments.addresses.push_back(locate(output).view.data);
      outputs.append(output);
    }
    void* const workspace = borrow_memory(arguments, Launcher::workspace_bytes(*sized));

    count_native_call();
    std::vector<double> seconds(is_timed ? launcher_->plan().steps.size() : 0);
    const Launcher::Pending pending =
        launcher_->launch({sized.get(), arguments.addresses, workspace, arguments.stream},
                          is_timed ? runtime::step_timer(seconds) : nullptr);
    for (const Copy& back : arguments.copies_back) copy(back, arguments.stream);
    if (pending.may_fault()) {
      const nb::gil_scoped_release unlocked;
      pending.check();
    }
    return {std::move(outputs), std::move(seconds)};
  }

 private:
  struct Copy {
    void* target;
    void* source;
    std::size_t bytes;
  };

  struct Arguments {
    gpu::Stream stream;
    std::vector<void*> addresses;
    // The allocator gives their memory only to later work of the same stream.
    std::vector<nb::object> temporaries;
    std::vector<Copy> copies_back;
  };

  void add_input(Arguments& arguments, nb::handle input, Numbers values) const {
    const int position = static_cast<int>(arguments.addresses.size());
    const Port& port = signature_.inputs[position];
    Located found = locate(input);
    if (found.gpu < 0 && !port.is_written) {
      input = arguments.temporaries.emplace_back(bring_(input));
      found = locate(input);
    }
    if (found.gpu != launcher_->gpu().ordinal()) {
      io::refuse("input ", position, " was compiled for cuda:", launcher_->gpu().ordinal(),
                 ", but is on another device");
    }
    const Fit fit = fit_of(found.view, port, values);
    if (fit == Fit::OtherStrides && !port.is_written) {
      found =
          locate(arguments.temporaries.emplace_back(copy_to_fit(allocate_, input, port, values)));
    } else if (fit != Fit::Exact) {
      refuse_input(position, found.view, port, values);
    }

    // A view may start anywhere. It is moved with its gaps, so that its strides stay.
    void* address = found.view.data;
    if (reinterpret_cast<std::uintptr_t>(address) % Launcher::kAlignment != 0) {
      const auto [begin, end] = extent_of(found.view);
      void* const aligned = borrow_memory(arguments, static_cast<std::int64_t>(end - begin));
      copy({aligned, address, end - begin}, arguments.stream);
      if (port.is_written) arguments.copies_back.push_back({address, aligned, end - begin});
      address = aligned;
    }
    arguments.addresses.push_back(address);
  }

  void* borrow_memory(Arguments& arguments, std::int64_t bytes) const {
    if (bytes == 0) return nullptr;
    const nb::object memory = allocate_(nb::make_tuple(bytes), nb::make_tuple(1), byte_dtype_);
    return locate(arguments.temporaries.emplace_back(memory)).view.data;
  }

  void copy(const Copy& what, gpu::Stream stream) const {
    if (what.bytes == 0) return;
    const gpu::Gpu::Scope scope(launcher_->gpu());
    checked(gpu::driver().copy, what.target, what.source, what.bytes, stream);
  }

  runtime::Signature signature_;
  std::vector<nb::object> output_dtypes_;
  nb::object bring_;
  nb::object allocate_ = private_torch("empty_strided_cuda");
  nb::object byte_dtype_ = nb::module_::import_("torch").attr("uint8");
  std::unique_ptr<Launcher> launcher_;
};

Options options_for_gpu(Options options, int ordinal, bool is_deterministic) {
  return for_gpu(std::move(options), gpu::Gpu::at(ordinal), is_deterministic);
}

}  // namespace

void bind_gpu_call(nb::module_& module) {
  nb::class_<GpuCall>(module, "GpuCall")
      .def(nb::init<const Graph&, const CompiledGraph&, int, nb::object>())
      .def("run", &GpuCall::run);
  module.def("options_for_gpu", options_for_gpu);
}

}  // namespace firesteel::python
