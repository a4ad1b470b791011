// Each strategy on shapes that reach its edges, and random graphs, on the emulator of PTX.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <limits>

#include "backends/cuda/cuda_backend.h"
#include "harness/gpu.h"
#include "harness/narrow.h"
#include "harness/random.h"
#include "harness/random_graph.h"
#include "harness/random_positions.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/quantize.h"

namespace firesteel::harness {
namespace {

using testing::HasSubstr;
using testing::Not;

std::vector<Trial> on_next_gpu(std::uint64_t seed) {
  return {emulated_on(seed % 3 == 0 ? cuda::Device{} : kTinyGpu,
                      seed % 3 == 2 ? random_walk(seed) : Walk{})};
}

TEST(RandomGraphs, PtxAgreesWithTheEvaluator) {
  expect_right_for_seeds(150, random_example, on_next_gpu);
}

TEST(RandomGraphs, PtxAgreesWithTheEvaluatorOnPositions) {
  expect_right_for_seeds(60, random_position_example, on_next_gpu);
}

// With the chosen schedules, which are recorded, and with others. If `share` is given, the first
// output may be off by that much of its largest element.
GpuRecord expect_right_on_gpu(const Example& example, double share = 0,
                              const cuda::Device& device = kTinyGpu) {
  GpuRecord record;
  std::vector<Trial> trials = {emulated_on(device, {}, &record)};
  for (const std::uint64_t seed : seeds(1)) {
    trials.push_back(emulated_on(device, random_walk(seed + example.graph.nodes.size() +
                                                     example.calls[0].inputs[0].count())));
  }
  Tally tally;
  if (share > 0) {
    const std::vector<Outcome> outcomes = outcomes_of(example, example.graph, share);
    for (const Trial& trial : trials) EXPECT_NO_THROW(trial(example, outcomes, tally));
  } else if (const std::optional<std::string> failure = find_failure(example, trials, tally)) {
    ADD_FAILURE() << *failure;
  }
  EXPECT_LE(tally.open * 100, tally.compared) << "the example decides too little";
  return record;
}

// One launch, which uses all of each sector that it touches.
void expect_coalesced(const GpuRecord& record, int bytes_of_a_thread) {
  ASSERT_EQ(record.launches.size(), 1) << record.schedules;
  const emulator::Traffic& traffic = record.launches[0];
  EXPECT_EQ(traffic.global_bytes, traffic.sector_bytes) << record.schedules;
  EXPECT_GE(traffic.global_bytes, traffic.global_requests * cuda::kWarp * bytes_of_a_thread)
      << record.schedules;
}

Value widened(Example& example, DType half, const Shape& shape) {
  return cast(example.input({half, shape}), DType::Float32);
}

TEST(Map, MovesSixteenBytesForEachThreadWithIndicesOf32Bits) {
  Example example;
  output(cast(erf(halves(example, {8, 256}) + halves(example, {256})), DType::BFloat16));
  const GpuRecord record = expect_right_on_gpu(example);
  expect_coalesced(record, 16);
  EXPECT_THAT(record.ptx, Not(HasSubstr("setp.lt.s64")));
}

TEST(Map, TransposesInWholeSectors) {
  Example example;
  output(transpose(example.floats({3, 32, 48}), 1, 2));
  expect_coalesced(expect_right_on_gpu(example), 4);
}

TEST(Map, ServesSymbolicAndRaggedSizes) {
  Example example(3);
  const Size rows = example.parameter({37, 1, 0}, 0, 1 << 14);
  const Value x = example.floats({rows, 21});
  output(x * example.floats({21}));
  output(transpose(x, 0, 1));
  output(narrow(example.floats({rows, 24}), 1, 1, 16) + 1);
  expect_right_on_gpu(example);
}

// The offset of its last row does not fit 32 bits. Only those two rows have memory.
TEST(Map, ReachesBeyondFourBillionElements) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 32) + 16;
  Graph graph;
  output(input(graph, {DType::UInt8, {2, 16}}, Shape{kStride, 1}) + 1);
  alignas(16) std::array<std::uint8_t, 32> result{};
  auto* const rows =
      static_cast<std::byte*>(mmap(nullptr, kStride + 16, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(rows, MAP_FAILED);
  rows[kStride + 5] = std::byte{41};
  Gpu gpu(kTinyGpu, {}, nullptr);
  const runtime::Plan plan = gpu.compile(graph).main.plan();
  gpu.run(plan, 0, plan.formulas.evaluate({}), {rows, result.data()}, {}, nullptr,
          {{rows, 16}, {rows + kStride, 16}, std::as_bytes(std::span(result))});
  EXPECT_EQ(result[16 + 5], 42);
  munmap(rows, kStride + 16);
}

TEST(Map, RotatesTheHalvesOfARowInOneKernel) {
  Example example;
  const Value x = example.input({DType::BFloat16, {40, 64}});
  const Value negated = cast(-cast(narrow(x, 1, 32, 32), DType::Float32), DType::BFloat16);
  const Value rotated = concatenate(std::array{negated, narrow(x, 1, 0, 32)}, 1);
  output(cast(rotated, DType::Float32) * halves(example, {40, 64}));
  EXPECT_EQ(expect_right_on_gpu(example).launches.size(), 1);
}

TEST(Map, GathersWholeRowsAtOnce) {
  Example example;
  const Value table = example.floats({50, 128});
  output(gather(table, {example.indices({6, 1}, 50), coordinates(example.graph, {1, 128}, 1)}));
  EXPECT_THAT(expect_right_on_gpu(example).ptx, HasSubstr("ld.global.v4"));
}

TEST(Map, ReducesHugeArgumentsWithoutTheCLibrary) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    Example example;
    const Value exponents =
        example.input({dtype, {256}}, {.fill = Fill{20, dtype == DType::Float32 ? 126.0 : 1022.0}});
    const Value x = example.input({dtype, {256}});
    const Value y = example.input({dtype, {256}}, {.fill = Fill{.rarely = {0, 1e-30}}});
    Array& huge = example.calls[0].inputs[1];
    for (int i = 0; i < huge.count(); ++i) {
      huge.set(i, std::ldexp(as_double(huge.get(i)),
                             static_cast<int>(as_double(example.calls[0].inputs[0].get(i)))));
    }
    for (const Value result : {sin(x), cos(x), fmod(x, y), exponents}) output(result);
    expect_right_on_gpu(example);
  }
}

