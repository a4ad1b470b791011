// The Recorder's branches, loops, calls out and found sizes. Bodies are Python functions.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arguments.h"

namespace firesteel::python {
namespace {

using aten::List;
using aten::Recorder;
using aten::Tensor;

nb::list cond(Recorder& recorder, const Tensor& predicate, const nb::callable& if_true,
              const nb::callable& if_false, std::string_view source) {
  return to_python_list(recorder.cond({predicate, [&] { return to_list(if_true()); },
                                       [&] { return to_list(if_false()); }, source}));
}

// `rounds` is their number, or a function that says whether to go on.
nb::list loop(Recorder& recorder, nb::handle rounds, const nb::list& initial,
              const nb::callable& body, std::string_view source) {
  aten::Loop request{.initial = to_list(initial), .source = source};
  if (nb::isinstance<nb::callable>(rounds)) {
    request.rounds = [&](const List& carried) {
      return to_argument(rounds(to_python_list(carried)));
    };
  } else {
    request.rounds = to_size(rounds);
  }
  request.body = [&](const Size& round, const List& carried) {
    return to_list(body(Size(round), to_python_list(carried)));
  };
  return to_python_list(recorder.loop(request));
}

// `callee` is a position among those that the NativeCall will be given.
nb::list call_out(Recorder& recorder, std::string name, int callee, std::vector<Tensor> operands,
                  std::vector<aten::Expected> results, std::string_view source) {
  return to_python_list(recorder.call_out({{std::move(name), std::to_string(callee)},
                                           std::move(operands),
                                           std::move(results),
                                           true,
                                           source}));
}

Size find_size(Recorder& recorder, const Tensor& number, std::int64_t low, std::int64_t high,
               std::int64_t hint, std::string_view source) {
  return recorder.find_size(number, {low, high}, hint, source);
}

}  // namespace

void bind_control(nb::class_<Recorder>& recorder) {
  recorder.def("cond", cond)
      .def("loop", loop)
      .def("call_out", call_out)
      .def("find_size", find_size)
      .def("require", &Recorder::require);
}

}  // namespace firesteel::python
