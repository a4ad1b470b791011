#include "passes/memory/arena.h"

#include <gtest/gtest.h>

#include <array>

#include "harness/random.h"

namespace firesteel::loop {
namespace {

constexpr std::int64_t kAlignment = 64;

TEST(Arena, IsEmptyWithoutBuffers) { EXPECT_EQ(plan_arena({}, kAlignment).bytes, 0); }

TEST(Arena, AChainOfAnyLengthTakesTwoBuffers) {
  const Size bytes = Size::parameter(0, {.low = 1}, 8) * 1024;
  std::vector<Lifetime> chain(100);
  for (int step = 0; step < 100; ++step) chain[step] = {bytes, step, step + 1};
  EXPECT_EQ(plan_arena(chain, kAlignment).bytes, bytes * 2);
}

TEST(Arena, ConstantBuffersShareThePlaceOfALargerOne) {
  constexpr std::int64_t kUnit = 1 << 20;
  const std::vector<Lifetime> lifetimes = {{8 * kUnit, 0, 0}, {4 * kUnit, 1, 2}, {4 * kUnit, 2, 3}};
  EXPECT_EQ(plan_arena(lifetimes, kAlignment).bytes, 8 * kUnit);
}

TEST(Arena, BuffersAliveTogetherNeverOverlapWhateverTheSizes) {
  for (const std::uint64_t seed : harness::seeds(200)) {
    harness::Random random(seed);
    const bool is_constant = seed % 2 == 1;
    const Size n = is_constant ? 301 : Size::parameter(0, {.low = 0}, random.between(1, 100));
    const Size m = is_constant ? 170 : Size::parameter(1, {.low = 0}, random.between(1, 100));
    std::vector<Lifetime> lifetimes(random.between(1, 40));
    for (Lifetime& lifetime : lifetimes) {
      const Size elements = random.pick<Size>({1, 1, n, m, n * m, n * n, (n + 1) / 2, min(m, 9)});
      const int first = random.below(30);
      lifetime = {elements * random.between(0, 300), first, first + random.pick({0, 1, 1, 2, 20})};
    }
    const ArenaPlan plan = plan_arena(lifetimes, kAlignment);
    for (int call = 0; call < 4; ++call) {
      const std::array<std::int64_t, 2> parameters = {random.pick({0, 1, 7, 1000}),
                                                      random.between(0, 200)};
      const auto begin = [&](std::size_t i) { return evaluate(plan.offsets[i], parameters); };
      const auto end = [&](std::size_t i) {
        return begin(i) + evaluate(lifetimes[i].bytes, parameters);
      };
      for (std::size_t i = 0; i < lifetimes.size(); ++i) {
        ASSERT_EQ(begin(i) % kAlignment, 0) << "seed " << seed;
        ASSERT_LE(end(i), evaluate(plan.bytes, parameters)) << "seed " << seed;
        for (std::size_t j = 0; j < i; ++j) {
          const bool together = std::max(lifetimes[i].first_step, lifetimes[j].first_step) <=
                                std::min(lifetimes[i].last_step, lifetimes[j].last_step);
          ASSERT_FALSE(together && std::max(begin(i), begin(j)) < std::min(end(i), end(j)))
              << "seed " << seed;
        }
      }
    }
  }
}

}  // namespace
}  // namespace firesteel::loop
