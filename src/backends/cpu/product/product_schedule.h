// How a product is cut up. The result is covered by register tiles: tiles of rows, by panels of
// columns. A task is a block of each.
//
// A right operand that fits the second-level cache is swept whole for each tile of rows. A larger
// one is taken a few panels at a time, which stay cached while many rows pass, and while the next
// ones are prefetched.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/cpu/problem.h"

namespace firesteel::cpu {

// How rows whose number is not known until a run are shared among tasks.
enum class RowSplit : std::uint8_t {
  Fixed,   // Each task but the last has `tiles_in_task`.
  Even,    // Equal blocks of at most so many.
  Paired,  // The same, and an even number of blocks.
};
constexpr auto names_of(RowSplit /*kind*/) { return std::array{"fixed", "even", "paired"}; }

// How the right operand is read if there are few rows: see few_rows.h.
enum class Streams : std::uint8_t { None, Panels, AlongDepth, AlongColumns };
constexpr auto names_of(Streams /*kind*/) {
  return std::array{"none", "panels", "depth", "columns"};
}

struct ProductSchedule {
  static constexpr std::string_view kStrategy = "product";

  int tile_rows = 0;
  int tile_vectors = 0;      // Weights that lie in panels fix this.
  bool packs_right = false;  // A task copies its panels first. Else they are read where they lie.
  Block depth_block;         // Of the first depth loop.
  std::int64_t tiles_in_task = 0;
  RowSplit row_split = RowSplit::Fixed;
  Block panels_in_task;
  bool sweeps_batch = false;  // A task takes the whole batch, as of a convolution's groups.
  bool prefetches = false;    // The panels of the next task.

  // With few rows, these take the place of all the above but the tile.
  Streams streams = Streams::None;
  std::int64_t streamed_panels = 0;  // In a task.
  std::int64_t steps_in_turn = 0;    // Of one stream's first depth loop, before the next's turn.

  void for_each_setting(const auto& visit) {
    visit("tile_rows", tile_rows);
    visit("tile_vectors", tile_vectors);
    visit("packs_right", packs_right);
    visit("depth_block", depth_block);
    visit("tiles_in_task", tiles_in_task);
    visit("row_split", row_split);
    visit("panels_in_task", panels_in_task);
    visit("sweeps_batch", sweeps_batch);
    visit("prefetches", prefetches);
    visit("streams", streams);
    visit("streamed_panels", streamed_panels);
    visit("steps_in_turn", steps_in_turn);
  }
};

ProductSchedule choose_product(const Problem& problem);
std::vector<ProductSchedule> neighbours(const Problem& problem, const ProductSchedule& schedule);

}  // namespace firesteel::cpu
