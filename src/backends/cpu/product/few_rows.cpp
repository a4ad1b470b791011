#include "backends/cpu/product/few_rows.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "backends/cpu/product/right_panels.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;

// The last tile may be taller than its rows. An odd number spreads panels over the cache's sets.
constexpr int kRoomForRows = (2 * FewRows::kMostRows) - 1;
constexpr int kTallestDots = 4;
// With so few rows of dot products, the loads alone keep memory busy, and prefetches only hinder
// them.
constexpr int kRowsThatRunAhead = 2;
// Prefetches lead by what memory sends while one of them is under way, with room for a busy one.
constexpr std::int64_t kBytesAhead = 4096;

// 1 or 0.
Size has_at_most(const Size& rows, int most) { return min(max(most + 1 - rows, 0), 1); }

Register sum_of_lanes(Register x) {
  while (x.lanes() > 1) {
    std::vector<int> picks(x.lanes() / 2);
    std::iota(picks.begin(), picks.end(), 0);
    const Register low = x.builder->shuffle(x, x, picks);
    std::iota(picks.begin(), picks.end(), x.lanes() / 2);
    x = low + x.builder->shuffle(x, x, picks);
  }
  return x;
}

}  // namespace

FewRows::FewRows(Emitter& emitter, const ProductPlan& plan, const LeftRows& left, TileWork work)
    : emitter_(emitter),
      plan_(plan),
      left_(left),
      streams_(plan.schedule.streams),
      shape_(plan.shape) {
  if (streams_ == Streams::None) return;
  is_taken_ = has_at_most(plan.row.extent, kMostRows);
  const Target& target = emitter.target();
  if (plan.is_on_matrix_unit()) {
    shape_.rows = kMostRows / 2;
    work.shape = shape_;
    work.dot = &row_by_row(*work.dot, target);
  }
  if (streams_ != Streams::AlongDepth) {
    work.right_dtype = stored(plan.right).dtype;
    work.right_stride =
        stride_along(stored(plan.right).offset(), plan.depth.back().counter).value_or(0);
    work.adds = true;
    // The steps of a strip lie apart, so each needs its own prefetch.
    const bool is_strip = streams_ == Streams::AlongColumns;
    work.even_runs = work.even_runs && !is_strip;
    const std::int64_t bytes = is_strip ? std::max(plan.panel_row_bytes(), target.cache_line_bytes)
                                        : plan.panel_row_bytes();
    work.prefetches_a_pair =
        static_cast<int>(ceil_divide(2 * bytes, target.cache_line_bytes).constant());
    tile_.emplace(emitter, work);
  }
  sums_ = emitter.scratch(work.sum_dtype(),
                          plan.schedule.streamed_panels * kRoomForRows * plan.shape.width());
}

Streams FewRows::possible_streams(const TiledProduct& product, bool packs_right) {
  const loop::Term& right = stored(product.right);
  const loop::Loop& depth = product.depth.back();
  if (provably_less(kMostRows, product.row.extent) ||
      product.depth.size() != (product.has_groups() ? 2 : 1) || product.is_padded() ||
      !product.column.extent.is_constant() || !depth.extent.is_constant()) {
    return Streams::None;
  }
  const int width = product.shape.width();
  const std::optional<Size> step = stride_along(right.offset(), depth.counter);
  if (!step || has_counters(*step)) return Streams::None;
  if (!packs_right && *step == width) return Streams::Panels;
  if (product.format.is_narrow()) return Streams::None;
  if (*step == 1 && product.left_stride() == 1 && depth.extent % product.shape.lanes == 0) {
    return Streams::AlongDepth;
  }
  if (product.computes_right()) return Streams::None;
  const bool has_whole_panels = product.column.extent % width == 0;
  return has_whole_panels && stride_along(right.offset(), product.column.counter) == Size(1)
             ? Streams::AlongColumns
             : Streams::None;
}

Size FewRows::tiles_in_task() const {
  return max(is_taken_ * kMostRows + (1 - is_taken_) * plan_.tiles_in_task, 1);
}

Size FewRows::panels_in_task() const {
  return max(is_taken_ * plan_.schedule.streamed_panels + (1 - is_taken_) * plan_.panels_in_task,
             1);
}

// What is left over after the equal quarters keeps its place.
Register FewRows::panel_for(Register number) const {
  if (streams_ != Streams::AlongDepth) return number;
  const std::int64_t quarter = plan_.panel.extent.constant() / kStreams;
  return select(number < quarter * kStreams,
                ((number & (kStreams - 1)) * quarter) + (number / kStreams), number);
}

// A tile that is taller than its rows must not add to the next one's.
Register FewRows::sums(Register slot, const RowTiles& tiles, Register tile) const {
  return row_of_sums(slot,
                     streams_ == Streams::AlongDepth ? tiles.first_row(tile) : tile * shape_.rows);
}

Register FewRows::row_of_sums(Register slot, Register row) const {
  return offset(sums_, ((slot * kRoomForRows) + row) * plan_.shape.width());
}

void FewRows::multiply(const Span& numbers) const {
  if (streams_ != Streams::AlongDepth) {
    multiply_in_turns(numbers);
    return;
  }
  const Size& rows = plan_.row.extent;
  if (rows.is_constant()) {
    const Size height = ceil_divide(rows, ceil_divide(rows, kTallestDots));
    multiply_along_depth(numbers, static_cast<int>(height.constant()));
    return;
  }
  const int least = rows.range().low <= 1 ? 1 : 2;
  emitter_.builder().branch(
      emitter_.index(rows) <= least, [&] { multiply_along_depth(numbers, least); },
      [&] { multiply_along_depth(numbers, kTallestDots); });
}

