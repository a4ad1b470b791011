#include "passes/autodiff/control_rules.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/graph/control.h"
#include "passes/autodiff/pull_back.h"
#include "passes/autodiff/routine_rules.h"

namespace firesteel::autodiff {
namespace {

using Values = std::vector<Value>;

Value widened(Value x) { return cast(x, compute_type(x.dtype())); }

// Its faults have been raised and its effects have been had.
Graph for_another_run(Graph inner) {
  std::erase_if(inner.checks,
                [&](NodeId id) { return inner.nodes[id].primitive != Primitive::FindSizes; });
  return inner;
}

// One round of a loop's body, for another loop.
Values inline_round(Graph& graph, Graph body, const Size& old_round, const Size& round,
                    const Values& operands) {
  change_sizes(body, [&](const Size& size) {
    return substitute(size, [&](const Atom& symbol) {
      return symbol.kind == Atom::Kind::Parameter && symbol.id == old_round.as_atom()->id
                 ? std::optional(round)
                 : std::nullopt;
    });
  });
  return inline_graph(graph, for_another_run(std::move(body)), operands);
}

Values with_carried(std::span<const Value> carried, Values operands) {
  std::ranges::copy(carried, operands.begin());
  return operands;
}

// Takes a run of its own.
Size count_rounds(const LoopAttributes& loop, const Values& operands) {
  Graph& graph = *operands[0].graph;
  const std::size_t carried_count = loop.body->updates.size();
  Values initial(operands.begin(), operands.begin() + static_cast<std::ptrdiff_t>(carried_count));
  initial.push_back(constant(graph, {DType::Int64, {}}, std::int64_t{0}));
  const Values last = repeat_while(initial, [&](const Size& round, std::span<const Value> carried) {
    Values next = inline_round(graph, *loop.body, loop.round, round,
                               with_carried(carried.first(carried_count), operands));
    next.push_back(carried.back() + 1);
    return next;
  });
  constexpr std::int64_t kTypicalRounds = 16;
  return find_size(last.back(), {.low = 0}, kTypicalRounds);
}

// A round's part of a tensor from outside, such as its row of a sequence. Adding each round's
// gradient to a whole tensor would take quadratic time, so they are stacked and added at once.
struct Excerpt {
  NodeId node;               // A slice or a gather.
  std::vector<int> indices;  // For each axis of the tensor: a position in the history, or -1.
};

class LoopGradient {
 public:
  LoopGradient(const Step& step, Upstreams upstreams)
      : step_(step),
        upstreams_(upstreams),
        graph_(*step.result.graph),
        loop_(step.get<LoopAttributes>()),
        body_(*loop_.body),
        carried_count_(static_cast<int>(body_.updates.size())) {}

  void run() && {
    for (int i = 0; i < carried_count_; ++i) history_.push_back(body_.inputs[i].node);
    find_excerpts();
    const Values history = record_history();
    differentiate_body();
    const Values results = run_backwards(history);
    auto next = results.begin();
    for (const int position : totals_) step_.add(position, *next++);
    for (const Excerpt& excerpt : excerpts_) add_excerpt(excerpt, reverse(*next++, 0), history);
  }

 private:
  Value inside(NodeId id) { return {&body_, id}; }

  bool varies(const Size& size) const {
    bool found = false;
    for_each_atom(size, [&](const Atom& atom) {
      found = found || (atom.is_symbol() && own_sizes_.contains(atom.id));
    });
    return found;
  }

  int remember(Value value) {
    history_.push_back(value.id);
    return static_cast<int>(history_.size()) - 1;
  }

  void find_excerpts() {
    own_sizes_.insert(loop_.round.as_atom()->id);
    for (NodeId id = 0; id < std::ssize(loop_.body->nodes); ++id) {
      const Node& node = loop_.body->nodes[id];
      if (const auto* found = std::get_if<FindSizesAttributes>(&node.attributes)) {
        for (const Size& size : found->sizes) own_sizes_.insert(size.as_atom()->id);
      }
      const Family family = facts(node.primitive).family;
      const auto* const input = std::get_if<InputAttributes>(&node.attributes);
      bool is_fixed = input != nullptr ? input->position >= carried_count_
                                       : family == Family::Source || family == Family::View;
      for (const NodeId operand : node.operands) is_fixed = is_fixed && is_fixed_[operand];
      for_each_size(node, [&](const Size& size) { is_fixed = is_fixed && !varies(size); });
      is_fixed_.push_back(is_fixed);
      if (!is_fixed && is_excerpt(node)) note_excerpt(id, node);
    }
  }

