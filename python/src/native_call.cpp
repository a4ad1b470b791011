// Calls an executable on PyTorch's tensors.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "bindings.h"
#include "compiler/make_executable.h"
#include "exchange.h"
#include "ports.h"
#include "private_torch.h"
#include "profiler.h"
#include "tensor_view.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

using runtime::Fit;
using runtime::Port;
using runtime::TensorView;

// A fresh output costs a page fault for every 4 KB, unless the system gives it huge pages.
void ask_for_huge_pages(const TensorView& view) {
  constexpr std::uintptr_t kPage = std::uintptr_t{2} << 20;
  const runtime::Extent extent = extent_of(view);
  const std::uintptr_t begin = (extent.begin + kPage - 1) / kPage * kPage;
  const std::uintptr_t end = extent.end / kPage * kPage;
  if (begin < end) madvise(view.data + (begin - extent.begin), end - begin, MADV_HUGEPAGE);
}

nb::handle version_name() {
  // The GIL guards this. A static's own lock could deadlock with it during the import.
  static PyObject* name = nullptr;
  if (name == nullptr) name = nb::object(private_torch("version_attributes")[0]).release().ptr();
  return name;
}

// A model has hundreds of inputs, and its last call has driven their ports out of the caches.
void prefetch_ports(std::span<const Port> coming) {
  constexpr std::size_t kAhead = 6;
  if (coming.size() <= 2 * kAhead) return;
  __builtin_prefetch(&coming[2 * kAhead].shape);
  __builtin_prefetch(&coming[2 * kAhead].strides);
  __builtin_prefetch(coming[kAhead].shape.data());
  __builtin_prefetch(coming[kAhead].strides.data());
}

// Tensors made under inference_mode have no version, and saying so costs PyTorch an exception.
class VersionReader {
 public:
  std::int64_t operator()(nb::handle tensor) {
    if (saw_inference_tensor_ && nb::cast<bool>(tensor.attr(is_inference_name_)())) return -1;
    const nb::object version = nb::getattr(tensor, version_name_, nb::none());
    if (!version.is_none()) return nb::cast<std::int64_t>(version);
    saw_inference_tensor_ = true;
    return -1;
  }

 private:
  bool saw_inference_tensor_ = false;
  nb::handle version_name_ = version_name();
  nb::object is_inference_name_ = nb::steal(PyUnicode_InternFromString("is_inference"));
};

std::vector<std::int64_t> versions_of(const nb::list& tensors) {
  VersionReader version_of;
  std::vector<std::int64_t> versions;
  versions.reserve(tensors.size());
  for (const nb::handle tensor : tensors) versions.push_back(version_of(tensor));
  return versions;
}

class NativeCall {
 public:
  // `weights` is the FrozenWeights of firesteel/_execution/weights.py, and exchange.h says what
  // `callees` do. With `tells_sizes`, the outputs end with a list of the given and found sizes.
  NativeCall(const Graph& graph, const CompiledGraph& compiled, nb::object weights,
             nb::tuple callees, bool tells_sizes)
      : executable_(make_executable(
            graph, compiled,
            nb::cast<std::shared_ptr<runtime::WeightStore>>(weights.attr("store")))),
        weights_(std::move(weights)),
        callees_(std::move(callees)),
        tells_sizes_(tells_sizes) {
    const nb::module_ torch = nb::module_::import_("torch");
    allocate_ = private_torch("empty_strided_cpu");
    thread_count_ = torch.attr("get_num_threads");
    const runtime::Signature& signature = executable_->signature();
    output_dtypes_ = dtypes_of(signature.outputs);
    for (const Output& output : graph.outputs) {
      is_sized_by_run_.push_back(is_sized_by_run(graph, output));
    }
    if (signature.formulas.parameter_count == 0) fixed_values_ = signature.formulas.evaluate({});
  }

  nb::list operator()(const nb::tuple& inputs, const std::vector<std::int64_t>& parameters) {
    return call(inputs, parameters, {}, tells_sizes_);
  }

  // The outputs, the time of each step, and the given and found sizes.
  nb::tuple timed(const nb::tuple& inputs, const std::vector<std::int64_t>& parameters) {
    std::vector<double> seconds(executable_->program().plan().steps.size());
    const nb::list outputs = call(inputs, parameters, runtime::step_timer(seconds), true);
    const nb::object sizes =
        tells_sizes_ ? nb::object(outputs[outputs.size() - 1]) : outputs.attr("pop")();
    return nb::make_tuple(outputs, seconds, sizes);
  }

 private:
  nb::list call(const nb::tuple& inputs, Numbers parameters, const runtime::StepListener& listener,
                bool tells_sizes) {
    const runtime::Signature& signature = executable_->signature();
    if (inputs.size() != signature.inputs.size() ||
        std::ssize(parameters) != signature.formulas.parameter_count) {
      throw Error(ErrorKind::Internal, "a compiled graph got the wrong number of arguments");
    }
    std::vector<std::int64_t> own_values;
    if (!parameters.empty()) signature.formulas.evaluate(parameters, own_values);
    const Numbers values = parameters.empty() ? fixed_values_ : own_values;
    const int threads = nb::cast<int>(thread_count_());

    runtime::Invocation call(*executable_);
    const std::vector<nb::object> copies = set_inputs(call, inputs, values);
    if (!executable_->prepared().empty()) set_prepared(call, inputs, threads);
    nb::list outputs = set_outputs(call, values);

    count_native_call();
    if (executable_->program().plan().controls.empty()) {
      run(call, parameters, threads, listener, nullptr);
      if (tells_sizes) outputs.append(std::vector(parameters.begin(), parameters.end()));
      return outputs;
    }
    runtime::Exchange exchange = make_exchange(callees_, inputs);
    run(call, parameters, threads, listener, &exchange);
    if (!exchange.outputs.empty()) collect_outputs(exchange, outputs);
    if (tells_sizes) outputs.append(exchange.parameters);
    return outputs;
  }

