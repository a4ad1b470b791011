#include "frontends/pt2/nodes.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <utility>

#include "formats/json.h"
#include "frontends/aten/tensor.h"
#include "frontends/pt2/archive.h"
#include "frontends/pt2/numbers.h"
#include "support/text.h"

namespace firesteel::pt2 {

using io::Json;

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

// Regions whose operators say all that matters. Autocast shows in the dtypes of their results.
bool is_wrapper(std::string_view target) {
  return target == "higher_order.wrap_with_set_grad_enabled" ||
         target == "higher_order.wrap_with_autocast" || target == "higher_order.wrap" ||
         target == "higher_order.tag_activation_checkpoint" ||
         target == "higher_order.invoke_subgraph";
}

// Hints to PyTorch's own compiler, marks for its profiler, and questions about dtypes, whose
// answers export has written into the calls that follow.
bool has_no_effect(std::string_view target) {
  return target.starts_with("aten.sym_constrain_range") || target.starts_with("profiler.") ||
         target == "aten.promote_types.default" || target.starts_with("aten.result_type.") ||
         target.ends_with(".predispatch.lazy_load_decompositions");
}

bool is_in_place(std::string_view target) {
  return target.find(".__") == std::string_view::npos ? target.find("_.") != std::string_view::npos
                                                      : target.starts_with("aten.__i");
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

std::optional<DType> first_dtype(std::span<const Name> outputs, const Scope& scope) {
  const Json* const meta = outputs.empty() ? nullptr : scope.tensor_meta(outputs[0]);
  return meta != nullptr ? std::optional(read_dtype(meta->at("dtype"))) : std::nullopt;
}

// Applies `change` to each argument. Returns whether it has changed any.
bool change_arguments(aten::Call& call, const std::function<bool(aten::Argument&)>& change) {
  bool changed = false;
  for (aten::Argument& argument : call.arguments) changed |= change(argument);
  for (auto& [name, argument] : call.keywords) changed |= change(argument);
  return changed;
}

// Export's sizes cannot guide a call that has or gives sizes from data: it has no example of them.
bool depends_on_data(const aten::Call& call) {
  const auto is_from_data = [](const Size& size) { return is_found(size); };
  return has_found_sizes(call.arguments) ||
         std::ranges::any_of(call.keywords,
                             [](const auto& keyword) { return has_found_sizes(keyword.second); }) ||
         std::ranges::any_of(call.expected, [&](const std::optional<aten::Expected>& expected) {
           return expected && std::ranges::any_of(expected->type.shape, is_from_data);
         });
}

}  // namespace

void NodeRecorder::Node::set_target(const std::string& name) {
  constexpr std::string_view kPrefix = "torch.ops.";
  constexpr std::array kOwnLibraries = {"aten.", "prim.", "prims.", "higher_order."};
  const bool is_operator = name.starts_with(kPrefix);
  target = is_operator ? name.substr(kPrefix.size()) : name;
  is_custom = is_operator && std::ranges::none_of(kOwnLibraries, [&](std::string_view library) {
                return target.starts_with(library);
              });
}

NodeRecorder::Node NodeRecorder::read_node(const Json& json) {
  Node node{.inputs = io::as_array(json.at("inputs")),
            .outputs = names_in(json.at("outputs")),
            .source = source_of(json),
            .module = module_of(json)};
  node.set_target(io::as_string(json.at("target")));
  return node;
}

void NodeRecorder::record(const Json& graph, Scope& scope) {
  std::span<const Json> nodes = io::as_array(graph.at("nodes"));
  for (int open_vmaps = 0; !nodes.empty();) {
    if (const std::size_t length = open_vmaps == 0 ? length_of_vmap(nodes) : 0; length > 0) {
      record_vmap(nodes.first(length), scope);
      nodes = nodes.subspan(length);
      continue;
    }
    Node node = read_node(nodes.front());
    open_vmaps += int{node.target == kOpenVmap} - int{node.target == kCloseVmap};
    record_into(scope, std::move(node), [&](Node& own) { return record_node(own, scope); });
    nodes = nodes.subspan(1);
  }
}

// Defines the node's outputs as what `record` gives, or notes what is lacking.
void NodeRecorder::record_into(Scope& scope, Node node,
                               const std::function<Results(Node&)>& record) {
  Results results;
  try {
    Results given = record(node);
    if (given) given->resize(node.outputs.size());
    for (std::size_t i = 0; given && i < given->size(); ++i) {
      (*given)[i] = adopt((*given)[i], node.outputs[i], scope, node.source);
    }
    // torchvision tells export that two boxes or more are kept, and export asserts it. Eager does
    // not, and a photo may show one thing or none.
    if (given && node.target == "torchvision.nms.default" && given->size() == 1) {
      void_assertions_.push_back(is_at_most(2, std::get<aten::Tensor>(given->front()).shape()[0]));
    }
    has_skipped_ = has_skipped_ || !given;
    results = std::move(given);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    Lack& lack = lacks_[node.target];
    if (lack.count++ == 0) lack = {1, node.source, error.what()};
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    scope.define(node.outputs[i], results ? std::optional((*results)[i]) : std::nullopt);
  }
}

std::optional<aten::Argument> NodeRecorder::read(const Json& input, const Scope& scope) {
  std::optional<aten::Argument> value = scope.read(input.at("arg"));
  return value ? std::optional(found_.simplified(std::move(*value))) : std::nullopt;
}

NodeRecorder::Results NodeRecorder::read_all(std::span<const Json> inputs, const Scope& scope) {
  aten::List operands;
  for (const Json& input : inputs) {
    const std::optional<aten::Argument> value = read(input, scope);
    if (!value) return std::nullopt;
    const auto* const list = std::get_if<aten::List>(&*value);
    if (list == nullptr) operands.push_back(*value);
    if (list != nullptr) operands.insert(operands.end(), list->begin(), list->end());
  }
  return operands;
}

// Brings a value into line with what export says of its name, unless the recorder has done so.
aten::Argument NodeRecorder::adopt(aten::Argument value, const Name& name, const Scope& scope,
                                   std::string_view source) {
  const Json* const description = scope.description(name);
  if (description == nullptr) return value;
  if (name.kind == Name::Kind::Integer) return found_.adopt_number(value, *description, source);
  const auto* const tensor = std::get_if<aten::Tensor>(&value);
  if (tensor == nullptr || name.kind != Name::Kind::Tensor) return value;
  if (aten::layout_of(*tensor) && !has_found_sizes(value) &&
      symbols_.shape(description->at("sizes"))) {
    return value;
  }
  return found_.adopt_tensor(*tensor, *description, source);
}

NodeRecorder::Results NodeRecorder::record_node(Node& node, const Scope& scope) {
  const std::string& target = node.target;
  if (has_no_effect(target)) return aten::List{};
  if (is_number_operator(target)) return record_number(node, scope);
  if (aten::has_operator(target)) return record_operator(node, scope);
  if (node.is_custom) return record_custom(node, scope, /*is_functional=*/false);
  if (is_wrapper(target)) return record_wrapper(node, scope);
  if (target == "higher_order.cond") return record_cond(node, scope);
  if (target == "higher_order.while_loop") return record_while_loop(node, scope);
  if (target == "higher_order.scan") return record_scan(node, scope);
  if (target == "higher_order.map_impl") return record_map(node, scope);
  if (target == "higher_order.associative_scan") return record_associative_scan(node, scope);
  if (target == "higher_order.with_effects") return record_with_effects(node, scope);
  if (target == "higher_order.auto_functionalized_v2") return record_functionalized(node, scope);
  look_for_lacks(node);
  throw Error(ErrorKind::Unsupported, "");
}

// with_effects(token, operator, its arguments) gives a token and then the operator's results. The
// plan keeps effects in order by itself.
NodeRecorder::Results NodeRecorder::record_with_effects(Node& node, const Scope& scope) {
  if (node.inputs.size() < 2 || node.outputs.empty()) {
    fail(ErrorKind::Invalid, "the program is corrupt: an effect has no operator");
  }
  node.set_target(io::as_string(node.inputs[1].at("arg").at("as_operator")));
  Node call = node;
  call.inputs = node.inputs.subspan(2);
  call.outputs.erase(call.outputs.begin());
  Results results = aten::List{};
  if (aten::has_operator(call.target)) {
    results = record_operator(call, scope);
  } else if (!has_no_effect(call.target)) {
    if (!call.is_custom) throw Error(ErrorKind::Unsupported, "");
    results = record_custom(call, scope, /*is_functional=*/true);
  }
  if (results) results->insert(results->begin(), make_token(recorder_));
  return results;
}

NodeRecorder::Results NodeRecorder::record_operator(const Node& node, const Scope& scope) {
  const bool has_both = !node.source.empty() && !node.module.empty();
  const std::string source = text("{}{}{}", node.source, has_both ? " in " : "", node.module);
  aten::Call call{.name = node.target, .source = source};
  call.no_grad = no_grad_;
  for (const Json& input : node.inputs) {
    std::optional<aten::Argument> value = read(input, scope);
    if (!value) return std::nullopt;
    if (is_positional(input) && call.keywords.empty()) {
      call.arguments.push_back(std::move(*value));
    } else {
      call.keywords.emplace_back(io::as_string(input.at("name")), std::move(*value));
    }
  }
  if (record_assertion(call)) return aten::List{};
  for (const Name& output : node.outputs) {
    const Json* const meta = scope.tensor_meta(output);
    call.expected.push_back(meta != nullptr ? symbols_.describe(*meta) : std::nullopt);
  }
  // The file does not say what the default dtype was, but where that matters the result has it.
  if (const std::optional<DType> dtype = first_dtype(node.outputs, scope);
      dtype && is_float(part_type(*dtype))) {
    call.default_dtype = part_type(*dtype);
  }
  wrap_unsigned_scalars(call, node.inputs);
  if (trainable_ != nullptr) refuse_hidden_write(call);
  try {
    return call_as_exported(call, node, scope);
  } catch (const Error& error) {
    // The operator may need a size where it has a number from data.
    const auto make_sizes = [&](aten::Argument& item) { return found_.make_sizes(item, source); };
    if (error.kind() != ErrorKind::Unsupported || !change_arguments(call, make_sizes)) throw;
  }
  return call_as_exported(call, node, scope);
}

// An assertion on sizes is checked as soon as they are known. Returns whether it is one.
bool NodeRecorder::record_assertion(const aten::Call& call) {
  if (call.name != "aten._assert_scalar.default" || call.arguments.size() != 2) return false;
  const auto* const holds = std::get_if<Size>(&call.arguments.front());
  const auto* const message = std::get_if<std::string>(&call.arguments.back());
  if (holds == nullptr || message == nullptr) return false;
  if (std::ranges::count(void_assertions_, *holds) > 0) return true;
  if (may_not_run_ && !is_found(*holds)) return false;
  if (!is_found(*holds)) {
    symbols_.require(*holds, text("of an assertion ({})", *message));
    return true;
  }
  recorder_.require(*holds, text("of an assertion at {} ({})", call.source, *message));
  if (*holds == equality_.holds) found_.note_equal(equality_.left, equality_.right);
  return true;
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
aten::List NodeRecorder::call_as_exported(aten::Call call, const Node& node, const Scope& scope) {
  if (depends_on_data(call)) call.expected.clear();
  const std::optional<DType> dtype = first_dtype(node.outputs, scope);
  const auto cast_operands = [&] {
    return !is_in_place(call.name) && dtype && compute_type(*dtype) == DType::Float32 &&
           change_arguments(
               call, [&](aten::Argument& item) { return cast_floats(recorder_, item, *dtype); });
  };
  try {
    aten::List results = recorder_.call(call);
    const auto* const first = results.empty() ? nullptr : std::get_if<aten::Tensor>(results.data());
    if (first == nullptr || first->dtype() == dtype || !cast_operands()) return results;
  } catch (const Error&) {
    if (!cast_operands()) throw;
  }
  return recorder_.call(call);
}

NodeRecorder::Results NodeRecorder::record_number(const Node& node, const Scope& scope) {
  Results operands = read_all(node.inputs, scope);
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
    if (size) {
      note_calculation(node.target, *operands, *size);
      return aten::List{*size};
    }
  }
  return aten::List{
      calculate_when_run(recorder_, node.target, *operands, dtype_of_number(result.kind))};
}

void NodeRecorder::note_calculation(std::string_view target, const aten::List& operands,
                                    const Size& result) {
  if (operands.size() != 2) return;
  const auto* const left = std::get_if<Size>(&operands.front());
  const auto* const right = std::get_if<Size>(&operands.back());
  if (left == nullptr || right == nullptr) return;
  if (target == "_operator.eq") equality_ = {result, *left, *right};
  // Sizes give 0 where Python raises.
  if ((target == "_operator.floordiv" || target == "_operator.mod") && is_found(*right)) {
    recorder_.require(is_unequal(*right, 0), "of a division (the divisor is not 0)");
  }
}

aten::Tensor make_token(aten::Recorder& recorder) {
  return recorder.call_one("aten.zeros.default", {aten::List{Size(0)}, DType::Float32});
}

}  // namespace firesteel::pt2
