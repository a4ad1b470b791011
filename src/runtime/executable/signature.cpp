#include "runtime/executable/signature.h"

#include <limits>

#include "support/message.h"

namespace firesteel::runtime {
namespace {

using io::concatenate;
using io::refuse;

void check_types(const Signature& signature, std::span<const Tensor> inputs) {
  const std::size_t count = signature.inputs.size();
  if (inputs.size() != count) {
    refuse("the model takes ", count, count == 1 ? " input (" : " inputs (",
           to_string(signature.inputs), "), but was given ", inputs.size());
  }
  for (std::size_t i = 0; i < count; ++i) {
    const Port& port = signature.inputs[i];
    if (inputs[i].dtype() != port.dtype) {
      refuse("the input '", port.name, "' has dtype ", inputs[i].dtype(), ", but the model takes ",
             to_string(port), ". Convert it to ", port.dtype);
    }
    if (inputs[i].shape().size() != port.shape.size()) {
      refuse("the input '", port.name, "' has shape ", inputs[i].shape(), " of rank ",
             inputs[i].shape().size(), ", but the model takes ", to_string(port), " of rank ",
             port.shape.size(), ". Add or remove axes, such as that of the batch");
    }
  }
}

std::int64_t solve_symbol(const Symbol& symbol, const Port& port, const Tensor& input) {
  if (symbol.axis == Symbol::kValue) {
    const std::int64_t value = *input.data<std::int64_t>();
    if (value < symbol.minimum || value > symbol.maximum) {
      refuse("the input '", port.name, "' is ", value, ", but must be ",
             describe_range(symbol.minimum, symbol.maximum));
    }
    return value;
  }
  const Dimension& dimension = port.shape[symbol.axis];
  const std::int64_t size = input.shape()[symbol.axis];
  const std::int64_t value = (size - symbol.offset) / symbol.scale;
  if (size < dimension.minimum || size > dimension.maximum || value < symbol.minimum ||
      value > symbol.maximum) {
    refuse("axis ", symbol.axis, " of the input '", port.name, "' has size ", size,
           ", outside its range: it must be ", describe_range(dimension.minimum, dimension.maximum),
           ". Change the input, or export the model with a wider torch.export.Dim");
  }
  if ((value * symbol.scale) + symbol.offset != size) {
    refuse("axis ", symbol.axis, " of the input '", port.name, "' has size ", size,
           ", but the model was exported for sizes of the form ", dimension.text);
  }
  return value;
}

// Such as " (s0 = 3 from axis 0 of 'x')".
std::string describe_symbols(const Signature& signature, const Sizes& sizes) {
  std::string list;
  for (std::size_t i = 0; i < sizes.symbols.size(); ++i) {
    const Symbol& symbol = signature.symbols[i];
    list +=
        concatenate(i == 0 ? " (s" : ", s", i, " = ", sizes.symbols[i], " from ",
                    symbol.axis == Symbol::kValue ? "" : concatenate("axis ", symbol.axis, " of "),
                    "'", signature.inputs[symbol.input].name, "'");
  }
  return list.empty() ? list : list + ")";
}

void check_shape(const Signature& signature, const Sizes& sizes, const Port& port,
                 const Tensor& input) {
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    const Dimension& dimension = port.shape[axis];
    const std::int64_t wanted = sizes.values[dimension.formula];
    if (input.shape()[axis] == wanted) continue;
    refuse("the input '", port.name, "' has shape ", input.shape(), ", but the model takes ",
           to_string(port), ", so axis ", axis, " must have size ", wanted,
           dimension.minimum == dimension.maximum
               ? ". Change the input, or export the model with dynamic_shapes for that axis"
               : describe_symbols(signature, sizes));
  }
}

}  // namespace

std::vector<std::int64_t> Sizes::shape_of(const Port& port) const {
  std::vector<std::int64_t> shape;
  shape.reserve(port.shape.size());
  for (const Dimension& dimension : port.shape) shape.push_back(values[dimension.formula]);
  return shape;
}

Fit fit_of(const TensorView& view, const Port& port, std::span<const std::int64_t> values) {
  if (view.dtype != port.dtype || view.shape.size() != port.shape.size()) return Fit::None;
  bool strides_agree = true;
  std::int64_t count = 1;  // Of the later axes, which is the stride in row-major order.
  for (std::size_t axis = view.shape.size(); axis-- > 0; count *= view.shape[axis]) {
    if (view.shape[axis] != values[port.shape[axis].formula]) return Fit::None;
    const std::int64_t given = view.strides.empty() ? count : view.strides[axis];
    const std::int64_t wanted = port.strides.empty() ? count : values[port.strides[axis]];
    strides_agree &= view.shape[axis] == 1 || given == wanted;
  }
  if (count == 0) return Fit::Exact;
  if (view.data == nullptr) return Fit::None;
  return strides_agree ? Fit::Exact : Fit::OtherStrides;
}

Sizes bind_sizes(const Signature& signature, std::span<const Tensor> inputs) {
  check_types(signature, inputs);
  Sizes sizes;
  for (const Symbol& symbol : signature.symbols) {
    sizes.symbols.push_back(
        solve_symbol(symbol, signature.inputs[symbol.input], inputs[symbol.input]));
  }
  signature.formulas.evaluate(sizes.symbols, sizes.values);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_shape(signature, sizes, signature.inputs[i], inputs[i]);
  }
  for (const Condition& condition : signature.conditions) {
    if (sizes.values[condition.formula] != 0) continue;
    refuse("the model was exported on the condition ", condition.text, ", which these inputs break",
           describe_symbols(signature, sizes),
           ". Change the inputs, or export the model again with examples like them");
  }
  return sizes;
}

std::string to_string(const Port& port) {
  std::string sizes;
  for (const Dimension& dimension : port.shape) {
    sizes += (sizes.empty() ? "" : ", ") + dimension.text;
  }
  return concatenate(port.name, ": ", port.dtype, "[", sizes, "]");
}

std::string to_string(std::span<const Port> ports) {
  std::string list;
  for (const Port& port : ports) list += (list.empty() ? "" : ", ") + to_string(port);
  return list;
}

std::string describe_range(std::int64_t minimum, std::int64_t maximum) {
  const bool has_minimum = minimum != std::numeric_limits<std::int64_t>::min();
  if (maximum == std::numeric_limits<std::int64_t>::max()) {
    return has_minimum ? concatenate("at least ", minimum) : "any integer";
  }
  return has_minimum ? concatenate("from ", minimum, " to ", maximum)
                     : concatenate("at most ", maximum);
}

}  // namespace firesteel::runtime
