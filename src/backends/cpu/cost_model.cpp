#include "backends/cpu/cost_model.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/attention/few_queries.h"
#include "backends/cpu/product/dot_instructions.h"
#include "backends/cpu/product/register_tile.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using loop::Kernel;
using loop::TermRef;
using loop::typical_iterations;

// With fewer blocks, the transforms or the larger weights cost more than the products save.
constexpr std::int64_t kLeastBlocks = 16;

bool works_in_rows(const Kernel& kernel) {
  const auto* nest = std::get_if<loop::Nest>(&kernel.form);
  return nest != nullptr && nest->along_rows;
}

// Beside long sums, storing each result on its own costs less than a second trip to memory.
bool hides_scattered_stores(const Kernel& host, const loop::Term& place) {
  constexpr double kDeepProduct = 96;
  // Results that lie a multiple of this apart push each other out of the cache.
  constexpr double kClashingStep = 256;
  const auto* product = std::get_if<loop::Product>(&host.form);
  return product != nullptr && typical_iterations(product->depth) >= kDeepProduct &&
         place.is_direct_load() &&
         std::fmod(typical_step(place, host.loops.back().counter), kClashingStep) != 0;
}

// A store that would jump through memory is better off in a kernel that can tile it.
bool walks_in_step(const Kernel& host, const loop::Store& store) {
  if (works_in_rows(host) || host.loops.empty() || host.loops.back().extent == 1) return true;
  const Size& fastest = host.loops.back().counter;
  const bool can_split = std::holds_alternative<loop::Nest>(host.form);
  const auto smooth = [&](const TermRef& load) {
    return !load->is_direct_load() || (typical_step(*load, fastest) <= 1 &&
                                       (can_split || stride_along(load->offset(), fastest)));
  };
  return (!store.place || smooth(store.place) || hides_scattered_stores(host, *store.place)) &&
         std::ranges::all_of(loads_in(store.value), smooth);
}

}  // namespace

std::optional<Dot> CostModel::dot_for(Factors factors) const {
  return choose_dot(factors, target_);
}

int CostModel::panel_width(const Size& columns, DType sums) const {
  return choose_tile(columns, sums, target_).width();
}

std::optional<int> CostModel::winograd_side(const Shape& result, const Size& channels) const {
  // With fewer, the transforms cost more than the products save. Blocks of four save more.
  constexpr std::int64_t kLeastChannels = 64;
  constexpr std::int64_t kLeastChannelsForFour = 16;
  // Blocks of four make the weights four times as large, which only enough of them repay.
  constexpr std::int64_t kChannelsForABlockOfFour = 16;
  const auto blocks = [&](int side) {
    return (result[0] * ceil_divide(result[2], side) * ceil_divide(result[3], side)).hint();
  };
  const std::int64_t shorter = min(result[2], result[3]).hint();
  // Ragged edges must leave a saving of a fifth, for the longer transforms.
  const bool saves = 36 * blocks(4) * 5 <= 16 * blocks(2) * 4 && shorter > 4;
  const bool repays =
      blocks(4) >= std::max(kLeastBlocks, channels.hint() / kChannelsForABlockOfFour);
  const int side = saves && repays ? 4 : 2;
  const bool pays = channels.hint() >= (side == 4 ? kLeastChannelsForFour : kLeastChannels) &&
                    blocks(side) >= kLeastBlocks && shorter > side;
  return pays ? std::optional(side) : std::nullopt;
}

// Along one axis less is saved, and a ragged end counts for more.
bool CostModel::is_toom_cook_worthwhile(const Size& batch, const Size& blocks,
                                        const Size& channels) const {
  constexpr std::int64_t kLeastChannels = 128;
  constexpr std::int64_t kLeastBlocksOfASignal = 8;
  return (batch * blocks).hint() >= kLeastBlocks && channels.hint() >= kLeastChannels &&
         blocks.hint() >= kLeastBlocksOfASignal;
}

// Each left row is first measured and scaled, which only enough columns repay. With few rows the
// weights' way from memory sets the pace.
bool CostModel::is_worth_pairing(const Size& rows, const Size& columns, const Size& depth) const {
  constexpr std::int64_t kLeastRows = 32;
  constexpr std::int64_t kLeastColumns = 128;
  constexpr std::int64_t kLeastDepth = 96;
  return target_.has_separate_adders && rows.hint() >= kLeastRows &&
         columns.hint() >= kLeastColumns && depth.hint() >= kLeastDepth;
}

int CostModel::panel_width_for_pairs() const { return tile_for_pairs(target_).width(); }

bool CostModel::takes_groups_side_by_side(const Size& channels, const Size& filters) const {
  return channels == filters && channels.is_constant() && channels.constant() > 1 &&
         target_.lanes(DType::Float32) % channels.constant() == 0;
}

// A byte that the forward pass would not store anyway costs a write too.
std::int64_t CostModel::price_of_saving(std::int64_t bytes, bool is_stored) const {
  constexpr std::int64_t kStoredPrice = 4;
  constexpr std::int64_t kUnstoredPrice = 5;
  return bytes * (is_stored ? kStoredPrice : kUnstoredPrice);
}

