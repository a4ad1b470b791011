#include "ir/graph/control.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "ir/graph/verify.h"
#include "support/text.h"

namespace firesteel {
namespace {

// Copies nodes into another graph, and the sources that they name.
class NodeCopier {
 public:
  NodeCopier(const Graph& from, Graph& to) : from_(from), to_(to) {}

  NodeId at(NodeId id) const { return copies_.at(id); }
  bool has(NodeId id) const { return copies_.contains(id); }
  void stand_for(NodeId id, NodeId copy) { copies_[id] = copy; }

  void copy(NodeId id) {
    Node node = from_.nodes[id];
    for (NodeId& operand : node.operands) operand = at(operand);
    const auto [source, is_new] = sources_.try_emplace(node.source, to_.sources.size());
    if (is_new) to_.sources.push_back(from_.sources[node.source]);
    node.source = source->second;
    stand_for(id, static_cast<NodeId>(to_.nodes.size()));
    to_.nodes.push_back(std::move(node));
  }

 private:
  const Graph& from_;
  Graph& to_;
  std::map<NodeId, NodeId> copies_;
  std::map<int, int> sources_ = {{0, 0}};
};

// The nodes that `roots` depend on, in order. It does not look beyond those that `is_open` refuses.
std::vector<NodeId> reach(const Graph& graph, std::vector<NodeId> roots,
                          const std::function<bool(NodeId)>& is_open) {
  std::unordered_set<NodeId> seen;
  while (!roots.empty()) {
    const NodeId id = roots.back();
    roots.pop_back();
    if (!seen.insert(id).second || !is_open(id)) continue;
    roots.insert(roots.end(), graph.nodes[id].operands.begin(), graph.nodes[id].operands.end());
  }
  std::vector<NodeId> reached(seen.begin(), seen.end());
  std::ranges::sort(reached);
  return reached;
}

void require(Graph& graph, SizeCondition condition) {
  const auto is_same = [&](const SizeCondition& old) { return old.holds == condition.holds; };
  if (condition.holds == 1 || std::ranges::any_of(graph.conditions, is_same)) return;
  graph.conditions.push_back(std::move(condition));
}

// `x` with its sizes in other forms.
Value spelled(Value x, const Shape& shape) {
  return x.shape() == shape ? x : slice(x, Shape(x.rank(), 0), Shape(x.rank(), 1), shape);
}

// A node needs a result to count as one with several.
std::vector<Value> add_opaque(Graph& graph, Primitive primitive, std::span<const Value> operands,
                              std::vector<Type> results, Attributes attributes, bool is_checked) {
  const std::size_t count = results.size();
  if (count == 0) results.push_back({DType::Bool, {}});
  std::vector<Value> values =
      add_node_with_results(graph, primitive, operands, std::move(results), std::move(attributes));
  if (is_checked) graph.checks.push_back(values[0].node().operands[0]);
  values.resize(count);
  return values;
}

bool has_checks(const Subgraph& inner) {
  return !inner->checks.empty() || !inner->conditions.empty();
}

Subgraph share(Graph graph) { return {std::make_shared<const Graph>(std::move(graph))}; }

// The results of the two arms have the same types.
std::vector<Value> add_branch(Value predicate, const Arm& if_true, const Arm& if_false) {
  std::vector<Value> operands = {predicate};
  const Subgraph first = share(if_true.region.outline(if_true.results, {}, operands));
  const Subgraph second = share(if_false.region.outline(if_false.results, {}, operands));
  std::vector<Type> types;
  for (const Value result : if_true.results) types.push_back(result.node().type);
  return add_opaque(*predicate.graph, Primitive::Branch, operands, std::move(types),
                    BranchAttributes{first, second}, has_checks(first) || has_checks(second));
}

// The size that the chosen arm has. One that an arm finds takes a run of that arm, as far as it.
Size choose_size(Value predicate, const Arm& if_true, const Size& a, const Arm& if_false,
                 const Size& b) {
  if (a == b) return a;
  Graph& graph = *predicate.graph;
  const Value first = size_value(graph, a);
  const Value second = size_value(graph, b);
  const Value chosen =
      if_true.region.finds(a) || if_false.region.finds(b)
          ? add_branch(predicate, {if_true.region, {first}}, {if_false.region, {second}})[0]
          : where(predicate, first, second);
  const Range range{std::max<std::int64_t>(std::min(a.range().low, b.range().low), 0),
                    std::max(a.range().high, b.range().high)};
  return find_size(chosen, range, std::max(a.hint(), b.hint()));
}

std::vector<Value> add_loop(Graph& graph, const Size& count, std::span<const Value> initial,
                            const LoopBody& body, bool is_conditional) {
  const int source = graph.current_source;
  Region region(graph);
  const Size round =
      Size::found(graph.found_count++, {0, std::max<std::int64_t>(count.range().high, 1) - 1}, 0);
  std::vector<Value> carried;
  std::vector<Type> types;
  for (const Value value : initial)
    carried.push_back(region.carry(types.emplace_back(value.node().type)));
  std::vector<Value> results = body(round, carried);
  graph.current_source = source;
  if (results.size() < carried.size())
    fail(ErrorKind::Invalid, "a loop's body must give each value that it carries");
  for (std::size_t i = 0; i < carried.size(); ++i) {
    const Type& type = results[i].node().type;
    const std::string breach =
        text("a loop carries {}, but its body gives {}", to_string(types[i]), to_string(type));
    const Size fits = type.dtype == types[i].dtype ? is_same_shape(type.shape, types[i].shape) : 0;
    if (fits == 0) throw Error(ErrorKind::Invalid, breach);
    if (fits != 1) graph.conditions.push_back({fits, breach});
    results[i] = spelled(results[i], types[i].shape);
  }
  region.close();

  const std::span<const Value> stacked = std::span(results).subspan(carried.size());
  for (const Value value : stacked) {
    Type& type = types.emplace_back(value.node().type);
    if (std::ranges::any_of(type.shape, [&](const Size& size) { return region.finds(size); })) {
      fail(ErrorKind::Unsupported, "a loop cannot stack results whose sizes it finds itself");
    }
    type.shape.insert(type.shape.begin(), count);
  }
  std::vector<Value> operands(initial.begin(), initial.end());
  const Subgraph inner =
      share(region.outline(stacked, std::span(results).first(carried.size()), operands));
  return add_opaque(graph, Primitive::Loop, operands, std::move(types),
                    LoopAttributes{inner, round, count, is_conditional}, has_checks(inner));
}

}  // namespace

std::vector<Value> routine(Graph& graph, RoutineAttributes attributes,
                           std::span<const Value> operands, std::vector<Type> results) {
  const bool may_fault = !attributes.faults.empty();
  return add_opaque(graph, Primitive::Routine, operands, std::move(results), std::move(attributes),
                    may_fault);
}

std::vector<Value> call_out(Graph& graph, CallOutAttributes attributes,
                            std::span<const Value> operands, std::vector<Type> results,
                            bool has_effects) {
  attributes.effect = has_effects ? static_cast<int>(graph.nodes.size()) + 1 : 0;
  return add_opaque(graph, Primitive::CallOut, operands, std::move(results), std::move(attributes),
                    has_effects);
}

Shape find_sizes(Value numbers, Range range, std::int64_t hint) {
  Graph& graph = *numbers.graph;
  const Size count = product(numbers.shape());
  if (!count.is_constant() || !is_integer(numbers.dtype())) {
    fail(ErrorKind::Unsupported, "{} is no fixed number of integers",
         to_string(numbers.node().type));
  }
  Shape sizes;
  while (std::ssize(sizes) < count.constant()) {
    sizes.push_back(
        Size::found(graph.found_count++, range, std::clamp(hint, range.low, range.high)));
  }
  if (sizes.empty()) return sizes;
  const Value row = reshape(cast(numbers, DType::Int64), {count});
  graph.checks.push_back(
      add_node(graph, Primitive::FindSizes, {&row, 1}, row.node().type, FindSizesAttributes{sizes})
          .id);
  return sizes;
}

Region::Region(Graph& graph)
    : graph_(&graph),
      first_node_(static_cast<NodeId>(graph.nodes.size())),
      first_found_(graph.found_count),
      first_check_(graph.checks.size()),
      first_condition_(graph.conditions.size()) {}

void Region::close() {
  const auto take = [](auto& list, std::size_t first, auto& taken) {
    taken.assign(list.begin() + static_cast<std::ptrdiff_t>(first), list.end());
    list.resize(first);
  };
  end_node_ = static_cast<NodeId>(graph_->nodes.size());
  end_found_ = graph_->found_count;
  take(graph_->checks, first_check_, checks_);
  take(graph_->conditions, first_condition_, conditions_);
}

Value Region::carry(Type type) {
  const Value value = add_node(*graph_, Primitive::Input, {}, std::move(type), InputAttributes{-1});
  carried_.push_back(value.id);
  return value;
}

bool Region::finds(const Size& size) const {
  bool is_inside = false;
  for_each_atom(size, [&](const Atom& atom) {
    const int index = atom.id - Size::kFirstFound;
    is_inside = is_inside ||
                (atom.kind == Atom::Kind::Parameter && index >= first_found_ && index < end_found_);
  });
  return is_inside;
}

// Views and constants from outside are repeated inside, where passes can see through them.
bool Region::owns(NodeId id) const {
  const Primitive primitive = graph_->nodes[id].primitive;
  const Family family = facts(primitive).family;
  return primitive != Primitive::Input && ((id >= first_node_ && id < end_node_) ||
                                           family == Family::Source || family == Family::View);
}

Graph Region::outline(std::span<const Value> outputs, std::span<const Value> next_carried,
                      std::vector<Value>& operands) const {
  std::vector<NodeId> roots = checks_;
  for (const std::span<const Value> values : {outputs, next_carried}) {
    for (const Value value : values) roots.push_back(value.id);
  }
  const std::vector<NodeId> reached = reach(*graph_, roots, [&](NodeId id) { return owns(id); });

  Graph inner;
  NodeCopier copier(*graph_, inner);
  for (const NodeId id : carried_) copier.stand_for(id, input(inner, graph_->nodes[id].type).id);
  for (const NodeId id : reached) {
    if (owns(id) || copier.has(id)) continue;
    copier.stand_for(id, input(inner, graph_->nodes[id].type).id);
    operands.push_back({graph_, id});
  }
  for (const SizeCondition& condition : conditions_) require(inner, condition);
  for (const NodeId id : reached) {
    if (!owns(id)) continue;
    copier.copy(id);
    const Node& node = graph_->nodes[id];
    for (const auto& [holds, breach] : size_conditions(*graph_, node)) {
      require(inner, {holds, text("{}: it needs {}", graph_->sources[node.source], breach)});
    }
  }
  for (const Value value : outputs) output({&inner, copier.at(value.id)});
  for (const Value value : next_carried)
    inner.updates.push_back({static_cast<int>(inner.updates.size()), copier.at(value.id)});
  for (const NodeId id : checks_) inner.checks.push_back(copier.at(id));
  return inner;
}

std::vector<Value> branch(Value predicate, const Arm& if_true, const Arm& if_false) {
  if (if_true.results.size() != if_false.results.size()) {
    fail(ErrorKind::Invalid, "the branches give {} and {} results", if_true.results.size(),
         if_false.results.size());
  }
  Arm first{if_true.region};
  Arm second{if_false.region};
  std::vector<Value> results = if_true.results;
  std::vector<std::size_t> chosen;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Value a = if_true.results[i];
    const Value b = if_false.results[i];
    if (a == b && a.id < std::min(first.region.first_node(), second.region.first_node())) continue;
    if (a.dtype() != b.dtype() || a.rank() != b.rank()) {
      fail(ErrorKind::Invalid, "the branches give {} and {}", to_string(a.node().type),
           to_string(b.node().type));
    }
    Shape shape;
    for (int axis = 0; axis < a.rank(); ++axis)
      shape.push_back(choose_size(predicate, if_true, a.size(axis), if_false, b.size(axis)));
    // What these need holds only inside their arms, so they must not count as the caller's nodes.
    const int source = std::exchange(predicate.graph->current_source, 0);
    first.results.push_back(spelled(a, shape));
    second.results.push_back(spelled(b, shape));
    predicate.graph->current_source = source;
    chosen.push_back(i);
  }
  const std::vector<Value> values = add_branch(predicate, first, second);
  for (std::size_t i = 0; i < chosen.size(); ++i) results[chosen[i]] = values[i];
  return results;
}

