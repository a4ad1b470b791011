// The nodes that hold graphs of their own: wrappers, which are inlined, and branches and loops.
#include <algorithm>
#include <utility>

#include "formats/json.h"
#include "frontends/pt2/nodes.h"
#include "frontends/pt2/numbers.h"
#include "support/text.h"

namespace firesteel::pt2 {

using io::Json;

namespace {

constexpr int kMostRegionDepth = 16;
// A loop's condition is recorded twice, and a branch once more for each size that it finds. These
// two keep a small file from standing for a vast plan.
constexpr int kMostConditionDepth = 4;
constexpr std::int64_t kMostGrowth = 64;

// Gives a variable another value for as long as it lives.
template <typename T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), old_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

[[noreturn]] void malformed(std::string_view target) {
  fail(ErrorKind::Invalid, "the program is corrupt: {} has the wrong operands", target);
}

// `inputs` must start with so many graphs and then lists. Newer releases may add settings.
void require_form(std::string_view target, std::span<const Json> inputs, std::size_t graphs,
                  std::size_t lists) {
  if (inputs.size() < graphs + lists || !std::ranges::all_of(inputs.first(graphs), graph_in)) {
    malformed(target);
  }
  if (inputs.size() > graphs + lists) {
    fail(ErrorKind::Unsupported, "a loop with the setting '{}' is not supported",
         io::as_string(inputs[graphs + lists].at("name")));
  }
}

aten::List joined(aten::List first, const aten::List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Size length_of(const aten::Argument& sequence, std::string_view target) {
  const auto* const tensor = std::get_if<aten::Tensor>(&sequence);
  if (tensor == nullptr || tensor->rank() == 0) malformed(target);
  return tensor->shape()[0];
}

aten::Tensor item_of(aten::Recorder& recorder, const aten::Tensor& sequence, const Size& position) {
  if (sequence.shape()[0] != 0) {
    return recorder.call_one("aten.select.int", {sequence, Size(0), position});
  }
  // No round runs, but the body must still give the types of its results.
  const aten::List shape(sequence.shape().begin() + 1, sequence.shape().end());
  return recorder.call_one("aten.new_zeros.default", {sequence, shape});
}

void spend_on_regions(const Graph& graph, std::int64_t& budget) {
  for (const Node& node : graph.nodes) {
    for (const Subgraph& inner : subgraphs_in(node.attributes)) {
      budget -= std::ssize(inner->nodes) + 1;
      if (budget < 0) {
        fail(ErrorKind::Invalid,
             "its branches and loops would grow past the limit of {} times their size. Nest fewer "
             "branches whose results have sizes from data",
             kMostGrowth);
      }
      spend_on_regions(*inner, budget);
    }
  }
}

}  // namespace

// Settings come before the region, and its operands after it.
NodeRecorder::Results NodeRecorder::record_wrapper(const Node& node, const Scope& scope) {
  const auto region = std::ranges::find_if(node.inputs, graph_in);
  if (region == node.inputs.end()) {
    fail(ErrorKind::Invalid, "the program is corrupt: {} has no graph", node.target);
  }
  Results operands = read_all({region + 1, node.inputs.end()}, scope);
  if (operands && !operands->empty() && node.target.ends_with("invoke_subgraph")) {
    operands->erase(operands->begin());  // Its identifier.
  }
  const bool sets_mode = trainable_ != nullptr && node.target.ends_with("set_grad_enabled");
  const Override mode(no_grad_,
                      sets_mode ? !node.inputs[0].at("arg").at("as_bool").get<bool>() : no_grad_);
  return record_region(*graph_in(*region), operands, node.source);
}

NodeRecorder::Results NodeRecorder::record_cond(const Node& node, const Scope& scope) {
  if (node.inputs.size() < 3 || graph_in(node.inputs[1]) == nullptr ||
      graph_in(node.inputs[2]) == nullptr) {
    fail(ErrorKind::Invalid, "the program is corrupt: cond lacks a branch");
  }
  const Json& if_true = *graph_in(node.inputs[1]);
  const Json& if_false = *graph_in(node.inputs[2]);
  const std::optional<aten::Argument> predicate = read(node.inputs[0], scope);
  const Results operands = read_all(node.inputs.subspan(3), scope);
  if (!predicate || !operands) return look_for_lacks(node);
  if (const auto* size = std::get_if<Size>(&*predicate); size != nullptr && size->is_constant()) {
    return record_region(size->constant() != 0 ? if_true : if_false, operands, node.source);
  }

  bool is_complete = true;
  const auto body = [&](const Json& graph) {
    return [&, branch = &graph] {
      Results results = record_body(*branch, *operands, node.source);
      is_complete = is_complete && results.has_value();
      return std::move(results).value_or(aten::List{});
    };
  };
  aten::List results = recorder_.cond({number_to_tensor(recorder_, *predicate, DType::Bool),
                                       body(if_true), body(if_false), node.source});
  return is_complete ? Results(std::move(results)) : std::nullopt;
}

// while_loop(condition, body, carried, others)
NodeRecorder::Results NodeRecorder::record_while_loop(const Node& node, const Scope& scope) {
  require_form(node.target, node.inputs, 2, 2);
  const Results initial = read_all(node.inputs.subspan(2, 1), scope);
  const Results others = read_all(node.inputs.subspan(3, 1), scope);
  if (!initial || !others) return look_for_lacks(node);

  bool is_complete = true;
  const auto record_part = [&](std::size_t part, const aten::List& carried, std::size_t count) {
    Results results =
        record_body(*graph_in(node.inputs[part]), joined(carried, *others), node.source);
    if (results && results->size() != count) malformed(node.target);
    is_complete = is_complete && results.has_value();
    return results;
  };
  bool condition_lacks = false;
  const aten::Loop::Condition goes_on = [&](const aten::List& carried) -> aten::Argument {
    const Override depth(condition_depth_, condition_depth_ + 1);
    if (condition_depth_ > kMostConditionDepth) {
      fail(ErrorKind::Invalid,
           "the conditions of its loops nest deeper than the limit of {} levels",
           kMostConditionDepth);
    }
    const Results truth = condition_lacks ? std::nullopt : record_part(0, carried, 1);
    condition_lacks = !truth;
    return truth ? truth->front() : false;
  };
  const auto body = [&](const Size& /*round*/, const aten::List& carried) {
    return record_part(1, carried, carried.size()).value_or(carried);
  };
  aten::List results = recorder_.loop({goes_on, *initial, body, node.source});
  return is_complete ? Results(std::move(results)) : std::nullopt;
}

// The node's first graph gets the carried values, an item of each sequence, and the others.
NodeRecorder::Results NodeRecorder::loop_over(const Node& node, const aten::List& initial,
                                              const aten::List& sequences,
                                              const aten::List& others) {
  if (sequences.empty()) malformed(node.target);
  const Size count = length_of(sequences[0], node.target);
  for (const aten::Argument& sequence : sequences) {
    recorder_.require(
        is_equal(length_of(sequence, node.target), count),
        text("of {} at {} (its sequences have one length)", node.target, node.source));
  }
  bool is_complete = true;
  const auto body = [&](const Size& round, const aten::List& carried) {
    aten::List operands = carried;
    for (const aten::Argument& sequence : sequences) {
      operands.emplace_back(item_of(recorder_, std::get<aten::Tensor>(sequence), round));
    }
    Results results = record_body(*graph_in(node.inputs[0]), joined(operands, others), node.source);
    is_complete = results.has_value();
    // An associative scan both carries and stacks its results.
    if (results && node.target.ends_with("associative_scan")) results = joined(*results, *results);
    return std::move(results).value_or(carried);
  };
  aten::List results = recorder_.loop({count, initial, body, node.source});
  return is_complete ? Results(std::move(results)) : std::nullopt;
}

// scan(body, carried, sequences, others)
NodeRecorder::Results NodeRecorder::record_scan(const Node& node, const Scope& scope) {
  require_form(node.target, node.inputs, 1, 3);
  const Results initial = read_all(node.inputs.subspan(1, 1), scope);
  const Results sequences = read_all(node.inputs.subspan(2, 1), scope);
  const Results others = read_all(node.inputs.subspan(3, 1), scope);
  if (!initial || !sequences || !others) return look_for_lacks(node);
  return loop_over(node, *initial, *sequences, *others);
}

// map_impl(body, sequences, others)
NodeRecorder::Results NodeRecorder::record_map(const Node& node, const Scope& scope) {
  require_form(node.target, node.inputs, 1, 2);
  const Results sequences = read_all(node.inputs.subspan(1, 1), scope);
  const Results others = read_all(node.inputs.subspan(2, 1), scope);
  if (!sequences || !others) return look_for_lacks(node);
  return loop_over(node, {}, *sequences, *others);
}

// associative_scan(combine, sequences, others), as a scan that starts from the first items.
NodeRecorder::Results NodeRecorder::record_associative_scan(const Node& node, const Scope& scope) {
  require_form(node.target, node.inputs, 1, 2);
  const Results sequences = read_all(node.inputs.subspan(1, 1), scope);
  const Results others = read_all(node.inputs.subspan(2, 1), scope);
  if (!sequences || !others) return look_for_lacks(node);
  aten::List firsts;
  aten::List rests;
  for (const aten::Argument& sequence : *sequences) {
    const Size length = length_of(sequence, node.target);
    firsts.emplace_back(recorder_.call_one("aten.select.int", {sequence, Size(0), Size(0)}));
    rests.emplace_back(
        recorder_.call_one("aten.narrow.default", {sequence, Size(0), Size(1), length - 1}));
  }
  const Results scanned = loop_over(node, firsts, rests, *others);
  if (!scanned) return std::nullopt;
  if (scanned->size() != 2 * firsts.size()) malformed(node.target);
  aten::List results;
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    const aten::List parts = {recorder_.call_one("aten.unsqueeze.default", {firsts[i], Size(0)}),
                              (*scanned)[firsts.size() + i]};
    results.emplace_back(recorder_.call_one("aten.cat.default", {parts, Size(0)}));
  }
  return results;
}

