#include "ports.h"

#include <nanobind/stl/vector.h>

#include <atomic>

#include "support/message.h"

namespace firesteel::python {
namespace {

using runtime::Port;

std::atomic<std::int64_t>& call_count() {
  static std::atomic<std::int64_t> count = 0;
  return count;
}

nb::tuple shape_of(const Port& port, Numbers values) {
  nb::list shape;
  for (const runtime::Dimension& size : port.shape) shape.append(values[size.formula]);
  return nb::tuple(shape);
}

nb::tuple strides_of(const Port& port, Numbers values) {
  nb::list strides;
  for (const int formula : port.strides) strides.append(values[formula]);
  return nb::tuple(strides);
}

}  // namespace

nb::object allocate(nb::handle empty_strided, const Port& port, Numbers values, nb::handle dtype) {
  return empty_strided(shape_of(port, values), strides_of(port, values), dtype);
}

nb::object copy_to_fit(nb::handle empty_strided, nb::handle input, const Port& port,
                       Numbers values) {
  const nb::object copy = allocate(empty_strided, port, values, input.attr("dtype"));
  nb::object target = copy;
  nb::object source = input.attr("detach")();
  // Along an axis that was expanded, all slices are the first.
  for (std::size_t axis = 0; axis < port.strides.size(); ++axis) {
    if (values[port.strides[axis]] != 0) continue;
    target = target.attr("narrow")(axis, 0, 1);
    source = source.attr("narrow")(axis, 0, 1);
  }
  target.attr("copy_")(source);
  return copy;
}

void refuse_input(int position, const runtime::TensorView& view, const Port& port, Numbers values) {
  io::refuse("input ", position, " was compiled as ", port.dtype,
             nb::cast<std::vector<std::int64_t>>(shape_of(port, values)), " with strides ",
             nb::cast<std::vector<std::int64_t>>(strides_of(port, values)), ", but is ", view.dtype,
             view.shape, " with strides ", view.strides,
             view.data == nullptr ? " and no memory" : "");
}

std::vector<nb::object> dtypes_of(std::span<const Port> ports) {
  const nb::module_ torch = nb::module_::import_("torch");
  std::vector<nb::object> dtypes;
  for (const Port& port : ports) {
    dtypes.push_back(torch.attr(std::string(name_of(port.dtype)).c_str()));
  }
  return dtypes;
}

void count_native_call() { call_count().fetch_add(1, std::memory_order_relaxed); }

std::int64_t native_call_count() { return call_count().load(); }

}  // namespace firesteel::python
