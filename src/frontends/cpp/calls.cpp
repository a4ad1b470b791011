#include "frontends/cpp/calls.h"

#include <algorithm>
#include <utility>

#include "frontends/aten/tensor.h"
#include "frontends/cpp/layouts.h"
#include "support/text.h"

namespace firesteel::cpp {
namespace {

using aten::Argument;
using aten::List;

bool is_symbolic(const List& arguments) {
  return std::ranges::any_of(arguments, [](const Argument& argument) {
    if (const auto* list = std::get_if<List>(&argument)) return is_symbolic(*list);
    return has_symbols(argument) || std::holds_alternative<aten::RunTimeNumber>(argument);
  });
}

// The verifier speaks of primitives, which the caller never wrote:
// "broadcast(float32[4]) -> float32[3]: the result has the wrong shape (from aten.add at ...)".
std::string in_the_callers_terms(std::string message, const std::string& source) {
  const std::size_t own = message.find(source + ": ");
  const std::size_t origin = message.rfind(" (from ");
  const std::size_t arrow = message.rfind(") -> ");
  if (own == std::string::npos || origin == std::string::npos || arrow == std::string::npos) {
    return message;
  }
  const std::size_t reason = own + source.size() + 2;
  message.resize(origin);
  if (message.compare(reason, 10, "broadcast(") == 0) {
    return message.substr(0, reason) + "the shapes do not broadcast";
  }
  return message.substr(0, reason) + message.substr(message.find(": ", arrow) + 2);
}

List call_with_plain_sizes(aten::Recorder& recorder, const std::string& name, const List& arguments,
                           const std::string& source) {
  try {
    return recorder.call({.name = name, .arguments = arguments, .source = source});
  } catch (const Error& error) {
    const std::string message = in_the_callers_terms(error.what(), source);
    // To the table this is a case for PyTorch to take over. No tensor here can be resized.
    constexpr std::string_view kResize = "resizing the tensor that is written is not supported";
    if (!message.ends_with(kResize)) throw Error(error.kind(), message);
    fail(ErrorKind::Invalid, "{}the result does not have the shape of the tensor it goes to",
         message.substr(0, message.size() - kResize.size()));
  }
}

// The table cannot always see that strides would do, and then copies.
void prefer_view(const std::string& name, const List& arguments, List& results,
                 SymbolValues values) {
  if (name != "aten.reshape.default" && name != "aten.flatten.using_ints") return;
  const auto& base = std::get<aten::Tensor>(arguments[0]);
  const auto& result = std::get<aten::Tensor>(results[0]);
  if (result.shares_memory_with(base) || ViewChain(base).depends_on_data()) return;
  const aten::Tensor view = aten::view_of(base, result.value());
  if (ViewChain(view).layout_at(values)) results[0] = view;
}

// PyTorch marks a view as conjugated or negated. A Tensor has no such mark.
bool changes_signs(const aten::Tensor& tensor) {
  const Graph& graph = *tensor.state().storage->value.graph;
  return std::ranges::any_of(tensor.state().views, [&](NodeId id) {
    const Primitive primitive = graph.nodes[id].primitive;
    return primitive == Primitive::Not || primitive == Primitive::Negate;
  });
}

}  // namespace

List changed(List arguments, const std::function<void(Argument&)>& change) {
  for (Argument& argument : arguments) {
    if (auto* const list = std::get_if<List>(&argument)) {
      *list = changed(std::move(*list), change);
    } else {
      change(argument);
    }
  }
  return arguments;
}

aten::Tensor with_own_memory(Value value) {
  return aten::new_tensor(value, aten::Layout{contiguous_strides(value.shape()), 0});
}

Value respelled(Value x, const Shape& shape) {
  return slice(x, Shape(x.rank(), 0), Shape(x.rank(), 1), shape);
}

List CallRecorder::fixed(const List& arguments, bool tensors_too, const std::string& reason) {
  const auto fix = [&](const Size& size) {
    return is_found(size) ? size : Size(symbols_.fix(size, reason));
  };
  return changed(arguments, [&](Argument& argument) {
    const auto* const tensor = std::get_if<aten::Tensor>(&argument);
    if (const auto* size = std::get_if<Size>(&argument)) {
      argument = fix(*size);
    } else if (tensor != nullptr && tensors_too) {
      Shape shape = tensor->shape();
      for (Size& size : shape) size = fix(size);
      argument = aten::view_of(*tensor, respelled(tensor->value(), shape));
    }
  });
}

std::optional<List> CallRecorder::attempt(const std::string& name, const List& arguments,
                                          const std::string& source) {
  try {
    return recorder_.call({.name = name, .arguments = arguments, .source = source});
  } catch (const Error&) {
    return std::nullopt;
  }
}

List CallRecorder::record(const std::string& name, const List& arguments, const List& general,
                          const std::string& source) {
  std::optional<List> results;
  List given = arguments;
  if (is_symbolic(general)) {
    const std::string reason = text("{} at {} needs a plain number", name, source);
    results = attempt(name, general, source);
    if (!results) results = attempt(name, fixed(arguments, false, reason), source);
    if (!results) given = fixed(arguments, true, reason);
  }
  if (!results) results = call_with_plain_sizes(recorder_, name, given, source);
  prefer_view(name, given, *results, symbols_.values());
  for (Argument& result : *results) {
    auto* const tensor = std::get_if<aten::Tensor>(&result);
    if (tensor == nullptr) continue;
    if (changes_signs(*tensor)) *tensor = with_own_memory(tensor->value());
    // Operators such as as_strided ask for it.
    aten::Storage& storage = *tensor->state().storage;
    if (!storage.layout) storage.layout = {contiguous_strides(storage.value.shape()), 0};
    if (!aten::layout_of(*tensor) && !ViewChain(*tensor).layout_at(symbols_.values())) {
      fail(ErrorKind::Invalid, "{}({}, ...) at {}: no strides give this view. Use reshape", name,
           to_string(given[0]), source);
    }
  }
  return *results;
}

}  // namespace firesteel::cpp
