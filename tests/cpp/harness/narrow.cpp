#include "harness/narrow.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/backend.h"
#include "compiler/backends.h"
#include "compiler/optimize.h"
#include "harness/random.h"
#include "passes/rewrite/quantize.h"
#include "runtime/c_api/cpu.h"
#include "support/text.h"

namespace firesteel::harness {

Machine machine_for(const cpu::DotInstruction& dot, bool is_real) {
  Machine machine = *std::ranges::find_if(machines(), [&](const Machine& candidate) {
    return candidate.target.vector_bytes >= dot.vector_bytes;
  });
  machine.name = text("{} {} of {}", is_real ? "real" : "emulated", dot.name, dot.feature);
  std::string features = text("+{}", dot.feature);
  for (const cpu::DotInstruction& other : cpu::dot_instructions()) {
    if (other.name == dot.for_few_rows && other.vector_bytes == dot.vector_bytes) {
      features += text(",+{}", other.feature);
    }
  }
  machine.target.features = is_real ? features : "";
  if (!is_real) machine.target.emulated_features = features;
  return machine;
}

bool can_run(const cpu::DotInstruction& dot) {
  return host_target().has_feature(dot.feature) &&
         (dot.form != cpu::DotInstruction::Form::MatrixUnit || runtime::may_use_amx());
}

std::vector<Machine> machines_for(DType right) {
  std::vector<Machine> all;
  std::set<std::string_view> features;
  for (const cpu::DotInstruction& dot : cpu::dot_instructions()) {
    if (dot.right == right && features.insert(dot.feature).second) {
      all.push_back(machine_for(dot, can_run(dot)));
    }
  }
  all.push_back(with_tiny_caches(all[all.size() / 2]));
  return all;
}

std::vector<std::string_view> instructions_in(const Graph& graph) {
  std::vector<std::string_view> names;
  for (const Node& node : graph.nodes) {
    const ProductFormat format = format_in(node.attributes);
    if (format.is_narrow()) names.push_back(format.instruction);
  }
  return names;
}

std::vector<Outcome> outcomes_of(const Example& example, const Graph& reference, double share) {
  std::vector<Outcome> outcomes;
  for (const Call& call : example.calls) {
    const Array result = evaluate(reference, call.inputs, call.parameters).outputs.at(0);
    double largest = 0;
    for (const Number x : result.numbers()) {
      if (std::isfinite(as_double(x))) largest = std::max(largest, std::abs(as_double(x)));
    }
    Outcome& outcome = outcomes.emplace_back();
    outcome.nodes.resize(example.graph.nodes.size());
    outcome.nodes[example.graph.outputs[0].node] = {
        result, Array::of(DType::Float64, result.shape,
                          std::vector<Number>(result.count(), largest * share))};
  }
  return outcomes;
}

void expect_narrow_product(const Example& example, const Graph& reference, double share,
                           const Machine& machine) {
  SCOPED_TRACE(machine.name);
  EXPECT_EQ(
      instructions_in(optimize(example.graph, backend_for(machine.target)->cost_model())).size(),
      1);
  Tally tally;
  const std::vector<Outcome> outcomes = outcomes_of(example, reference, share);
  compiled_for(machine)(example, outcomes, tally);
  // Other schedules differ most where the operands cross the caches' blocks.
  if (machine.target.level2_bytes < Target{}.level2_bytes) {
    for (const std::uint64_t seed : seeds(1)) {
      compiled_for(machine, random_walk(seed + example.graph.nodes.size()))(example, outcomes,
                                                                            tally);
    }
  }
  EXPECT_GT(tally.compared, 0);
  EXPECT_EQ(tally.open, 0);
}

void expect_exact(const Example& example, DType right) {
  for (const Machine& machine : machines_for(right)) {
    expect_narrow_product(example, example.graph, 1e-6, machine);
  }
}

void expect_quantized(Example example, const Machine& machine, double of_floats, double of_bytes,
                      int bits) {
  example.graph = rewrite::mark_for_quantization(example.graph, bits).graph;
  const Graph bytes = rewrite::quantize_marked(
      example.graph, cpu::choose_dot(Factors::ChosenBytes, machine.target).value(),
      cpu::choose_dot(Factors::Nibbles, machine.target).value());
  const std::vector<Outcome> floats = outcomes_of(example, example.graph, of_floats);
  for (std::size_t i = 0; i < floats.size(); ++i) {
    const Call& call = example.calls[i];
    Tally tally;
    judge(
        example.graph, floats[i], [&] { return evaluate(bytes, call.inputs, call.parameters); },
        tally);
  }
  expect_narrow_product(example, bytes, of_bytes, machine);
}

void expect_quantized(const Example& example, double of_floats, double of_bytes) {
  for (const Machine& machine : machines_for(DType::Int8)) {
    expect_quantized(example, machine, of_floats, of_bytes);
  }
}

Value dequantized(Example& example, DType dtype, const Shape& shape, const Shape& varying,
                  const InputOptions& options) {
  const auto bytes = [&](const Shape& own) {
    InputOptions whole_range = options;
    const double low = as_double(lowest(dtype));
    whole_range.fill = Fill{low, low + 255, false, {low, low + 255}};
    return cast(example.input({dtype, own}, whole_range), DType::Int32);
  };
  const Value integers = bytes(shape);
  const Value centred = cast(integers - bytes(varying), DType::Float32);
  return centred * example.floats(varying, options);
}

Value halves(Example& example, const Shape& shape, const InputOptions& options) {
  return cast(example.input({DType::BFloat16, shape}, options), DType::Float32);
}

}  // namespace firesteel::harness
