// Records ATen calls whose sizes may be symbols.
//
// The table lets sizes pass that merely may be equal, and settles a few things by their hints: it
// counts on PyTorch's guards. There are none here. So each such call is also rehearsed with plain
// numbers, which throws the caller's mistakes, and must give the same shapes.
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
  // If `guards`, all that later values of the symbols must fulfil becomes an assumption.
  CallRecorder(aten::Recorder& recorder, Graph& graph, Symbols& symbols, bool guards)
      : recorder_(recorder), graph_(graph), symbols_(symbols), guards_(guards) {}

  // `general` is `arguments` with more numbers left to run time. If the table cannot lower that, it
  // gets `arguments`, and then their values at hand.
  aten::List record(const std::string& name, const aten::List& arguments, const aten::List& general,
                    const std::string& source);

 private:
  std::optional<aten::List> attempt(const std::string& name, const aten::List& arguments,
                                    const std::string& source, const aten::List& rehearsed);
  aten::List fixed(const aten::List& arguments, bool tensors_too, const std::string& reason);

  aten::Recorder& recorder_;
  Graph& graph_;
  Symbols& symbols_;
  bool guards_;
};

// A contiguous tensor that shares memory with no other.
aten::Tensor with_own_memory(Value value);

// `x`, whose sizes equal those of `shape` but may have other forms, with the forms of `shape`.
Value respelled(Value x, const Shape& shape);

}  // namespace firesteel::cpp
