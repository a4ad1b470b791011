#include "runtime/plan/program.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <numeric>
#include <optional>

#include "runtime/plan/allocation.h"
#include "runtime/plan/team.h"

namespace firesteel::runtime {
namespace {

using Numbers = std::vector<std::int64_t>;
using Kind = Formula::Kind;

// out[i] = in[n - 1 - i] + 1, so each thread reads what another wrote. A negative number faults.
void reverse_and_count(void* const* buffers, const std::int64_t* parameters, std::int64_t begin,
                       std::int64_t end, void* scratch, std::int32_t* fault) {
  const auto* in = static_cast<const std::int64_t*>(buffers[0]);
  auto* own = static_cast<std::int64_t*>(scratch);
  for (std::int64_t i = begin; i < end; ++i) own[i - begin] = in[parameters[0] - 1 - i];
  for (std::int64_t i = begin; i < end; ++i) {
    if (own[i - begin] < 0) *fault = 1;
    static_cast<std::int64_t*>(buffers[1])[i] = own[i - begin] + 1;
  }
}

constexpr int kSteps = 12;

// Every third step is too small for a team.
Program make_program(std::shared_ptr<const void> code = nullptr) {
  enum Position : std::uint8_t { Count, Zero, Eight, Bytes, TwiceBytes, Much };
  Plan plan{.argument_count = 2,
            .formulas = {1,
                         {{Kind::Parameter, 0},
                          {Kind::Constant, 0},
                          {Kind::Constant, 8},
                          {Kind::Multiply, Count, Eight},
                          {Kind::Add, Bytes, Bytes},
                          {Kind::Constant, 1 << 24}}},
            .arena_bytes = TwiceBytes,
            .scratch_bytes = Bytes,
            .code = std::move(code)};
  Place from{Place::Kind::Argument, 0};
  for (int i = 1; i <= kSteps; ++i) {
    const Place to = i == kSteps ? Place{Place::Kind::Argument, 1}
                                 : Place{Place::Kind::Arena, i % 2 == 0 ? Zero : Bytes};
    plan.steps.push_back({.name = "reverse",
                          .function = reverse_and_count,
                          .buffers = {from, to},
                          .tasks = Count,
                          .work = i % 3 == 0 ? Eight : Much,
                          .faults = {{ErrorKind::Index, "negative"}}});
    from = to;
  }
  return Program(std::move(plan));
}

Numbers counting(std::int64_t count, std::int64_t first) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Numbers run(const Program& program, Numbers in, int threads) {
  Numbers out(in.size());
  program.run(std::array<void*, 2>{in.data(), out.data()}, Numbers{std::ssize(in)}, threads);
  return out;
}

bool works(const Program& program, std::int64_t count, int threads) {
  return run(program, counting(count, 0), threads) == counting(count, kSteps);
}

template <typename Action>
std::optional<ErrorKind> fault_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind();
  }
  return std::nullopt;
}

TEST(Program, EachStepSeesAllOfTheOneBefore) {
  const Program program = make_program();
  for (const int threads : {1, 2, 5, 17}) {
    for (const std::int64_t count : {0, 1, 2, 3, 16, 1001, 100000, 7}) {
      EXPECT_TRUE(works(program, count, threads)) << count << " tasks, " << threads << " threads";
    }
  }
}

TEST(Program, AFaultInAnyThreadIsRaisedAndTheNextCallWorks) {
  const Program program = make_program();
  for (const int threads : {1, 2, 5}) {
    for (const int position : {0, 500, 999}) {
      Numbers in = counting(1000, 0);
      in[position] = -1;
      EXPECT_EQ(fault_of([&] { run(program, in, threads); }), ErrorKind::Index);
      EXPECT_TRUE(works(program, 1000, threads));
    }
  }
}

TEST(Program, ManyThreadsMayCallAtOnceWhileOtherProgramsComeAndGo) {
  const Program shared = make_program();
  std::array<std::future<bool>, 6> callers;
  for (int caller = 0; caller < 6; ++caller) {
    callers[caller] = std::async(std::launch::async, [&shared, caller] {
      return std::ranges::all_of(counting(20, 0), [&](std::int64_t call) {
        return works(shared, (call * 997) + caller, 1 + (caller % 2)) &&
               works(make_program(), call * 3001, 1);
      });
    });
  }
  for (std::future<bool>& caller : callers) EXPECT_TRUE(caller.get());
}

TEST(Program, RunsInsideAnotherTeam) {
  std::atomic<int> wrong = 0;
  const auto member = [](void* count, int, int) {
    if (!works(make_program(), 1000, 3)) ++*static_cast<std::atomic<int>*>(count);
  };
  run_team(2, member, &wrong);
  EXPECT_EQ(wrong, 0);
}

TEST(Program, RunsInAChildThatWasForkedAfterTheTeamStarted) {
  const Program program = make_program();
  ASSERT_TRUE(works(program, 1000, 2));
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // Ends a child that hangs.
    _exit(works(program, 1000, 2) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Program, RefusesWrongArgumentsAndImpossibleSizes) {
  const Program program = make_program();
  const auto fault = [&](std::size_t tensors, const Numbers& sizes) {
    return fault_of([&] { program.run(std::vector<void*>(tensors), sizes, 2); });
  };
  EXPECT_EQ(fault(1, {4}), ErrorKind::Invalid);
  EXPECT_EQ(fault(2, {}), ErrorKind::Invalid);
  EXPECT_EQ(fault(2, {std::int64_t{1} << 44}), ErrorKind::OutOfMemory);
  EXPECT_EQ(fault(2, {std::int64_t{1} << 62}), ErrorKind::Runtime);
  EXPECT_TRUE(works(program, 100, 2));
}

TEST(Program, ReleasesItsCodeWithItsLastCopy) {
  auto code = std::make_shared<int>();
  const std::weak_ptr<int> watch = code;
  std::optional<Program> first = make_program(std::move(code));
  std::optional<Program> second = first;
  first.reset();
  EXPECT_FALSE(watch.expired());
  EXPECT_TRUE(works(*second, 100, 2));
  second.reset();
  EXPECT_TRUE(watch.expired());
}

TEST(Formulas, DivideAsPythonDoesButGiveZeroForZero) {
  const Formulas formulas{2,
                          {{Kind::Parameter, 0}, {Kind::Parameter, 1}, {Kind::FloorDivide, 0, 1}}};
  const auto divide = [&](std::int64_t a, std::int64_t b) {
    return formulas.evaluate(Numbers{a, b}).back();
  };
  EXPECT_EQ((Numbers{divide(7, 2), divide(-7, 2), divide(7, -2), divide(7, -1), divide(7, 0)}),
            (Numbers{3, -4, -4, -7, 0}));
}

TEST(Allocation, IsAlignedAndWritableToItsEnd) {
  for (const std::int64_t bytes : {0, 1, 4097, 300000, (2 << 20) + 1}) {
    const Allocation allocation(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(allocation.data()) % Allocation::kAlignment, 0);
    std::fill_n(allocation.data(), bytes, std::byte{1});
    EXPECT_EQ(allocation.bytes(), bytes);
  }
  EXPECT_EQ(fault_of([] { return Allocation(std::int64_t{1} << 60); }), ErrorKind::OutOfMemory);
}

}  // namespace
}  // namespace firesteel::runtime
