// What the language-model engine tells the routines of paged attention.
//
// A page holds the keys and values of kPageTokens neighbouring tokens for every layer. Each head
// there has its keys as [key_size, kPageTokens], so that lanes follow tokens, and then its values
// as [kPageTokens, padded(value_size)].
#pragma once

#include <cstddef>
#include <cstdint>

namespace firesteel::paged {

constexpr int kPageTokens = 16;
constexpr int kTileTokens = 16;
constexpr int kBlockKeys = 64;  // The scores of so many exist at a time.
constexpr int kMostLanes = 16;

constexpr std::int64_t padded(std::int64_t size) {
  return (size + kMostLanes - 1) / kMostLanes * kMostLanes;
}

// The arguments of both routines, in this order.
struct Layer {
  std::int64_t offset;  // Of its first head in a page, in elements.
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t key_size;
  std::int64_t value_size;
  std::int64_t window;  // How many keys a query sees, its own among them. 0 for all.
  double scale;
  double softcap;  // 0 for none.

  constexpr std::int64_t group() const { return heads / key_heads; }
  constexpr std::int64_t head_elements() const {
    return kPageTokens * (key_size + padded(value_size));
  }
  // What a part of the keys leaves for one token: for each head a maximum, a sum and the values.
  constexpr std::int64_t partial_floats() const { return heads * (value_size + 2); }
  constexpr std::int64_t scratch_floats() const {
    return kTileTokens * group() *
           (padded(key_size) + padded(value_size) + kBlockKeys + (2 * std::int64_t{kMostLanes}));
  }
};

// Neighbouring tokens of one sequence, against a range of its keys. A task is one head of a tile.
struct Tile {
  const std::int32_t* pages;  // The sequence's.
  int first_row;              // In the step's flat batch.
  int tokens;
  int position;   // Of the first token.
  int first_key;  // A multiple of kBlockKeys.
  int key_limit;
  // The parts of a long range are neighbouring tiles. Whichever ends last joins them.
  int part;
  int parts;
  int first_partial;  // In tokens, for the first part.
};

struct Step {
  std::byte* cache;
  std::int64_t page_bytes;
  bool is_half;  // Whether the cache is float16, not float32.
  int vector_bytes;

  // Others may read the tokens of the early tiles, so a routine stores those first. The remaining
  // tiles store their own.
  const Tile* tiles;
  int early_tiles;
  int tile_count;

  float* partials;
  int* arrivals;  // Zeros, one for each head of each tile.
};

}  // namespace firesteel::paged
