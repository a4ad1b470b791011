// The path of every call: from Python's tensors to addresses, and into compiled code.
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "bindings.h"
#include "compiler/compile.h"
#include "profiler.h"
#include "runtime/plan/allocation.h"
#include "support/text.h"
#include "tensor_view.h"

namespace firesteel::python {
namespace {

using Parameters = std::span<const std::int64_t>;

std::atomic<std::int64_t>& call_count() {
  static std::atomic<std::int64_t> count = 0;
  return count;
}

using Numbers = std::span<const std::int64_t>;

nb::object to_tuple(Numbers numbers) {
  nb::list values;
  for (const std::int64_t number : numbers) values.append(number);
  return nb::tuple(values);
}

std::string spelled(Numbers numbers) { return to_string(Shape(numbers.begin(), numbers.end())); }

// A fresh output costs a page fault for every 4 KB, unless the system gives it huge pages.
void ask_for_huge_pages(const TensorView& view) {
  constexpr std::uintptr_t kPage = std::uintptr_t{2} << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  const std::uintptr_t begin = (address + kPage - 1) / kPage * kPage;
  const std::uintptr_t end = (address + view.extent_bytes()) / kPage * kPage;
  if (begin < end) madvise(view.data + (begin - address), end - begin, MADV_HUGEPAGE);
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
  nb::object version_name_ = nb::steal(PyUnicode_InternFromString("_version"));
  nb::object is_inference_name_ = nb::steal(PyUnicode_InternFromString("is_inference"));
};

std::vector<std::int64_t> versions_of(const nb::list& tensors) {
  VersionReader version_of;
  std::vector<std::int64_t> versions;
  versions.reserve(tensors.size());
  for (const nb::handle tensor : tensors) versions.push_back(version_of(tensor));
  return versions;
}

enum class Fit : std::uint8_t { Exact, OtherStrides, None };

// The sizes and strides of the inputs and outputs, as the code was compiled for them. They lie in
// one array, since by each call the model has pushed them out of the caches.
class Ports {
 public:
  void add(const Type& type, const Shape& strides) {
    ports_.push_back({type.dtype, strides.size(), constants_.size()});
    for (const Shape* sizes : {&type.shape, &strides}) {
      for (const Size& size : *sizes) {
        if (!size.is_constant()) symbolic_.emplace_back(constants_.size(), size);
        constants_.push_back(size.is_constant() ? size.constant() : 0);
      }
    }
  }

  struct Port {
    DType dtype;
    std::span<const std::int64_t> shape;
    std::span<const std::int64_t> strides;
  };

  // The numbers for `at`, which are kept in `buffer` if any depends on the parameters.
  std::span<const std::int64_t> numbers(Parameters parameters,
                                        std::vector<std::int64_t>& buffer) const {
    if (symbolic_.empty()) return constants_;
    buffer = constants_;
    for (const auto& [position, size] : symbolic_) buffer[position] = evaluate(size, parameters);
    return buffer;
  }

  Port at(std::size_t position, std::span<const std::int64_t> numbers) const {
    const auto [dtype, rank, first] = ports_[position];
    return {dtype, numbers.subspan(first, rank), numbers.subspan(first + rank, rank)};
  }

 private:
  struct Entry {
    DType dtype;
    std::size_t rank;
    std::size_t first;
  };
  std::vector<Entry> ports_;
  std::vector<std::int64_t> constants_;
  std::vector<std::pair<std::size_t, Size>> symbolic_;
};

using Port = Ports::Port;

Fit fit_of(const TensorView& view, const Port& port) {
  if (view.element_bytes != byte_size(port.dtype) || !std::ranges::equal(view.shape, port.shape)) {
    return Fit::None;
  }
  bool strides_agree = true;
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (port.shape[axis] == 0) return Fit::Exact;
    strides_agree &= port.shape[axis] == 1 || view.strides[axis] == port.strides[axis];
  }
  if (view.data == nullptr) return Fit::None;
  return strides_agree ? Fit::Exact : Fit::OtherStrides;
}

class NativeCall {
 public:
  // `weights` is a PreparedWeights if the
  // graph has prepared values. `report_steps`, if given, gets the time of each step of each call.
  NativeCall(const Graph& graph, nb::object compiled, const nb::object& weights,
             nb::object report_steps)
      : owner_(std::move(compiled)),
        parameter_count_(graph.parameter_count),
        input_count_(graph.inputs.size()),
        report_steps_(std::move(report_steps)) {
    const nb::module_ torch = nb::module_::import_("torch");
    allocate_ = torch.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu");
    thread_count_ = torch.attr("get_num_threads");
    for (const Input& input : graph.inputs) ports_.add(graph.nodes[input.node].type, input.strides);
    for (const Update& update : graph.updates) updated_.push_back(update.input);
    for (const Output& output : graph.outputs) {
      const Type& type = graph.nodes[output.node].type;
      ports_.add(type, output.strides);
      output_dtypes_.push_back(torch.attr(std::string(name_of(type.dtype)).c_str()));
    }
    program_ = &nb::cast<const CompiledGraph&>(owner_).main;
    if (!weights.is_none()) {
      sources_ = nb::cast<std::vector<int>>(weights.attr("sources"));
      known_weights_ = weights.attr("known");
      prepare_weights_ = weights.attr("prepare");
    }
  }