void FewRows::prefetch_for(Register tile, Register tiles, Register right, Register length) const {
  const loop::Term& weights = stored(plan_.right);
  const Register start = retype(right, DType::UInt8);
  const Register bytes_a_step =
      emitter_.index(stride_along(weights.offset(), plan_.depth.back().counter).value_or(0) *
                     byte_size(weights.dtype));
  if (streams_ == Streams::AlongColumns) {
    tile_->set_prefetch(offset(start, bytes_a_step * plan_.schedule.steps_in_turn), bytes_a_step);
    return;
  }
  // Each tile fetches an equal share, so memory is as busy during the last as during the first.
  // That one reads all of the turn, so the shares start further on.
  const Register share = bytes_a_step / tiles;
  const Register steps = length * emitter_.index(plan_.inner_depth());
  tile_->set_prefetch(offset(start, (share * steps * (tiles - 1 + tile)) + kBytesAhead), share);
}

void FewRows::multiply_in_turns(const Span& numbers) const {
  vector_ir::Builder& builder = emitter_.builder();
  const loop::Loop& outer = plan_.depth[0];
  const Register extent = emitter_.index(outer.extent);
  const std::int64_t turn = plan_.schedule.steps_in_turn;
  const Register rows = emitter_.index(plan_.row.extent);
  // Beside the matrix unit the epilogue takes all rows as one tile, so there must be no gap between
  // two. Both are then made full.
  const RowTiles tiles(
      plan_.is_on_matrix_unit() ? select(rows > shape_.rows, kMostRows, rows) : rows,
      plan_.row.extent, shape_);
  left_.list(builder.index(0), rows);
  builder.loop(0, extent, turn, [&](Register done) {
    const Span depth{outer, done, min(done + turn, extent)};
    left_.set_runs(*tile_, depth);
    builder.loop(numbers.first, numbers.limit, 1, [&](Register number) {
      const auto at_panel = emitter_.bind(plan_.panel.counter, panel_for(number));
      const Register right = panel_address(emitter_, plan_, plan_.right, done);
      set_right_scales(emitter_, plan_, *tile_, done);
      builder.loop(0, tiles.count(), 1, [&](Register tile) {
        prefetch_for(tile, tiles.count(), right, depth.limit - done);
        const Register own = sums(number - numbers.first, tiles, tile);
        tile_->set_earlier(select(equal(done, 0), builder.zeros(own.dtype()), own));
        tile_->call(tiles, tile, left_.table(tiles.first_row(tile), depth), right, own);
      });
    });
  });
}

void FewRows::multiply_along_depth(const Span& numbers, int height) const {
  vector_ir::Builder& builder = emitter_.builder();
  const int lanes = plan_.shape.lanes;
  const int width = plan_.shape.width();
  // The sums, the left vectors and a right one must fit the registers.
  const bool is_roomy = (kStreams + 1) * height < emitter_.target().vector_registers;
  const int streams = is_roomy ? kStreams : kStreams / 2;
  const Register last_column = emitter_.index(plan_.column.extent - 1);
  const Register rows = emitter_.index(plan_.row.extent);
  const auto read = [&](const loop::TermRef& term, const loop::Loop& loop, Register position) {
    const auto bound = emitter_.bind(loop.counter, position);
    return emitter_.wide_value(term);
  };
  const auto emit_dots = [&](Register first_slot, Register lane, Register first_row) {
    std::vector<Register> columns(streams);
    for (int i = 0; i < streams; ++i) {
      columns[i] = min((panel_for(numbers.first + first_slot + i) * width) + lane, last_column);
    }
    std::vector<vector_ir::Variable> totals;
    totals.reserve(columns.size() * height);
    for (int i = 0; i < height * streams; ++i) {
      totals.emplace_back(builder.constant({plan_.right->dtype, lanes}, std::int64_t{0}));
    }
    builder.loop(0, emitter_.index(plan_.depth[0].extent), lanes, [&](Register first) {
      const auto at_depth = emitter_.bind(plan_.depth[0].counter, first, aligned_strip(lanes));
      std::vector<Register> lefts(height);
      for (int i = 0; i < height; ++i) {
        lefts[i] = read(plan_.left, plan_.row, min(first_row + i, rows - 1));
      }
      auto total = totals.begin();
      for (const Register column : columns) {
        const Register right = read(plan_.right, plan_.column, column);
        if (height > kRowsThatRunAhead) {
          const auto at_column = emitter_.bind(plan_.column.counter, column);
          const Register address = retype(emitter_.address(stored(plan_.right)), DType::UInt8);
          prefetch(offset(address, kBytesAhead / 2), 2);
        }
        const std::vector<Register> words = {right};
        for (const Register left : lefts) {
          add_dots(*plan_.dot, emitter_.target(), [&](int) { return left; }, {&words, 1},
                   {total++, 1});
        }
      }
    });
    for (int i = 0; i < height * streams; ++i) {
      store(offset(row_of_sums(first_slot + (i / height), first_row + (i % height)), lane),
            sum_of_lanes(totals[i].get()));
    }
  };
  builder.loop(0, width, 1, [&](Register lane) {
    builder.loop(0, kStreams, streams, [&](Register slot) {
      builder.loop(0, rows, height, [&](Register row) { emit_dots(slot, lane, row); });
    });
  });
}

}  // namespace firesteel::cpu
