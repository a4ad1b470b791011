// The named values of one Graph of the schema, and the Arguments that refer to them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/json_fwd.h"
#include "frontends/aten/argument.h"

namespace firesteel::pt2 {

// One result of a node, or one input of a graph.
struct Name {
  enum class Kind : std::uint8_t { Tensor, Integer, Truth, Real, Constant };
  Kind kind = Kind::Constant;
  std::string name;  // Empty for a constant.
};

// What a list of Arguments names, with lists flattened.
std::vector<Name> names_in(const io::Json& arguments);
Name name_in(const io::Json& argument);
// The Graph of a NamedArgument, or null if it is another kind.
const io::Json* graph_in(const io::Json& input);
// Whether a NamedArgument was given by its position. Old files do not say.
bool is_positional(const io::Json& input);
// An integer from 2^63 on.
bool is_past_int64(const io::Json& number);
// What holds a Python number of this kind.
DType dtype_of_number(Name::Kind kind);

class Scope {
 public:
  explicit Scope(const io::Json& graph);

  // Nothing stands for the result of an operator that could not be recorded.
  void define(const Name& name, std::optional<aten::Argument> value);
  // Whether it is defined as a size that follows from those of the inputs.
  bool has_given_size(const Name& name) const;
  // Nothing if it refers to such a result.
  std::optional<aten::Argument> read(const io::Json& argument) const;
  std::optional<aten::Argument> value_of(const std::string& name) const;

  // The TensorMeta, SymInt or SymBool that export recorded, or null.
  const io::Json* description(const Name& name) const;
  const io::Json* tensor_meta(const Name& name) const {
    return name.kind == Name::Kind::Tensor ? description(name) : nullptr;
  }

 private:
  std::optional<aten::Argument> read_tagged(std::string_view tag, const io::Json& value) const;

  std::unordered_map<std::string_view, const io::Json*> descriptions_;
  std::unordered_map<std::string, std::optional<aten::Argument>> values_;
};

}  // namespace firesteel::pt2
