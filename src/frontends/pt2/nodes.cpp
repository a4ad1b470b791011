#include "frontends/pt2/nodes.h"

#include <algorithm>
#include <span>
#include <utility>

#include "formats/json.h"
#include "frontends/aten/tensor.h"
#include "frontends/pt2/numbers.h"
#include "support/text.h"

namespace firesteel::pt2 {

using io::Json;

struct NodeRecorder::Node {
  std::string target;  // Such as "aten.add.Tensor" or "_operator.mul".
  std::span<const Json> inputs;
  std::vector<Name> outputs;
  std::string source;
  std::string_view module;
};

namespace {

// The last frame that is not PyTorch's own, from lines like: File "a/model.py", line 12, in forward
std::string source_of(const Json& node) {
  const Json* const trace = io::find_member(node.at("metadata"), "stack_trace");
  if (trace == nullptr) return "";
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  std::string source;
  std::string_view rest = io::as_string(*trace);
  for (std::size_t start = 0; (start = rest.find(kFile)) != std::string_view::npos;) {
    rest.remove_prefix(start + kFile.size());
    const std::size_t end = rest.find(kLine);
    if (end == std::string_view::npos) break;
    const std::string_view path = rest.substr(0, end);
    rest.remove_prefix(end + kLine.size());
    if (!source.empty() && path.find("/torch/") != std::string_view::npos) continue;
    source = text("{}:{}", path.substr(path.rfind('/') + 1),
                  rest.substr(0, rest.find_first_not_of("0123456789")));
  }
  return source;
}

// The path of the innermost module, from entries like "key,encoder.0,class" with ";" between them.
std::string_view module_of(const Json& node) {
  const Json* const stack = io::find_member(node.at("metadata"), "nn_module_stack");
  if (stack == nullptr || !stack->is_string()) return "";
  std::string_view entry = io::as_string(*stack);
  entry = entry.substr(0, entry.rfind(','));
  const std::size_t comma = entry.rfind(',');
  return comma == std::string_view::npos ? "" : entry.substr(comma + 1);
}

std::string target_of(const Json& node) {
  constexpr std::string_view kPrefix = "torch.ops.";
  const std::string& target = io::as_string(node.at("target"));
  return target.starts_with(kPrefix) ? target.substr(kPrefix.size()) : target;
}

const Json* graph_in(const Json& input) {
  const Json* const region = io::find_member(input.at("arg"), "as_graph");
  return region != nullptr ? &region->at("graph") : nullptr;
}

// Regions whose operators say all that matters. Autocast shows in the dtypes of their results.
bool is_wrapper(std::string_view target) {
  return target == "higher_order.wrap_with_set_grad_enabled" ||
         target == "higher_order.wrap_with_autocast" || target == "higher_order.wrap" ||
         target == "higher_order.tag_activation_checkpoint" ||
         target == "higher_order.invoke_subgraph";
}

// Hints to PyTorch's own compiler, and marks for its profiler.
bool has_no_effect(std::string_view target) {
  return target.starts_with("aten.sym_constrain_range") || target.starts_with("profiler.");
}

bool is_in_place(std::string_view target) {
  return target.find(".__") == std::string_view::npos ? target.find("_.") != std::string_view::npos
                                                      : target.starts_with("aten.__i");
}

// The values of `inputs`, with lists flattened.
std::optional<aten::List> read_operands(std::span<const Json> inputs, const Scope& scope) {
  aten::List operands;
  for (const Json& input : inputs) {
    const std::optional<aten::Argument> value = scope.read(input.at("arg"));
    if (!value) return std::nullopt;
    const auto* const list = std::get_if<aten::List>(&*value);
    if (list == nullptr) operands.push_back(*value);
    if (list != nullptr) operands.insert(operands.end(), list->begin(), list->end());
  }
  return operands;
}

// An integer from 2^63 on has been read as a float. Among integers alone it wraps, as in eager.
void wrap_unsigned_scalars(aten::Call& call, std::span<const Json> inputs) {
  const auto is_float_tensor = [](const aten::Argument& argument) {
    const auto* const tensor = std::get_if<aten::Tensor>(&argument);
    return tensor != nullptr && is_float(tensor->dtype());
  };
  if (call.default_dtype || std::ranges::any_of(call.arguments, is_float_tensor)) return;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const Json* const integer = io::find_member(inputs[i].at("arg"), "as_int");
    if (integer == nullptr || !is_past_int64(*integer)) continue;
    call.arguments[i] = Size(static_cast<std::int64_t>(integer->get<std::uint64_t>()));
  }
}

// Autocast leaves float64 alone. Returns whether anything changed.
bool cast_floats(aten::Recorder& recorder, aten::Argument& argument, DType dtype) {
  bool changed = false;
  if (auto* list = std::get_if<aten::List>(&argument)) {
    for (aten::Argument& item : *list) changed |= cast_floats(recorder, item, dtype);
  } else if (const auto* tensor = std::get_if<aten::Tensor>(&argument)) {
    changed = compute_type(tensor->dtype()) == DType::Float32 && tensor->dtype() != dtype;
    if (changed) argument = recorder.call_one("aten._to_copy.default", {*tensor, dtype});
  }
  return changed;
}

}  // namespace

