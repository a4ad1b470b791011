#include "backends/cpu/tiling/tiling.h"

#include <algorithm>

#include "backends/cpu/product/few_rows.h"
#include "backends/cpu/strategies.h"

namespace firesteel::cpu {
namespace {

using Numbers = std::span<const std::int64_t>;
using Edges = std::vector<std::int64_t>;
using Role = Tiling::Role;

std::int64_t blocks_in(std::int64_t length, std::int64_t block) {
  return (length + block - 1) / block;
}

Edges edges_every(std::int64_t step, std::int64_t length) {
  Edges edges;
  for (std::int64_t edge = 0; edge < length; edge += step) edges.push_back(edge);
  edges.push_back(length);
  return edges;
}

// As RowTiles cuts them.
Edges even_edges(std::int64_t tiles, std::int64_t rows) {
  Edges edges;
  for (std::int64_t tile = 0; tile <= tiles; ++tile) {
    edges.push_back((tile * (rows / tiles)) + std::min(tile, rows % tiles));
  }
  return edges;
}

// Every `step`th edge, and the last.
Edges coarser(const Edges& edges, std::int64_t step) {
  Edges kept = edges_every(step, std::ssize(edges) - 1);
  for (std::int64_t& edge : kept) edge = edges[edge];
  return kept;
}

// As FewRows takes them: all rows at once. Dot products take a panel from each quarter in turn.
void add_streams(Tiling& tiling, const ProductSchedule& schedule) {
  const std::int64_t panels = std::ssize(tiling.column_edges) - 1;
  const std::int64_t streams = FewRows::kStreams;
  const std::int64_t quarter = schedule.streams == Streams::AlongDepth ? panels / streams : 0;
  const std::int64_t tasks_each = blocks_in(panels, schedule.streamed_panels);
  tiling.tasks = tiling.extents.batch * tasks_each;
  for (std::int64_t batch = 0; batch < tiling.extents.batch; ++batch) {
    for (std::int64_t n = 0; n < panels && !tiling.is_cut_short(); ++n) {
      const std::int64_t panel =
          n < quarter * streams ? (n % streams * quarter) + (n / streams) : n;
      tiling.blocks.push_back({(batch * tasks_each) + (n / schedule.streamed_panels),
                               0,
                               batch,
                               {0, tiling.extents.rows},
                               {tiling.column_edges[panel], tiling.column_edges[panel + 1]},
                               {0, tiling.extents.depth}});
    }
  }
}

Tiling cut_product(const ProductPlan& plan, Numbers parameters, std::int64_t depth) {
  const auto value = [&](const Size& size) { return evaluate(size, parameters); };
  Tiling tiling{
      {value(iterations(plan.batch)), value(plan.row.extent), value(plan.column.extent), depth}};
  tiling.row_edges = even_edges(value(plan.tile.extent), tiling.extents.rows);
  tiling.column_edges = edges_every(plan.shape.width(), tiling.extents.columns);
  if (plan.schedule.streams != Streams::None && tiling.extents.rows <= FewRows::kMostRows) {
    add_streams(tiling, plan.schedule);
    return tiling;
  }
  const Edges rows = coarser(tiling.row_edges, value(plan.tiles_in_task));
  const Edges columns = coarser(tiling.column_edges,
                                value(plan.batch_shift ? plan.panel.extent : plan.panels_in_task));
  // The kernel's first depth loop may count groups, pairs or taps.
  Edges depths = edges_every(value(plan.depth_block), value(plan.depth[0].extent));
  for (std::int64_t& edge : depths) edge = edge * depth / depths.back();

  const std::int64_t across = std::ssize(columns) - 1;
  const std::int64_t tasks_each = (std::ssize(rows) - 1) * across;
  tiling.tasks = tasks_each * (plan.batch_shift ? 1 : tiling.extents.batch);
  for (std::int64_t n = 0; n < tiling.extents.batch * tasks_each && !tiling.is_cut_short(); ++n) {
    const std::int64_t batch = plan.batch_shift ? n % tiling.extents.batch : n / tasks_each;
    const std::int64_t task = plan.batch_shift ? n / tiling.extents.batch : n;
    const std::int64_t i = task % tasks_each / across;
    const std::int64_t j = task % across;
    for (std::size_t k = 0; k + 1 < depths.size(); ++k) {
      tiling.blocks.push_back({task,
                               0,
                               batch,
                               {rows[i], rows[i + 1]},
                               {columns[j], columns[j + 1]},
                               {depths[k], depths[k + 1]}});
    }
  }
  return tiling;
}

// A task takes `panel` queries of one head through the keys that they see, a block at a time.
Tiling cut_attention(const Problem& problem, Numbers parameters, Role role, std::int64_t panel,
                     std::optional<std::int64_t> key_block) {
  const auto value = [&](const Size& size) { return evaluate(size, parameters); };
  const loop::Attention& form = attention_of(problem);
  const std::int64_t queries = value(problem.kernel.loops.back().extent);
  const std::int64_t keys = value(form.key.extent);
  const std::int64_t heads = value(iterations(problem.kernel.loops)) / queries;
  const bool scores = role == Role::Scores;
  const std::int64_t features = value(scores ? form.depth.extent : form.width.extent);
  Tiling tiling{{heads, queries, scores ? keys : features, scores ? features : keys}};
  const Edges key_edges = edges_every(key_block.value_or(keys), keys);
  tiling.row_edges = edges_every(panel, queries);
  tiling.column_edges = scores ? key_edges : Edges{0, features};
  const std::int64_t panels = blocks_in(queries, panel);
  tiling.tasks = heads * panels;
  for (std::int64_t task = 0; task < tiling.tasks && !tiling.is_cut_short(); ++task) {
    const std::array rows = {tiling.row_edges[task % panels],
                             tiling.row_edges[(task % panels) + 1]};
    const std::int64_t seen = form.is_causal() ? std::min(keys, rows[1]) : keys;
    for (std::int64_t turn = 0; key_edges[turn] < seen; ++turn) {
      const std::array own = {key_edges[turn], std::min(key_edges[turn + 1], seen)};
      const std::array<std::int64_t, 2> all = {0, features};
      tiling.blocks.push_back(
          {task, turn, task / panels, rows, scores ? own : all, scores ? all : own});
    }
  }
  return tiling;
}

}  // namespace

std::optional<Tiling> list_tiles(const Problem& problem, const Schedule& schedule,
                                 Numbers parameters, Role role, std::int64_t depth) {
  const TypedSchedule typed = interpret(schedule);
  if (const auto* const product = std::get_if<ProductSchedule>(&typed)) {
    return cut_product(plan_product(problem, *product), parameters, depth);
  }
  if (const auto* const attention = std::get_if<AttentionSchedule>(&typed)) {
    const int panel = attention_tile(problem, attention->query_vectors).width();
    return cut_attention(problem, parameters, role, panel, attention->key_block);
  }
  if (!std::holds_alternative<SingleQuerySchedule>(typed)) return std::nullopt;
  return cut_attention(problem, parameters, role, 1, std::nullopt);
}

}  // namespace firesteel::cpu
