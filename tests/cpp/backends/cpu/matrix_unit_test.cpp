// AMX: its schedules in the emulator or on the hardware, and its real code.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <regex>

#include "backends/backend.h"
#include "backends/llvm/tile_emulator.h"
#include "compiler/backends.h"
#include "compiler/compile.h"
#include "harness/narrow.h"
#include "passes/rewrite/quantize.h"

namespace firesteel::harness {
namespace {

namespace amx = codegen::amx;

// Tiny caches cut the depth into blocks, and bring other schedules in.
std::vector<Machine> machines_with(std::string_view name) {
  const cpu::DotInstruction& dot = cpu::find_dot(name, named_target("amx"));
  std::vector all = {machine_for(dot, false), with_tiny_caches(machine_for(dot, false))};
  if (can_run(dot)) all.push_back(machine_for(dot, true));
  return all;
}

void expect_exact_on(std::string_view name, const Example& example) {
  for (const Machine& machine : machines_with(name)) {
    expect_narrow_product(example, example.graph, 1e-6, machine);
    EXPECT_FALSE(amx::is_configured());
  }
}

void expect_quantized_on_tiles(const Example& example) {
  for (const Machine& machine : machines_with("tdpbusd")) {
    expect_quantized(example, machine, 0.02, 1e-5);
  }
}

TEST(MatrixUnit, ServesAnyNumberOfRows) {
  Example example(6);
  const Size rows = example.parameter({1, 4, 7, 9, 17, 70}, 1, 70);
  output(matmul(halves(example, {rows, 35}), halves(example, {35, 520}, kWeights)));
  expect_exact_on("tdpbf16ps", example);
}

TEST(MatrixUnit, ServesEachWidthAndDepth) {
  for (const auto& [depth, columns] : {std::pair{16, 5}, {32, 32}, {98, 47}, {130, 64}}) {
    Example example;
    output(tanh(matmul(halves(example, {33, depth}), halves(example, {depth, columns})) * 0.01));
    expect_exact_on("tdpbf16ps", example);
  }
}

TEST(MatrixUnit, ReadsWholeTilesOfRowsWhereTheyLie) {
  for (const int depth : {96, 74}) {
    Example example;
    const Value x = narrow(halves(example, {2, 32, 96}), 2, 0, depth);
    output(matmul(x, halves(example, {depth, 70}, kWeights)));
    expect_exact_on("tdpbf16ps", example);
  }
  Example example;
  output(matmul(example.floats({64, 192}), example.floats({192, 70}, kWeights)));
  expect_quantized_on_tiles(example);
}

TEST(MatrixUnit, KeepsAnInfinityToItsOwnRowAndColumn) {
  Example example;
  const auto with_infinity = [&](const Shape& shape, int place) {
    const Value is_it = equal(reshape(iota(example.graph, product(shape)), shape), place);
    const Value x = example.input({DType::BFloat16, shape});
    return cast(where(is_it, std::numeric_limits<double>::infinity(), x), DType::Float32);
  };
  const Value left = with_infinity({2, 20, 38}, 38);
  output(matmul(left, with_infinity({2, 38, 16}, 38 * 16)));
  expect_exact_on("tdpbf16ps", example);
}

TEST(MatrixUnit, ServesConvolutions) {
  for (const auto& [channels, groups] : {std::pair{3, 1}, {34, 1}, {24, 3}}) {
    Example example;
    const Value image = halves(example, {2, channels, 9, 8});
    const Value weights = halves(example, {18, channels / groups, 3, 3}, kWeights);
    output(convolution(image, weights, {{1, 1}, {1, 1}, {1, 1}, {1, 1}, groups}));
    expect_exact_on("tdpbf16ps", example);
  }
}

TEST(MatrixUnit, ScalesGroupsOfBytes) {
  Example example(3);
  const Size rows = example.parameter({7, 12, 37}, 1, 37);
  output(matmul(example.floats({rows, 130}), example.floats({130, 450}, kWeights)));
  expect_quantized_on_tiles(example);

  Example padded;
  output(convolution(padded.floats({1, 120, 4, 5}), padded.floats({17, 120, 3, 3}, kWeights),
                     {{1, 1}, {1, 1}, {1, 1}, {1, 1}}));
  expect_quantized_on_tiles(padded);
}

TEST(MatrixUnit, MultipliesBytesExactly) {
  Example example;
  const Value x = dequantized(example, DType::UInt8, {35, 203}, {1, 1});
  output(matmul(x, dequantized(example, DType::Int8, {203, 40}, {1, 40}, kWeights)));
  expect_exact_on("tdpbusd", example);
}

// The kernel that multiplies, and its subroutines.
std::vector<std::string> real_code(const Graph& graph) {
  const GeneratedGraph generated = generate_graph(
      graph, {.backend = backend_for(named_target("amx")), .rounding = Rounding::All});
  EXPECT_FALSE(generated.code->compile(1).empty());
  std::vector<std::string> listings;
  for (const std::string& symbol : generated.main.symbols) {
    const Listing kernel = generated.code->disassemble(symbol);
    if (!kernel.callees.empty()) listings.push_back(kernel.assembly);
    for (const std::string& callee : kernel.callees) {
      listings.push_back(generated.code->disassemble(callee).assembly);
    }
  }
  return listings;
}

// Such as "tileloadd 4; tdpbusd 6 4 0; ", with the tiles in AT&T's order.
std::string tile_instructions(const std::string& listing) {
  const std::regex part("\t(ldtilecfg|tile[a-z]+|tdp\\w+)|%tmm(\\d)");
  std::string found;
  for (std::sregex_iterator it(listing.begin(), listing.end(), part), end; it != end; ++it) {
    found += (*it)[1].matched ? (found.empty() ? "" : "; ") + it->str(1) : " " + it->str(2);
  }
  return found;
}

TEST(MatrixUnit, RealCodeKeepsTheOrderOfItsInstructions) {
  Example example;
  output(matmul(example.floats({32, 96}), example.floats({96, 32}, kWeights)));
  const std::vector<std::string> code = real_code(example.graph);
  ASSERT_EQ(code.size(), 2) << "These rows need no copy.";
  EXPECT_EQ(tile_instructions(code[0]), "ldtilecfg; tilerelease");
  EXPECT_EQ(tile_instructions(code[1]),
            "tilezero 0; tilezero 1; tilezero 2; tilezero 3; "
            "tileloadd 4; tileloadd 6; tdpbf16ps 6 4 0; tileloadd 7; tdpbf16ps 7 4 1; "
            "tileloadd 5; tdpbf16ps 6 5 2; tdpbf16ps 7 5 3; "
            "tilestored 0; tilestored 1; tilestored 2; tilestored 3");
}

TEST(MatrixUnit, ServesAttention) {
  Example example;
  const Value x = example.floats({2, 70, 64});
  output(attention(x, x, x, {}, 0.125, true));
  const std::vector<std::string> code = real_code(example.graph);
  ASSERT_FALSE(code.empty());
  EXPECT_EQ(tile_instructions(code[0]), "ldtilecfg; tilerelease");
  EXPECT_TRUE(std::ranges::any_of(code, [](const std::string& listing) {
    return listing.find("tdpbf16ps") != std::string::npos;
  }));
}

TEST(MatrixUnit, IsLeftAloneByFewRowsAndNibbles) {
  for (const auto& [rows, bits] : {std::pair{8, 8}, {64, 4}}) {
    Example example;
    output(matmul(example.floats({rows, 64}), example.floats({64, 64}, kWeights)));
    const std::vector<std::string> code =
        real_code(rewrite::mark_for_quantization(example.graph, bits).graph);
    EXPECT_FALSE(code.empty());
    for (const std::string& listing : code) EXPECT_EQ(tile_instructions(listing), "");
  }
}

TEST(TileEmulatorDeathTest, FaultsWhereTheHardwareWould) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto configure = [](const auto& change) {
    vector_ir::TileConfiguration configuration = vector_ir::kFullTiles;
    change(configuration);
    amx::configure(&configuration);
  };
  EXPECT_DEATH(amx::zero(0), "configured before use");
  EXPECT_DEATH(configure([](auto& tiles) { tiles.palette = 2; }), "palette");
  EXPECT_DEATH(configure([](auto& tiles) { tiles.rows[3] = 17; }), "at most 16 rows");
  EXPECT_DEATH(configure([](auto& tiles) { tiles.row_bytes[3] = 0; }), "both rows and bytes");
  configure([](auto& tiles) { tiles.rows[6] = 8; });
  EXPECT_DEATH(amx::zero(8), "that the configuration has");
  EXPECT_DEATH(amx::multiply_bytes(0, 4, 4), "must differ");
  EXPECT_DEATH(amx::multiply_bytes(0, 4, 6), "shapes");
  amx::release();
}

}  // namespace
}  // namespace firesteel::harness