void NodeRecorder::record(const Json& graph, Scope& scope) {
  for (const Json& json : io::as_array(graph.at("nodes"))) {
    const Node node{target_of(json), io::as_array(json.at("inputs")), names_in(json.at("outputs")),
                    source_of(json), module_of(json)};
    Results results;
    try {
      results = record_node(node, scope);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Unsupported) throw;
      Lack& lack = lacks_[node.target];
      if (lack.count++ == 0) lack = {1, node.source, error.what()};
    }
    if (results) results->resize(node.outputs.size());
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      scope.define(node.outputs[i], results ? std::optional((*results)[i]) : std::nullopt);
    }
  }
}

NodeRecorder::Results NodeRecorder::record_node(const Node& node, const Scope& scope) {
  if (has_no_effect(node.target)) return aten::List{};
  if (is_number_operator(node.target)) return record_number(node, scope);
  if (is_wrapper(node.target)) return record_wrapper(node, scope);
  if (node.target == "higher_order.cond") return record_cond(node, scope);
  if (aten::has_operator(node.target)) return record_operator(node, scope);
  for (const Json& input : node.inputs) {
    if (const Json* region = graph_in(input)) record_region(*region, std::nullopt);
  }
  throw Error(ErrorKind::Unsupported, "");
}

NodeRecorder::Results NodeRecorder::record_operator(const Node& node, const Scope& scope) {
  constexpr std::int64_t kPositional = 1;
  const bool has_both = !node.source.empty() && !node.module.empty();
  const std::string source = text("{}{}{}", node.source, has_both ? " in " : "", node.module);
  aten::Call call{.name = node.target, .source = source};
  call.no_grad = no_grad_;
  for (const Json& input : node.inputs) {
    std::optional<aten::Argument> value = scope.read(input.at("arg"));
    if (!value) return std::nullopt;
    const Json* const kind = io::find_member(input, "kind");
    if (kind != nullptr && io::as_integer(*kind) == kPositional && call.keywords.empty()) {
      call.arguments.push_back(std::move(*value));
    } else {
      call.keywords.emplace_back(io::as_string(input.at("name")), std::move(*value));
    }
  }
  // An assertion on sizes is checked before anything runs.
  if (node.target == "aten._assert_scalar.default" && call.arguments.size() == 2 && !in_branch_) {
    const auto* const holds = std::get_if<Size>(&call.arguments.front());
    const auto* const message = std::get_if<std::string>(&call.arguments.back());
    if (holds != nullptr && message != nullptr) {
      symbols_.require(*holds, text("of an assertion ({})", *message));
      return aten::List{};
    }
  }
  for (const Name& output : node.outputs) {
    const Json* const meta =
        output.kind == Name::Kind::Tensor ? scope.description(output) : nullptr;
    call.expected.push_back(meta != nullptr ? symbols_.describe(*meta) : std::nullopt);
  }
  // The file does not say what the default dtype was, but where that matters the result has it.
  if (!call.expected.empty() && call.expected[0] && is_float(call.expected[0]->type.dtype)) {
    call.default_dtype = call.expected[0]->type.dtype;
  }
  wrap_unsigned_scalars(call, node.inputs);
  if (trainable_ != nullptr) refuse_hidden_write(call);
  return call_with_autocast(std::move(call));
}

bool NodeRecorder::carries_gradient(Value value) {
  while (std::ssize(carries_gradient_) <= value.id) {
    const firesteel::Node& node = value.graph->nodes[carries_gradient_.size()];
    const bool inherits =
        node.primitive == Primitive::Input
            ? std::ranges::count(*trainable_, node.get<InputAttributes>().position) > 0
            : std::ranges::any_of(node.operands, [&](NodeId id) { return carries_gradient_[id]; });
    carries_gradient_.push_back(inherits && is_float(node.type.dtype) &&
                                node.primitive != Primitive::Detach);
  }
  return carries_gradient_[value.id];
}

// Autograd does not see such a write, and goes on with the history of what was overwritten.
void NodeRecorder::refuse_hidden_write(const aten::Call& call) {
  if (!is_in_place(call.name) || call.arguments.empty() || call.name == "aten.detach_.default")
    return;
  const auto* const target = std::get_if<aten::Tensor>(&call.arguments.front());
  if (target == nullptr) return;
  const Value whole = base_of(*target).value();
  const bool through_detach = std::ranges::any_of(target->state().views, [&](NodeId id) {
    return whole.graph->nodes[id].primitive == Primitive::Detach;
  });
  const bool writes_gradient = std::ranges::any_of(call.arguments, [&](const aten::Argument& item) {
    const auto* const tensor = std::get_if<aten::Tensor>(&item);
    return tensor != nullptr && carries_gradient(tensor->value());
  });
  if (((no_grad_ || through_detach) && carries_gradient(whole)) ||
      (through_detach && !no_grad_ && writes_gradient)) {
    fail(
        ErrorKind::Unsupported,
        "a write under no_grad or through detach() cannot be differentiated; compute a new tensor");
  }
}

