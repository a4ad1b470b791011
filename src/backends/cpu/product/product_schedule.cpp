#include "backends/cpu/product/product_schedule.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/product/few_rows.h"
#include "backends/cpu/product/matrix_tile.h"
#include "backends/cpu/product/product_plan.h"

namespace firesteel::cpu {
namespace {

// With fewer tiles of rows than this, copying a strided panel costs more than it saves.
constexpr std::int64_t kTilesWorthPacking = 4;
// With fewer than this, bringing all of the right operand into each core's cache does not pay.
constexpr std::int64_t kTilesWorthASweep = 8;
// Fewer cannot hide the wait for a thread's first block, which nothing has prefetched.
constexpr std::int64_t kTilesWorthLongBlocks = 5;
// A panel that comes from memory is used for at least this many rows, so that they hide its fetch.
constexpr std::int64_t kLeastRowsInABlock = 192;
constexpr std::int64_t kMostRowsInABlock = 1024;
// Each core's block is at least this high where threads divide the rows.
constexpr std::int64_t kLeastRowsToDivide = kLeastRowsInABlock / 2;
// A line that another core wrote costs this many of those that all cores only read.
constexpr std::int64_t kCostOfAForeignLine = 2;
// Vector instructions. Small tasks balance the threads, and these are still cheap to find.
constexpr std::int64_t kWorkInATask = 8192;
// Enough that the last one keeps the other cores waiting only briefly.
constexpr std::int64_t kTasksForACore = 8;
// Reuse in the cache is worth this many times fewer tasks; longer stores only take a surplus.
constexpr std::int64_t kSlackInTasks = 2;
// Bytes that are worth a trip to memory.
constexpr std::int64_t kLongPiece = 256;
// Blocks of depth start at a multiple of every vector's lanes.
constexpr std::int64_t kDepthUnit = 16;
// Each step of a strip is a stream, and the hardware follows only so many.
constexpr std::int64_t kStreamsOfAStrip = 8;
// The matrix unit takes about as long over a panel as copying its left rows does.
constexpr std::int64_t kPanelsWorthACopy = 4;
// Of the cache that a server's neighbouring cores share.
constexpr std::int64_t kLastLevelBytes = std::int64_t{32} << 20;

// The shares of the second-level cache. Half is for what a task comes back to: all of the right
// operand, or a block of rows.
std::int64_t room_for_reuse(const Target& target) { return target.level2_bytes / 2; }
// The other half is for the panels in use, and for those that are being prefetched.
std::int64_t room_for_panels(const Target& target) { return target.level2_bytes / 4; }
// Panels that are grouped only to lengthen the stores get less, as the gain is smaller.
std::int64_t room_for_a_group(const Target& target) { return target.level2_bytes / 8; }
// Such a block leaves a quarter of the first-level cache to the rows.
std::int64_t room_for_a_short_block(const Target& target) { return target.level1_bytes * 3 / 4; }
// Blocks are evened out afterwards, which lowers them, so their limit has a third to spare.
std::int64_t before_evening(std::int64_t rows) { return rows * 4 / 3; }

// Whether the kernel is in the body of a loop whose products' weights stay in the caches from round
// to round. Streams are for weights that come from memory, and only slow the others down.
bool has_warm_weights(const Problem& problem) {
  std::vector<std::int64_t> open_loops;  // The bytes of each one's weights so far.
  std::size_t own_depth = 0;
  for (const loop::Kernel& kernel : problem.program.kernels) {
    if (&kernel == &problem.kernel) {
      if (open_loops.empty()) return false;
      own_depth = open_loops.size();
    }
    if (const auto* product = std::get_if<loop::Product>(&kernel.form)) {
      const loop::Term& weights = stored(product->right);
      if (weights.kind != loop::Term::Kind::Load) continue;
      const Size& elements = problem.program.buffers[weights.id].elements;
      for (std::int64_t& bytes : open_loops) bytes += elements.hint() * byte_size(weights.dtype);
    } else if (const auto* control = std::get_if<loop::Control>(&kernel.form)) {
      if (control->action == loop::Control::Action::Start) open_loops.push_back(0);
      if (control->action != loop::Control::Action::Next) continue;
      if (open_loops.size() == own_depth) return open_loops.back() <= kLastLevelBytes;
      open_loops.pop_back();
    }
  }
  return false;
}

// Makes the choices that follow from the tile.
class Chooser {
 public:
  Chooser(const Problem& problem, const ProductLoops& loops, TileShape shape)
      : target_(problem.target),
        product_(tile_product(loops, shape, problem.program)),
        element_bytes_(byte_size(product_.right->dtype)),
        row_bytes_(shape.width() * element_bytes_),
        panel_bytes_(typical(product_.total_depth()) * row_bytes_),
        batch_(typical(iterations(product_.batch))),
        panels_(typical(product_.panel.extent)),
        tiles_(typical(product_.tile.extent)),
        wanted_tasks_(ceil_divide(kTasksForACore * target_.cores, batch_).constant()),
        is_in_bands_(problem.kernel.band.has_value()),
        has_warm_weights_(is_in_bands_ || has_warm_weights(problem)) {}