TEST(Rows, OfANormAreReadOnceInOneKernel) {
  Example example;
  output(cast(normalize(halves(example, {8, 768}), {1}, 1e-5), DType::BFloat16));
  const GpuRecord record = expect_right_on_gpu(example);
  expect_coalesced(record, 16);
  EXPECT_EQ(record.launches.at(0).global_bytes, 2 * 8 * 768 * 2);
}

TEST(Rows, OfASoftmaxLieInRegistersInSharedMemoryOrInScratchMemory) {
  for (const std::int64_t length : {5, 200, 8200, 13001}) {
    Example example;
    output(softmax(example.floats({3, length}), 1));
    EXPECT_EQ(expect_right_on_gpu(example).launches.size(), 1);
  }
  Example example(3);
  const Size rows = example.parameter({70, 2, 3}, 1, 16);
  output(softmax(example.floats({rows, example.parameter({33, 700, 0}, 0, 256)}), 1));
  expect_right_on_gpu(example);
}

TEST(Reduction, OfFewLongSumsIsSharedOut) {
  Example example;
  output(sum(example.floats({70000}), {0}));
  output(reduce(example.floats({2100, 12}), Primitive::Maximum, {0}));
  output(sum(example.input({DType::Int64, {300, 40}}), {0}));
  EXPECT_EQ(expect_right_on_gpu(example, 0, {}).launches.size(), 5);
}

TEST(Scan, RunsAlongRowsAndAcrossThem) {
  Example example;
  output(scan(example.floats({2, 1500}), Primitive::Add, 1));
  output(scan(example.input({DType::Int64, {9, 11}}), Primitive::Maximum, 1));
  output(scan(example.floats({7, 40}), Primitive::Multiply, 0));
  expect_right_on_gpu(example);
}

TEST(Scatter, AddsAtomicallyUnlessThatIsForbidden) {
  Example example;
  output(scatter(example.floats({9, 16}), example.floats({40, 16}),
                 {example.indices({40, 1}, 9), coordinates(example.graph, {1, 16}, 1)},
                 Primitive::Add));
  EXPECT_THAT(expect_right_on_gpu(example).ptx, HasSubstr("red.global.add"));
  EXPECT_THAT(expect_right_on_gpu(example, 0, {.is_deterministic = true}).ptx,
              Not(HasSubstr("red.")));
}

TEST(Scatter, KeepsTheLastOfManyUpdates) {
  Example example;
  output(scatter(example.floats({90, 4}), example.floats({300, 4}),
                 {example.indices({300, 1}, 90), coordinates(example.graph, {1, 4}, 1)}));
  EXPECT_THAT(expect_right_on_gpu(example).schedules, HasSubstr("last_wins"));
}

