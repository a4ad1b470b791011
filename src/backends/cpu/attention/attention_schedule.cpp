#include "backends/cpu/attention/attention_schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cpu/attention/head_copy.h"
#include "backends/cpu/attention/query_panel.h"

namespace firesteel::cpu {
namespace {

constexpr std::int64_t kPanelsWorthACopy = 16;
// Up to this depth, calling a tile takes as long as its sums.
constexpr std::int64_t kShallowHead = 40;

int vectors_for(const Problem& problem, const loop::Loop& columns) {
  return choose_tile(columns.extent, attention_of(problem).place->dtype, problem.target).vectors;
}

int narrower(int vectors) { return (vectors + 1) / 2; }

// Blocks of keys are whole tiles, and start at whole vectors.
std::int64_t whole_units(std::int64_t keys, const TileShape& shape) {
  const std::int64_t unit = std::lcm(shape.rows, shape.lanes);
  return std::max<std::int64_t>(keys / unit, 1) * unit;
}

// The scores share the first-level cache with the queries and the results, so they get a third of
// it. A single block needs no rescaling, which is worth up to half.
std::int64_t keys_in_a_block(const Problem& problem, TileShape shape) {
  const loop::Attention& form = attention_of(problem);
  const Size& keys = form.key.extent;
  const std::int64_t cached =
      problem.target.level1_bytes / shape.width() / byte_size(form.place->dtype);
  if (keys.is_constant() && keys.constant() > cached / 4 && keys.constant() <= cached / 2) {
    return keys.constant();
  }
  // The matrix unit sums over 16 pairs of keys at once.
  if (is_on_matrix_unit(form, problem.target)) shape.rows = 2 * MatrixTile::kStepsAtOnce;
  return whole_units(cached / 3, shape);
}

// Rounded keys and values have a copy of their own.
bool has_scattered_keys(const Problem& problem) {
  const loop::Attention& form = attention_of(problem);
  return form.attributes.instruction.empty() &&
         HeadCopy::brings_rows_closer(form.keys, form.key, form.depth, problem.target);
}

bool has_scattered_values(const Problem& problem) {
  const loop::Attention& form = attention_of(problem);
  return form.attributes.instruction.empty() &&
         HeadCopy::brings_rows_closer(form.values, form.key, form.width, problem.target);
}

AttentionSchedule attention_with(const Problem& problem, int vectors) {
  const TileShape shape = attention_tile(problem, vectors);
  const Size panels = ceil_divide(problem.kernel.loops.back().extent, shape.width());
  const bool is_read_often = panels.hint() >= kPanelsWorthACopy;
  const Size& depth = attention_of(problem).depth.extent;
  return {.query_vectors = vectors,
          .key_block = keys_in_a_block(problem, shape),
          .copies_keys = is_read_often && has_scattered_keys(problem),
          .copies_values = is_read_often && has_scattered_values(problem),
          .scores_inline = depth.is_constant() && depth.constant() <= kShallowHead};
}

}  // namespace

TileShape attention_tile(const Problem& problem, int vectors) {
  const DType dtype = attention_of(problem).place->dtype;
  return choose_tile(vectors * product_lanes(dtype, problem.target), dtype, problem.target);
}

AttentionSchedule choose_attention(const Problem& problem) {
  loop::Loop queries = problem.kernel.loops.back();
  // A panel computes with the keys of every block of queries that it meets.
  const auto& blocks = attention_of(problem).blocks;
  if (blocks && blocks->queries < queries.extent.hint()) queries.extent = blocks->queries;
  return attention_with(problem, vectors_for(problem, queries));
}

std::vector<AttentionSchedule> neighbours(const Problem& problem,
                                          const AttentionSchedule& schedule) {
  if (attention_of(problem).blocks) return {};  // A trial's tables hide every block.
  std::vector found = {attention_with(problem, narrower(schedule.query_vectors))};
  const TileShape shape = attention_tile(problem, schedule.query_vectors);
  const std::int64_t keys = typical(attention_of(problem).key.extent);
  const std::int64_t shorter = whole_units(std::min(schedule.key_block, keys) / 2, shape);
  if (shorter < keys) vary(found, schedule, &AttentionSchedule::key_block, {shorter});
  if (schedule.key_block < keys) {
    vary(found, schedule, &AttentionSchedule::key_block,
         {whole_units(2 * schedule.key_block, shape)});
  }
  if (has_scattered_keys(problem)) {
    vary(found, schedule, &AttentionSchedule::copies_keys, {!schedule.copies_keys});
  }
  if (has_scattered_values(problem)) {
    vary(found, schedule, &AttentionSchedule::copies_values, {!schedule.copies_values});
  }
  vary(found, schedule, &AttentionSchedule::scores_inline, {false});
  return found;
}

SingleQuerySchedule choose_single_query(const Problem& problem) {
  const loop::Attention& form = attention_of(problem);
  // The sums may take half of the registers.
  const std::int64_t vectors =
      std::clamp<std::int64_t>(form.width.extent.hint() / problem.target.lanes(form.place->dtype),
                               1, problem.target.vector_registers / 2);
  return {static_cast<int>(std::bit_floor(static_cast<unsigned>(vectors)))};
}

std::vector<SingleQuerySchedule> neighbours(const Problem& problem,
                                            const SingleQuerySchedule& schedule) {
  if (attention_of(problem).blocks) return {};
  return {{narrower(schedule.value_vectors)}};
}

AttentionGradientSchedule choose_attention_gradient(const Problem& problem) {
  const loop::Attention& form = attention_of(problem);
  return {vectors_for(problem, problem.kernel.loops.back()), vectors_for(problem, form.depth),
          vectors_for(problem, form.width)};
}

std::vector<AttentionGradientSchedule> neighbours(const Problem& /*problem*/,
                                                  const AttentionGradientSchedule& schedule) {
  using Typed = AttentionGradientSchedule;
  std::vector<Typed> found;
  for (const auto width : {&Typed::query_vectors, &Typed::key_vectors, &Typed::value_vectors}) {
    vary(found, schedule, width, {narrower(schedule.*width)});
  }
  return found;
}

}  // namespace firesteel::cpu
