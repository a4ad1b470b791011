#include "ir/reference/evaluate.h"

#include <algorithm>
#include <array>

#include "ir/reference/evaluate_control.h"
#include "ir/reference/evaluate_step.h"
#include "support/text.h"

namespace firesteel {
namespace {

// Primitives that only move bits do so untouched, which keeps the payload of a NaN.
void elementwise(const reference::Step& step, Array& result) {
  const std::int64_t count = result.count();
  for (const Array* operand : step.operands) {
    if (operand->shape != result.shape) {
      fail(ErrorKind::Invalid, "the operands of {} differ in shape",
           facts(step.node.primitive).name);
    }
  }
  if (step.node.primitive == Primitive::Select) {
    for (std::int64_t i = 0; i < count; ++i) {
      result.copy(i, step.operand(as_double(step.operand(0).get(i)) != 0 ? 1 : 2), i);
    }
  } else if (step.node.primitive == Primitive::Bitcast ||
             step.node.primitive == Primitive::Materialize ||
             is_gradient_mark(step.node.primitive)) {
    result.bytes = step.operand(0).bytes;
  } else if (step.node.primitive == Primitive::Check) {
    const auto& [fault, message] = step.node.get<CheckAttributes>();
    for (const Number holds : step.operand(1).numbers()) {
      if (as_double(holds) == 0) throw Error(fault, message);
    }
    result.bytes = step.operand(0).bytes;
  } else {
    std::array<Number, 3> storage;
    const std::span<Number> numbers(storage.data(), step.operands.size());
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = step.operand(k).get(i);
      result.set(i, evaluate_elementwise(step.node.primitive, numbers, step.operand(0).dtype,
                                         result.dtype));
    }
  }
}

void compute(const reference::Step& step, Array& result) {
  if (format_in(step.node.attributes).group > 0) {
    reference::grouped_product(step, result);
    return;
  }
  const std::int64_t count = result.count();
  switch (step.node.primitive) {
    case Primitive::Input:
    case Primitive::Result:
    case Primitive::AttentionGradient:
      fail(ErrorKind::Invalid, "{} has no single value of its own",
           facts(step.node.primitive).name);
    case Primitive::Constant:
      for (std::int64_t i = 0; i < count; ++i)
        result.set(i, step.node.get<ConstantAttributes>().number);
      break;
    case Primitive::Literal: result.bytes = *step.node.get<LiteralAttributes>().data; break;
    case Primitive::Iota:
      for (std::int64_t i = 0; i < count; ++i) result.set(i, i);
      break;
    case Primitive::SizeValue:
      for (std::int64_t i = 0; i < count; ++i)
        result.set(i, evaluate(step.node.get<SizeValueAttributes>().size, step.parameters));
      break;
    case Primitive::Reshape:
    case Primitive::Permute:
    case Primitive::Broadcast:
    case Primitive::Slice:
    case Primitive::Window: reference::view(step, result); break;
    case Primitive::Insert: reference::insert(step, result); break;
    case Primitive::Concatenate: reference::concatenate(step, result); break;
    case Primitive::Gather: reference::gather(step, result); break;
    case Primitive::Scatter: reference::scatter(step, result); break;
    case Primitive::Reduce: reference::reduce(step, result); break;
    case Primitive::EstimatedSum: reference::estimated_sum(step, result); break;
    case Primitive::Scan: reference::scan(step, result); break;
    case Primitive::ArgSort: reference::argsort(step, result); break;
    case Primitive::MatMul: reference::matmul(step, result); break;
    case Primitive::Convolution: reference::convolution(step, result); break;
    case Primitive::Attention: reference::attention(step, result); break;
    case Primitive::Softmax:
    case Primitive::LogSoftmax: reference::softmax(step, result); break;
    case Primitive::Normalize: reference::normalize(step, result); break;
    default: elementwise(step, result);
  }
}

// For each node, the last node that reads it: past the end for a root, and -1 if no root needs it.
std::vector<NodeId> last_uses(const Graph& graph) {
  const auto end = static_cast<NodeId>(graph.nodes.size());
  std::vector<NodeId> last(end, -1);
  for (const NodeId root : graph.roots()) last[root] = end;
  for (NodeId id = end - 1; id >= 0; --id) {
    if (last[id] < 0) continue;
    for (const NodeId operand : graph.nodes[id].operands) {
      last[operand] = std::max(last[operand], id);
    }
  }
  return last;
}

}  // namespace

Array evaluate(const Node& node, std::span<const Array* const> operands,
               std::span<const std::int64_t> parameters) {
  Array result = Array::zeros(node.type.dtype, evaluate(node.type.shape, parameters));
  compute({node, operands, parameters}, result);
  return result;
}

std::vector<Array> evaluate_results(const Node& node, std::span<const Array* const> operands,
                                    std::span<const std::int64_t> parameters) {
  std::vector<Array> results;
  if (is_control(node.primitive)) return reference::control(node, operands, parameters);
  for (const Type& type : node.results) {
    results.push_back(Array::zeros(type.dtype, evaluate(type.shape, parameters)));
  }
  if (node.primitive == Primitive::Routine) {
    reference::routine({node, operands, parameters}, results);
  } else {
    reference::attention_gradient({node, operands, parameters}, results);
  }
  return results;
}

Evaluation evaluate(const Graph& graph, std::span<const Array> inputs,
                    std::span<const std::int64_t> parameters) {
  if (inputs.size() != graph.inputs.size() || std::ssize(parameters) < graph.parameter_count) {
    fail(ErrorKind::Invalid, "the graph takes {} inputs and {} parameters, but got {} and {}",
         graph.inputs.size(), graph.parameter_count, inputs.size(), parameters.size());
  }
  Integers sizes(parameters.begin(), parameters.end());
  if (graph.found_count > 0) {
    sizes.resize(graph.parameter_count + graph.found_count);
    return evaluate(number_found_sizes(graph), inputs, sizes);
  }
  reference::Conditions conditions(graph);
  conditions.check(sizes);
  std::vector<Array> values(graph.nodes.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = graph.nodes[graph.inputs[i].node].type;
    if (inputs[i].dtype != type.dtype || inputs[i].shape != evaluate(type.shape, sizes)) {
      fail(ErrorKind::Invalid, "input {} must be {}, but is {}", i, to_string(type),
           to_string(Type{inputs[i].dtype, {inputs[i].shape.begin(), inputs[i].shape.end()}}));
    }
    values[graph.inputs[i].node] = inputs[i];
  }
  std::vector<std::vector<Array>> several(graph.nodes.size());
  const std::vector<NodeId> last = last_uses(graph);
  for (NodeId id = 0; id < std::ssize(values); ++id) {
    const Node& node = graph.nodes[id];
    if (last[id] < 0 || node.primitive == Primitive::Input) continue;
    std::vector<const Array*> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(&values[operand]);
    if (node.has_several_results()) {
      several[id] = evaluate_results(node, operands, sizes);
    } else if (node.primitive == Primitive::FindSizes) {
      conditions.find(node, *operands[0], sizes);
    } else if (node.primitive == Primitive::Result) {
      values[id] = several[node.operands[0]][node.get<ResultAttributes>().position];
    } else {
      values[id] = evaluate(node, operands, sizes);
    }
    for (const NodeId operand : node.operands) {
      if (last[operand] != id) continue;
      values[operand] = {};
      several[operand].clear();
    }
  }
  Evaluation results;
  for (const Output& output : graph.outputs) results.outputs.push_back(values[output.node]);
  for (const Update& update : graph.updates) results.updates.push_back(values[update.node]);
  return results;
}

}  // namespace firesteel
