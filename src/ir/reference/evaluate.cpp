#include "ir/reference/evaluate.h"

#include <algorithm>
#include <array>

#include "ir/reference/evaluate_step.h"
#include "support/text.h"

namespace firesteel {
namespace {

// Primitives that only move bits do so untouched, which keeps the payload of a NaN.
void elementwise(const reference::Step& step, Array& result) {
  const std::int64_t count = result.count();
  for (const Array* operand : step.operands) {
    if (operand->shape != result.shape) {
      fail(ErrorKind::Invalid, "the operands of {} differ in shape", facts(step.primitive).name);
    }
  }
  if (step.primitive == Primitive::Select) {
    for (std::int64_t i = 0; i < count; ++i) {
      result.copy(i, step.operand(as_double(step.operand(0).get(i)) != 0 ? 1 : 2), i);
    }
  } else if (step.primitive == Primitive::Bitcast || is_gradient_mark(step.primitive)) {
    result.bytes = step.operand(0).bytes;
  } else if (step.primitive == Primitive::Check) {
    for (const Number holds : step.operand(1).numbers()) {
      if (as_double(holds) == 0) throw Error(step.attributes->fault, step.attributes->message);
    }
    result.bytes = step.operand(0).bytes;
  } else {
    std::array<Number, 3> storage;
    const std::span<Number> numbers(storage.data(), step.operands.size());
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = step.operand(k).get(i);
      result.set(
          i, evaluate_elementwise(step.primitive, numbers, step.operand(0).dtype, result.dtype));
    }
  }
}

void compute(const reference::Step& step, Array& result) {
  if (step.attributes->packing != Packing::None) {
    reference::packed_product(step, result);
    return;
  }
  const std::int64_t count = result.count();
  switch (step.primitive) {
    case Primitive::Input: fail(ErrorKind::Invalid, "an input has no value of its own");
    case Primitive::Constant:
      for (std::int64_t i = 0; i < count; ++i) result.set(i, step.attributes->number);
      break;
    case Primitive::Literal: result.bytes = *step.attributes->data; break;
    case Primitive::Iota:
      for (std::int64_t i = 0; i < count; ++i) result.set(i, i);
      break;
    case Primitive::SizeValue:
      for (std::int64_t i = 0; i < count; ++i) result.set(i, step.starts.at(0));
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
    case Primitive::Scan: reference::scan(step, result); break;
    case Primitive::ArgSort: reference::argsort(step, result); break;
    case Primitive::MatMul: reference::matmul(step, result); break;
    case Primitive::Convolution: reference::convolution(step, result); break;
    case Primitive::Attention: reference::attention(step, result); break;
    case Primitive::AttentionGradient: reference::attention_gradient(step, result); break;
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
  const Attributes& attributes = node.attributes;
  Array result = Array::zeros(node.type.dtype, evaluate(node.type.shape, parameters));
  compute({node.primitive, &attributes, operands, evaluate(attributes.starts, parameters),
           evaluate(attributes.steps, parameters), evaluate(attributes.dilations, parameters)},
          result);
  return result;
}

Evaluation evaluate(const Graph& graph, std::span<const Array> inputs,
                    std::span<const std::int64_t> parameters) {
  if (inputs.size() != graph.inputs.size() || std::ssize(parameters) < graph.parameter_count) {
    fail(ErrorKind::Invalid, "the graph takes {} inputs and {} parameters, but got {} and {}",
         graph.inputs.size(), graph.parameter_count, inputs.size(), parameters.size());
  }
  std::vector<Array> values(graph.nodes.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = graph.nodes[graph.inputs[i].node].type;
    if (inputs[i].dtype != type.dtype || inputs[i].shape != evaluate(type.shape, parameters)) {
      fail(ErrorKind::Invalid, "input {} must be {}, but is {}", i, to_string(type),
           to_string(Type{inputs[i].dtype, {inputs[i].shape.begin(), inputs[i].shape.end()}}));
    }
    values[graph.inputs[i].node] = inputs[i];
  }
  const std::vector<NodeId> last = last_uses(graph);
  for (NodeId id = 0; id < std::ssize(values); ++id) {
    const Node& node = graph.nodes[id];
    if (last[id] < 0 || node.primitive == Primitive::Input) continue;
    std::vector<const Array*> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(&values[operand]);
    values[id] = evaluate(node, operands, parameters);
    for (const NodeId operand : node.operands) {
      if (last[operand] == id) values[operand] = {};
    }
  }
  Evaluation results;
  for (const Output& output : graph.outputs) results.outputs.push_back(values[output.node]);
  for (const Update& update : graph.updates) results.updates.push_back(values[update.node]);
  return results;
}

}  // namespace firesteel
