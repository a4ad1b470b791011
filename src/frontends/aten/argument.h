// What operators take and return.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::aten {

struct TensorState;

// A cheap handle on a tensor of one Recorder: a storage, which writes change, seen through views.
class Tensor {
 public:
  explicit Tensor(std::shared_ptr<TensorState> state) : state_(std::move(state)) {}

  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  // The contents after the writes so far.
  Value value() const;
  bool shares_memory_with(const Tensor& other) const;

  TensorState& state() const { return *state_; }
  const std::shared_ptr<TensorState>& shared_state() const { return state_; }

 private:
  std::shared_ptr<TensorState> state_;
};

// A Python number that is known only at run time: a bool, int64 or float64 value without axes.
// It comes from aten._local_scalar_dense.default or aten.item.default, is accepted wherever a
// Scalar or float is, and promotes as a Python number does. aten.scalar_tensor.default turns it, or
// a Size, into a tensor, so arithmetic on symbolic floats is arithmetic on float64 tensors.
struct RunTimeNumber {
  Value value;
};

// A Python complex.
struct ComplexNumber {
  double real;
  double imaginary;
};

struct Argument;
using List = std::vector<Argument>;

// std::monostate is None, and every integer is a Size. Devices, layouts and memory formats are
// strings in PyTorch's spelling: "cpu", "strided", "channels_last". A Generator must be None.
struct Argument : std::variant<std::monostate, bool, Size, double, RunTimeNumber, std::string,
                               DType, Tensor, List, ComplexNumber> {
  using variant::variant;
};

// Whether it is or holds a size, or a tensor with a size, that is no constant.
bool has_symbols(const Argument& argument);

// Such as "float32[2, s0]" or "[1, 2]".
std::string to_string(const Argument& argument);

}  // namespace firesteel::aten
