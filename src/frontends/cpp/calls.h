// Records ATen calls whose sizes may be symbols. Where the table refuses the symbols, it gets their
// values at hand, so a mistake is told in the caller's own numbers.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "frontends/aten/recorder.h"
#include "frontends/cpp/symbols.h"

namespace firesteel::cpp {

// A copy of `arguments` in which `change` has seen every item that is no list.
aten::List changed(aten::List arguments, const std::function<void(aten::Argument&)>& change);

class CallRecorder {
 public:
  CallRecorder(aten::Recorder& recorder, Symbols& symbols)
      : recorder_(recorder), symbols_(symbols) {}

  // `general` is `arguments` with more numbers left to run time. If the table cannot lower that, it
  // gets `arguments`, and then their values at hand.
  aten::List record(const std::string& name, const aten::List& arguments, const aten::List& general,
                    const std::string& source);

 private:
  std::optional<aten::List> attempt(const std::string& name, const aten::List& arguments,
                                    const std::string& source);
  aten::List fixed(const aten::List& arguments, bool tensors_too, const std::string& reason);

  aten::Recorder& recorder_;
  Symbols& symbols_;
};

// A contiguous tensor that shares memory with no other.
aten::Tensor with_own_memory(Value value);

// `x`, whose sizes equal those of `shape` but may have other forms, with the forms of `shape`.
Value respelled(Value x, const Shape& shape);

}  // namespace firesteel::cpp