// Nested ones, such as those that make a mask element by element, would be far too slow as loops.
// run_decompositions() turns them into whole tensors.
std::size_t NodeRecorder::length_of_vmap(std::span<const Json> nodes) {
  const auto target_at = [&](std::size_t i) -> const std::string& {
    return io::as_string(nodes[i].at("target"));
  };
  if (target_at(0) != kOpenVmap) return 0;
  for (std::size_t i = 1; i < nodes.size() && target_at(i) != kOpenVmap; ++i) {
    if (target_at(i) == kCloseVmap) return i + 1;
  }
  return 0;
}

// The nodes are open(count, randomness), a body and close(). The body takes its items with
// _add_batch_dim(x, axis, level), and gives its results with _remove_batch_dim(y, level, count,
// axis).
void NodeRecorder::record_vmap(std::span<const Json> nodes, Scope& scope) {
  Node whole = read_node(nodes.front());
  whole.outputs.clear();
  std::vector<Node> body;
  for (const Json& json : nodes.subspan(1, nodes.size() - 2)) {
    const Node& node = body.emplace_back(read_node(json));
    if (!node.target.ends_with("._remove_batch_dim")) continue;
    if (node.outputs.size() != 1) malformed(node.target);
    whole.outputs.push_back(node.outputs[0]);
  }
  aten::List axes;
  const auto record_round = [&](const Size& round, const aten::List& /*carried*/) {
    const Override inside(may_not_run_, true);
    const FoundSizes::Level level(found_);
    aten::List stacked;
    for (const Node& node : body) {
      if (node.target.ends_with("._remove_batch_dim")) {
        const Results operands = read_all(node.inputs, scope);
        if (!operands) continue;
        if (operands->size() != 4) malformed(node.target);
        stacked.push_back(operands->front());
        axes.push_back(operands->back());
        continue;
      }
      record_into(scope, node, [&](Node& own) -> Results {
        if (!own.target.ends_with("._add_batch_dim")) return record_node(own, scope);
        const Results operands = read_all(own.inputs, scope);
        if (!operands) return std::nullopt;
        if (operands->size() != 3) malformed(own.target);
        const aten::Tensor sequence =
            recorder_.call_one("aten.movedim.int", {(*operands)[0], (*operands)[1], Size(0)});
        length_of(sequence, own.target);
        return aten::List{item_of(recorder_, sequence, round)};
      });
    }
    return stacked;
  };
  // What the body has computed means nothing outside, but export may use its sizes again.
  const auto forget_body = [&] {
    for (const Node& node : body) {
      for (const Name& name : node.outputs) {
        if (!scope.has_given_size(name)) scope.define(name, std::nullopt);
      }
    }
  };
  record_into(scope, whole, [&](Node& node) -> Results {
    forget_body();
    Results settings = read_all(node.inputs, scope);
    if (!settings) return std::nullopt;
    if (settings->size() != 2) malformed(node.target);
    found_.make_sizes(settings->front(), node.source);
    const auto* const count = std::get_if<Size>(&settings->front());
    const auto* const randomness = std::get_if<std::string>(&settings->back());
    if (count == nullptr || randomness == nullptr) malformed(node.target);
    if (*randomness == "same") fail(ErrorKind::Unsupported, "randomness='same' is not supported");
    aten::List results;
    try {
      results = recorder_.loop({*count, {}, record_round, node.source});
    } catch (const Error&) {
      forget_body();
      throw;
    }
    forget_body();
    if (results.size() != node.outputs.size()) return std::nullopt;
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = recorder_.call_one("aten.movedim.int", {results[i], Size(0), axes[i]});
    }
    return results;
  });
}

