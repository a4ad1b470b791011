// Graphs of real sizes, which are too large to emulate: their grids fill a device, and their PTX is
// known to the emulator. tests/python/cuda/test_ptxas.py assembles it.

#include <gtest/gtest.h>

#include <cstdlib>

#include "harness/gpu.h"
#include "ir/graph/ops.h"

namespace firesteel::harness {
namespace {

void expect_to_fill_the_device(const Graph& graph, std::size_t steps) {
  const char* const capability = std::getenv("FIRESTEEL_TEST_CAPABILITY");
  const cuda::Device device =
      cuda::typical_device(capability != nullptr ? std::atoi(capability) : 90);
  GpuRecord record;
  const CompiledGraph compiled = Gpu(device, {}, &record).compile(graph);
  const runtime::Plan& plan = compiled.main.plan();
  EXPECT_EQ(plan.steps.size(), steps) << record.schedules;
  const Integers formulas = plan.formulas.evaluate(Integers(graph.parameter_count, 1000));
  for (const runtime::DeviceStep& step : plan.device_steps) {
    EXPECT_GE(formulas[step.grids[0].blocks], device.multiprocessors / 2) << step.grids[0].symbol;
    for (const runtime::DeviceStep::Grid& grid : step.grids)
      EXPECT_LE(grid.shared_bytes, device.shared_bytes);
  }
}

Value widened(Graph& graph, DType dtype, const Shape& shape) {
  return cast(input(graph, {dtype, shape}), compute_type(dtype));
}

TEST(RealSizes, RowsAreOneKernelEach) {
  Graph graph;
  const auto x = [&](const Shape& shape) { return widened(graph, DType::BFloat16, shape); };
  const Value residual = x({4096, 768}) + x({4096, 768});
  output(cast(normalize(residual, {1}, 1e-5) * x({768}) + x({768}), DType::BFloat16));
  output(cast(softmax(x({4096, 4096}), 1), DType::BFloat16));
  output(log_softmax(x({512, 50257}), 1));
  expect_to_fill_the_device(graph, 3);
}

TEST(RealSizes, ProductsKeepTheirEpilogues) {
  for (const DType dtype : {DType::BFloat16, DType::Float32}) {
    Graph graph;
    const auto x = [&](const Shape& shape) { return widened(graph, dtype, shape); };
    for (const std::int64_t rows : {1, 128, 4096}) {
      const Value left = x({rows, 768});
      const Value sums = matmul(left, transpose(x({3072, 768}), 0, 1)) + x({3072});
      output(cast(sums * (erf(sums * 0.7) + 1), dtype));
    }
    const Value image = permute(x({32, 28, 28, 128}), {0, 3, 1, 2});
    const Value sums = convolution(image, permute(x({128, 3, 3, 128}), {0, 3, 1, 2}),
                                   {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
    output(cast(maximum(permute(sums, {0, 2, 3, 1}) + x({32, 28, 28, 128}), 0), dtype));
    expect_to_fill_the_device(graph, 4);
  }
}

TEST(LargeProduct, KeepsOnlyTheEpilogueThatALibraryHas) {
  for (const std::int64_t rows : {64, 4096}) {
    Graph graph;
    const auto x = [&](const Shape& shape) { return widened(graph, DType::BFloat16, shape); };
    const Value left = x({rows, 768});
    const Value linear = cast(matmul(left, x({768, 3072})) + x({3072}), DType::BFloat16);
    output(cast(tanh(cast(linear, DType::Float32)), DType::BFloat16));
    const runtime::Plan plan = Gpu({.has_libraries = true}, {}, nullptr).compile(graph).main.plan();
    EXPECT_EQ(plan.steps.size(), rows == 64 ? 1 : 2);
    EXPECT_EQ(plan.formulas.evaluate({})[plan.arena_bytes], rows == 64 ? 0 : rows * 3072 * 2);
  }
}

TEST(RealSizes, AttentionAndItsGradientAreOneStepEach) {
  struct Case {
    DType dtype;
    std::int64_t depth;
    bool has_bias;
  };
  for (const auto& [dtype, depth, has_bias] :
       {Case{DType::BFloat16, 64, true}, Case{DType::BFloat16, 64, false},
        Case{DType::Float16, 128, false}, Case{DType::Float32, 64, false}}) {
    Graph graph;
    const auto heads = [&] { return transpose(widened(graph, dtype, {8, 1000, 12, depth}), 1, 2); };
    const auto attend = [&] {
      const std::optional<Value> bias =
          has_bias ? std::optional(widened(graph, dtype, {8, 1, 1000, 1000})) : std::nullopt;
      return attention(heads(), heads(), heads(), bias, 0.125, !has_bias);
    };
    std::vector<Value> results = attention_gradients(
        attend(), has_bias ? heads() : input(graph, {DType::Float32, {8, 12, 1000, depth}}));
    results.push_back(attend());
    for (const Value result : results) output(transpose(cast(result, dtype), 1, 2));
    expect_to_fill_the_device(graph, 2);
  }
}

}  // namespace
}  // namespace firesteel::harness
