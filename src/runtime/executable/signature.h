// What a model takes and gives, in a form that needs no compiler.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "firesteel/tensor.h"
#include "runtime/executable/tensor_view.h"
#include "runtime/plan/formulas.h"
#include "support/dtype.h"

namespace firesteel::runtime {

struct Dimension {
  int formula = 0;
  std::string text;  // Such as "224" or "2*s0 + 1".
  std::int64_t minimum = 0;
  std::int64_t maximum = 0;
};

// An input or an output.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  std::vector<Dimension> shape;
  bool is_written = false;   // An input that the model changes in place.
  std::vector<int> strides;  // Formulas. None for row-major order.
};

// A parameter of the formulas: a size of an input is scale * symbol + offset.
struct Symbol {
  static constexpr int kValue = -1;  // In place of an axis: the value of an integer input.
  int input = 0;
  int axis = 0;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
  std::int64_t minimum = 0;
  std::int64_t maximum = 0;
  std::int64_t example = 0;  // The value that the model was exported with.
};

// Something that export assumed of the sizes. It holds if the formula is not zero.
struct Condition {
  int formula = 0;
  std::string text;
};

struct Weight {
  std::string name;
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape;
  bool is_written = false;  // State, such as a running mean, of which each context has a copy.
};

// The graph takes the weights, which are contiguous, the inputs and then the seed. Names, texts,
// ranges and symbols are there only where Firesteel itself has to work out the sizes of a call.
struct Signature {
  runtime::Formulas formulas;
  std::vector<Symbol> symbols;
  std::vector<Condition> conditions;
  std::vector<Weight> weights;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool has_seed = false;
};

// The sizes of one call.
struct Sizes {
  std::vector<std::int64_t> symbols;
  std::vector<std::int64_t> values;  // Of the formulas.

  std::vector<std::int64_t> shape_of(const Port& port) const;
};

enum class Fit : std::uint8_t { Exact, OtherStrides, None };

// Whether code for `port` can run on the tensor, if the formulas have these values.
Fit fit_of(const TensorView& view, const Port& port, std::span<const std::int64_t> values);

// Throws unless the model takes these inputs.
Sizes bind_sizes(const Signature& signature, std::span<const Tensor> inputs);

// Such as "x: float32[s0, 3]".
std::string to_string(const Port& port);
std::string to_string(std::span<const Port> ports);
// Such as "from 2 to 64" or "at least 1".
std::string describe_range(std::int64_t minimum, std::int64_t maximum);

}  // namespace firesteel::runtime