std::vector<Value> branch(Value predicate, const ArmBody& if_true, const ArmBody& if_false) {
  const auto record = [&](const ArmBody& body) {
    Arm arm{Region(*predicate.graph)};
    arm.results = body();
    arm.region.close();
    return arm;
  };
  const Arm first = record(if_true);
  return branch(predicate, first, record(if_false));
}

std::vector<Value> repeat(Graph& graph, const Size& count, std::span<const Value> initial,
                          const LoopBody& body) {
  return add_loop(graph, count, initial, body, false);
}

std::vector<Value> repeat_while(std::span<const Value> initial, const LoopBody& body) {
  return add_loop(*initial[0].graph, Range{}.high, initial, body, true);
}

std::vector<Value> inline_graph(Graph& graph, const Graph& inner, std::span<const Value> operands) {
  NodeCopier copier(inner, graph);
  for (const NodeId id : reach(inner, inner.roots(), [](NodeId) { return true; })) {
    const auto* const input = std::get_if<InputAttributes>(&inner.nodes[id].attributes);
    input != nullptr ? copier.stand_for(id, operands[input->position].id) : copier.copy(id);
  }
  for (const NodeId id : inner.checks) graph.checks.push_back(copier.at(id));
  std::ranges::copy(inner.conditions, std::back_inserter(graph.conditions));
  std::vector<Value> results;
  for (const Update& update : inner.updates) results.push_back({&graph, copier.at(update.node)});
  for (const Output& output : inner.outputs) results.push_back({&graph, copier.at(output.node)});
  return results;
}

}  // namespace firesteel
