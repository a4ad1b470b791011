// The passes between a graph and its kernels, each on its own, and who makes their choices.
#include <gmock/gmock.h>

#include "backends/cpu/cost_model.h"
#include "compiler/backends.h"
#include "compiler/make_kernels.h"
#include "ir/graph/ops.h"
#include "ir/loop/lineage.h"
#include "ir/loop/print.h"
#include "passes/layout/choose_layouts.h"
#include "passes/lower/lower.h"
#include "support/text.h"

namespace firesteel::loop {
namespace {

class Passes : public testing::Test {
 protected:
  Value floats(Shape shape, std::optional<Shape> strides = {}) {
    return input(graph, {DType::Float32, std::move(shape)}, std::move(strides));
  }
  static std::string names(const Program& program) {
    return join(program.kernels, [](const Kernel& kernel) { return name_of(kernel); });
  }

  Graph graph;
  const cpu::CostModel costs{host_target()};
};

TEST_F(Passes, LayoutListsTheWritesAndLoweringMakesAKernelOfEach) {
  const Value x = floats({8, 24});
  output(tanh(matmul(x, floats({24, 32}))));
  const LayoutPlan plan = choose_layouts(graph, costs);
  EXPECT_EQ(to_string(plan),
            "bind %0 to input0[24, 1]\n"
            "bind %1 to input1[32, 1]\n"
            "compute %2 into temporary2[32, 1] from input0[24, 1], _\n"
            "bind %2 to temporary2[32, 1]\n"
            "copy %3 to output0[32, 1]\n");
  EXPECT_EQ(names(lower(graph, plan, costs)), "product_8x32x24, map_8x32");
  EXPECT_EQ(names(make_kernels(graph, costs)), "product_8x32x24");
}

TEST_F(Passes, TheBackEndDecidesWhatIsCopiedAndMerged) {
  struct Contrary : cpu::CostModel {
    using cpu::CostModel::CostModel;
    bool wants_contiguous_rows(const Size& /*columns*/) const override { return true; }
    Objection object_to_merge(const Kernel& /*host*/, const Loops& /*inner*/,
                              const Store& /*store*/) const override {
      return "this device never fuses";
    }
  };
  const Value x = floats({8, 24}, Shape{1, 8});
  output(tanh(matmul(x, floats({24, 32}))));
  EXPECT_EQ(names(make_kernels(graph, costs)), "product_8x32x24");
  const Program program = make_kernels(graph, Contrary(host_target()));
  EXPECT_EQ(names(program), "map_8x24, product_8x32x24, map_256");
  EXPECT_THAT(describe_fusion(program), testing::HasSubstr("this device never fuses"));
}

TEST_F(Passes, AttentionWritesEachGradientStraightToItsOutput) {
  const Value x = floats({2, 9, 8});
  const Value result = attention(x, x, x, {}, 1, false);
  for (const Value gradient : attention_gradients(result, floats({2, 9, 8}))) output(gradient);
  EXPECT_EQ(names(make_kernels(graph, costs)), "gradient_2x9x9x8");
}

TEST_F(Passes, ADepthwiseConvolutionKeepsItsMarkThroughFusion) {
  const Shape channels_last = {1024, 1, 128, 16};
  const Value image = floats({1, 16, 8, 8}, channels_last);
  output(tanh(convolution(image, floats({16, 1, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 16})),
         channels_last);
  const Program program = make_kernels(graph, costs);
  ASSERT_EQ(program.kernels.size(), 1);
  EXPECT_TRUE(std::get<Nest>(program.kernels[0].form).is_depthwise);
}

}  // namespace
}  // namespace firesteel::loop
