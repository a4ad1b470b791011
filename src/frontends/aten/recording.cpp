#include "frontends/aten/recording.h"

#include <algorithm>

#include "ir/graph/verify.h"

namespace firesteel::aten {
namespace {

bool has_symbols(const Graph& graph, const Node& node) {
  bool found = false;
  const auto note = [&](const Size& size) { found = found || !size.is_constant(); };
  for_each_size(node, note);
  for (const NodeId operand : node.operands)
    std::ranges::for_each(graph.nodes[operand].type.shape, note);
  return found;
}

// A loop of constant length can be unrolled, and a branch can select from both of its arms.
bool needs_only_kernels(const Node& node) {
  if (const auto* branch = std::get_if<BranchAttributes>(&node.attributes)) {
    return branch->if_true->conditions.empty() && branch->if_false->conditions.empty();
  }
  const auto* const loop = std::get_if<LoopAttributes>(&node.attributes);
  if (loop == nullptr) return node.primitive < Primitive::Routine;
  return !loop->is_conditional && loop->count.is_constant() && loop->count != 0 &&
         loop->body->conditions.empty();
}

// The found parameters that mean something only inside the branches and loops among `nodes`.
std::vector<int> inner_parameters(std::span<const Node> nodes) {
  std::vector<int> ids;
  for (const Node& node : nodes) {
    if (const auto* loop = std::get_if<LoopAttributes>(&node.attributes))
      ids.push_back(loop->round.as_atom()->id);
    for (const Subgraph& inner : subgraphs_in(node.attributes)) {
      for (const Node& own : inner->nodes) {
        const auto* const found = std::get_if<FindSizesAttributes>(&own.attributes);
        for (const Size& size : found != nullptr ? found->sizes : Shape{})
          ids.push_back(size.as_atom()->id);
      }
    }
  }
  return ids;
}

}  // namespace

void Recording::keep(SizeCondition condition) {
  const auto [begin, end] = assumed.equal_range(condition.holds.hash());
  if (condition.holds == 1 ||
      std::any_of(begin, end, [&](const auto& old) { return old.second == condition.holds; }))
    return;
  if (region_depth > 0 || is_found(condition.holds)) {
    graph.conditions.push_back(
        {condition.holds, "the data breaks an assumption " + condition.text});
    return;
  }
  assumed.emplace(condition.holds.hash(), condition.holds);
  assumptions.push_back(std::move(condition));
}

void Recording::undo_writes(std::size_t kept) {
  for (; journal.size() > kept; journal.pop_back())
    journal.back().first->value = journal.back().second;
}

void Recording::transact(const std::string& source, const std::function<void()>& record) {
  const std::size_t check_count = graph.checks.size();
  const std::size_t condition_count = graph.conditions.size();
  const std::size_t write_count = journal.size();
  const std::size_t node_count = graph.nodes.size();
  const RandomState old_random = random;
  const int old_depth = region_depth;
  graph.set_source(source);
  const int own_source = graph.current_source;
  try {
    record();
    const std::span<const Node> nodes = std::span(graph.nodes).subspan(node_count);
    for (const Node& node : nodes) {
      support(!graph.has_only_kernels || needs_only_kernels(node), "running this on a GPU");
      // The calls inside a branch or a loop have seen to their own nodes.
      if (node.source != own_source || !has_symbols(graph, node)) continue;
      for (SizeCondition& needed : size_conditions(graph, node)) graph.assume(std::move(needed));
    }
    // A lowering's own loop has taken along what its nodes need.
    const std::vector<int> inner = inner_parameters(nodes);
    for (const auto& [holds, reason] : std::exchange(graph.assumed, {})) {
      bool is_inner = false;
      for_each_atom(holds, [&](const Atom& atom) {
        is_inner = is_inner || (atom.is_symbol() && std::ranges::count(inner, atom.id) > 0);
      });
      if (!is_inner) keep({holds, text("of {} ({})", source, reason)});
    }
  } catch (...) {
    undo_writes(write_count);
    graph.checks.resize(check_count);
    graph.conditions.resize(condition_count);
    graph.assumed.clear();
    random = old_random;
    region_depth = old_depth;
    throw;
  }
  if (region_depth == 0) journal.clear();
}

}  // namespace firesteel::aten
