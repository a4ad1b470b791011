// Hands the nodes of a program to the recorder.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frontends/aten/recorder.h"
#include "frontends/pt2/found_sizes.h"
#include "frontends/pt2/scope.h"
#include "frontends/pt2/symbols.h"

namespace firesteel::pt2 {

// An operator that we lack, or lack for the arguments that it has here.
struct Lack {
  int count = 0;
  std::string source;  // Of its first use, such as "model.py:12".
  std::string reason;  // Empty if it is lacking altogether.
};
using Lacks = std::map<std::string, Lack>;

class NodeRecorder {
 public:
  // `graph` is the whole program's. `trainable` lists its inputs that need gradients, and is null
  // if none will be taken.
  NodeRecorder(aten::Recorder& recorder, Symbols& symbols, const io::Json& graph,
               const std::vector<int>* trainable)
      : recorder_(recorder),
        symbols_(symbols),
        found_(recorder, symbols, graph),
        trainable_(trainable) {}

  // No custom operator is taken to write to this tensor unless the program says so.
  void protect(const aten::Tensor& weight) { protected_.push_back(weight); }
  // `scope` has the graph's inputs. Goes on past operators that are lacking, to find them all.
  void record(const io::Json& graph, Scope& scope);

  const Lacks& lacks() const { return lacks_; }
  // Whether a node was left out for want of an operand.
  bool has_skipped() const { return has_skipped_; }

 private:
  struct Node {
    std::string target;  // Such as "aten.add.Tensor" or "_operator.mul".
    std::span<const io::Json> inputs;
    std::vector<Name> outputs;
    std::string source;
    std::string_view module;
    bool is_custom = false;

    // `name` as the file has it.
    void set_target(const std::string& name);
  };
  static constexpr std::string_view kOpenVmap =
      "torch._functorch.predispatch._vmap_increment_nesting";
  static constexpr std::string_view kCloseVmap =
      "torch._functorch.predispatch._vmap_decrement_nesting";
  // Nothing if they depend on an operator that is lacking.
  using Results = std::optional<aten::List>;

  // nodes.cpp
  static Node read_node(const io::Json& json);
  void record_into(Scope& scope, Node node, const std::function<Results(Node&)>& record);
  std::optional<aten::Argument> read(const io::Json& input, const Scope& scope);
  // With lists flattened.
  Results read_all(std::span<const io::Json> inputs, const Scope& scope);
  aten::Argument adopt(aten::Argument value, const Name& name, const Scope& scope,
                       std::string_view source);
  Results record_node(Node& node, const Scope& scope);
  Results record_with_effects(Node& node, const Scope& scope);
  Results record_operator(const Node& node, const Scope& scope);
  bool record_assertion(const aten::Call& call);
  aten::List call_as_exported(aten::Call call, const Node& node, const Scope& scope);
  bool carries_gradient(Value value);
  void refuse_hidden_write(const aten::Call& call);
  Results record_number(const Node& node, const Scope& scope);
  void note_calculation(std::string_view target, const aten::List& operands, const Size& result);

  // regions.cpp
  Results record_wrapper(const Node& node, const Scope& scope);
  Results record_cond(const Node& node, const Scope& scope);
  Results record_while_loop(const Node& node, const Scope& scope);
  Results record_scan(const Node& node, const Scope& scope);
  Results record_map(const Node& node, const Scope& scope);
  Results record_associative_scan(const Node& node, const Scope& scope);
  Results loop_over(const Node& node, const aten::List& initial, const aten::List& sequences,
                    const aten::List& others);
  // How many of the first nodes are one call of torch.vmap that has no other inside.
  static std::size_t length_of_vmap(std::span<const io::Json> nodes);
  void record_vmap(std::span<const io::Json> nodes, Scope& scope);
  Results look_for_lacks(const Node& node);
  Results record_body(const io::Json& graph, const aten::List& operands, std::string_view source);
  Results record_region(const io::Json& graph, const Results& operands, std::string_view source);

  // custom_operators.cpp
  struct CustomArgument {
    std::string name;
    aten::Argument value;
    bool is_keyword = true;
    bool is_written = false;
  };
  Results record_custom(const Node& node, const Scope& scope, bool is_functional);
  Results record_functionalized(Node& node, const Scope& scope);
  aten::List call_custom(const Node& node, std::span<const Name> outputs,
                         std::span<const CustomArgument> arguments, const Scope& scope);

  // The last comparison of two sizes for equality, which an assertion may follow.
  struct Equality {
    Size holds;
    Size left;
    Size right;
  };

  aten::Recorder& recorder_;
  Symbols& symbols_;
  FoundSizes found_;
  const std::vector<int>* trainable_;
  std::vector<bool> carries_gradient_;  // For the graph's nodes so far.
  std::vector<aten::Tensor> protected_;
  Equality equality_;
  std::vector<Size> void_assertions_;
  bool no_grad_ = false;
  int depth_ = 0;
  int condition_depth_ = 0;   // How many conditions of loops are open.
  bool may_not_run_ = false;  // Inside a branch or a loop.
  bool has_skipped_ = false;
  Lacks lacks_;
};

// What a functional program hands from one effect to the next. It has no elements.
aten::Tensor make_token(aten::Recorder& recorder);
// Throws if the branches and loops of a finished graph hold far more nodes than the program has.
void limit_regions(const Graph& graph);

}  // namespace firesteel::pt2
