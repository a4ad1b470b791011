#include "profiler.h"

#include <atomic>
#include <optional>

#include "private_torch.h"
#include "support/text.h"

namespace firesteel::python {
namespace {

// A range that PyTorch cannot record is left out, as the steps of a call must go on.
class ProfiledRange {
 public:
  ProfiledRange(nb::handle type, const std::string& name) {
    try {
      nb::object range = type(name.c_str());
      range.attr("__enter__")();
      range_ = std::move(range);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("firesteel's range for the profiler");
    }
  }
  ProfiledRange(const ProfiledRange&) = delete;
  ProfiledRange& operator=(const ProfiledRange&) = delete;

  ~ProfiledRange() {
    if (!range_) return;
    const nb::object result =
        nb::steal(PyObject_CallMethod(range_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
    if (!result) PyErr_WriteUnraisable(range_.ptr());
  }

 private:
  nb::object range_;
};

int next_number() {
  static std::atomic<int> count = 0;
  return ++count;
}

}  // namespace

Profiler::Profiler() : name_(text("firesteel::graph_{}", next_number())) {
  const nb::object variable = private_torch("profiler_is_on");
  variables_ = variable.attr("module").attr("__dict__");
  switch_name_ = variable.attr("name");
}

void Profiler::run(const runtime::Invocation& call, const runtime::Plan& plan,
                   std::span<const std::int64_t> parameters, int threads,
                   runtime::Exchange* exchange) const {
  const nb::object type = private_torch("RecordFunction");
  const std::vector<runtime::Step>& steps = plan.steps;
  const ProfiledRange whole(type, name_);
  std::optional<ProfiledRange> kernel;
  const auto next_kernel = [&](std::size_t step) {
    const nb::gil_scoped_acquire locked;
    kernel.reset();
    if (step < steps.size()) kernel.emplace(type, "firesteel::" + steps[step].name);
  };
  const nb::gil_scoped_release unlocked;
  call.run(parameters, threads, next_kernel, nullptr, exchange);
}

}  // namespace firesteel::python
