// The emulator finds the mistakes that it is there for.
#include "emulator/emulator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

namespace firesteel::emulator {
namespace {

using testing::HasSubstr;

// Runs 64 threads with 64 words of either memory. %own is the thread's word in shared memory,
// %other another warp's, and %global the thread's word in global memory.
std::string failure_of(const std::string& body) {
  const std::string ptx = R"(.version 8.0
.extern .shared .align 128 .b8 room[];
.visible .entry test(.param .u64 words) {
  ld.param.u64 %start, [words]; mov.u32 %thread, %tid.x; mov.u32 %room, room;
  mul.wide.u32 %offset, %thread, 4; add.s64 %global, %start, %offset;
  mad.lo.s32 %own, %thread, 4, %room; xor.b32 %other, %own, 128;
  )" + body + " $end: ret; }";
  alignas(16) std::array<std::int32_t, 64> words{};
  auto start = reinterpret_cast<std::uint64_t>(words.data());
  void* parameter = &start;
  try {
    run(*Module(ptx).find("test"), {1, 64, sizeof words, &parameter, [&](std::uint64_t) {
                                      return Range{start, start + sizeof words};
                                    }});
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

const std::string kWrite = "st.shared.b32 [%own], %thread;";
const std::string kRead = "ld.shared.b32 %value, [%other];";
const std::string kBarrier = "bar.sync 0;";
const std::string kCopy = "cp.async.ca.shared.global [%own], [%global], 4; cp.async.commit_group;";

TEST(Emulator, AcceptsAnExchangeAcrossABarrier) {
  EXPECT_EQ(failure_of(kWrite + kBarrier + kRead + "st.global.b32 [%global], %value;"), "");
  EXPECT_EQ(failure_of(kCopy + "cp.async.wait_group 0;" + kBarrier + kRead), "");
}

TEST(Emulator, FindsRacesAndUnwrittenReads) {
  EXPECT_THAT(failure_of(kRead), HasSubstr("nothing has written"));
  EXPECT_THAT(failure_of(kWrite + kBarrier + kWrite + kRead), HasSubstr("a race"));
  EXPECT_THAT(failure_of("st.shared.b32 [%room], %thread;"), HasSubstr("a race"));
  EXPECT_THAT(failure_of(kCopy + "cp.async.wait_group 1;" + kBarrier + kRead),
              HasSubstr("before its copy"));
}

TEST(Emulator, FindsWrongAddresses) {
  EXPECT_THAT(failure_of("ld.global.b32 %value, [%global+4];"), HasSubstr("outside device memory"));
  EXPECT_THAT(failure_of("st.shared.b32 [%own+-4], %thread;"), HasSubstr("outside shared memory"));
  EXPECT_THAT(failure_of("ld.global.b32 %value, [%global+2];"), HasSubstr("misaligned"));
}

TEST(Emulator, FindsThreadsThatMissABarrier) {
  EXPECT_THAT(failure_of("setp.lt.s32 %few, %thread, 5; @%few bra $end;" + kBarrier),
              HasSubstr("do not take part"));
  EXPECT_THAT(failure_of("setp.lt.s32 %few, %thread, 32; @%few bra $end;" + kBarrier),
              HasSubstr("same barrier"));
}

TEST(Emulator, RefusesWhatItDoesNotKnow) {
  EXPECT_THAT(failure_of("add.f32 %value, %thread, %thread;"), HasSubstr("does not know"));
}

}  // namespace
}  // namespace firesteel::emulator
