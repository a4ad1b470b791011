#include "frontends/cpp/calls.h"

#include <algorithm>
#include <utility>

#include "frontends/aten/tensor.h"
#include "frontends/cpp/layouts.h"
#include "frontends/cpp/shape_rules.h"
#include "support/text.h"

namespace firesteel::cpp {
namespace {

using aten::Argument;
using aten::List;

bool is_symbolic(const List& arguments) {
  return std::ranges::any_of(arguments, [](const Argument& argument) {
    if (const auto* list = std::get_if<List>(&argument)) return is_symbolic(*list);
    if (const auto* size = std::get_if<Size>(&argument)) return !size->is_constant();
    if (const auto* tensor = std::get_if<aten::Tensor>(&argument))
      return !is_static(tensor->shape());
    return std::holds_alternative<aten::RunTimeNumber>(argument);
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

[[noreturn]] void refuse(const std::string& name, const List& arguments, const std::string& source,
                         std::string_view reason) {
  fail(ErrorKind::Invalid, "{}({}) at {}: {}", name,
       join(arguments, [](const Argument& item) { return to_string(item); }), source, reason);
}

List call_with_plain_sizes(aten::Recorder& recorder, const std::string& name, const List& arguments,
                           const std::string& source) {
  if (const std::string_view mistake = find_shape_mistake(name, arguments); !mistake.empty()) {
    refuse(name, arguments, source, mistake);
  }
  List results;
  try {
    results = recorder.call({.name = name, .arguments = arguments, .source = source});
  } catch (const Error& error) {
    const std::string message = in_the_callers_terms(error.what(), source);
    // To the table this is a case for PyTorch to take over. No tensor here can be resized.
    if (message.ends_with("resizing the tensor that is written is not supported")) {
      refuse(name, arguments, source,
             "the result does not have the shape of the tensor it goes to");
    }
    throw Error(error.kind(), message);
  }
  if (has_no_window(name, results))
    refuse(name, arguments, source, "the kernel is larger than the input");
  return results;
}

// Only the types of the results may be asked for.
List rehearse(const std::string& name, const List& arguments, const std::string& source,
              SymbolValues values) {
  aten::Recorder stage;
  const Shape numbers = constant_shape(values);
  const List plain = changed(arguments, [&](Argument& argument) {
    if (const auto* size = std::get_if<Size>(&argument)) {
      argument = substituted(*size, numbers);
    } else if (const auto* tensor = std::get_if<aten::Tensor>(&argument)) {
      argument = stage.input({tensor->dtype(), substituted(tensor->shape(), numbers)});
    }
  });
  return call_with_plain_sizes(stage, name, plain, source);
}

bool agree(const List& symbolic, const List& rehearsed, SymbolValues values) {
  const Shape numbers = constant_shape(values);
  return std::ranges::equal(symbolic, rehearsed, [&](const Argument& ours, const Argument& plain) {
    const auto* const a = std::get_if<aten::Tensor>(&ours);
    const auto* const b = std::get_if<aten::Tensor>(&plain);
    if (a == nullptr || b == nullptr) return a == b;
    return a->dtype() == b->dtype() && substituted(a->shape(), numbers) == b->shape();
  });
}

// The table broadcasts and squeezes a size by its hint, so one that was 0 or 1 must stay so, and no
// other may become so.
bool keeps_small_sizes(const List& items, SymbolValues values) {
  return std::ranges::all_of(items, [&](const Argument& item) {
    if (const auto* list = std::get_if<List>(&item)) return keeps_small_sizes(*list, values);
    const auto* const tensor = std::get_if<aten::Tensor>(&item);
    return tensor == nullptr || std::ranges::all_of(tensor->shape(), [&](const Size& size) {
             return std::min<std::int64_t>(evaluate(size, values), 2) ==
                    std::min<std::int64_t>(size.hint(), 2);
           });
  });
}

Assumption same_lowering(const std::string& name, const List& arguments, const List& results,
                         const std::string& source) {
  const auto holds = [=](SymbolValues values) {
    try {
      return keeps_small_sizes(arguments, values) && keeps_small_sizes(results, values) &&
             agree(results, rehearse(name, arguments, source, values), values);
    } catch (const Error&) {
      return false;  // The next trace throws it at its line.
    }
  };
  return {holds, text("the shapes of {} at {} to relate as they did", name, source)};
}

// The table cannot always see that strides would do, and then copies.
void prefer_view(const std::string& name, const List& arguments, List& results,
                 SymbolValues values) {
  if (name != "aten.reshape.default" && name != "aten.flatten.using_ints") return;
  const auto& base = std::get<aten::Tensor>(arguments[0]);
  const auto& result = std::get<aten::Tensor>(results[0]);
  if (result.shares_memory_with(base)) return;
  const aten::Tensor view = aten::view_of(base, result.value());
  if (ViewChain(view).layout_at(values)) results[0] = view;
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
  return changed(arguments, [&](Argument& argument) {
    const auto* const tensor = std::get_if<aten::Tensor>(&argument);
    if (const auto* size = std::get_if<Size>(&argument)) {
      argument = Size(symbols_.fix(*size, reason));
    } else if (tensor != nullptr && tensors_too) {
      Shape shape = tensor->shape();
      for (Size& size : shape) size = symbols_.fix(size, reason);
      argument = aten::view_of(*tensor, respelled(tensor->value(), shape));
    }
  });
}

std::optional<List> CallRecorder::attempt(const std::string& name, const List& arguments,
                                          const std::string& source, const List& rehearsed) {
  const std::size_t check_count = graph_.checks.size();
  List results;
  try {
    results = recorder_.call({.name = name, .arguments = arguments, .source = source});
  } catch (const Error&) {
    return std::nullopt;
  }
  // What is written in place keeps its shape, so there is no write to undo here.
  if (!agree(results, rehearsed, symbols_.values())) {
    graph_.checks.resize(check_count);
    return std::nullopt;
  }
  if (guards_) symbols_.assume(same_lowering(name, arguments, results, source));
  return results;
}

List CallRecorder::record(const std::string& name, const List& arguments, const List& general,
                          const std::string& source) {
  std::optional<List> results;
  List given = arguments;
  if (is_symbolic(general)) {
    const List rehearsed = rehearse(name, arguments, source, symbols_.values());
    const std::string reason = text("{} at {} needs a plain number", name, source);
    results = attempt(name, general, source, rehearsed);
    if (!results) results = attempt(name, fixed(arguments, false, reason), source, rehearsed);
    if (!results) given = fixed(arguments, true, reason);
  }
  if (!results) results = call_with_plain_sizes(recorder_, name, given, source);
  prefer_view(name, given, *results, symbols_.values());
  for (const Argument& result : *results) {
    const auto* const tensor = std::get_if<aten::Tensor>(&result);
    if (tensor == nullptr) continue;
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
