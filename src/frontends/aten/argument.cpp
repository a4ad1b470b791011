#include "frontends/aten/argument.h"

#include <algorithm>

#include "support/text.h"

namespace firesteel::aten {

bool has_symbols(const Argument& argument) {
  if (const auto* size = std::get_if<Size>(&argument)) return !size->is_constant();
  if (const auto* list = std::get_if<List>(&argument))
    return std::ranges::any_of(*list, has_symbols);
  const auto* const tensor = std::get_if<Tensor>(&argument);
  return tensor != nullptr && !std::ranges::all_of(tensor->shape(), &Size::is_constant);
}

std::string to_string(const Argument& argument) {
  if (const auto* flag = std::get_if<bool>(&argument)) return *flag ? "True" : "False";
  if (const auto* size = std::get_if<Size>(&argument)) return firesteel::to_string(*size);
  if (const auto* real = std::get_if<double>(&argument)) return text("{}", *real);
  if (const auto* number = std::get_if<ComplexNumber>(&argument))
    return text("({}{:+}j)", number->real, number->imaginary);
  if (const auto* word = std::get_if<std::string>(&argument)) return text("'{}'", *word);
  if (const auto* dtype = std::get_if<DType>(&argument)) return std::string(name_of(*dtype));
  if (const auto* number = std::get_if<RunTimeNumber>(&argument)) {
    return text("<{} number>", name_of(number->value.dtype()));
  }
  if (const auto* tensor = std::get_if<Tensor>(&argument)) {
    return firesteel::to_string(Type{tensor->dtype(), tensor->shape()});
  }
  if (const auto* list = std::get_if<List>(&argument)) {
    return text("[{}]", join(*list, [](const Argument& item) { return to_string(item); }));
  }
  return "None";
}

}  // namespace firesteel::aten