  ProductSchedule choose() const { return choose(!prefers_in_place()); }

  ProductSchedule choose(bool packs_right) const {
    ProductSchedule schedule{.tile_rows = product_.shape.rows,
                             .tile_vectors = product_.shape.vectors,
                             .packs_right = packs_right};
    const std::int64_t least_group = packs_right ? panels_in_a_long_piece() : 1;
    const bool is_low = !packs_right && tiles_ > 1 && tiles_ < kTilesWorthLongBlocks;
    const std::int64_t room = is_low ? room_for_a_short_block(target_) : room_for_panels(target_);
    schedule.depth_block = even_block(
        product_.depth[0].extent,
        room / (least_group * typical(product_.inner_depth()) * row_bytes_), depth_unit());
    if (!packs_right && !schedule.depth_block && is_worth_a_sweep()) {
      sweep_right(schedule);
    } else {
      block_rows_and_panels(schedule, least_group);
    }
    if (!schedule.sweeps_batch && !fits_level1() && !has_warm_weights_) stream_few_rows(schedule);
    return schedule;
  }

  // Those with this tile.
  std::vector<ProductSchedule> neighbours(const ProductSchedule& schedule) const {
    std::vector<ProductSchedule> found;
    if (schedule.streams != Streams::None) {
      vary_streams(found, schedule);
      if (provably_at_most(product_.row.extent, FewRows::kMostRows)) return found;
    }
    if (product_.right_in_panels && product_.can_be_repacked()) {
      found.push_back(choose(!schedule.packs_right));
    }
    const std::int64_t tiles = std::min(schedule.tiles_in_task, tiles_);
    if (tiles > 1) vary(found, schedule, &ProductSchedule::tiles_in_task, {(tiles + 1) / 2});
    if (tiles < tiles_) {
      vary(found, schedule, &ProductSchedule::tiles_in_task, {std::min(2 * tiles, tiles_)});
    }
    if (schedule.sweeps_batch) {
      vary(found, schedule, &ProductSchedule::sweeps_batch, {false});
      return found;
    }
    vary(found, schedule, &ProductSchedule::depth_block,
         blocks_near(schedule.depth_block, product_.depth[0].extent, depth_unit()));
    vary(found, schedule, &ProductSchedule::panels_in_task,
         blocks_near(schedule.panels_in_task, product_.panel.extent));
    if (product_.possible_prefetch(schedule.packs_right) != Prefetch::None) {
      vary(found, schedule, &ProductSchedule::prefetches, {!schedule.prefetches});
    }
    return found;
  }

 private:
  bool fits_level1() const {
    const Size elements = product_.total_depth() * product_.column.extent;
    return elements.hint() * byte_size(stored(product_.right).dtype) <= target_.level1_bytes;
  }

  bool prefers_in_place() const {
    return product_.right_in_panels && (product_.has_dense_panels() || fits_level1() ||
                                        product_.tile.extent.hint() < kTilesWorthPacking);
  }

