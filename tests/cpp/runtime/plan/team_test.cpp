#include "runtime/plan/team.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <future>

#include "runtime/plan/openmp.h"
#include "runtime/plan/thread_pool.h"

namespace firesteel::runtime {
namespace {

void sign(void* all, int member, int /*team_size*/) {
  *static_cast<std::atomic<int>*>(all) += 1 << member;
}

// A bit for each.
int members_of_team(int threads) {
  std::atomic<int> members = 0;
  run_team(threads, sign, &members);
  return members;
}

bool holds_in_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // Ends a child that hangs.
    _exit(condition() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Team, HasTheMembersThatWereAskedForAlsoAfterForks) {
  const auto is_whole = [] { return members_of_team(3) == 0b111 && members_of_team(2) == 0b11; };
  EXPECT_TRUE(is_whole());
  EXPECT_TRUE(holds_in_child([&] { return is_whole() && holds_in_child(is_whole) && is_whole(); }));
}

// The mode of rounding shares its register with that of denormals, and C can set it.
TEST(Team, TakesTheCallersFloatModeAndGivesItBack) {
  static constexpr auto kCountRoundingUp = [](void* count) {
    const volatile float tiny = 1e-20F;
    if (1.0F + tiny > 1.0F) ++*static_cast<std::atomic<int>*>(count);
  };
  members_of_team(3);
  std::atomic<int> during = 0;
  std::fesetround(FE_UPWARD);
  run_team(3, [](void* count, int, int) { kCountRoundingUp(count); }, &during);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(during, 3);
  std::atomic<int> after = 0;
  load_openmp().value().parallel(kCountRoundingUp, &after, 3, 0);
  EXPECT_EQ(after, 0);
}

TEST(ThreadPool, ServesTeamsOfAnySizeAndEndsWithItsOwner) {
  const auto is_right = [] {
    ThreadPool pool;
    for (int call = 0; call < 40; ++call) {
      const int threads = 1 + (call * 3 % 5);
      std::atomic<int> members = 0;
      pool.run(threads, sign, &members);
      if (members != (1 << threads) - 1) return false;
    }
    return true;
  };
  std::future<bool> other = std::async(std::launch::async, is_right);
  EXPECT_TRUE(is_right());
  EXPECT_TRUE(other.get());
}

}  // namespace
}  // namespace firesteel::runtime
