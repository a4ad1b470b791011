#include "passes/memory/in_place.h"

#include <gtest/gtest.h>

#include "backends/backend.h"
#include "compiler/backends.h"
#include "compiler/make_kernels.h"
#include "ir/graph/ops.h"

namespace firesteel::loop {
namespace {

class InPlace : public testing::Test {
 protected:
  Value matrix() { return input(graph, {DType::Float32, {256, 256}}); }
  // Its reader cannot join the kernel that computes it, as it has to wait for a sum over all.
  Value scaled(Value x, Value by) { return x * sum(by, {0, 1}); }

  std::size_t overwrites_for(Value result) {
    output(matmul(result, matrix()));
    const Program program = make_kernels(graph, host_backend()->cost_model());
    std::size_t count = 0;
    for (const Kernel& kernel : program.kernels) {
      count += possible_overwrites(kernel, program).size();
    }
    return count;
  }

  Graph graph;
  Value stored = matmul(matrix(), matrix());
};

TEST_F(InPlace, AMapMayOverwriteWhatItReads) {
  EXPECT_EQ(overwrites_for(scaled(stored, stored)), 1);
}

TEST_F(InPlace, AMapMayNotOverwriteWhatOtherIterationsRead) {
  EXPECT_EQ(overwrites_for(scaled(stored + transpose(stored, 0, 1), stored)), 0);
}

TEST_F(InPlace, AProductMayOverwriteItsResidual) {
  EXPECT_EQ(overwrites_for(stored + matmul(tanh(stored), matrix())), 1);
}

TEST_F(InPlace, AProductMayNotOverwriteItsOperand) {
  EXPECT_EQ(overwrites_for(stored + matmul(stored, matrix())), 0);
}

}  // namespace
}  // namespace firesteel::loop
