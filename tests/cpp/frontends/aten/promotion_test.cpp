#include "frontends/aten/recording.h"

namespace firesteel::aten {
namespace {

using enum DType;
using Promotion = RecordingTest;

TEST_F(Promotion, TensorsMeetInTheNarrowestDtypeThatHoldsBoth) {
  const auto sum_of = [&](DType a, DType b) {
    return call("aten.add.Tensor", {given({1}, {1}, a), given({1}, {1}, b)}).dtype();
  };
  EXPECT_EQ(sum_of(UInt8, Int8), Int16);
  EXPECT_EQ(sum_of(Bool, Int32), Int32);
  EXPECT_EQ(sum_of(Int64, Float16), Float16);
  EXPECT_EQ(sum_of(Float16, BFloat16), Float32);
}

TEST_F(Promotion, NumbersAndTensorsWithoutAxesOnlyRaiseTheKind) {
  const auto times = [&](DType dtype, const Argument& other) {
    return call("aten.mul.Tensor", {given({1}, {1}, dtype), other}).dtype();
  };
  EXPECT_EQ(times(Int8, Size(3)), Int8);
  EXPECT_EQ(times(Int8, 3.0), Float32);
  EXPECT_EQ(times(Float16, given({}, {1}, Float64)), Float16);
  EXPECT_EQ(times(Int8, given({}, {1}, Float64)), Float64);
}

TEST_F(Promotion, IntegersDivideInTheDefaultDtype) {
  recorder = Recorder(Float64);
  EXPECT_EQ(values_of(call("aten.div.Tensor", {given({1}, {1}, Int32), Size(3)})),
            Numbers{1.0 / 3});
}

TEST_F(Promotion, NarrowIntegersWrapBeforeTheyWiden) {
  const Tensor x = given({1}, {200}, UInt8);
  EXPECT_EQ(values_of(call("aten.to.dtype", {call("aten.add.Tensor", {x, x}), Int32})),
            Numbers{144});
}

TEST_F(Promotion, SixteenBitFloatsSumInFloat32AndRoundOnce) {
  // In bfloat16, 256 + 1 is 256.
  const Tensor total = call("aten.sum.default", {given({5}, {256, 1, 1, 1, 0.25}, BFloat16)});
  EXPECT_EQ(total.dtype(), BFloat16);
  EXPECT_EQ(values_of(total), Numbers{260});
}

TEST_F(Promotion, ANumberThatDoesNotFitIsRefused) {
  EXPECT_THAT([&] { call("aten.fill_.Scalar", {given({1}, {0}, Int8), Size(300)}); },
              raises(ErrorKind::Invalid, "overflow"));
}

}  // namespace
}  // namespace firesteel::aten
