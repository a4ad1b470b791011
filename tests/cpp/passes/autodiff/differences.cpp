#include "passes/autodiff/differences.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/backend.h"
#include "compiler/backends.h"
#include "harness/random.h"
#include "ir/graph/verify.h"
#include "ir/reference/evaluate.h"

namespace firesteel::autodiff {
namespace {

using harness::Call;
using harness::Example;

Array random_floats(DType dtype, const Integers& shape, harness::Random& random) {
  Array array = Array::zeros(dtype, shape);
  for (std::int64_t i = 0; i < array.count(); ++i) array.set(i, random.real(-1, 1));
  return array;
}

double dot(const Array& a, const Array& b) {
  double total = 0;
  for (std::int64_t i = 0; i < a.count(); ++i) total += as_double(a.get(i)) * as_double(b.get(i));
  return total;
}

std::vector<Array> last_of(const std::vector<Array>& arrays, std::size_t count) {
  return {arrays.end() - static_cast<std::ptrdiff_t>(count), arrays.end()};
}

void expect_close(const std::vector<Array>& got, const std::vector<Array>& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t k = 0; k < got.size(); ++k) {
    ASSERT_EQ(got[k].shape, expected[k].shape);
    for (std::int64_t i = 0; i < got[k].count(); ++i) {
      const double wanted = as_double(expected[k].get(i));
      if (!std::isfinite(wanted)) continue;
      ASSERT_NEAR(as_double(got[k].get(i)), wanted, 1e-7 * (1 + std::abs(wanted)))
          << "result " << k;
    }
  }
}

}  // namespace

Wanted all_floats(const Graph& graph) {
  const auto floats_among = [&](const auto& ends) {
    std::vector<int> positions;
    for (int i = 0; i < std::ssize(ends); ++i) {
      if (is_float(graph.nodes[ends[i].node].type.dtype)) positions.push_back(i);
    }
    return positions;
  };
  return {floats_among(graph.inputs), floats_among(graph.outputs)};
}

Derivative derivative_of(const Example& example) {
  Gradients gradients = gradient_graph(example.graph, all_floats(example.graph));
  verify(gradients.graph);
  Example result(0, example.seed + 1);
  harness::Random random(result.seed);
  for (const Call& call : example.calls) {
    Call& own = result.calls.emplace_back(Call{call.parameters});
    for (const int position : gradients.reads) own.inputs.push_back(call.inputs[position]);
    for (const Input& upstream :
         std::span(gradients.graph.inputs).subspan(gradients.reads.size())) {
      const Type& type = gradients.graph.nodes[upstream.node].type;
      own.inputs.push_back(
          random_floats(type.dtype, evaluate(type.shape, call.parameters), random));
    }
  }
  result.graph = std::move(gradients.graph);
  return {std::move(result), gradients.inputs};
}

bool check_against_differences(const Example& example) {
  constexpr double kStep = 1e-6;
  const Wanted wanted = all_floats(example.graph);
  const Derivative derivative = derivative_of(example);
  harness::Random random(~example.seed);
  bool decided = true;
  for (std::size_t c = 0; c < example.calls.size(); ++c) {
    const Call& call = example.calls[c];
    const std::vector<Array>& backward_inputs = derivative.example.calls[c].inputs;
    const std::vector<Array> upstreams = last_of(backward_inputs, wanted.outputs.size());
    const std::vector<Array> gradients =
        evaluate(derivative.example.graph, backward_inputs, call.parameters).outputs;
    const auto loss = [&](const std::vector<Array>& inputs) {
      const std::vector<Array> outputs = evaluate(example.graph, inputs, call.parameters).outputs;
      double total = 0;
      for (std::size_t k = 0; k < upstreams.size(); ++k)
        total += dot(outputs[wanted.outputs[k]], upstreams[k]);
      return total;
    };
    const double here = loss(call.inputs);
    for (const int position : wanted.inputs) {
      const Array& x = call.inputs[position];
      const Array direction = random_floats(x.dtype, x.shape, random);
      const auto slope_towards = [&](double step) {
        std::vector<Array> moved = call.inputs;
        for (std::int64_t i = 0; i < x.count(); ++i) {
          moved[position].set(i, as_double(x.get(i)) + (step * as_double(direction.get(i))));
        }
        return (loss(moved) - here) / step;
      };
      const double ahead = slope_towards(kStep);
      const double behind = slope_towards(-kStep);
      const auto found = std::ranges::find(derivative.inputs, position);
      const double slope = found == derivative.inputs.end()
                               ? 0
                               : dot(gradients[found - derivative.inputs.begin()], direction);
      const double tolerance = (1e-6 * (1 + std::abs(ahead))) + (1e-8 * std::abs(here));
      if (!std::isfinite(slope) || !(std::abs(ahead - behind) < 1000 * tolerance)) {
        decided = false;
        continue;
      }
      EXPECT_NEAR(slope, (ahead + behind) / 2, tolerance + std::abs(ahead - behind))
          << "input " << position << " in call " << c;
    }
  }
  return decided;
}

std::vector<Array> run_passes(const Passes& passes, const Call& call,
                              const std::vector<Array>& upstreams) {
  const std::vector<Array> outputs = evaluate(passes.forward, call.inputs, call.parameters).outputs;
  std::vector<Array> inputs;
  for (const int position : passes.backward.reads) inputs.push_back(call.inputs[position]);
  for (const int position : passes.kept_outputs) inputs.push_back(outputs[position]);
  inputs.insert(inputs.end(), outputs.end() - passes.saved_count, outputs.end());
  inputs.insert(inputs.end(), upstreams.begin(), upstreams.end());
  return evaluate(passes.backward.graph, inputs, call.parameters).outputs;
}

void expect_passes_agree(const Example& example) {
  const Wanted wanted = all_floats(example.graph);
  const Passes passes = differentiate(example.graph, wanted, host_backend()->cost_model());
  verify(passes.forward);
  verify(passes.backward.graph);
  for (const Update& update : example.graph.updates) {
    EXPECT_EQ(std::ranges::count(passes.backward.reads, update.input), 0);
  }
  const Derivative derivative = derivative_of(example);
  ASSERT_EQ(passes.backward.inputs, derivative.inputs);
  for (std::size_t c = 0; c < example.calls.size(); ++c) {
    const Call& call = example.calls[c];
    const Evaluation plain = evaluate(example.graph, call.inputs, call.parameters);
    Evaluation forward = evaluate(passes.forward, call.inputs, call.parameters);
    forward.outputs.resize(plain.outputs.size());
    expect_close(forward.outputs, plain.outputs);
    expect_close(forward.updates, plain.updates);
    const std::vector<Array>& inputs = derivative.example.calls[c].inputs;
    expect_close(run_passes(passes, call, last_of(inputs, wanted.outputs.size())),
                 evaluate(derivative.example.graph, inputs, call.parameters).outputs);
  }
}

}  // namespace firesteel::autodiff