bool CostModel::is_worth_reducing_again(std::int64_t elements, std::int64_t results) const {
  // A reduction to this fraction or less costs little to keep, and a whole pass to repeat.
  constexpr std::int64_t kLeastShrinkage = 4;
  return results * kLeastShrinkage > elements;
}

bool CostModel::is_worth_recomputing(const Recomputation& work) const {
  // Computing this much again is cheaper than a trip through memory.
  constexpr int kTrivialCost = 3;
  return work.cost <= (work.is_repeated ? 1 : kTrivialCost) && work.streams <= 1;
}

// No vector then has elements of both halves.
bool CostModel::is_worth_selecting_halves(const Size& length) const {
  constexpr std::int64_t kWholeVectors = 16;
  return length.is_constant() && length.constant() % kWholeVectors == 0;
}

Axes CostModel::order_of_results(Primitive primitive, int rank) const {
  // Pixels are the rows of a product, and filters its columns.
  if (primitive == Primitive::Convolution) return loop::with_fastest(rank, 1);
  Axes order = loop::row_major(rank);
  // Heads are usually merged next, which is free if they lie side by side for each query.
  if (primitive == Primitive::Attention && rank >= 4) {
    std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
  }
  return order;
}

bool CostModel::wants_contiguous_rows(const Size& columns_of_result) const {
  // Each row is then read often enough to repay a copy.
  constexpr std::int64_t kManyColumns = 64;
  return columns_of_result.hint() >= kManyColumns;
}

bool CostModel::wants_contiguous_channels(const Size& channels_in_a_group,
                                          bool is_depthwise) const {
  // Fewer make too short a run to repay a copy. Depthwise, the groups lie in the lanes.
  constexpr std::int64_t kManyChannels = 8;
  return is_depthwise || channels_in_a_group.hint() >= kManyChannels;
}

bool CostModel::wants_contiguous_table(const Size& table_elements,
                                       const Size& result_elements) const {
  // Each element is then read often enough to repay a copy.
  constexpr std::int64_t kLeastGrowth = 3;
  return result_elements.hint() / kLeastGrowth >= table_elements.hint();
}

// Such as a table of relative positions with the heads side by side.
bool CostModel::wants_contiguous_bias(double query_step, double key_step) const {
  return query_step > 1 && key_step > 1;
}

bool CostModel::wants_strided_heads(const Size& queries) const { return !has_few_queries(queries); }

bool CostModel::reduces_along_rows(double run, double across, double elements) const {
  // A contiguous run of this length fills vectors by itself.
  constexpr double kLongRow = 8;
  // In a reduction this small, what counts is that rows fuse with their neighbours.
  constexpr double kTinyReduction = 1024;
  return run >= kLongRow || run > across || (run > 1 && elements <= kTinyReduction);
}

// A thread's task is a row, or a strip of columns. Few long ones are cut into pieces, and not into
// as many as there are threads, on whose number no result may depend.
std::int64_t CostModel::pieces_of_reduction(const Kernel& reduction) const {
  constexpr double kStripColumns = 32;
  constexpr double kFewTasks = 8;
  constexpr double kLongTask = 1 << 16;
  constexpr std::int64_t kPieces = 32;
  const double results = typical_iterations(reduction.loops);
  const double width = works_in_rows(reduction) ? 1 : std::min(results, kStripColumns);
  const bool has_long_tasks = width * typical_iterations(reduction.passes[0].loops) >= kLongTask;
  return results < kFewTasks * width && has_long_tasks ? kPieces : 1;
}

Objection CostModel::object_to_merge(const Kernel& host, const loop::Loops& inner,
                                     const loop::Store& store) const {
  // More stores than this in one kernel outnumber the registers and the prefetcher's streams.
  constexpr std::size_t kMostStores = 16;
  // A long pass is not put under fewer rows than this, as only rows are shared among threads.
  constexpr double kFewestRows = 8;
  constexpr double kLongPass = 16384;
  std::size_t stores = 0;
  for (const loop::Pass& pass : host.passes) stores += pass.stores.size();
  if (stores >= kMostStores) return "this kernel has as many results as registers allow";
  if (typical_iterations(host.loops) < kFewestRows && typical_iterations(inner) > kLongPass) {
    return "the reader's long pass would get too few rows to share among threads";
  }
  if (!walks_in_step(host, store)) {
    return "the reader would jump through memory in this kernel's order";
  }
  return {};
}

bool CostModel::is_worth_cutting_into_rows(const Kernel& rows) const {
  // Shorter rows would be mostly tails.
  constexpr double kShortestRow = 32;
  const loop::Loops& inner = rows.passes[0].loops;
  // A map can tile a transposition; a pass cannot.
  const auto jumps = [&](const TermRef& load) {
    return typical_step(*load, inner.back().counter) > 1;
  };
  return typical_iterations(inner) >= kShortestRow && std::ranges::none_of(loads_in(rows), jumps);
}

}  // namespace firesteel::cpu