// Export records no casts for autocast: an operator just has operands that do not fit its result.
aten::List NodeRecorder::call_with_autocast(aten::Call call) {
  try {
    return recorder_.call(call);
  } catch (const Error&) {
    if (is_in_place(call.name) || call.expected.empty() || !call.expected[0]) throw;
    const DType dtype = call.expected[0]->type.dtype;
    if (compute_type(dtype) != DType::Float32) throw;
    bool changed = false;
    for (aten::Argument& argument : call.arguments) {
      changed |= cast_floats(recorder_, argument, dtype);
    }
    for (auto& [name, argument] : call.keywords) changed |= cast_floats(recorder_, argument, dtype);
    if (!changed) throw;
  }
  return recorder_.call(call);
}

NodeRecorder::Results NodeRecorder::record_number(const Node& node, const Scope& scope) {
  Results operands = read_operands(node.inputs, scope);
  if (!operands || node.outputs.size() != 1) return operands;
  const Name& result = node.outputs[0];
  if (result.kind != Name::Kind::Real) {
    std::optional<Size> size = calculate_on_sizes(node.target, *operands);
    // A size that came by way of floats. A recorded truth value is of no use: export has simplified
    // it by the very assertion that it is there for.
    const Json* const recorded = scope.description(result);
    if (!size && recorded != nullptr && result.kind == Name::Kind::Integer) {
      size = symbols_.size(*recorded);
    }
    if (size) return aten::List{*size};
  }
  return aten::List{
      calculate_when_run(recorder_, node.target, *operands, dtype_of_number(result.kind))};
}

// Settings come before the region, and its operands after it.
NodeRecorder::Results NodeRecorder::record_wrapper(const Node& node, const Scope& scope) {
  const auto region = std::ranges::find_if(node.inputs, graph_in);
  if (region == node.inputs.end()) {
    fail(ErrorKind::Invalid, "the program is corrupt: {} has no graph", node.target);
  }
  Results operands = read_operands({region + 1, node.inputs.end()}, scope);
  if (operands && !operands->empty() && node.target.ends_with("invoke_subgraph")) {
    operands->erase(operands->begin());  // Its identifier.
  }
  const bool outer = no_grad_;
  if (trainable_ != nullptr && node.target.ends_with("set_grad_enabled")) {
    no_grad_ = !node.inputs[0].at("arg").at("as_bool").get<bool>();
  }
  Results results = record_region(*graph_in(*region), operands);
  no_grad_ = outer;
  return results;
}

NodeRecorder::Results NodeRecorder::record_cond(const Node& node, const Scope& scope) {
  if (node.inputs.size() < 3 || graph_in(node.inputs[1]) == nullptr ||
      graph_in(node.inputs[2]) == nullptr) {
    fail(ErrorKind::Invalid, "the program is corrupt: cond lacks a branch");
  }
  const Json& if_true = *graph_in(node.inputs[1]);
  const Json& if_false = *graph_in(node.inputs[2]);
  const std::optional<aten::Argument> predicate = scope.read(node.inputs[0].at("arg"));
  const Results operands = read_operands(node.inputs.subspan(3), scope);
  if (!predicate || !operands) {
    record_region(if_true, std::nullopt);
    return record_region(if_false, std::nullopt);
  }
  if (const auto* size = std::get_if<Size>(&*predicate); size != nullptr && size->is_constant()) {
    return record_region(size->constant() != 0 ? if_true : if_false, operands);
  }

  bool is_complete = true;
  const auto body = [&](const Json& graph) {
    return [&, branch = &graph] {
      const bool outer = std::exchange(in_branch_, true);
      Results results = record_region(*branch, operands);
      in_branch_ = outer;
      is_complete = is_complete && results.has_value();
      return std::move(results).value_or(aten::List{});
    };
  };
  aten::List results = recorder_.cond({number_to_tensor(recorder_, *predicate, DType::Bool),
                                       body(if_true), body(if_false), node.source});
  return is_complete ? Results(std::move(results)) : std::nullopt;
}

NodeRecorder::Results NodeRecorder::record_region(const Json& graph, const Results& operands) {
  const std::vector<Name> inputs = names_in(graph.at("inputs"));
  if (operands && operands->size() != inputs.size()) {
    fail(ErrorKind::Invalid, "the program is corrupt: a region takes {} values and is given {}",
         inputs.size(), operands->size());
  }
  if (++depth_ > kMostRegionDepth) {
    fail(ErrorKind::Invalid, "its regions nest deeper than the limit of {} levels",
         kMostRegionDepth);
  }
  Scope scope(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    scope.define(inputs[i], operands ? std::optional((*operands)[i]) : std::nullopt);
  }
  record(graph, scope);
  --depth_;
  aten::List results;
  for (const Json& output : io::as_array(graph.at("outputs"))) {
    std::optional<aten::Argument> value = scope.read(output);
    if (!value) return std::nullopt;
    results.push_back(std::move(*value));
  }
  return operands ? Results(std::move(results)) : std::nullopt;
}

}  // namespace firesteel::pt2
