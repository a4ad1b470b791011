// The operator table. An entry names its overloads, their parameters as in PyTorch's schema, a rule
// for dtypes and a function whose parameter types (frontends/aten/context.h) say how to take each
// argument:
//
//   table.elementwise("leaky_relu", "self, negative_slope=0.01", Promote,
//                     [](Value x, Scalar slope) { return where(x > 0, x, x * slope); });
//
// The function may take a Context& first, and may leave parameters off the end. It returns a Value,
// Values (a default-constructed one is None), Tensors, an Argument, a Result or nothing. In-place
// forms, the out= forms of elementwise operators and the _copy forms of views need no entries of
// their own.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "frontends/aten/context.h"

namespace firesteel::aten {

// What is done to the operands. From Promote on, 16-bit floats reach the function as float32, and
// its float32 results are rounded back.
enum class Rule : std::uint8_t {
  Keep,        // Nothing.
  Join,        // Promoted to one dtype.
  Promote,     // Likewise.
  Arithmetic,  // Likewise, but an operand without axes is not rounded to 16 bits on the way.
  ToFloat,     // As Arithmetic, and integers become the default float dtype.
  First,       // Converted to the dtype of the first.
  Same,        // Must have one dtype already.
};
using enum Rule;

enum class Kind : std::uint8_t {
  Plain,
  Elementwise,
  View,        // The results show the memory of the first argument.
  ViewOrCopy,  // They do where strides allow it.
};

using Result = std::variant<Value, Argument>;
using Results = std::vector<Result>;

// A function of any signature that the table accepts.
class Lowering {
 public:
  template <typename Lambda>
  Lowering(Lambda lambda) : Lowering(+lambda) {}  // NOLINT(google-explicit-constructor)

  template <typename Returned, typename... Parameters>
  Lowering(Returned (*function)(Parameters...))  // NOLINT(google-explicit-constructor)
      : function_(reinterpret_cast<Erased>(function)), invoke_(invoke<Returned, Parameters...>) {
    (note_parameter<std::remove_cvref_t<Parameters>>(), ...);
  }

  Results operator()(Context& context, const List& arguments) const {
    return invoke_(function_, context, arguments.data());
  }
  int arity() const { return arity_; }
  bool is_operand(int position) const { return ((operands_ >> position) & 1U) != 0; }

 private:
  using Erased = void (*)();

  template <typename T>
  void note_parameter() {
    if (std::is_same_v<T, Value> || std::is_same_v<T, OptionalValue> || std::is_same_v<T, Values>) {
      operands_ |= 1U << arity_;
    }
    if (!std::is_same_v<T, Context>) ++arity_;
  }

  template <typename T>
  static decltype(auto) next(Context& context, const Argument*& argument) {
    if constexpr (std::is_same_v<T, Context>) {
      return (context);
    } else {
      return Unpacker<T>::get(context, *argument++);
    }
  }

  static Results pack(Result result) { return {std::move(result)}; }
  static Results pack(const Values& values);
  static Results pack(const Tensors& tensors);

  template <typename Returned, typename... Parameters>
  static Results invoke(Erased erased, Context& context,
                        [[maybe_unused]] const Argument* argument) {
    // Unlike the arguments of a call, those in braces are evaluated in order.
    struct InOrder {
      explicit InOrder(Erased erased, Parameters... parameters) {
        const auto function = reinterpret_cast<Returned (*)(Parameters...)>(erased);
        if constexpr (std::is_void_v<Returned>) {
          function(std::forward<Parameters>(parameters)...);
        } else {
          results = pack(function(std::forward<Parameters>(parameters)...));
        }
      }
      Results results;
    };
    return InOrder{erased, next<std::remove_cvref_t<Parameters>>(context, argument)...}.results;
  }

  Erased function_;
  Results (*invoke_)(Erased, Context&, const Argument*);
  std::uint32_t operands_ = 0;
  int arity_ = 0;
};

struct Parameter {
  std::string name;
  std::optional<Argument> fallback;  // The default value.
};

struct Entry {
  std::string signature;
  std::vector<Parameter> parameters;
  std::string_view family;
  Kind kind;
  Rule rule;
  Lowering lowering;
  // For a _foreach_ operator, the entry that is applied to each item of its lists.
  const Entry* for_each = nullptr;
};

// How a name uses an entry.
enum class Form : std::uint8_t { Functional, InPlace, Out, Copy };

struct Overload {
  const Entry* entry;
  Form form;
};

class Table {
 public:
  // `names` are separated by spaces and lack "aten." and ".default": "neg add.Tensor prims.fma".
  // In `parameters`, OPTIONS stands for dtype, layout, device and pin_memory, all None by default.
  void add(std::string_view names, std::string_view parameters, Rule rule, Lowering lowering,
           Kind kind = Kind::Plain);
  void elementwise(std::string_view names, std::string_view parameters, Rule rule,
                   Lowering lowering);
  void view(std::string_view names, std::string_view parameters, Lowering lowering);
  // More names for an entry, perhaps with other names and defaults for its parameters.
  void synonym(std::string_view names, std::string_view original, std::string_view parameters = {});
  // `name` calls `single` once for each position in its lists, with the other arguments unchanged.
  void for_each(std::string_view name, std::string_view parameters, std::string_view single);
  // For an in-place or out= form whose name does not follow from that of `functional`.
  void derive(std::string_view name, Form form, std::string_view functional);
  void begin_family(std::string_view family) { family_ = family; }

  std::optional<Overload> find(std::string_view name) const;
  std::vector<OperatorDescription> describe() const;

 private:
  const Entry* find_entry(std::string_view name) const;

  std::map<std::string, Entry, std::less<>> entries_;
  std::map<std::string, Overload, std::less<>> derived_;
  std::string_view family_;
};

// "neg" stands for "aten.neg.default".
std::string full_name(std::string_view name);

// Every family's entries.
const Table& operator_table();

}  // namespace firesteel::aten
