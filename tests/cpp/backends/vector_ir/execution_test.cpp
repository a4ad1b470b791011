// Runs vector code on the host, to pin down what each instruction means.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/llvm/codegen.h"
#include "backends/vector_ir/builder.h"
#include "compiler/backends.h"
#include "harness/loaded_kernel.h"
#include "support/sort_request.h"

namespace firesteel::vector_ir {
namespace {

constexpr std::array kDTypes = {DType::Bool,    DType::UInt8,  DType::Int8,    DType::Int16,
                                DType::Int32,   DType::Int64,  DType::Float16, DType::BFloat16,
                                DType::Float32, DType::Float64};

class Kernel : public Builder {
 public:
  Register buffer(int position, DType dtype) {
    return load_address(argument(0, {DType::Int64, 1, true}), position, dtype);
  }
  Register count() { return argument(3, {}); }

  void run(std::vector<void*> buffers, std::int64_t count = 0,
           const Target& target = host_target()) {
    if (!code_) code_.emplace(std::move(*this).finish("kernel"), target);
    code_->call(buffers.data(), nullptr, 0, count, nullptr, nullptr);
  }

 private:
  std::optional<harness::LoadedKernel> code_;
};

// Memory that ends where a page begins that may not be touched.
class Cliff {
 public:
  Cliff() { mprotect(pages_ + page_, page_, PROT_NONE); }
  ~Cliff() { munmap(pages_, 2 * page_); }
  std::byte* last(int bytes) const { return pages_ + page_ - bytes; }