  nb::list operator()(const nb::tuple& inputs, const std::vector<std::int64_t>& parameters) {
    if (inputs.size() != input_count_ || std::ssize(parameters) != parameter_count_) {
      fail(ErrorKind::Internal, "a compiled graph got the wrong number of arguments");
    }
    prefetch_tensors(inputs);
    std::vector<std::int64_t> buffer;
    const Numbers numbers = ports_.numbers(parameters, buffer);
    std::vector<void*> arguments;
    arguments.reserve((2 * input_count_) + output_dtypes_.size());
    const std::vector<nb::object> copies = add_inputs(inputs, numbers, arguments);
    // Held until the run ends, as another thread may replace the weights meanwhile.
    const nb::object prepared = add_prepared_values(inputs, arguments);
    nb::list outputs = add_outputs(numbers, arguments);
    run(arguments, parameters);
    return outputs;
  }

 private:
  // Dynamo guards the strides of its arguments. Nothing guards those of gradients or of the
  // operands of a branch, so one that differs is copied. Returns the copies.
  std::vector<nb::object> add_inputs(const nb::tuple& inputs, Numbers numbers,
                                     std::vector<void*>& arguments) const {
    std::vector<nb::object> copies;
    for (const nb::handle input : inputs) {
      const std::size_t position = arguments.size();
      const Port port = ports_.at(position, numbers);
      TensorView view = view_of(input);
      const Fit fit = fit_of(view, port);
      if (fit == Fit::OtherStrides && may_be_copied(position)) {
        copies.push_back(allocate(port, input.attr("dtype")));
        copies.back().attr("copy_")(input.attr("detach")());
        view = view_of(copies.back());
      } else if (fit != Fit::Exact) {
        fail(ErrorKind::Invalid,
             "input {} was compiled as {}{} with strides {}, but has shape {} and strides {}{}",
             position, name_of(port.dtype), spelled(port.shape), spelled(port.strides),
             spelled(view.shape), spelled(view.strides),
             view.data == nullptr ? " and no memory" : "");
      }
      arguments.push_back(view.data);
    }
    return copies;
  }

  bool may_be_copied(std::size_t position) const {
    const auto input = static_cast<int>(position);
    return std::ranges::count(updated_, input) + std::ranges::count(sources_, input) == 0;
  }

  nb::object allocate(const Port& port, nb::handle dtype) const {
    return allocate_(to_tuple(port.shape), to_tuple(port.strides), dtype);
  }

  nb::object add_prepared_values(const nb::tuple& inputs, std::vector<void*>& arguments) {
    if (!prepare_weights_) return nb::none();
    std::vector<std::int64_t> stamps;
    stamps.reserve(3 * sources_.size());
    for (const int source : sources_) {
      const nb::handle tensor = inputs[source];
      stamps.push_back(reinterpret_cast<std::intptr_t>(tensor.ptr()));
      stamps.push_back(reinterpret_cast<std::intptr_t>(arguments[source]));
      stamps.push_back(version_of_(tensor));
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

  nb::list add_outputs(Numbers numbers, std::vector<void*>& arguments) const {
    nb::list outputs;
    for (std::size_t i = 0; i < output_dtypes_.size(); ++i) {
      const nb::object output = allocate(ports_.at(input_count_ + i, numbers), output_dtypes_[i]);
      const TensorView view = view_of(output);
      ask_for_huge_pages(view);
      arguments.push_back(view.data);
      outputs.append(output);
    }
    return outputs;
  }

  void run(std::span<void* const> arguments, Parameters parameters) const {
    call_count().fetch_add(1, std::memory_order_relaxed);
    const int threads = nb::cast<int>(thread_count_());
    const bool timed = !report_steps_.is_none();
    if (!timed && profiler_.is_on()) {
      profiler_.run(*program_, arguments, parameters, threads);
      return;
    }
    std::vector<double> seconds(timed ? program_->plan().steps.size() : 0);
    {
      const nb::gil_scoped_release unlocked;
      program_->run(arguments, parameters, threads, seconds);
    }
    if (timed) report_steps_(seconds);
  }

  nb::object owner_;
  const runtime::Program* program_ = nullptr;
  int parameter_count_;
  std::size_t input_count_;
  Ports ports_;  // The inputs, then the outputs.
  std::vector<int> updated_;
  std::vector<nb::object> output_dtypes_;

  std::vector<int> sources_;
  nb::object known_weights_;
  nb::object prepare_weights_;
  VersionReader version_of_;

  nb::object allocate_;
  nb::object thread_count_;
  nb::object report_steps_;
  Profiler profiler_;
};

}  // namespace

void bind_native_call(nb::module_& module) {
  nb::class_<NativeCall>(module, "NativeCall")
      .def(nb::init<const Graph&, nb::object, const nb::object&, nb::object>(), nb::arg("graph"),
           nb::arg("compiled"), nb::arg("weights").none(), nb::arg("report_steps").none())
      .def("__call__", &NativeCall::operator());
  module.def("native_call_count", [] { return call_count().load(); });
  module.def("versions_of", versions_of);
  module.def("any_overlap", any_overlap);
}

}  // namespace firesteel::python
