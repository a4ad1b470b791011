// Hands the nodes of a program to the recorder, with its regions inlined.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frontends/aten/recorder.h"
#include "frontends/pt2/scope.h"
#include "frontends/pt2/symbols.h"

namespace firesteel::pt2 {

constexpr int kMostRegionDepth = 16;

// An operator that we lack, or lack for the arguments that it has here.
struct Lack {
  int count = 0;
  std::string source;  // Of its first use, such as "model.py:12".
  std::string reason;  // Empty if it is lacking altogether.
};
using Lacks = std::map<std::string, Lack>;

class NodeRecorder {
 public:
  // `trainable` lists the graph's inputs that need gradients, and is null if none will be taken.
  NodeRecorder(aten::Recorder& recorder, Symbols& symbols, const std::vector<int>* trainable)
      : recorder_(recorder), symbols_(symbols), trainable_(trainable) {}

  // `scope` has the graph's inputs. Goes on past operators that are lacking, to find them all.
  void record(const io::Json& graph, Scope& scope);

  const Lacks& lacks() const { return lacks_; }

 private:
  struct Node;
  // Nothing if they depend on an operator that is lacking.
  using Results = std::optional<aten::List>;

  Results record_node(const Node& node, const Scope& scope);
  Results record_operator(const Node& node, const Scope& scope);
  aten::List call_with_autocast(aten::Call call);
  bool carries_gradient(Value value);
  void refuse_hidden_write(const aten::Call& call);
  Results record_number(const Node& node, const Scope& scope);
  Results record_wrapper(const Node& node, const Scope& scope);
  Results record_cond(const Node& node, const Scope& scope);
  Results record_region(const io::Json& graph, const Results& operands);

  aten::Recorder& recorder_;
  Symbols& symbols_;
  const std::vector<int>* trainable_;
  std::vector<bool> carries_gradient_;  // For the graph's nodes so far.
  bool no_grad_ = false;
  int depth_ = 0;
  bool in_branch_ = false;
  Lacks lacks_;
};

}  // namespace firesteel::pt2
