// An operator that an exported model calls, and that its user supplies. Needs C++17.
//
//   program.define_operator("mylib::scale", [](firesteel::CustomCall& call) {
//     const auto x = call.get<firesteel::Tensor>("x");
//     const auto factor = call.get<float>("factor", 2);
//     for (std::int64_t i = 0; i < x.element_count(); ++i) {
//       call.outputs[0].data<float>()[i] = factor * x.data<float>()[i];
//     }
//   });
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "firesteel/error.h"
#include "firesteel/tensor.h"

namespace firesteel {

struct CustomArgument {
  using List = std::vector<CustomArgument>;

  std::string name;  // As in the operator's schema. The items of a list have none.
  // A dtype or a device is a string, such as "float32".
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Tensor, List> value;
  bool is_written = false;  // A tensor that the operator changes in place. It must change no other.
  bool is_keyword = false;  // The model has passed it by name.
};

// Its tensors are contiguous, and their memory lasts until the operator returns.
struct CustomCall {
  std::string name;  // Such as "mylib::scale".
  // In the order of the schema. The file lacks those that the model left at their defaults.
  std::vector<CustomArgument> arguments;
  // Fill each in, or assign another tensor of its dtype and shape to it.
  std::vector<Tensor> outputs;
  // Those of the outputs. Where one has -1, the operator chooses the size, and so must assign.
  std::vector<std::vector<std::int64_t>> shapes;

  // Null if the argument is absent or None.
  const CustomArgument* find(std::string_view wanted) const {
    for (const CustomArgument& argument : arguments) {
      if (argument.name == wanted && argument.value.index() != 0) return &argument;
    }
    return nullptr;
  }

  // `Value` is a type of number, or one of CustomArgument::value.
  template <typename Value>
  Value get(std::string_view wanted) const {
    const CustomArgument* const argument = find(wanted);
    if (argument == nullptr) {
      throw Error(ErrorKind::Invalid, "there is no argument '" + std::string(wanted) + "'");
    }
    const auto as_wanted = [&](const auto& given) -> Value {
      using Given = std::decay_t<decltype(given)>;
      if constexpr (std::is_same_v<Given, Value> ||
                    (std::is_arithmetic_v<Given> && std::is_floating_point_v<Value>) ||
                    (std::is_integral_v<Given> && std::is_integral_v<Value>)) {
        return static_cast<Value>(given);
      } else {
        throw Error(ErrorKind::Invalid, "the argument '" + argument->name + "' has another type");
      }
    };
    return std::visit(as_wanted, argument->value);
  }
  template <typename Value>
  Value get(std::string_view wanted, const Value& if_absent) const {
    return find(wanted) != nullptr ? get<Value>(wanted) : if_absent;
  }
};

// It runs on the thread that has called the model, and may throw to end that call.
using CustomOperator = std::function<void(CustomCall& call)>;

}  // namespace firesteel