  void run(const runtime::Invocation& call, Numbers parameters, int threads,
           const runtime::StepListener& listener, runtime::Exchange* exchange) const {
    if (!listener && profiler_.is_on()) {
      return profiler_.run(call, executable_->program().plan(), parameters, threads, exchange);
    }
    const nb::gil_scoped_release unlocked;
    call.run(parameters, threads, listener, nullptr, exchange);
  }

  // Dynamo guards the strides of its arguments. Nothing guards those of gradients, of what a hook
  // has saved or of the operands of a branch, so one that differs is copied. Returns the copies.
  std::vector<nb::object> set_inputs(runtime::Invocation& call, const nb::tuple& inputs,
                                     Numbers values) const {
    std::vector<nb::object> copies;
    const std::span<void*> addresses = call.inputs();
    int position = 0;
    for (const nb::handle input : inputs) {
      const std::span<const Port> ports = executable_->signature().inputs;
      prefetch_ports(ports.subspan(position));
      const Port& port = ports[position];
      TensorView view = view_of(input);
      const Fit fit = fit_of(view, port, values);
      if (fit == Fit::OtherStrides && may_be_copied(position)) {
        view = view_of(copies.emplace_back(copy_to_fit(allocate_, input, port, values)));
      } else if (fit != Fit::Exact) {
        refuse_input(position, view, port, values);
      }
      addresses[position++] = view.data;
    }
    return copies;
  }

  bool may_be_copied(int position) const {
    return !executable_->signature().inputs[position].is_written &&
           !std::ranges::binary_search(executable_->frozen_inputs(), position);
  }

  void set_prepared(runtime::Invocation& call, const nb::tuple& inputs, int threads) {
    const std::span<const int> frozen = executable_->frozen_inputs();
    const std::span<void*> addresses = call.inputs();
    std::vector<runtime::Stamp> stamps;
    stamps.reserve(frozen.size());
    for (const int input : frozen) {
      const nb::handle tensor = inputs[input];
      stamps.push_back({addresses[input], tensor.ptr(), version_of_(tensor)});
    }
    if (call.find_prepared(stamps)) return;

    const auto start = std::chrono::steady_clock::now();
    std::vector<runtime::FrozenWeight> weights;
    for (const int input : frozen) {
      const nb::object owner = weights_.attr("watch")(inputs[input]);
      weights.push_back(
          {input, view_of(inputs[input]), stamps[weights.size()], PyLong_AsVoidPtr(owner.ptr())});
    }
    {
      const WithoutGil unlocked;
      call.prepare_in_store(weights, threads);
    }
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    weights_.attr("count_time")(spent.count());
  }

  nb::list set_outputs(runtime::Invocation& call, Numbers values) const {
    nb::list outputs;
    std::size_t position = 0;
    for (void*& address : call.outputs()) {
      const std::size_t own = position++;
      if (is_sized_by_run_[own]) {
        outputs.append(nb::none());
        continue;
      }
      const Port& port = executable_->signature().outputs[own];
      const nb::object output = allocate(allocate_, port, values, output_dtypes_[own]);
      const TensorView view = view_of(output);
      ask_for_huge_pages(view);
      address = view.data;
      outputs.append(output);
    }
    return outputs;
  }

  // They are copied, since PyTorch cannot resize memory that it has not allocated.
  void collect_outputs(runtime::Exchange& exchange, nb::list& outputs) const {
    const runtime::Signature& signature = executable_->signature();
    const std::vector<std::int64_t> values = signature.formulas.evaluate(exchange.parameters);
    const auto first = executable_->program().plan().argument_count - std::ssize(signature.outputs);
    for (auto& [argument, memory] : exchange.outputs) {
      const auto own = argument - first;
      const nb::object output =
          allocate(allocate_, signature.outputs[own], values, output_dtypes_[own]);
      const TensorView view = view_of(output);
      ask_for_huge_pages(view);
      const auto [begin, end] = extent_of(view);
      std::copy_n(memory.data(), std::min<std::size_t>(end - begin, memory.bytes()), view.data);
      memory = {};
      outputs[own] = output;
    }
  }

  std::unique_ptr<const runtime::Executable> executable_;
  std::vector<std::int64_t> fixed_values_;  // Of the formulas, if there are no parameters.
  std::vector<nb::object> output_dtypes_;
  std::vector<bool> is_sized_by_run_;
  nb::object weights_;
  nb::tuple callees_;
  bool tells_sizes_;
  VersionReader version_of_;
  nb::object allocate_;
  nb::object thread_count_;
  Profiler profiler_;
};

}  // namespace

void bind_native_call(nb::module_& module) {
  nb::class_<runtime::WeightStore>(module, "WeightStore")
      .def("__init__",
           [](runtime::WeightStore* store) {
             new (store) runtime::WeightStore(runtime::WeightStore::Writes::Unstamped);
           })
      .def_prop_ro("bytes", &runtime::WeightStore::bytes)
      .def("forget", [](runtime::WeightStore& store, const nb::int_& owner) {
        store.forget(PyLong_AsVoidPtr(owner.ptr()));
      });
  nb::class_<NativeCall>(module, "NativeCall", nb::is_weak_referenceable())
      .def(nb::init<const Graph&, const CompiledGraph&, nb::object, nb::tuple, bool>())
      .def("__call__", &NativeCall::operator())
      .def("timed", &NativeCall::timed);
  module.def("native_call_count", native_call_count);
  module.def("versions_of", versions_of);
  module.def("any_overlap", any_overlap);
}

}  // namespace firesteel::python
