// What firesteel.load is built on. Nothing here may import torch.

#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "bindings.h"
#include "firesteel/interrupted.h"
#include "frontends/exported/convert.h"
#include "frontends/exported/operator_library.h"
#include "frontends/exported/runner.h"
#include "program_arrays.h"
#include "support/text.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

void convert_with_warning(const runtime::Port& port, Tensor& tensor) {
  const std::optional<std::string> notice = exported::convert_input(port, tensor);
  // The user's line, which called a method of Program, which called its _run.
  constexpr int kStackLevel = 3;
  if (notice && PyErr_WarnEx(PyExc_UserWarning, notice->c_str(), kStackLevel) != 0) {
    throw nb::python_error();
  }
}

// Often enough for Ctrl-C, and so seldom that waiting for the GIL costs little.
constexpr std::chrono::milliseconds kSignalInterval(100);

// Python threads take turns on it.
class SharedRunner {
 public:
  // `in_python` are the custom operators that each call brings an answer for. Kept here, Python's
  // functions would be hidden from its collector.
  SharedRunner(std::shared_ptr<exported::ExportedModel> exported, int threads,
               runtime::OperatorTable native, std::vector<std::string> in_python)
      : native_(std::move(native)),
        in_python_(std::move(in_python)),
        runner_(std::move(exported), threads, native_) {
    for (const std::string& name : in_python_) {
      runner_.operators().define(name, [this](CustomCall& call) {
        turn_->with_gil([&] { answer_in_python(turn_->answer, call); });
      });
    }
    runner_.context().hooks().poll = [this] { turn_->poll(); };
  }

  const pt2::Description& description() const { return runner_.exported()->description(); }
  int quantized_products() const { return runner_.exported()->quantized().products; }
  SharedRunner* clone(int threads) const {
    const WithoutGil unlocked;
    return new SharedRunner(runner_.exported(), threads, native_, in_python_);
  }

  void interrupt() { runner_.context().hooks().is_interrupted = true; }

  void reset() {
    const Turn turn(*this, {});
    runner_.context().reset();
  }

  nb::list run(const nb::list& inputs, nb::handle answer) {
    std::vector<Tensor> outputs;
    with_tensors(inputs, answer,
                 [&](const auto& tensors) { outputs = runner_.context().run(tensors); });
    nb::list arrays;
    for (const Tensor& output : outputs) arrays.append(array_of(output));
    return arrays;
  }

  nb::list value_and_gradients(const nb::list& inputs, nb::handle answer) {
    std::vector<io::NamedTensor> outputs;
    with_tensors(inputs, answer,
                 [&](const auto& tensors) { outputs = runner_.value_and_gradients(tensors); });
    nb::list pairs;
    for (const auto& [name, tensor] : outputs) pairs.append(nb::make_tuple(name, array_of(tensor)));
    return pairs;
  }

 private:
  // While it lasts, this thread has the runner and not the GIL.
  class Turn {
   public:
    Turn(SharedRunner& runner, nb::handle given) : answer(given), runner_(runner) {
      // Another thread may fork while a turn runs Python, and the child has nobody to end it.
      if (const pid_t process = runner.paused_in_; process != 0 && process != getpid()) {
        fail(ErrorKind::Invalid,
             "this process was forked during a call of the program. Call a clone() of it");
      }
      if (runner.user_ == std::this_thread::get_id()) {
        fail(ErrorKind::Invalid, "the program is in the middle of a call. Call a clone() of it");
      }
      unlocked_.emplace();
      // The call that it waits for may never end.
      while (!runner.mutex_.try_lock_for(kSignalInterval)) check_signals();
      runner.user_ = std::this_thread::get_id();
      runner.turn_ = this;
      runner.runner_.context().hooks().is_interrupted = false;
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      runner_.paused_in_ = 0;
      runner_.user_ = std::thread::id();
      runner_.mutex_.unlock();
    }

    // If `action` throws, the GIL is kept.
    template <typename Action>
    void with_gil(Action action) {
      const bool has_runner = runner_.user_ == std::this_thread::get_id();
      if (has_runner) runner_.paused_in_ = getpid();
      unlocked_.reset();
      action();
      unlocked_.emplace();
      if (has_runner) runner_.paused_in_ = 0;
    }

    void poll() {
      const Clock::time_point now = Clock::now();
      if (!checked_) checked_ = now;
      if (now - *checked_ < kSignalInterval) return;
      check_signals();
      checked_.reset();
    }

    nb::handle answer;

   private:
    using Clock = std::chrono::steady_clock;

    void check_signals() {
      with_gil([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      });
    }

    SharedRunner& runner_;
    std::optional<WithoutGil> unlocked_;
    std::optional<Clock::time_point> checked_;
  };

  template <typename Action>
  void with_tensors(const nb::list& inputs, nb::handle answer, Action action) {
    const std::vector<runtime::Port>& ports = runner_.signature().inputs;
    std::vector<ForeignArray> arrays(inputs.size());
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      tensors.push_back(tensor_of(inputs[i], ports.at(i), arrays[i]));
    }
    tensors = exported::pack_inputs(ports, std::move(tensors));
    for (std::size_t i = 0; i < tensors.size(); ++i) convert_with_warning(ports[i], tensors[i]);
    try {
      const Turn turn(*this, answer);
      action(tensors);
    } catch (const Interrupted& interrupted) {
      PyErr_SetString(PyExc_InterruptedError, interrupted.what());
      throw nb::python_error();
    }
  }

  runtime::OperatorTable native_;
  std::vector<std::string> in_python_;
  exported::Runner runner_;
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> user_;  // The thread whose turn it is.
  Turn* turn_ = nullptr;
  std::atomic<pid_t> paused_in_ = 0;  // The process, while that turn has taken the GIL.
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

SharedRunner* load_runner(const nb::bytes& path, int threads, const Options& options,
                          const std::vector<nb::bytes>& libraries,
                          const std::vector<std::string>& in_python) {
  const std::string file(path.c_str(), path.size());
  runtime::OperatorTable native;
  for (const nb::bytes& library : libraries) {
    native.merge(exported::load_operator_library({library.c_str(), library.size()}));
  }
  const WithoutGil unlocked;
  auto exported = std::make_shared<exported::ExportedModel>(file, exported::Progress{}, options);
  std::map<std::string, std::string> needed = exported->custom_operators();
  for (const std::string& name : in_python) needed.erase(name);
  runtime::require_operators(needed, native,
                             "operators={name: function}, or the path of a shared library");
  return new SharedRunner(std::move(exported), threads, std::move(native), in_python);
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<SharedRunner>(module, "Runner")
      .def_static("load", raising_value_error(load_runner))
      .def("clone", raising_value_error(+[](const SharedRunner& runner, int threads) {
             return runner.clone(threads);
           }))
      .def("quantized_products", &SharedRunner::quantized_products)
      .def_static(
          "operator_name", +[](const std::string& name) { return runtime::operator_name(name); })
      .def("interrupt", &SharedRunner::interrupt)
      .def("reset", raising_value_error(+[](SharedRunner& runner) { runner.reset(); }))
      .def("run",
           raising_value_error(+[](SharedRunner& runner, const nb::list& inputs,
                                   nb::handle answer) { return runner.run(inputs, answer); }))
      .def(
          "value_and_gradients",
          raising_value_error(+[](SharedRunner& runner, const nb::list& inputs, nb::handle answer) {
            return runner.value_and_gradients(inputs, answer);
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
