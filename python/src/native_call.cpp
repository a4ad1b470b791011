// The path of every call: from Python's tensors to addresses, and into compiled code.
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "bindings.h"
#include "driver/compile.h"
#include "reference.h"
#include "runtime/allocation.h"
#include "support/text.h"
#include "tensor_view.h"

namespace firesteel::python {
namespace {

using Parameters = std::span<const std::int64_t>;

std::atomic<std::int64_t>& call_count() {
  static std::atomic<std::int64_t> count = 0;
  return count;
}

std::int64_t value_of(const Size& size, Parameters parameters) {
  return size.is_constant() ? size.constant() : evaluate(size, parameters);
}

nb::object to_tuple(const Shape& shape, Parameters parameters) {
  nb::list values;
  for (const Size& size : shape) values.append(value_of(size, parameters));
  return nb::tuple(values);
}

// A fresh output costs a page fault for every 4 KB, unless the system gives it huge pages.
void ask_for_huge_pages(const TensorView& view) {
  constexpr std::uintptr_t page = std::uintptr_t{2} << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  const std::uintptr_t begin = (address + page - 1) / page * page;
  const std::uintptr_t end = (address + view.extent_bytes()) / page * page;
  if (begin < end) madvise(view.data + (begin - address), end - begin, MADV_HUGEPAGE);
}

// An input or output, as the code was compiled for it.
struct Port {
  Type type;
  Shape strides;

  bool admits(const TensorView& view, Parameters parameters) const {
    if (view.element_bytes != byte_size(type.dtype) || view.shape.size() != strides.size()) {
      return false;
    }
    bool strides_agree = true;
    bool empty = false;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const std::int64_t extent = view.shape[axis];
      if (extent != value_of(type.shape[axis], parameters)) return false;
      empty |= extent == 0;
      strides_agree &= extent == 1 || view.strides[axis] == value_of(strides[axis], parameters);
    }
    return empty || (strides_agree && view.data != nullptr);
  }
};

class NativeCall {
 public:
  // Without `compiled`, calls go to the reference evaluator. `weights` is a PreparedWeights if the
  // graph has prepared values. `report_steps`, if given, gets the time of each step of each call.
  NativeCall(const Graph& graph, nb::object compiled, const nb::object& weights,
             nb::object report_steps)
      : owner_(std::move(compiled)),
        parameter_count_(graph.parameter_count),
        report_steps_(std::move(report_steps)) {
    const nb::module_ torch = nb::module_::import_("torch");
    allocate_ = torch.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu");
    thread_count_ = torch.attr("get_num_threads");
    for (const Input& input : graph.inputs) {
      inputs_.push_back({graph.nodes[input.node].type, input.strides});
    }
    for (const Output& output : graph.outputs) {
      const Type& type = graph.nodes[output.node].type;
      outputs_.push_back({type, output.strides});
      output_dtypes_.push_back(torch.attr(std::string(name_of(type.dtype)).c_str()));
    }
    if (owner_.is_none()) {
      reference_ = graph;
      return;
    }
    program_ = &nb::cast<const CompiledGraph&>(owner_).main;
    if (!weights.is_none()) {
      sources_ = nb::cast<std::vector<int>>(weights.attr("sources"));
      known_weights_ = weights.attr("known");
      prepare_weights_ = weights.attr("prepare");
    }
  }

  nb::list operator()(const nb::tuple& inputs, const std::vector<std::int64_t>& parameters) {
    if (inputs.size() != inputs_.size() || std::ssize(parameters) != parameter_count_) {
      fail(ErrorKind::Internal, "a compiled graph got the wrong number of arguments");
    }
    std::vector<void*> arguments;
    arguments.reserve(2 * inputs_.size() + outputs_.size());
    add_inputs(inputs, parameters, arguments);
    // Held until the run ends, as another thread may replace the weights meanwhile.
    const nb::object prepared = add_prepared_values(inputs, arguments);
    nb::list outputs = add_outputs(parameters, arguments);
    run(arguments, parameters);
    return outputs;
  }

