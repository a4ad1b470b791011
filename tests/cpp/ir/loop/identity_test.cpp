#include "ir/loop/identity.h"

#include <gtest/gtest.h>

#include <bit>

namespace firesteel::loop {
namespace {

class KernelIdentity : public testing::Test {
 protected:
  // to[i] = from[i + shift] + number
  static Kernel adding(double number, int from = 0, int to = 1, int shift = 0) {
    Kernel kernel;
    const Size i = kernel.loops.emplace_back(kernel.new_loop(8)).counter;
    const TermRef sum = apply_term(
        Primitive::Add, kType, {load_term(kType, from, i + shift), constant_term(kType, number)});
    kernel.passes = {{{}, {{load_term(kType, to, i), sum}}}};
    return kernel;
  }
  Identity of(const Kernel& kernel) const { return identity_of(kernel, program); }

  static constexpr DType kType = DType::Float64;
  Program program{.buffers = {{Buffer::Kind::Input, kType, 16},
                              {Buffer::Kind::Temporary, kType, 16},
                              {Buffer::Kind::Output, kType, 16},
                              {Buffer::Kind::Row, kType, 16}}};
};

TEST_F(KernelIdentity, IgnoresWhichBuffersAndOperatorsAKernelHas) {
  Kernel other = adding(1, 1, 2);
  other.lineage.operators = {7};
  EXPECT_TRUE(of(other) == of(adding(1)));
  EXPECT_EQ(Identity::Hash()(of(other)), Identity::Hash()(of(adding(1))));
}

TEST_F(KernelIdentity, TellsApartWhatNeedsOtherCode) {
  Kernel in_rows = adding(0);
  in_rows.form = Nest{.along_rows = true};
  for (const Kernel& other :
       {adding(-0.0), adding(0, 1, 1), adding(0, 0, 3), adding(0, 0, 1, 1), in_rows}) {
    EXPECT_FALSE(of(other) == of(adding(0)));
  }
}

TEST_F(KernelIdentity, TellsApartNaNsThatPrintAlike) {
  const auto nan = [](std::uint64_t payload) {
    return std::bit_cast<double>(0x7ff8000000000000U | payload);
  };
  EXPECT_TRUE(of(adding(nan(1))) == of(adding(nan(1))));
  EXPECT_FALSE(of(adding(nan(1))) == of(adding(nan(2))));
}

}  // namespace
}  // namespace firesteel::loop
