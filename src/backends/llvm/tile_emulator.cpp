#include "backends/llvm/tile_emulator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "support/log.h"
#include "support/text.h"

namespace firesteel::codegen::amx {
namespace {

using vector_ir::kTileCount;
using vector_ir::kTileRowBytes;
using vector_ir::kTileRows;

using Word = std::uint32_t;
constexpr int kWordBytes = sizeof(Word);

struct Tile {
  int rows = 0;
  int row_bytes = 0;
  std::array<std::array<Word, kTileRowBytes / kWordBytes>, kTileRows> words{};
};
using Tiles = std::array<Tile, kTileCount>;

// Null until they are configured.
thread_local std::unique_ptr<Tiles> tiles;

// No exception can pass through generated code.
void require(bool holds, std::string_view rule) {
  if (holds) return;
  write_log(text("firesteel: AMX would fault: {}\n", rule));
  std::abort();
}

Tile& tile_at(std::int64_t number) {
  require(is_configured(), "the tiles must be configured before use");
  require(number >= 0 && number < kTileCount && tiles->at(number).rows > 0,
          "a tile must be one that the configuration has");
  return tiles->at(number);
}

Tile& tile_of_words(std::int64_t number) {
  Tile& tile = tile_at(number);
  require(tile.row_bytes % kWordBytes == 0, "rows must be whole words");
  return tile;
}

// `add` gives a sum after one row of the left has met one column of the right.
void multiply(std::int64_t sums, std::int64_t left, std::int64_t right, const auto& add) {
  require(sums != left && sums != right && left != right, "a product's three tiles must differ");
  Tile& c = tile_of_words(sums);
  const Tile& a = tile_of_words(left);
  const Tile& b = tile_of_words(right);
  require(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes / kWordBytes == b.rows,
          "the shapes of a product's tiles must agree");
  for (int row = 0; row < c.rows; ++row) {
    for (int column = 0; column < c.row_bytes / kWordBytes; ++column) {
      Word& sum = c.words[row][column];
      for (int k = 0; k < b.rows; ++k) sum = add(sum, a.words[row][k], b.words[k][column]);
    }
  }
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }
float as_float(Word bits) { return flushed(std::bit_cast<float>(bits)); }

}  // namespace

bool is_configured() { return tiles != nullptr; }

void configure(const vector_ir::TileConfiguration* configuration) {
  const auto& [palette, start_row, reserved, row_bytes, rows] = *configuration;
  require(palette <= 1, "the palette must be 0 or 1");
  release();
  if (palette == 0) return;
  require(start_row == 0 && std::ranges::max(reserved) == 0, "bytes 1 to 15 must be zero");
  tiles = std::make_unique<Tiles>();
  for (int i = 0; i < std::ssize(rows); ++i) {
    require(rows[i] <= kTileRows && row_bytes[i] <= kTileRowBytes,
            "a tile has at most 16 rows of 64 bytes");
    require((rows[i] == 0) == (row_bytes[i] == 0), "a tile needs both rows and bytes, or neither");
    require(i < kTileCount || rows[i] == 0, "there are eight tiles");
    if (i < kTileCount) tiles->at(i) = {rows[i], row_bytes[i]};
  }
}

void release() { tiles.reset(); }

void zero(std::int64_t tile) { tile_at(tile).words = {}; }

void load(std::int64_t tile, const char* address, std::int64_t stride) {
  Tile& own = tile_of_words(tile);
  for (int row = 0; row < own.rows; ++row) {
    std::memcpy(own.words[row].data(), address + (row * stride), own.row_bytes);
  }
}

void store(std::int64_t tile, char* address, std::int64_t stride) {
  const Tile& own = tile_of_words(tile);
  for (int row = 0; row < own.rows; ++row) {
    std::memcpy(address + (row * stride), own.words[row].data(), own.row_bytes);
  }
}

// The hardware adds in another order, which may round differently.
void multiply_bfloat16(std::int64_t sums, std::int64_t left, std::int64_t right) {
  multiply(sums, left, right, [](Word sum, Word a, Word b) {
    const float first = flushed(as_float(sum) + (as_float(a << 16) * as_float(b << 16)));
    return std::bit_cast<Word>(
        flushed(first + (as_float(a & 0xffff0000) * as_float(b & 0xffff0000))));
  });
}

void multiply_bytes(std::int64_t sums, std::int64_t left, std::int64_t right) {
  multiply(sums, left, right, [](Word sum, Word a, Word b) {
    for (int shift = 0; shift < 32; shift += 8) {
      sum += static_cast<std::uint8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
    }
    return sum;
  });
}

void* find_operation(std::string_view callee) {
  if (!callee.starts_with(vector_ir::kTilePrefix)) return nullptr;
  callee.remove_prefix(vector_ir::kTilePrefix.size());
  if (callee == "ldtilecfg") return reinterpret_cast<void*>(configure);
  if (callee == "tilerelease") return reinterpret_cast<void*>(release);
  if (callee == "tilezero") return reinterpret_cast<void*>(zero);
  if (callee == "tileloadd64") return reinterpret_cast<void*>(load);
  if (callee == "tilestored64") return reinterpret_cast<void*>(store);
  if (callee == "tdpbf16ps") return reinterpret_cast<void*>(multiply_bfloat16);
  return callee == "tdpbusd" ? reinterpret_cast<void*>(multiply_bytes) : nullptr;
}

}  // namespace firesteel::codegen::amx