TEST(Sort, IsStableAtAnyLength) {
  Example example(3);
  const Size length = example.parameter({1100, 33, 1}, 1, 5000);
  const Fill ties{.coarse = true, .rarely = {std::numeric_limits<double>::quiet_NaN(), -0.0}};
  output(argsort(example.floats({2, length}, {.fill = ties}), 1, true, length));
  output(argsort(example.input({DType::Int64, {200, 3}}), 0, false, 7));
  expect_right_on_gpu(example);
}

TEST(Product, OfHalvesRunsOnTensorCoresInEveryLayout) {
  for (const int layout : {0, 1, 2, 3}) {
    Example example;
    const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool is_transposed) {
      const DType half = layout % 3 == 0 ? DType::BFloat16 : DType::Float16;
      return is_transposed ? transpose(widened(example, half, {columns, rows}), 0, 1)
                           : widened(example, half, {rows, columns});
    };
    const Value left = matrix(120, 104, (layout & 1) != 0);
    output(tanh(matmul(left, matrix(104, 112, (layout & 2) != 0)) + example.floats({112})));
    const GpuRecord record = expect_right_on_gpu(example);
    ASSERT_EQ(record.launches.size(), 1);
    EXPECT_GT(record.launches[0].matrix_products, 0);
    EXPECT_EQ(record.launches[0].bank_conflicts, 0) << record.schedules;
    EXPECT_THAT(record.ptx, Not(HasSubstr("ld.global.u16")));
  }
}

TEST(Product, ServesEveryDtypeAndSymbolicSizes) {
  for (const DType dtype :
       {DType::Float32, DType::Float64, DType::Int64, DType::Int8, DType::BFloat16}) {
    Example example(3);
    const Size rows = example.parameter({37, 1, 9}, 1, 32);
    const Size depth = example.parameter({45, 8, 0}, 0, 64);
    const auto matrix = [&](const Shape& shape) {
      return cast(example.input({dtype, shape}), compute_type(dtype));
    };
    const Value left = matrix({2, rows, depth});
    output(transpose(matmul(left, matrix({2, depth, 19})), 1, 2));
    expect_right_on_gpu(example);
  }
}

TEST(Product, SplitsALongSumWithFewResults) {
  Example example;
  const Value left = transpose(example.floats({1100, 12}), 0, 1);
  output(maximum(matmul(left, example.floats({1100, 20})), 0));
  EXPECT_EQ(expect_right_on_gpu(example, 0, {}).launches.size(), 2);
}

TEST(Product, OfOneRowStreamsTheWeights) {
  Example example;
  const Value row = halves(example, {1, 512});
  output(matmul(row, transpose(halves(example, {128, 512}), 0, 1)));
  const GpuRecord record = expect_right_on_gpu(example);
  EXPECT_THAT(record.schedules, HasSubstr("along_rows=1 lanes=8"));
  EXPECT_EQ(record.launches.size(), 1);
}

TEST(Product, TakesQuantizedWeights) {
  const cuda::CostModel costs(kTinyGpu);
  for (const int bits : {8, 4}) {
    for (const std::int64_t rows : {1, 20}) {
      Example example;
      const Value x = example.floats({rows, 256});
      output(matmul(x, example.floats({256, 48}, kWeights)));
      example.graph = rewrite::mark_for_quantization(example.graph, bits).graph;
      const Graph bytes =
          rewrite::quantize_marked(example.graph, costs.dot_for(Factors::ChosenBytes).value(),
                                   costs.dot_for(Factors::Nibbles).value());
      ASSERT_EQ(instructions_in(bytes).size(), 1);
      Tally tally;
      emulated_on(kTinyGpu)(example, outcomes_of(example, bytes, 1e-5), tally);
    }
  }
}

TEST(Convolution, ServesPaddingStridesAndGroups) {
  struct Case {
    std::int64_t channels, filters, stride, groups;
    DType dtype;
  };
  for (const auto& [channels, filters, stride, groups, dtype] :
       {Case{16, 24, 1, 1, DType::BFloat16}, Case{3, 20, 2, 1, DType::BFloat16},
        Case{16, 24, 2, 2, DType::Float32}, Case{16, 16, 1, 16, DType::Float16}}) {
    Example example;
    const Value image = widened(example, dtype, {2, channels, 7, 9});
    const Value weights = widened(example, dtype, {filters, channels / groups, 3, 3});
    output(maximum(convolution(image, weights, {{stride, stride}, {1, 1}, {1, 1}, {1, 1}, groups}),
                   0));
    const GpuRecord record = expect_right_on_gpu(example);
    EXPECT_EQ(record.ptx.find("mma.sync") != std::string::npos, dtype == DType::BFloat16);
  }
}

struct Heads {
  DType dtype;
  std::int64_t depth, width;
  bool is_causal, has_bias;
};

