// Shows compiled graphs in torch.profiler: a range for each call, and one within for each kernel.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "bindings.h"
#include "runtime/executable/executable.h"

namespace firesteel::python {

// For one program. All of it needs the GIL.
class Profiler {
 public:
  Profiler();

  // Reads one of PyTorch's variables, and calls no Python.
  bool is_on() const { return PyDict_GetItem(variables_.ptr(), switch_name_.ptr()) == Py_True; }

  void run(const runtime::Invocation& call, const runtime::Plan& plan,
           std::span<const std::int64_t> parameters, int threads,
           runtime::Exchange* exchange) const;

 private:
  nb::object variables_;
  nb::object switch_name_;
  std::string name_;
};

}  // namespace firesteel::python
