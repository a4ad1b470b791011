// The order in which a kernel works through a product, as plain data for a report.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace firesteel {

struct Tiling {
  // Once there are more blocks than this, the list stops short.
  static constexpr std::size_t kMostBlocks = 50'000;

  enum class Role : std::uint8_t {
    Product,
    Scores,  // These two are the halves of an attention.
    Values
  };

  // `batch` times [rows, depth] by [depth, columns].
  struct Extents {
    std::int64_t batch = 1;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t depth = 0;

    bool operator==(const Extents&) const = default;
  };

  // Tiles that one task takes row by row. Each range is [first, end).
  struct Block {
    std::int64_t task;
    std::int64_t turn;  // The halves of an attention alternate within a task, by this.
    std::int64_t batch;
    std::array<std::int64_t, 2> rows;
    std::array<std::int64_t, 2> columns;
    std::array<std::int64_t, 2> depth;
  };

  Extents extents;  // Of one band, if the kernel has bands.
  // Where tiles start, and then the end.
  std::vector<std::int64_t> row_edges;
  std::vector<std::int64_t> column_edges;
  std::vector<Block> blocks;  // In the order of their tasks and turns.
  std::int64_t tasks = 0;

  bool is_cut_short() const { return blocks.size() > kMostBlocks; }
};

}  // namespace firesteel
