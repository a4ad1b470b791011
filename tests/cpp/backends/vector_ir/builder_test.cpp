#include "backends/vector_ir/builder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace firesteel::vector_ir {
namespace {

class BuilderTest : public testing::Test {
 protected:
  int count(Opcode opcode) {
    const Function function = std::move(b).finish("f");
    return std::ranges::count(function.instructions, opcode, &Instruction::opcode);
  }

  Builder b;
  Register begin = b.argument(2, {});
  Register end = b.argument(3, {});
  Register data = b.argument(4, {DType::Float32, 1, true});
};

TEST_F(BuilderTest, ReusesPureInstructionsOnlyWhileTheyAreInScope) {
  const Register outer = begin * end;
  Register inner;
  b.loop(begin, end, 1, [&](Register) {
    EXPECT_EQ((begin * end).id, outer.id);
    inner = begin - end;
  });
  EXPECT_NE((begin - end).id, inner.id);
  EXPECT_NE(load(data).id, load(data).id);
}

TEST_F(BuilderTest, FoldsIntegersButNotFloats) {
  EXPECT_EQ(((b.index(7) * 3) - 1).known(), Number(std::int64_t{20}));
  EXPECT_EQ((b.constant({DType::Int8}, std::int64_t{127}) + 1).known(), Number(std::int64_t{-128}));
  EXPECT_EQ((((0 + begin) * 1) + (end * 0)).id, begin.id);
  EXPECT_FALSE((b.index(1) / 0).known());
  const Register x = load(data);
  EXPECT_NE((x + 0.0).id, x.id);
  EXPECT_FALSE((x * 0.0).known());
  EXPECT_NE(b.constant(x.type(), 0.0).id, b.constant(x.type(), -0.0).id);
}

TEST_F(BuilderTest, UnrolledAccessesShareABaseAddress) {
  const Register first = offset(data, ((begin + 1) * 8) + end);
  const Register second = offset(offset(data, 5), end + ((begin + 2) * 8) - end + end);
  EXPECT_EQ(offset(first, -8).id, offset(data, (begin * 8) + end).id);
  EXPECT_EQ(b.at(b.at(second.id).operands[1]).immediate, Number(std::int64_t{21}));
}

TEST_F(BuilderTest, InlinesLoopsAndBranchesWhoseCourseIsKnown) {
  int runs = 0;
  b.loop(3, 3, 1, [&](Register) { ADD_FAILURE(); });
  b.loop(begin, begin + 8, 8, [&](Register i) { runs += i.id == begin.id ? 1 : 0; });
  b.branch(b.index(1) < 0, [] { ADD_FAILURE(); }, [&] { ++runs; });
  EXPECT_EQ(runs, 2);
  EXPECT_EQ(count(Opcode::End), 0);
}

TEST_F(BuilderTest, DropsMasksThatAreKnown) {
  const Register lanes = b.lane_numbers({DType::Int32, 8});
  EXPECT_EQ(b.at(load(data, 8, lanes < 8).id).operands[1], -1);
  EXPECT_EQ(load(data, 8, lanes < 0).known(), Number(0.0));
}

TEST_F(BuilderTest, KeepsOnlyWhatHasAnEffect) {
  store(data, load(data, 4) * 2);
  sqrt(load(data));
  b.call("sinf", {DType::Float32}, std::array{b.constant({DType::Float32}, 1.0)});
  EXPECT_EQ(to_string(std::move(b).finish("twice")), R"(twice:
  %0: float32* = Argument 4
  %1: float32x4 = Load %0
  %2: float32x4 = Constant 2
  %3: float32x4 = Multiply %1 %2
  Store %0 %3
  %5: float32 = Constant 1
  %6: float32 = Call %5 sinf
)");
}

TEST_F(BuilderTest, RefusesOperandsThatDoNotFit) {
  EXPECT_THROW(load(data) + begin, Error);
  EXPECT_THROW(load(data, 4) + load(data, 8), Error);
  EXPECT_THROW(load(data) & 1, Error);
  EXPECT_THROW(store(data, begin), Error);
  EXPECT_THROW(load(begin), Error);
  EXPECT_THROW(convert(load(data), DType::BFloat16), Error);
}

}  // namespace
}  // namespace firesteel::vector_ir
