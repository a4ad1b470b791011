// Intel's matrix unit, AMX: eight registers that each hold a matrix, called tiles.
//
// In vector code each operation is a call of the name below. Translation makes it the instruction,
// or leaves the call to backends/llvm/tile_emulator.h. The tiles belong to the thread, so they keep
// their state from a kernel into its subroutines.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "backends/vector_ir/builder.h"

namespace firesteel::vector_ir {

constexpr int kTileCount = 8;
constexpr int kTileRows = 16;
constexpr int kTileRowBytes = 64;

// The operand of ldtilecfg.
struct TileConfiguration {
  std::uint8_t palette = 0;
  std::uint8_t start_row = 0;
  std::array<std::uint8_t, 14> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(TileConfiguration) == 64);

// The only one that generated code loads.
constexpr TileConfiguration kFullTiles = [] {
  TileConfiguration full{.palette = 1};
  for (int tile = 0; tile < kTileCount; ++tile) {
    full.row_bytes.at(tile) = kTileRowBytes;
    full.rows.at(tile) = kTileRows;
  }
  return full;
}();

constexpr std::string_view kTilePrefix = "firesteel_amx_";

// Other code on the thread has its own configuration, so a kernel begins with the first of these.
// It ends with the second, which spares the system 8 kB at each switch of threads.
void configure_tiles(Builder& builder);
void release_tiles(Builder& builder);

void zero_tile(Builder& builder, int tile);
// The rows lie `stride` elements apart, and are quickest if each starts a cache line.
void load_tile(int tile, Register address, Operand stride);
void store_tile(int tile, Register address, Operand stride);
// sums[i][j] += the dot product of the words left[i][k] and right[k][j], for each k. `instruction`
// is "tdpbf16ps" or "tdpbusd".
void multiply_tiles(Builder& builder, std::string_view instruction, int sums, int left, int right);

}  // namespace firesteel::vector_ir
