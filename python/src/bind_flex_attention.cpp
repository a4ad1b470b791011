#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arguments.h"
#include "frontends/aten/context.h"
#include "frontends/aten/flex_attention.h"

namespace firesteel::python {
namespace {

using aten::FlexAttention;

FlexAttention::Function to_function(const nb::callable& function) {
  return [&function](const std::vector<aten::Tensor>& tensors) {
    return to_argument(function(to_python_list({tensors.begin(), tensors.end()})));
  };
}

// `operands` are query, key, value, the counts and indices of the partial and of the full blocks,
// and the scale.
nb::list flex_attention(aten::Recorder& recorder, nb::handle operands, std::int64_t block_queries,
                        std::int64_t block_keys, const nb::callable& score_mod,
                        const nb::callable& mask_mod, bool needs_log_total,
                        std::vector<aten::Expected> expected, std::string_view source) {
  const aten::List given = to_list(operands);
  const auto tensor = [&](std::size_t position) { return aten::to_tensor(given.at(position)); };
  FlexAttention call{.query = tensor(0),
                     .key = tensor(1),
                     .value = tensor(2),
                     .partial = {tensor(3), tensor(4)},
                     .queries_in_a_block = block_queries,
                     .keys_in_a_block = block_keys,
                     .scale = given.at(7),
                     .score_mod = to_function(score_mod),
                     .mask_mod = to_function(mask_mod),
                     .needs_log_total = needs_log_total,
                     .expected = std::move(expected),
                     .source = source};
  if (!aten::is_none(given.at(5))) call.full = {tensor(5), tensor(6)};
  return to_python_list(recorder.flex_attention(call));
}

}  // namespace

void bind_flex_attention(nb::module_& module) { module.def("flex_attention", flex_attention); }

}  // namespace firesteel::python