 private:
  std::size_t page_ = sysconf(_SC_PAGESIZE);
  std::byte* pages_ = static_cast<std::byte*>(
      mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

TEST(Execution, MaskedAccessesTouchOnlyTheirLanes) {
  const Cliff source;
  const Cliff copy;
  for (const DType dtype : kDTypes) {
    for (const int lanes : {1, 2, 7, 16, 64}) {
      for (const bool known : {false, true}) {
        const int count = lanes * 3 / 4;
        const int bytes = byte_size(dtype);
        Kernel k;
        const Register limit = convert(known ? k.index(count) : k.count(), DType::Int32);
        const Register mask = k.lane_numbers({DType::Int32, lanes}) < limit;
        const Register x = load(k.buffer(0, dtype), lanes, mask);
        store(k.buffer(1, dtype), x, mask);
        store(k.buffer(2, dtype), x);

        std::byte* const in = source.last(count * bytes);
        std::byte* const out = copy.last(count * bytes);
        std::fill_n(out, count * bytes, std::byte{0});
        for (int i = 0; i < count; ++i) store_number(in + (i * bytes), dtype, i + 1.0);
        std::vector<std::byte> whole(lanes * bytes, std::byte{1});
        k.run({in, out, whole.data()}, count);
        EXPECT_TRUE(std::equal(in, in + (count * bytes), out)) << to_string(Type{dtype, lanes});
        for (int i = 0; i < lanes; ++i) {
          EXPECT_EQ(load_number(&whole[i * bytes], dtype),
                    firesteel::convert(i < count ? i + 1.0 : 0.0, dtype));
        }
      }
    }
  }
}

TEST(Execution, ConvertsBetweenEveryPairOfDTypes) {
  constexpr int kLanes = 5;
  for (const DType from : kDTypes) {
    Kernel k;
    std::vector<DType> results;
    for (const DType to : kDTypes) {
      const bool supported =
          std::min(from, to) == DType::Float16 && std::max(from, to) == DType::Float32
              ? host_target().has_float16_conversions
              : !is_half(from) && !is_half(to);
      if (!supported) continue;
      const Register row = offset(k.buffer(1, DType::Int64), kLanes * results.size());
      store(retype(row, to), convert(load(k.buffer(0, from), kLanes), to));
      results.push_back(to);
    }
    std::array<std::byte, kLanes * 8> in{};
    const std::array<double, kLanes> values = {0, 1, -3, 100.75, 200};
    for (int i = 0; i < kLanes; ++i) store_number(&in[i * byte_size(from)], from, values[i]);
    std::vector<std::array<std::byte, kLanes * 8>> out(results.size());
    k.run({in.data(), out.data()});
    for (std::size_t row = 0; row < results.size(); ++row) {
      const DType to = results[row];
      for (int i = 0; i < kLanes; ++i) {
        EXPECT_EQ(load_number(&out[row][i * byte_size(to)], to),
                  firesteel::convert(load_number(&in[i * byte_size(from)], from), to))
            << name_of(from) << " to " << name_of(to) << ", lane " << i;
      }
    }
  }
}

TEST(Execution, VariablesCarryValuesThroughLoopsAndBranches) {
  Kernel k;
  const Variable total(k.index(0));
  k.loop(0, k.count(), 1, [&](Register i) {
    k.loop(0, i, 2, [&](Register j) {
      k.branch(
          equal(j % 3, 0), [&] { total.set(total.get() + j); },
          [&] { total.set(total.get() - 1); });
    });
  });
  store(k.buffer(0, DType::Int64), total.get());
  for (const int count : {-1, 0, 1, 20}) {
    std::int64_t expected = 0;
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < i; j += 2) expected += j % 3 == 0 ? j : -1;
    }
    std::int64_t result = 99;
    k.run({&result}, count);
    EXPECT_EQ(result, expected);
  }
}

TEST(Execution, AGuardedDivisionStaysBehindItsGuard) {
  Kernel k;
  k.loop(0, 4, 1, [&](Register i) {
    k.branch(not_equal(k.count(), 0),
             [&] { store(offset(k.buffer(0, DType::Int64), i), 12 / k.count()); });
  });
  std::array<std::int64_t, 4> out{};
  k.run({out.data()}, 0);
  EXPECT_EQ(out[3], 0);
  k.run({out.data()}, -5);
  EXPECT_EQ(out[3], -2);
}

TEST(Execution, MinAndMaxGiveTheSecondOperandForNaN) {
  Kernel k;
  const Register x = load(k.buffer(0, DType::Float32), 2);
  const Register swapped = k.shuffle(x, x, {1, 0});
  store(k.buffer(0, DType::Float32), k.shuffle(min(x, swapped), max(x, swapped), {0, 1, 2, 3}));
  std::array<float, 4> data = {std::numeric_limits<float>::quiet_NaN(), 1};
  k.run({data.data()});
  EXPECT_TRUE(data[0] == 1 && std::isnan(data[1]) && data[2] == 1 && std::isnan(data[3]));
}

TEST(Execution, OnlyMultiplyAddRoundsOnce) {
  Kernel k;
  const Register data = k.buffer(0, DType::Float32);
  const Register x = load(data);
  store(data, (x * x) - 1);
  store(offset(data, 1), multiply_add(x, x, -1));
  std::array<float, 2> out = {1 + 0x1p-13F};
  k.run({out.data()});
  EXPECT_EQ(out[0], 0x1p-12F);
  EXPECT_EQ(out[1], host_target().has_fma ? 0x1p-12F + 0x1p-26F : 0x1p-12F);
}

TEST(Execution, GathersAndScattersWithTheLastLaneWinning) {
  Kernel k;
  const Register lanes = k.lane_numbers({DType::Int64, 8});
  const Register mask = lanes < k.count();
  const Register x = gather(k.buffer(0, DType::Int32), 6 - lanes, mask);
  scatter(k.buffer(1, DType::Int32), lanes >> 1, x, mask);
  std::array<int, 7> in = {10, 11, 12, 13, 14, 15, 16};
  std::array<int, 4> out{};
  k.run({in.data(), out.data()}, 7);
  EXPECT_EQ(out, (std::array{15, 13, 11, 10}));
}

TEST(Execution, CallsTheCLibraryAndTheRuntime) {
  Kernel k;
  const Register data = k.buffer(0, DType::Float32);
  store(data, k.call("cbrtf", {DType::Float32}, std::array{load(data)}));
  const Register request = k.index((2 * kSortCountUnit) + sort_flags(DType::Float32, true));
  k.call("firesteel_argsort", {}, std::array{data, k.buffer(1, DType::Int64), k.index(3), request});
  std::array<float, 3> keys = {64, 5, 1};
  std::array<std::int64_t, 3> order{};
  k.run({keys.data(), order.data()});
  EXPECT_FLOAT_EQ(keys[0], 4);
  EXPECT_TRUE(order[0] == 1 && order[1] == 0);
}

TEST(Execution, BadCodeIsAnErrorAndNotACrash) {
  Kernel unknown;
  unknown.call("no_such_function", {}, {});
  EXPECT_THROW(unknown.run({}), Error);

  Kernel out_of_scope;
  Register inner;
  out_of_scope.loop(0, out_of_scope.count(), 1, [&](Register i) { inner = i * i; });
  store(out_of_scope.buffer(0, DType::Int64), inner);
  EXPECT_THROW(out_of_scope.run({}), Error);
}

// A register tile of `rows` by four vectors.
Function matrix_tile(const Target& target, int rows) {
  Kernel k;
  const int lanes = target.lanes(DType::Float32);
  std::vector<Variable> sums;
  for (int i = 0; i < rows * 4; ++i) sums.emplace_back(k.constant({DType::Float32, lanes}, 0.0));
  k.loop(0, k.count(), 1, [&](Register depth) {
    std::array<Register, 4> right;
    for (int j = 0; j < 4; ++j) {
      right[j] = load(offset(k.buffer(1, DType::Float32), ((depth * 4) + j) * lanes), lanes);
    }
    for (int i = 0; i < rows; ++i) {
      const Register left = load(offset(k.buffer(0, DType::Float32), (k.count() * i) + depth));
      for (int j = 0; j < 4; ++j) {
        sums[(i * 4) + j].set(multiply_add(left, right[j], sums[(i * 4) + j].get()));
      }
    }
  });
  for (int i = 0; i < rows * 4; ++i) {
    store(offset(k.buffer(2, DType::Float32), i * lanes), sums[i].get());
  }
  return std::move(k).finish("tile");
}

std::string assembly_of(const Function& function, const Target& target) {
  setenv("FIRESTEEL_LOG", "assembly", 1);
  testing::internal::CaptureStderr();
  codegen::compile_objects({&function, 1}, target, 1);
  unsetenv("FIRESTEEL_LOG");
  return testing::internal::GetCapturedStderr();
}

TEST(CodeGeneration, KeepsAFullRegisterTileInWideRegisters) {
  const Target target = named_target("avx512");
  const std::string assembly = assembly_of(matrix_tile(target, 6), target);
  EXPECT_NE(assembly.find("vfmadd231ps\t%zmm"), std::string::npos) << assembly;
  EXPECT_EQ(assembly.find("%ymm"), std::string::npos) << assembly;
  EXPECT_EQ(assembly.find("(%rsp)"), std::string::npos) << assembly;
}

TEST(CodeGeneration, WritesNeonAndSse) {
  const Target neon = named_target("neon");
  EXPECT_NE(assembly_of(matrix_tile(neon, 5), neon).find("fmla"), std::string::npos);
  const Target sse = named_target("sse2");
  EXPECT_NE(assembly_of(matrix_tile(sse, 2), sse).find("\tmulps"), std::string::npos);
}

}  // namespace
}  // namespace firesteel::vector_ir