NodeRecorder::Results NodeRecorder::look_for_lacks(const Node& node) {
  const Override inside(may_not_run_, true);
  for (const Json& input : node.inputs) {
    if (const Json* region = graph_in(input)) record_region(*region, std::nullopt, node.source);
  }
  return std::nullopt;
}

NodeRecorder::Results NodeRecorder::record_body(const Json& graph, const aten::List& operands,
                                                std::string_view source) {
  const Override inside(may_not_run_, true);
  return record_region(graph, operands, source);
}

NodeRecorder::Results NodeRecorder::record_region(const Json& graph, const Results& operands,
                                                  std::string_view source) {
  const std::vector<Name> inputs = names_in(graph.at("inputs"));
  if (operands && operands->size() != inputs.size()) {
    fail(ErrorKind::Invalid, "the program is corrupt: a region takes {} values and is given {}",
         inputs.size(), operands->size());
  }
  const Override depth(depth_, depth_ + 1);
  if (depth_ > kMostRegionDepth) {
    fail(ErrorKind::Invalid, "its regions nest deeper than the limit of {} levels",
         kMostRegionDepth);
  }
  const FoundSizes::Level level(found_);
  Scope scope(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    scope.define(inputs[i], operands
                                ? std::optional(adopt((*operands)[i], inputs[i], scope, source))
                                : std::nullopt);
  }
  record(graph, scope);
  aten::List results;
  for (const Json& output : io::as_array(graph.at("outputs"))) {
    std::optional<aten::Argument> value = scope.read(output);
    if (!value) return std::nullopt;
    results.push_back(found_.simplified(std::move(*value)));
  }
  return operands ? Results(std::move(results)) : std::nullopt;
}

void limit_regions(const Graph& graph) {
  std::int64_t budget = kMostGrowth * std::ssize(graph.nodes);
  spend_on_regions(graph, budget);
}

}  // namespace firesteel::pt2
