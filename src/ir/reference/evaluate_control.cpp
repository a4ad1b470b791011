#include "ir/reference/evaluate_control.h"

#include <algorithm>
#include <utility>

#include "ir/reference/evaluate.h"
#include "routines/routine.h"
#include "support/text.h"

namespace firesteel::reference {
namespace {

struct alignas(64) CacheLine {
  std::array<std::byte, 64> bytes;
};

std::vector<Array> copies_of(std::span<const Array* const> operands) {
  std::vector<Array> copies;
  for (const Array* operand : operands) copies.push_back(*operand);
  return copies;
}

bool is_true(const Array& flag) { return as_double(flag.get(0)) != 0; }

std::vector<Array> run_loop(const Node& node, std::vector<Array> inputs, Integers parameters) {
  const auto& [body, round, count, is_conditional] = node.get<LoopAttributes>();
  const std::size_t carried = body->updates.size();
  std::vector<Array> stacks;
  for (const Type& type : std::span(node.results).subspan(carried, body->outputs.size())) {
    stacks.push_back({type.dtype, evaluate(type.shape, parameters)});
  }
  for (std::int64_t i = 0;
       i < evaluate(count, parameters) && (!is_conditional || is_true(inputs[0])); ++i) {
    parameters[round.as_atom()->id] = i;
    Evaluation results = evaluate(*body, inputs, parameters);
    std::ranges::move(results.updates, inputs.begin());
    for (std::size_t k = 0; k < stacks.size(); ++k)
      std::ranges::copy(results.outputs[k].bytes, std::back_inserter(stacks[k].bytes));
  }
  inputs.resize(carried);
  std::ranges::move(stacks, std::back_inserter(inputs));
  return inputs;
}

}  // namespace

void routine(const Step& step, std::vector<Array>& results) {
  const auto& own = step.node.get<RoutineAttributes>();
  const RoutineFunction function = routines::find_routine(own.name);
  if (function == nullptr) fail(ErrorKind::Internal, "there is no routine '{}'", own.name);
  std::vector<void*> tensors;
  for (const Array* operand : step.operands)
    tensors.push_back(const_cast<std::byte*>(operand->bytes.data()));
  for (Array& result : results) tensors.push_back(result.bytes.data());
  const Integers arguments = evaluate(own.arguments, step.parameters);
  std::vector<CacheLine> scratch(
      (evaluate(own.scratch_bytes, step.parameters) / sizeof(CacheLine)) + 1);
  const RoutineCall call{tensors.data(), arguments.data(), 0, evaluate(own.tasks, step.parameters),
                         scratch[0].bytes.data()};
  const std::int32_t fault = call.task_limit > 0 ? function(&call) : 0;
  if (fault == kOutOfMemory) fail(ErrorKind::OutOfMemory, "{} is out of memory", own.name);
  if (fault != 0) throw Error(own.faults.at(fault - 1).fault, own.faults.at(fault - 1).message);
}

std::vector<Array> control(const Node& node, std::span<const Array* const> operands,
                           std::span<const std::int64_t> parameters) {
  if (node.primitive == Primitive::Loop)
    return run_loop(node, copies_of(operands), {parameters.begin(), parameters.end()});
  if (node.primitive != Primitive::Branch)
    fail(ErrorKind::Unsupported, "the evaluator cannot call out");
  const auto& [if_true, if_false] = node.get<BranchAttributes>();
  return is_true(*operands[0])
             ? evaluate(*if_true, copies_of(operands.subspan(1, if_true->inputs.size())),
                        parameters)
                   .outputs
             : evaluate(*if_false, copies_of(operands.last(if_false->inputs.size())), parameters)
                   .outputs;
}

Conditions::Conditions(const Graph& graph) : graph_(graph) {
  for (const NodeId id : graph.checks) {
    if (const auto* found = std::get_if<FindSizesAttributes>(&graph.nodes[id].attributes)) {
      for (const Size& size : found->sizes) unknown_.insert(size.as_atom()->id);
    }
  }
}

void Conditions::find(const Node& node, const Array& numbers, Integers& parameters) {
  std::int64_t position = 0;
  for (const Size& size : node.get<FindSizesAttributes>().sizes) {
    const Atom& atom = *size.as_atom();
    const auto number = std::get<std::int64_t>(numbers.get(position++));
    if (number < atom.range.low || number > atom.range.high)
      fail(ErrorKind::Runtime, "the size {} is out of range", number);
    parameters[atom.id] = number;
    unknown_.erase(atom.id);
  }
  check(parameters);
}

void Conditions::check(const Integers& parameters) const {
  for (const auto& [holds, breach] : graph_.conditions) {
    bool is_known = true;
    for_each_atom(holds, [&](const Atom& atom) {
      is_known = is_known && !(atom.is_symbol() && unknown_.contains(atom.id));
    });
    if (is_known && evaluate(holds, parameters) == 0) throw Error(ErrorKind::Runtime, breach);
  }
}

}  // namespace firesteel::reference