  std::int64_t depth_unit() const {
    if (product_.pairing) return std::lcm(kDepthUnit, kPairingPeriod);
    return product_.depth.size() > 1 ? 1 : kDepthUnit;
  }

  // Panels that are cut from the rows of a matrix are taken side by side, as memory prefers.
  std::int64_t panels_in_a_long_piece() const {
    if (product_.depth.size() > 1 || !runs_along(product_.right, product_.column.counter)) return 1;
    return std::clamp<std::int64_t>(panels_ / wanted_tasks_, 1,
                                    std::max<std::int64_t>(kLongPiece / row_bytes_, 1));
  }

  bool is_worth_a_sweep() const {
    return panels_ * panel_bytes_ <= room_for_reuse(target_) &&
           (is_in_bands_ || tiles_ >= std::max(kTilesWorthASweep, wanted_tasks_ / kSlackInTasks));
  }

  void sweep_right(ProductSchedule& schedule) const {
    const std::int64_t tile_work =
        typical(product_.total_depth()) * panels_ * product_.shape.rows * product_.shape.vectors;
    const std::int64_t fewest_tasks = kTasksForACore * target_.cores / kSlackInTasks;
    schedule.sweeps_batch = batch_ * panels_ * panel_bytes_ <= room_for_reuse(target_) &&
                            tiles_ >= kTilesWorthPacking * fewest_tasks &&
                            product_.find_batch_shift();
    schedule.tiles_in_task = schedule.sweeps_batch
                                 ? kTilesWorthPacking
                                 : std::max<std::int64_t>(kWorkInATask / tile_work, 1);
  }

  // Threads that divide the rows mostly read what they wrote themselves, but each reads all
  // weights.
  bool is_shared_by_rows() const {
    const std::int64_t rows = typical(product_.row.extent);
    return target_.cores > 1 && rows >= kLeastRowsToDivide &&
           kCostOfAForeignLine * rows >=
               std::min(typical(product_.column.extent), typical(product_.total_depth()));
  }

  // A copy has each pixel once for each tap.
  std::int64_t rows_in_a_copy(const ProductSchedule& schedule) const {
    const Size steps =
        length_of(schedule.depth_block, product_.depth[0].extent) * product_.inner_depth();
    return std::max<std::int64_t>(room_for_reuse(target_) / (typical(steps) * element_bytes_),
                                  MatrixTile::kMostRows);
  }

  void block_rows_and_panels(ProductSchedule& schedule, std::int64_t least_group) const {
    // A convolution reads each pixel under many taps, so only the channels tell its footprint.
    const auto channels = product_.depth.end() - (product_.has_groups() ? 2 : 1);
    const std::int64_t left_bytes =
        typical(loop::iterations({channels, product_.depth.end()})) * element_bytes_;
    std::int64_t rows =
        std::clamp(room_for_reuse(target_) / left_bytes, kLeastRowsInABlock, kMostRowsInABlock);
    if (product_.copies_left()) rows = std::min(rows, rows_in_a_copy(schedule));
    // With few panels, lower blocks of rows give every core some tasks.
    schedule.tiles_in_task =
        std::min(before_evening(rows) / product_.shape.rows,
                 std::max(kSlackInTasks * tiles_ * panels_ / wanted_tasks_, kTilesWorthPacking));
    schedule.row_split = is_shared_by_rows() ? RowSplit::Paired : RowSplit::Even;
    const std::int64_t blocks = typical(product_.row_blocks(schedule));
    if (const Size tiles = product_.tiles_in_block(schedule); tiles.is_constant()) {
      schedule.tiles_in_task = tiles.constant();
      schedule.row_split = RowSplit::Fixed;
    }
    // Shallow panels are taken several at a time, so that the results are written in longer pieces.
    std::int64_t group = std::min(room_for_a_group(target_) / panel_bytes_,
                                  blocks * panels_ / (kSlackInTasks * wanted_tasks_));
    if (product_.copies_left()) {
      group = std::max(group, std::min({kPanelsWorthACopy, room_for_panels(target_) / panel_bytes_,
                                        batch_ * blocks * panels_ / (2 * target_.cores)}));
    }
    schedule.panels_in_task = even_block(
        product_.panel.extent, schedule.depth_block ? least_group : std::max(group, least_group));
    schedule.prefetches = product_.possible_prefetch(schedule.packs_right) != Prefetch::None;
  }