// With symbolic lengths, if it has a bias.
Value attend(Example& example, const Heads& heads) {
  const Size queries = heads.has_bias ? example.parameter({37, 70}, 1, 64) : Size(70);
  const Size keys = heads.has_bias ? example.parameter({81, 1}, 1, 64) : Size(90);
  const auto operand = [&](const Size& length, std::int64_t across) {
    return cast(transpose(example.input({heads.dtype, {length, 2, across}}), 0, 1),
                compute_type(heads.dtype));
  };
  const std::array operands = {operand(queries, heads.depth), operand(keys, heads.depth),
                               operand(keys, heads.width)};
  return attention(operands[0], operands[1], operands[2],
                   heads.has_bias
                       ? std::optional(example.input({compute_type(heads.dtype), {queries, keys}}))
                       : std::nullopt,
                   0.2, heads.is_causal);
}

constexpr std::array<Heads, 5> kHeads = {{{DType::BFloat16, 64, 64, true, false},
                                          {DType::Float16, 24, 40, false, true},
                                          {DType::Float32, 19, 8, true, true},
                                          {DType::Float32, 16, 32, false, false},
                                          {DType::Float64, 9, 6, true, true}}};

// Tensor cores take the weights rounded.
double share_for(const Heads& heads) { return is_half(heads.dtype) ? 0.01 : 0; }

TEST(Attention, IsOneKernelThatKeepsNoScores) {
  for (const Heads& heads : kHeads) {
    Example example(heads.has_bias ? 2 : 1);
    output(transpose(cast(attend(example, heads), heads.dtype), 0, 1));
    const GpuRecord record = expect_right_on_gpu(example, share_for(heads));
    EXPECT_THAT(record.schedules,
                HasSubstr(heads.dtype == DType::Float64 ? "written_out" : "flash"));
    EXPECT_EQ(record.launches.at(0).matrix_products > 0, is_half(heads.dtype));
  }
}

TEST(Attention, WritesHalvesItselfWithoutBankConflicts) {
  Example example;
  const auto heads = [&] { return transpose(halves(example, {1, 64, 2, 64}), 1, 2); };
  output(transpose(
      cast(attention(heads(), heads(), heads(), std::nullopt, 0.125, false), DType::BFloat16), 1,
      2));
  const GpuRecord record = expect_right_on_gpu(example, 0.01);
  ASSERT_EQ(record.launches.size(), 1);
  EXPECT_EQ(record.launches[0].bank_conflicts, 0);
}

TEST(Attention, KeepsMoreQueriesOfALongHead) {
  Example example;
  const auto heads = [&](std::int64_t length) { return halves(example, {length, 16}); };
  output(attention(heads(520), heads(150), heads(150), std::nullopt, 0.25, true));
  EXPECT_THAT(expect_right_on_gpu(example, 0.01).schedules, HasSubstr("kept=128"));
}

TEST(Attention, GivesZerosOrNanForAQueryThatSeesNothing) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  Example example;
  const auto heads = [&](std::int64_t length) { return example.floats({length, 8}); };
  const Value hidden = broadcast(example.floats({21, 1}) < -1, {21, 40});
  output(attention(heads(21), heads(40), heads(40), where(hidden, kHidden, example.floats({40})),
                   0.3, false));
  output(
      written_attention(heads(21), heads(40), heads(40), std::nullopt, ScoreMask{hidden, -2}, 0.3));
  expect_right_on_gpu(example);
}

TEST(Attention, OfOneQuerySharesOutTheKeys) {
  Example example;
  const Value query = halves(example, {2, 1, 32});
  output(attention(query, halves(example, {2, 300, 32}), halves(example, {2, 300, 32}),
                   example.floats({300}), 0.2, false));
  EXPECT_EQ(expect_right_on_gpu(example, 0.01, {}).schedules, "written_out\n");
}

TEST(AttentionGradient, AgreesWithTheEvaluator) {
  for (const Heads& heads : kHeads) {
    Example example(heads.has_bias ? 2 : 1);
    const Value result = attend(example, heads);
    const DType stored = heads.has_bias ? result.dtype() : heads.dtype;
    const Value upstream = cast(example.input({stored, result.shape()}), result.dtype());
    std::vector<Value> gradients = attention_gradients(result, upstream);
    for (Value& gradient : gradients)
      gradient = reshape(cast(gradient, heads.dtype), {product(gradient.shape())});
    output(concatenate(gradients, 0));
    const GpuRecord record = expect_right_on_gpu(example, std::max(share_for(heads), 1e-5));
    EXPECT_EQ(record.launches.at(0).matrix_products > 0, is_half(heads.dtype));
  }
}

}  // namespace
}  // namespace firesteel::harness
