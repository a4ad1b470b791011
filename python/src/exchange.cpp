#include "exchange.h"

#include <nanobind/stl/vector.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <string>

#include "private_torch.h"
#include "support/text.h"
#include "tensor_view.h"

namespace firesteel::python {
namespace {

// Lets Python's handlers of signals run, which may raise KeyboardInterrupt.
class SignalPoll {
 public:
  void operator()() {
    // It takes a few nanoseconds, which is little beside the shortest round of a loop.
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    const std::int64_t milliseconds = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
    if (milliseconds < next_) return;
    const bool is_first = next_ == 0;
    next_ = milliseconds + kIntervalMilliseconds;
    // Only the main thread handles signals, and another dies if it asks for the GIL at the exit.
    if (is_first || syscall(SYS_gettid) != getpid()) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  // A busy Python thread keeps the GIL for 5 ms, which is then a twentieth of the loop's time.
  static constexpr std::int64_t kIntervalMilliseconds = 100;
  std::int64_t next_ = 0;
};

std::int64_t bytes_of(const runtime::CallOut::Tensor& tensor) {
  std::int64_t bytes = byte_size(tensor.dtype);
  for (const std::int64_t size : tensor.shape) bytes *= size;
  return bytes;
}

// The callee may keep what it is given, so it never sees the arena.
nb::object copy_out(const runtime::CallOut::Tensor& operand) {
  std::vector<std::int64_t> strides(operand.shape.size(), 1);
  for (std::size_t axis = strides.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(operand.shape[axis], 1);
  }
  const nb::object dtype =
      nb::module_::import_("torch").attr(std::string(name_of(operand.dtype)).c_str());
  const nb::object copy = private_torch("empty_strided_cpu")(nb::tuple(nb::cast(operand.shape)),
                                                             nb::tuple(nb::cast(strides)), dtype);
  std::copy_n(static_cast<const std::byte*>(operand.data), bytes_of(operand), view_of(copy).data);
  return copy;
}

void copy_in(nb::handle tensor, const runtime::CallOut::Tensor& result, const std::string& callee) {
  const runtime::TensorView view = view_of(tensor);
  const runtime::Extent extent = extent_of(view);
  const std::int64_t bytes = bytes_of(result);
  if (view.dtype != result.dtype || !std::ranges::equal(view.shape, result.shape) ||
      static_cast<std::int64_t>(extent.end - extent.begin) != bytes ||
      (bytes > 0 && view.data == nullptr)) {
    fail(ErrorKind::Runtime, "{} returned a tensor without memory for its elements", callee);
  }
  std::copy_n(view.data, bytes, static_cast<std::byte*>(result.data));
}

void call_out(nb::handle callees, nb::handle inputs, const runtime::CallOut& call) {
  const nb::gil_scoped_acquire locked;
  nb::list operands;
  for (const auto& operand : call.operands) operands.append(copy_out(operand));
  nb::list shapes;
  for (const auto& result : call.results) shapes.append(result.shape);
  const nb::object results = callees[std::stoi(call.callee.settings)](inputs, operands, shapes);
  for (std::size_t i = 0; i < call.results.size(); ++i) {
    copy_in(nb::object(results[i]), call.results[i], call.callee.name);
  }
}

}  // namespace

runtime::Exchange make_exchange(nb::handle callees, nb::handle inputs) {
  return {.poll = SignalPoll(), .call_out = [callees, inputs](const runtime::CallOut& call) {
            call_out(callees, inputs, call);
          }};
}

}  // namespace firesteel::python
