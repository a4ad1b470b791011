// What a lowering sees of the call, and the types that its parameters may have.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frontends/aten/promotion.h"
#include "frontends/aten/recorder.h"
#include "frontends/aten/values.h"

namespace firesteel::aten {

// A parameter of type Value is an operand: the entry's Rule converts it. These two are not.

// A number that is converted to the dtype of the operands, and has no say in that dtype.
struct Scalar : Value {};
// A tensor as it is, such as an index or a mask.
struct Raw : Value {};
// An argument that the lowering has no use for.
struct Unused {};

using Tensors = std::vector<Tensor>;
using OptionalValue = std::optional<Value>;
using OptionalDType = std::optional<DType>;

struct RandomState {
  OptionalValue seed;
  std::int64_t draws = 0;
  Shape rounds;  // Of the loops around the call.
};

struct Context {
  Graph& graph;
  const Call& call;
  RandomState& random;
  DType default_dtype;
  DType dtype = default_dtype;          // What the rule gives for the operands.
  DType operand_dtype = default_dtype;  // As the lowering gets them: float32 for 16-bit floats.
  // Applied once nothing can refuse the call any more.
  std::vector<std::pair<Tensor, Value>> writes;
  std::function<List(const Call&)> record;
  // Set where the sizes decide whether the result shows the first argument's memory: gives when.
  std::function<Size()> shares_memory;

  // How a composite operator calls others, named as in the table.
  Tensors apply_all(std::string_view name, List arguments) const;
  Tensor apply(std::string_view name, List arguments) const {
    return apply_all(name, std::move(arguments)).at(0);
  }
  // What the front end knows of a result, if anything.
  const Expected* expected(std::size_t result = 0) const;
  // `x` with the precision of `dtype`, where eager rounds an intermediate value and it shows.
  Value rounded(Value x) const { return to(to(x, dtype), x.dtype()); }
};

bool is_none(const Argument& argument);
Term to_term(Graph& graph, const Argument& argument);

// Each throws if the argument is of another type, or is symbolic where a constant is needed.
void unpack(Context& context, const Argument& argument, Value& value);
void unpack(Context& context, const Argument& argument, Scalar& scalar);
void unpack(Context& context, const Argument& argument, Raw& raw);
void unpack(Context& context, const Argument& argument, Term& term);
void unpack(Context& context, const Argument& argument, Size& size);
void unpack(Context& context, const Argument& argument, std::int64_t& integer);
void unpack(Context& context, const Argument& argument, double& real);
void unpack(Context& context, const Argument& argument, bool& flag);
void unpack(Context& context, const Argument& argument, std::string& word);
void unpack(Context& context, const Argument& argument, DType& dtype);
inline void unpack(Context& /*context*/, const Argument& argument, Argument& same) {
  same = argument;
}
inline void unpack(Context& /*context*/, const Argument& /*argument*/, Unused& /*unused*/) {}
const Tensor& to_tensor(const Argument& argument);

template <typename T>
struct Unpacker {
  static T get(Context& context, const Argument& argument) {
    T value{};
    unpack(context, argument, value);
    return value;
  }
};

template <>
struct Unpacker<Tensor> {
  static Tensor get(Context& /*context*/, const Argument& argument) { return to_tensor(argument); }
};

template <typename T>
struct Unpacker<std::optional<T>> {
  static std::optional<T> get(Context& context, const Argument& argument) {
    if (is_none(argument)) return std::nullopt;
    return Unpacker<T>::get(context, argument);
  }
};

// As in PyTorch, one item stands for a list of it. None is the empty list.
template <typename T>
struct Unpacker<std::vector<T>> {
  static std::vector<T> get(Context& context, const Argument& argument) {
    std::vector<T> items;
    if (const auto* list = std::get_if<List>(&argument)) {
      for (const Argument& item : *list) items.push_back(Unpacker<T>::get(context, item));
    } else if (!is_none(argument)) {
      items.push_back(Unpacker<T>::get(context, argument));
    }
    return items;
  }
};

}  // namespace firesteel::aten
