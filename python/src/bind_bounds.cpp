#include "bindings.h"
#include "passes/bounds/taylor_bounds.h"

namespace firesteel::python {
namespace {

Graph transform(const Graph& function, int degree, bool widens_at_kinks, bool covers_rounding) {
  using enum bounds::AtKinks;
  return bounds::taylor_bounds(
      function, {degree, widens_at_kinks ? WideCoefficients : InfiniteRemainder, covers_rounding});
}

}  // namespace

void bind_bounds(nb::module_ module) {
  module.attr("MOST_DEGREE") = bounds::kMostDegree;
  module.def("transform", raising_value_error(transform));
  module.def("evaluator", bounds::evaluate_bounds);
}

}  // namespace firesteel::python
