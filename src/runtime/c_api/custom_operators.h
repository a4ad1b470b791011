// Answers the calls out of an exported model with the operators that its user has defined.
//
// A callee's settings are JSON:
//
//   {"arguments": [[name, value, is_keyword], ...], "outputs": n, "open": [...]}
//
// A value is null, a bool, an integer, a string, a list of values, or one of
//
//   {"real": bits}               a double
//   {"complex": [bits, bits]}    a complex128 tensor without axes
//   {"size": k}                  the call's argument k
//   {"number": k}                the only element of operand k
//   {"tensor": k}                operand k
//   {"tensor": k, "written": r}  result r, which starts as a copy of operand k
//
// The first n results are the operator's outputs. If it chooses the shape of one, "open" has
// {"result": r, "dtype": name, "shape": [size or null, ...]}, and result r gets the shape and then
// a ticket. A later call with the settings {"fetch": true} takes those, and gives the tensor.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "firesteel/c_types.h"
#include "firesteel/custom_operator.h"
#include "runtime/executable/context.h"

namespace firesteel::runtime {

// "mylib::scale" for that, "mylib.scale" or "mylib.scale.default". Another overload keeps its name.
std::string operator_name(std::string_view spelling);

// "model.py:12" for the source "mylib.scale.default at model.py:12".
std::string place_in(std::string_view source);

using OperatorTable = std::map<std::string, CustomOperator>;  // By operator_name.

// Throws unless the table has all of `needed`, which are names with the place of a call. `remedy`
// says with what to define them.
void require_operators(const std::map<std::string, std::string>& needed, const OperatorTable& table,
                       std::string_view remedy);
std::map<std::string, std::string> operators_of(const Plan& plan);

// What an operator throws to say that it has failed. The caller adds which one, and where.
class OperatorFailure : public Error {
 public:
  explicit OperatorFailure(const std::string& cause) : Error(ErrorKind::Runtime, cause) {}
};

CustomOperator from_c_operator(firesteel_operator function, void* user_data);

class CustomOperators {
 public:
  // It must last as long as `hooks` are in use. `remedy` is as above.
  CustomOperators(Hooks& hooks, OperatorTable table, std::string remedy);
  CustomOperators(const CustomOperators&) = delete;
  CustomOperators& operator=(const CustomOperators&) = delete;
  ~CustomOperators();

  const OperatorTable& table() const { return table_; }
  void define(std::string_view name, CustomOperator function);
  // Throws while one of them runs.
  void require_idle() const;

 private:
  struct Site;

  void begin_run(const Plan& plan);
  void answer(const CallOut& call);
  void call_operator(const Site& site, const CallOut& call);
  void fetch(const CallOut& call);

  OperatorTable table_;
  std::string remedy_;
  std::map<const Control::Callee*, std::unique_ptr<const Site>> sites_;
  std::vector<Tensor> held_;  // By ticket: outputs that are still to be fetched.
  bool is_calling_ = false;
};

}  // namespace firesteel::runtime
