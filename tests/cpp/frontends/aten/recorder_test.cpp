#include "frontends/aten/recording.h"

namespace firesteel::aten {
namespace {

using Views = RecordingTest;
using Calls = RecordingTest;
using SymbolicSizes = RecordingTest;

TEST_F(Views, AWriteThroughAViewUpdatesTheInput) {
  const Tensor x = given({2, 2}, {-1, 2, -3, -4});
  const Tensor column = call("aten.select.int", {call("aten.t.default", {x}), Size(0), Size(0)});
  call("aten.relu_.default", {column});
  const Evaluation evaluation = run(call("aten.sum.default", {x}));
  EXPECT_EQ(numbers_of(evaluation.updates.at(0)), (Numbers{0, 2, 0, -4}));
  EXPECT_EQ(numbers_of(evaluation.outputs.at(0)), Numbers{-2});
}

TEST_F(Views, AViewSeesLaterWritesAndACopyDoesNot) {
  const Tensor x = given({2, 2}, {1, 2, 3, 4});
  const Tensor view = call("aten.reshape.default", {x, sizes({4})});
  const Tensor copy = call("aten.reshape.default", {call("aten.t.default", {x}), sizes({4})});
  EXPECT_TRUE(view.shares_memory_with(x));
  EXPECT_FALSE(copy.shares_memory_with(x));
  call("aten.mul_.Scalar", {x, Size(10)});
  EXPECT_EQ(values_of(call("aten.add.Tensor", {view, copy})), (Numbers{11, 23, 32, 44}));
}

TEST_F(Views, AWriteToADiagonalLeavesTheRest) {
  const Tensor x = given({2, 3}, {1, 2, 3, 4, 5, 6});
  call("aten.zero_.default", {call("aten.diagonal.default", {x, Size(1)})});
  EXPECT_EQ(values_of(x), (Numbers{1, 0, 3, 4, 5, 0}));
}

TEST_F(Views, AsStridedAddressesTheStorage) {
  const Tensor tail = call("aten.slice.Tensor", {given({5}, {0, 1, 2, 3, 4}), Size(0), Size(2)});
  EXPECT_EQ(
      values_of(call("aten.as_strided.default", {tail, sizes({2, 2}), sizes({1, 2}), Size(1)})),
      (Numbers{1, 3, 2, 4}));
}

TEST_F(Views, AWriteToAnExpandedTensorIsRefused) {
  const Tensor wide = call("aten.expand.default", {given({1}, {1}), sizes({3})});
  const Tensor other = given({3}, {1, 2, 3});
  EXPECT_THAT([&] { call("aten.add_.Tensor", {wide, other}); },
              raises(ErrorKind::Unsupported, "share memory"));
}

TEST_F(Calls, KeywordsAndDefaultsAreBound) {
  const Tensor x = given({2}, {1, 2});
  const List sum = recorder.call({"aten.add.Tensor", {x}, {{"alpha", 2.0}, {"other", x}}});
  EXPECT_EQ(values_of(std::get<Tensor>(sum.at(0))), (Numbers{3, 6}));
}

TEST_F(Calls, AnErrorNamesTheOperatorTheArgumentsAndTheSource) {
  const Call unknown{"aten.hash_tensor.default", {given({1}, {1})}, {}, {}, "model.py:12"};
  EXPECT_THAT(
      [&] { recorder.call(unknown); },
      raises(ErrorKind::Unsupported, "aten.hash_tensor.default(float32[1]) at model.py:12"));
}

TEST_F(Calls, BadArgumentsAreInvalid) {
  const Tensor x = given({2}, {1, 2});
  EXPECT_THAT([&] { call("aten.add.Tensor", {x}); }, raises(ErrorKind::Invalid, "other"));
  EXPECT_THAT([&] { call("aten.cumsum.default", {x, Size(1)}); },
              raises(ErrorKind::Invalid, "dimension 1"));
  EXPECT_THAT([&] { call("aten.mm.default", {x, given({3, 1}, {1, 2, 3})}); },
              raises(ErrorKind::Invalid, "aten.mm.default"));
}

TEST_F(Calls, AResultThatContradictsTheFrontEndIsRefused) {
  const Call negate{"aten.neg.default", {given({1}, {1})}, {}, {Expected{{DType::Int64, {1}}}}};
  EXPECT_THAT([&] { recorder.call(negate); }, raises(ErrorKind::Unsupported, "int64[1]"));
}

TEST_F(Calls, ACallThatFailsHalfwayLeavesNoWrite) {
  const Tensor real = given({1}, {1});
  const Tensor whole = given({1}, {1}, DType::Int64);
  EXPECT_THAT([&] { recorder.call("aten._foreach_mul_.Scalar", {List{real, whole}, 2.5}); },
              raises(ErrorKind::Invalid, "cannot be stored as int64"));
  EXPECT_THAT(run(real).updates, testing::IsEmpty());
}

TEST_F(Calls, ABadIndexRaisesEvenIfNothingReadsTheResult) {
  const Tensor x = given({2}, {1, 2});
  call("aten.index.Tensor", {x, List{given({1}, {2}, DType::Int64)}});
  EXPECT_THAT([&] { run(x); }, raises(ErrorKind::Index, "out of range"));
}

TEST_F(Calls, RandomOperatorsAddOneSeedAfterTheInputs) {
  const Tensor first = call("aten.rand.default", {sizes({4})});
  const Tensor second = call("aten.rand_like.default", {given({4}, {0, 0, 0, 0})});
  const Graph graph = recorder.finish({{first}, {second}});
  ASSERT_TRUE(recorder.has_seed());
  const auto draw = [&](std::int64_t seed) {
    return evaluate(graph, std::vector{inputs[0], Array::of(DType::Int64, {}, {seed})}).outputs;
  };
  EXPECT_EQ(draw(1), draw(1));
  EXPECT_NE(draw(1)[0], draw(2)[0]);
  EXPECT_NE(draw(1)[0], draw(1)[1]);
}

TEST_F(SymbolicSizes, ASliceClampsAtEverySize) {
  const Tensor x = recorder.input({DType::Int64, {recorder.parameter({0, 100}, 8)}});
  const Graph graph =
      recorder.finish({{call("aten.slice.Tensor", {x, Size(0), Size(-3), Size(4)})}});
  const std::vector<Numbers> slices = {{}, {0}, {0, 1}, {0, 1, 2}, {1, 2, 3}, {2, 3}, {3}, {}};
  std::vector<Number> contents;
  for (std::int64_t size = 0; size < std::ssize(slices); contents.emplace_back(size++)) {
    const std::vector arrays = {Array::of(DType::Int64, {size}, contents)};
    EXPECT_EQ(numbers_of(evaluate(graph, arrays, {&size, 1}).outputs[0]), slices[size]) << size;
  }
}

bool holds_at(const Recorder& recorder, const Integers& values) {
  return std::ranges::all_of(recorder.assumptions(), [&](const SizeCondition& condition) {
    return evaluate(condition.holds, values) != 0;
  });
}

TEST_F(SymbolicSizes, WhatPrimitivesAndOperatorsNeedIsRecorded) {
  const Tensor a = recorder.input({DType::Float32, {recorder.parameter({0, 100}, 8)}});
  const Tensor b = recorder.input({DType::Float32, {recorder.parameter({0, 100}, 8)}});
  call("aten.add.Tensor", {a, b});
  EXPECT_TRUE(holds_at(recorder, {0, 0}));
  EXPECT_FALSE(holds_at(recorder, {3, 4}));
  call("aten.max.default", {a});
  EXPECT_FALSE(holds_at(recorder, {0, 0}));
  EXPECT_TRUE(holds_at(recorder, {1, 1}));
  call("aten.squeeze.default", {a});
  EXPECT_FALSE(holds_at(recorder, {1, 1}));
  recorder.call("aten.split.Tensor", {b, Size(3)});
  for (std::int64_t n = 2; n < 12; ++n) EXPECT_EQ(holds_at(recorder, {n, n}), n > 6 && n <= 9) << n;
}

TEST_F(SymbolicSizes, ARefusedCallAssumesNothing) {
  const Tensor x = recorder.input({DType::Float32, {recorder.parameter({0, 100}, 8)}});
  const Call call{"aten.max.default", {x}, {}, {Expected{{DType::Int64, {}}}}};
  EXPECT_THROW(recorder.call(call), Error);
  recorder.call("aten.neg.default", {x});
  EXPECT_THAT(recorder.assumptions(), testing::IsEmpty());
}

TEST_F(SymbolicSizes, AProgramsCallMustBeRightAtTheHints) {
  recorder = Recorder(DType::Float32, Caller::Program);
  const Tensor a = recorder.input({DType::Float32, {recorder.parameter({2, 100}, 8)}});
  const Tensor b = recorder.input({DType::Float32, {recorder.parameter({2, 100}, 9)}});
  EXPECT_THAT([&] { call("aten.add.Tensor", {a, b}); }, raises(ErrorKind::Invalid, "s1 == s0"));
  EXPECT_THAT([&] { call("aten.select.int", {a, Size(0), Size(8)}); },
              raises(ErrorKind::Invalid, "out of range"));
}

TEST(Table, KnowsTheFormsThatFollowFromAnEntry) {
  for (const char* name : {"aten.add.Tensor", "aten.add_.Tensor", "aten.add.out",
                           "aten.view_copy.default", "aten._foreach_add_.List"}) {
    EXPECT_TRUE(has_operator(name)) << name;
  }
  EXPECT_FALSE(has_operator("aten.add"));
  EXPECT_FALSE(has_operator("aten.add_copy.Tensor"));
}

}  // namespace
}  // namespace firesteel::aten