  bool is_excerpt(const Node& node) const {
    const auto has_own = [&](const Shape& sizes) {
      return std::ranges::any_of(sizes, [&](const Size& size) { return varies(size); });
    };
    const bool is_slice =
        node.primitive == Primitive::Slice && !has_own(node.get<RegionAttributes>().steps);
    if ((!is_slice && node.primitive != Primitive::Gather) || has_own(node.type.shape) ||
        !is_fixed_[node.operands[0]])
      return false;
    NodeId base = node.operands[0];
    while (!body_.nodes[base].operands.empty()) base = body_.nodes[base].operands[0];
    const auto* const input = std::get_if<InputAttributes>(&body_.nodes[base].attributes);
    return input != nullptr && step_.wants(static_cast<int>(input->position));
  }

  void note_excerpt(NodeId id, const Node& node) {
    Excerpt& excerpt = excerpts_.emplace_back(Excerpt{id});
    if (node.primitive == Primitive::Slice) {
      for (const Size& start : node.get<RegionAttributes>().starts)
        excerpt.indices.push_back(varies(start) ? remember(size_value(body_, start)) : -1);
      return;
    }
    for (const NodeId index : std::span(node.operands).subspan(1))
      excerpt.indices.push_back(is_fixed_[index] ? -1 : remember(inside(index)));
  }

  // The values of `history_` in all rounds. A counted loop is made to stack them as it goes.
  Values record_history() {
    Graph recording = body_;
    for (const NodeId id : history_) output({&recording, id});
    if (loop_.is_conditional) {
      count_ = count_rounds(loop_, step_.operands);
      const Values results = repeat(graph_, count_, std::span(step_.operands).first(carried_count_),
                                    [&](const Size& round, std::span<const Value> carried) {
                                      return inline_round(graph_, recording, loop_.round, round,
                                                          with_carried(carried, step_.operands));
                                    });
      return {results.begin() + carried_count_, results.end()};
    }
    count_ = loop_.count;
    graph_.nodes[step_.result.id].get<LoopAttributes>().body = {
        std::make_shared<const Graph>(std::move(recording))};
    Values history;
    for (const NodeId id : history_) {
      std::vector<Type>& results = graph_.nodes[step_.result.id].results;
      const Type& type = body_.nodes[id].type;
      results.push_back({type.dtype, joined({count_}, type.shape)});
      history.push_back(result_of(step_, static_cast<int>(results.size()) - 1));
    }
    return history;
  }

  // Makes `body_` take the upstreams of its float updates and of its outputs that have any, and
  // give the gradients of `totals_` and of the excerpts.
  void differentiate_body() {
    std::vector<Seed> seeds;
    const auto add_seed = [&](NodeId id) {
      const Value result = inside(id);
      seeds.push_back({result, input(body_, {compute_type(result.dtype()), result.shape()})});
    };
    Values variables;
    for (int i = 0; i < std::ssize(step_.operands); ++i) {
      if (i < carried_count_ ? !is_float(step_.operands[i].dtype()) : !step_.wants(i)) continue;
      variables.push_back(inside(body_.inputs[i].node));
      totals_.push_back(i);
      if (i < carried_count_) add_seed(body_.updates[i].node);
    }
    for (int i = carried_count_; i < std::ssize(upstreams_); ++i) {
      if (upstreams_[i]) add_seed(body_.outputs[i - carried_count_].node);
    }

    // As inputs they pass nothing on.
    std::vector<Node> originals;
    for (const Excerpt& excerpt : excerpts_) {
      Node& node = body_.nodes[excerpt.node];
      originals.push_back(
          std::exchange(node, {Primitive::Input, {}, node.type, InputAttributes{}}));
      variables.push_back(inside(excerpt.node));
    }
    const std::vector<std::optional<Value>> gradients = pull_back(seeds, variables);
    for (std::size_t i = 0; i < excerpts_.size(); ++i)
      body_.nodes[excerpts_[i].node] = originals[i];

    body_.outputs.clear();
    body_.updates.clear();
    const std::vector<int> wanted = std::exchange(totals_, {});
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const std::optional<Value>& gradient = gradients[i];
      const bool is_total = i < wanted.size();
      if (is_total && wanted[i] >= carried_count_ && !gradient) continue;
      if (is_total) totals_.push_back(wanted[i]);
      output(gradient ? widened(*gradient) : zero_gradient(variables[i]));
    }
  }

  Values run_backwards(const Values& history) {
    Values initial;
    for (const int i : totals_) {
      initial.push_back(i < carried_count_
                            ? upstreams_[i].value_or(zero_gradient(step_.operands[i]))
                            : zero_gradient(step_.operands[i]));
    }
    return repeat(
        graph_, count_, initial, [&](const Size& countdown, std::span<const Value> totals) {
          const Size round = max(count_ - 1 - countdown, 0);
          Values operands = step_.operands;
          for (int i = 0; i < carried_count_; ++i) operands[i] = select(history[i], 0, round);
          for (std::size_t k = 0; k < totals_.size() && totals_[k] < carried_count_; ++k)
            operands.push_back(totals[k]);
          for (const std::optional<Value>& upstream : upstreams_.subspan(carried_count_)) {
            if (upstream) operands.push_back(select(*upstream, 0, round));
          }
          Values results = inline_round(graph_, body_, loop_.round, round, operands);
          for (std::size_t k = 0; k < totals_.size(); ++k) {
            if (totals_[k] >= carried_count_) results[k] = totals[k] + results[k];
          }
          return results;
        });
  }