  void stream_few_rows(ProductSchedule& schedule) const {
    schedule.streams = FewRows::possible_streams(product_, schedule.packs_right);
    if (schedule.streams == Streams::None) return;
    schedule.streamed_panels = FewRows::kStreams;
    if (schedule.streams == Streams::AlongColumns) {
      // As wide as sharing it among the cores allows, while its sums stay in the first-level cache.
      const std::int64_t widest =
          std::max<std::int64_t>(target_.level1_bytes / (FewRows::kMostRows * row_bytes_), 1);
      const Size strips = ceil_divide(panels_, widest * target_.cores) * target_.cores;
      schedule.streamed_panels = ceil_divide(panels_, strips).constant();
      schedule.steps_in_turn = kStreamsOfAStrip;
    } else if (schedule.streams == Streams::Panels) {
      schedule.streamed_panels = 1;
      // Tiles take steps in pairs.
      const std::int64_t bytes = 2 * typical(product_.inner_depth()) * product_.panel_row_bytes();
      schedule.steps_in_turn = 2 * std::max<std::int64_t>(FewRows::kBytesInATurn / bytes, 1);
    }
  }

  void vary_streams(std::vector<ProductSchedule>& found, const ProductSchedule& schedule) const {
    ProductSchedule& plain = found.emplace_back(schedule);
    plain.streams = Streams::None;
    plain.streamed_panels = plain.steps_in_turn = 0;
    if (schedule.streams == Streams::AlongDepth) return;
    const std::int64_t steps = schedule.steps_in_turn;
    vary(found, schedule, &ProductSchedule::steps_in_turn, {2 * steps});
    if (steps % 4 == 0) {
      vary(found, schedule, &ProductSchedule::steps_in_turn, {steps / 2});
    }
    if (schedule.streams != Streams::AlongColumns) return;
    const std::int64_t panels = schedule.streamed_panels;
    vary(found, schedule, &ProductSchedule::streamed_panels,
         {(panels + 1) / 2, std::min(2 * panels, panels_)});
  }

  const Target& target_;
  TiledProduct product_;
  std::int64_t element_bytes_;
  std::int64_t row_bytes_;  // Of a packed panel.
  std::int64_t panel_bytes_;
  // These are by the hints.
  std::int64_t batch_;
  std::int64_t panels_;
  std::int64_t tiles_;
  std::int64_t wanted_tasks_;  // For each member of the batch.
  bool is_in_bands_;
  bool has_warm_weights_;
};

}  // namespace

ProductSchedule choose_product(const Problem& problem) {
  const ProductLoops loops = flatten_product(problem);
  return Chooser(problem, loops, loops.tile_for(loops.column.extent, problem.target)).choose();
}

std::vector<ProductSchedule> neighbours(const Problem& problem, const ProductSchedule& schedule) {
  const ProductLoops loops = flatten_product(problem);
  const TileShape own = loops.tile_of(schedule, problem.target);
  std::vector<ProductSchedule> found = Chooser(problem, loops, own).neighbours(schedule);
  const int unit = loops.is_on_matrix_unit() ? MatrixTile::kRowUnit : 1;
  if (own.rows > unit && typical(loops.row.extent) >= own.rows) {
    TileShape lower = own;
    lower.rows -= unit;
    found.push_back(Chooser(problem, loops, lower).choose());
  }
  if (!loops.can_be_repacked()) return found;
  for (const int vectors : {own.vectors - 1, own.vectors + 1}) {
    if (vectors < 1 || (vectors - 1) * own.lanes >= typical(loops.column.extent)) continue;
    const TileShape other = loops.tile_for(vectors * own.lanes, problem.target);
    if (other.vectors != own.vectors) found.push_back(Chooser(problem, loops, other).choose());
  }
  return found;
}

}  // namespace firesteel::cpu