 private:
  void add_inputs(const nb::tuple& inputs, Parameters parameters,
                  std::vector<void*>& arguments) const {
    for (const nb::handle input : inputs) {
      const Port& port = inputs_[arguments.size()];
      const TensorView view = view_of(input);
      if (!port.admits(view, parameters)) {
        fail(ErrorKind::Invalid,
             "input {} was compiled as {} with strides {}, but has shape {} and strides {}{}",
             arguments.size(), to_string(port.type), to_string(port.strides),
             to_string(Shape(view.shape.begin(), view.shape.end())),
             to_string(Shape(view.strides.begin(), view.strides.end())),
             view.data == nullptr ? " and no memory" : "");
      }
      arguments.push_back(view.data);
    }
  }

  // Tensors made under inference_mode have no version, and saying so costs PyTorch an exception.
  std::int64_t version_of(nb::handle tensor) {
    if (saw_inference_tensor_ && nb::cast<bool>(tensor.attr(is_inference_name_)())) return -1;
    const nb::object version = nb::getattr(tensor, version_name_, nb::none());
    if (!version.is_none()) return nb::cast<std::int64_t>(version);
    saw_inference_tensor_ = true;
    return -1;
  }

  nb::object add_prepared_values(const nb::tuple& inputs, std::vector<void*>& arguments) {
    if (!prepare_weights_) return nb::none();
    std::vector<std::int64_t> stamps;
    stamps.reserve(3 * sources_.size());
    for (const int source : sources_) {
      const nb::handle tensor = inputs[source];
      stamps.push_back(reinterpret_cast<std::intptr_t>(tensor.ptr()));
      stamps.push_back(reinterpret_cast<std::intptr_t>(arguments[source]));
      stamps.push_back(version_of(tensor));
    }
    const nb::bytes key(static_cast<const void*>(stamps.data()),
                        stamps.size() * sizeof(std::int64_t));
    nb::object values = nb::borrow(PyDict_GetItem(known_weights_.ptr(), key.ptr()));
    if (!values) values = prepare_weights_(key, inputs);
    for (const nb::handle value : nb::borrow<nb::tuple>(values)) {
      arguments.push_back(nb::inst_ptr<runtime::Allocation>(value)->data());
    }
    return values;
  }

  nb::list add_outputs(Parameters parameters, std::vector<void*>& arguments) const {
    nb::list outputs;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const nb::object output =
          allocate_(to_tuple(outputs_[i].type.shape, parameters),
                    to_tuple(outputs_[i].strides, parameters), output_dtypes_[i]);
      const TensorView view = view_of(output);
      ask_for_huge_pages(view);
      arguments.push_back(view.data);
      outputs.append(output);
    }
    return outputs;
  }

  void run(std::span<void* const> arguments, Parameters parameters) const {
    call_count().fetch_add(1, std::memory_order_relaxed);
    if (reference_) {
      run_reference(*reference_, arguments, parameters);
      return;
    }
    const int threads = nb::cast<int>(thread_count_());
    const bool timed = !report_steps_.is_none();
    std::vector<double> seconds(timed ? program_->plan().steps.size() : 0);
    {
      const nb::gil_scoped_release unlocked;
      program_->run(arguments, parameters, threads, seconds);
    }
    if (timed) report_steps_(seconds);
  }

  nb::object owner_;
  const runtime::Program* program_ = nullptr;
  std::optional<Graph> reference_;
  int parameter_count_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<nb::object> output_dtypes_;

  std::vector<int> sources_;
  nb::object known_weights_;
  nb::object prepare_weights_;
  bool saw_inference_tensor_ = false;
  nb::object version_name_ = nb::steal(PyUnicode_InternFromString("_version"));
  nb::object is_inference_name_ = nb::steal(PyUnicode_InternFromString("is_inference"));

  nb::object allocate_;
  nb::object thread_count_;
  nb::object report_steps_;
};

}  // namespace

void bind_native_call(nb::module_& module) {
  nb::class_<NativeCall>(module, "NativeCall")
      .def(nb::init<const Graph&, nb::object, const nb::object&, nb::object>(), nb::arg("graph"),
           nb::arg("compiled").none(), nb::arg("weights").none(), nb::arg("report_steps").none())
      .def("__call__", &NativeCall::operator());
  module.def("native_call_count", [] { return call_count().load(); });
  module.def("any_overlap", any_overlap);
}

}  // namespace firesteel::python