  // A fixed node of the body, made outside. `origin` gets the input that it shows, as a variable.
  Value outside(NodeId id, std::pair<int, Value>& origin) {
    Node node = loop_.body->nodes[id];
    if (const auto* input = std::get_if<InputAttributes>(&node.attributes)) {
      const Value operand = step_.operands[input->position];
      origin = {input->position, is_float(operand.dtype()) ? as_variable(operand) : operand};
      return origin.second;
    }
    for (NodeId& operand : node.operands) operand = outside(operand, origin).id;
    return {&graph_, graph_.add(std::move(node))};
  }

  // All rounds' excerpts are one gather, whose own rule does the rest.
  void add_excerpt(const Excerpt& excerpt, Value gradients, const Values& history) {
    const Node& node = loop_.body->nodes[excerpt.node];
    std::pair<int, Value> origin;
    Values indices;
    for (int axis = 0; axis < std::ssize(excerpt.indices); ++axis) {
      const int kept = excerpt.indices[axis];
      if (node.primitive == Primitive::Gather) {
        indices.push_back(kept >= 0 ? history[kept] : outside(node.operands[axis + 1], origin));
        continue;
      }
      const auto& [starts, steps] = node.get<RegionAttributes>();
      Value index = positions(gradients, axis + 1);
      if (steps[axis] != 1) index = index * size_value(graph_, steps[axis]);
      if (kept >= 0 || starts[axis] != 0) {
        index = index + (kept >= 0 ? along(history[kept], 0, gradients.rank())
                                   : size_value(graph_, starts[axis]));
      }
      indices.push_back(index);
    }
    for (Value& index : indices) index = broadcast(index, gradients.shape());
    const Seed seed{gather(outside(node.operands[0], origin), indices), gradients};
    if (const std::optional<Value> total = pull_back({&seed, 1}, {&origin.second, 1})[0])
      step_.add(origin.first, widened(*total));
  }

  const Step& step_;
  Upstreams upstreams_;
  Graph& graph_;
  const LoopAttributes& loop_;
  Graph body_;
  int carried_count_;
  Size count_;
  std::set<int> own_sizes_;
  std::vector<bool>
      is_fixed_;  // For each node: whether it only shows what is the same in all rounds.
  std::vector<Excerpt> excerpts_;
  std::vector<NodeId>
      history_;  // What the gradient needs of each round. The carried values come first.
  std::vector<int> totals_;  // The operands whose gradients are carried backwards.
};

}  // namespace

void branch_rule(const Step& step, Upstreams upstreams) {
  Graph& graph = *step.result.graph;
  const auto& [if_true, if_false] = step.get<BranchAttributes>();
  Values wanted;
  for (const Value operand : step.operands) {
    if (step.adjoints.wants(operand) && std::ranges::count(wanted, operand) == 0)
      wanted.push_back(operand);
  }
  const auto differentiate_arm = [&](const Graph& arm, std::size_t first) {
    Values variables;
    for (const Value operand : wanted) variables.push_back(as_variable(operand));
    Values operands;
    for (const Value operand : std::span(step.operands).subspan(first, arm.inputs.size())) {
      const auto position = std::ranges::find(wanted, operand) - wanted.begin();
      operands.push_back(position < std::ssize(wanted) ? variables[position] : operand);
    }
    const Values results = inline_graph(graph, for_another_run(arm), operands);
    std::vector<Seed> seeds;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (const std::optional<Value>& upstream = upstreams[i])
        seeds.push_back({results[i], *upstream});
    }
    Values gradients;
    for (const std::optional<Value>& gradient : pull_back(seeds, variables)) {
      gradients.push_back(gradient ? widened(*gradient)
                                   : zero_gradient(variables[gradients.size()]));
    }
    return gradients;
  };
  const Graph& first = *if_true;
  const Graph& second = *if_false;
  const Values gradients = branch(
      step.operands[0], [&] { return differentiate_arm(first, 1); },
      [&] { return differentiate_arm(second, 1 + first.inputs.size()); });
  for (std::size_t i = 0; i < wanted.size(); ++i) step.adjoints.add(wanted[i], gradients[i]);
}

void loop_rule(const Step& step, Upstreams upstreams) { LoopGradient(step, upstreams).run(); }

}  // namespace firesteel::autodiff
