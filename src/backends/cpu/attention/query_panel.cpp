#include "backends/cpu/attention/query_panel.h"

#include <numbers>
#include <utility>

#include "backends/cpu/attention/listed_keys.h"
#include "backends/cpu/emit/transpose.h"
#include "backends/math/math.h"

namespace firesteel::cpu {

using loop::Loop;
using loop::TermRef;
using vector_ir::Register;

namespace {

// Enough sums to hide their latency, with registers to spare for the code around them.
constexpr int kInlineSums = 8;

}  // namespace

PanelProduct::PanelProduct(Emitter& emitter, TermRef left, const Loop& row, const Loop& step,
                           TileShape shape, bool adds, const DotInstruction& dot, Size all_steps)
    : emitter_(emitter),
      left_(std::move(left)),
      row_(row),
      step_(step),
      work_{.shape = shape,
            .dtype = left_->dtype,
            .right_dtype = dot.length() == 1 ? left_->dtype : DType::Int32,
            .left_stride = stride_along(left_->offset(), step.counter).value_or(0),
            .right_stride = shape.width(),
            .even_runs = step.extent.known_divisor() % 2 == 0,
            .adds = adds,
            .dot = &dot},
      tile_(emitter, work_),
      rows_(emitter.scratch(DType::Int64, row.extent + shape.rows)),
      start_(emitter.scratch(DType::Int64, 1)),
      all_steps_(std::move(all_steps)) {
  if (work_.is_on_matrix_unit()) {
    copy_ = matrix_.emplace(emitter, work_, tile_).room_for(row.extent, all_steps_);
  }
}

void PanelProduct::locate() const {
  const Register count = emitter_.index(row_.extent);
  emitter_.builder().loop(0, count + work_.shape.rows, 1, [&](Register i) {
    const auto at_row = emitter_.bind(row_.counter, min(i, count - 1));
    const auto at_step = emitter_.bind(step_.counter, emitter_.builder().index(0));
    store_address(offset(rows_, i), emitter_.address(*left_));
  });
  if (!matrix_) return;
  vector_ir::Builder& builder = emitter_.builder();
  store(start_, builder.index(0));
  tile_.set_runs(start_, builder.index(1), emitter_.index(all_steps_), builder.index(0));
  matrix_->copy(rows_, count, copy_);
}

void PanelProduct::multiply(const Span& rows, const std::optional<Size>& row_count,
                            const Span& steps, Register panel, Register result) const {
  vector_ir::Builder& builder = emitter_.builder();
  store(start_, steps.first * emitter_.index(work_.left_stride));
  tile_.set_runs(start_, builder.index(1), steps.limit - steps.first, builder.index(0));
  Register count = rows.limit - rows.first;
  if (matrix_) {
    builder.loop(0, count, MatrixTile::kMostRows, [&](Register first) {
      const Register sums = offset(result, first * work_.shape.width());
      if (work_.adds) tile_.set_earlier(sums);
      matrix_->call(std::array{MatrixTile::kMostRows, 1}, min(count - first, MatrixTile::kMostRows),
                    copy_.from(rows.first + first, steps.first), rows_, panel, sums);
    });
    return;
  }
  // A tile that is taller than its rows would add to the next one's too, so all are made full.
  const bool is_fixed = row_count && row_count->is_constant();
  if (work_.adds && !is_fixed)
    count = (count + (work_.shape.rows - 1)) / work_.shape.rows * work_.shape.rows;
  const RowTiles tiles(count, row_count, work_.shape);
  builder.loop(0, tiles.count(), 1, [&](Register tile) {
    const Register first = tiles.first_row(tile);
    const Register sums = offset(result, first * work_.shape.width());
    if (work_.adds) tile_.set_earlier(sums);
    tile_.call(tiles, tile, offset(rows_, rows.first + first), retype(panel, work_.right_dtype),
               sums);
  });
}

bool is_on_matrix_unit(const loop::Attention& form, const Target& target) {
  return find_dot(form.attributes.instruction, target).form == DotInstruction::Form::MatrixUnit;
}

QueryPanel::QueryPanel(Emitter& emitter, const Loop& query, const loop::Attention& form,
                       TileShape shape)
    : emitter_(emitter),
      query_(query),
      form_(form),
      dtype_(form.place->dtype),
      shape_(shape),
      is_binary_(dtype_ == DType::Float32 && !form.bias && !form.gradient &&
                 !(form.blocks && form.blocks->score) &&
                 (!form.mask || form.attributes.filler == kHiddenScore)),
      factors_(matrix(1)) {}

Register QueryPanel::matrix(const Size& rows) const {
  const int spare =
      is_on_matrix_unit(form_, emitter_.target()) ? MatrixTile::kRowUnit : shape_.rows;
  return emitter_.scratch(dtype_, (rows + spare) * shape_.width());
}

Register QueryPanel::at(Register matrix, vector_ir::Operand row, int vector) const {
  return offset(offset(matrix, emitter_.builder().index(shape_.width()) * row),
                vector * shape_.lanes);
}

Register QueryPanel::load_at(Register matrix, vector_ir::Operand row, int vector) const {
  return load(at(matrix, row, vector), shape_.lanes);
}

Register QueryPanel::filled(double number) const {
  return emitter_.builder().constant({dtype_, shape_.lanes}, number);
}

QueryPanel::RunningRow QueryPanel::running(double start) const {
  RunningRow row;
  for (int i = 0; i < shape_.vectors; ++i) row.emplace_back(filled(start));
  return row;
}

void QueryPanel::for_each_vector(Register rows,
                                 const std::function<void(Register, int)>& body) const {
  emitter_.builder().loop(0, rows, 1, [&](Register row) {
    for (int i = 0; i < shape_.vectors; ++i) body(row, i);
  });
}

void QueryPanel::pack(const TermRef& term, const Loop& across, const Span& queries,
                      Register matrix) const {
  pack_panel(emitter_, term, whole(emitter_, across), query_, queries.first, shape_.width(),
             matrix);
}

void QueryPanel::unpack(Register matrix, const Row& factors, const Loop& across,
                        const Span& queries, const loop::Term& place) const {
  for (int i = 0; i < shape_.vectors; ++i) store(at(factors_, 0, i), factors[i]);
  const auto read = [&](Register row, Register query, int lanes) {
    return load(offset(at(matrix, row, 0), query), lanes) * load(offset(factors_, query), lanes);
  };
  const auto write = [&](Register row, Register query, Register elements) {
    const auto at_query = emitter_.bind(query_.counter, queries.first + query);
    const auto at_row = emitter_.bind(across.counter, row, {elements.lanes()});
    emitter_.write(place, elements);
  };
  transpose(emitter_.builder(),
            {emitter_.index(across.extent), queries.limit - queries.first, read, write},
            shape_.lanes, across.extent.known_divisor() % shape_.lanes == 0,
            query_.extent.known_divisor() % shape_.lanes == 0);
}

void QueryPanel::score_inline(const TermRef& key_term, const Span& keys, Register queries,
                              Register scores) const {
  vector_ir::Builder& builder = emitter_.builder();
  const int height = std::min(kInlineSums / shape_.vectors, shape_.rows);
  builder.loop(keys.first, keys.limit, height, [&](Register first) {
    std::vector<Row> sums(height, Row(shape_.vectors, filled(0)));
    for (std::int64_t step = 0; step < form_.depth.extent.constant(); ++step) {
      const auto at_step = emitter_.bind(form_.depth.counter, builder.index(step));
      Row query;
      for (int i = 0; i < shape_.vectors; ++i) query.push_back(load_at(queries, step, i));
      for (int row = 0; row < height; ++row) {
        const auto at_key = emitter_.bind(form_.key.counter, min(first + row, keys.limit - 1));
        for (int i = 0; i < shape_.vectors; ++i) {
          sums[row][i] = multiply_add(emitter_.value(key_term), query[i], sums[row][i]);
        }
      }
    }
    for (int row = 0; row < height; ++row) {
      for (int i = 0; i < shape_.vectors; ++i) {
        store(at(scores, first - keys.first + row, i), sums[row][i]);
      }
    }
  });
}

Register QueryPanel::keys_seen(const Span& queries, Register may_skip) const {
  const Register all = emitter_.index(form_.key.extent);
  if (!form_.is_causal()) return all;
  const Register visible = min(all, queries.limit);
  return select(may_skip, visible, max(visible, keys_in_reach(emitter_, form_, queries.first)));
}

QueryPanel::MaskRoom QueryPanel::mask_room(const Size& keys) const {
  const auto room_for = [&](const TermRef& term) {
    const bool varies = term && (term->counters & loop::counters_of(query_.counter)) != 0;
    return varies && !form_.blocks ? matrix(keys) : Register{};
  };
  return {room_for(form_.bias), room_for(form_.mask)};
}

void QueryPanel::mask_scores(Register scores, const Span& keys, const Span& queries,
                             const MaskRoom& room, const RunningRow& highest) const {
  const auto pack_into = [&](Register matrix, const TermRef& term) {
    pack_panel(emitter_, term, keys, query_, queries.first, shape_.width(), matrix);
  };
  if (room.bias) pack_into(room.bias, form_.bias);
  if (room.mask) pack_into(room.mask, loop::apply_term(Primitive::Cast, dtype_, {form_.mask}));
  for_each_vector(keys.limit - keys.first, [&](Register row, int i) {
    const auto bound = emitter_.bind(form_.key.counter, keys.first + row);
    Register score = load_at(scores, row, i);
    if (scales_scores()) score = score * scale();
    if (form_.bias) {
      score = score + (room.bias ? load_at(room.bias, row, i) : emitter_.value(form_.bias));
    }
    if (form_.mask) {
      const Register hidden =
          room.mask ? not_equal(load_at(room.mask, row, i), 0) : emitter_.value(form_.mask);
      score = select(hidden, form_.attributes.filler, score);
    }
    if (form_.is_causal()) {
      const Register lead = convert(max(keys.first + row - queries.first, 0), DType::Int32);
      const Register lane =
          emitter_.builder().lane_numbers({DType::Int32, shape_.lanes}) + (i * shape_.lanes);
      score = select(lane < lead, hidden_score(form_, score), score);
    }
    if (scales_scores() || form_.bias || form_.mask || form_.is_causal())
      store(at(scores, row, i), score);
    // A NaN is passed over here, and reaches the result through its weight.
    highest[i].set(max(score, highest[i].get()));
  });
}

Emitter::Binding QueryPanel::bind_queries(const Span& queries, int vector) const {
  const int lanes = shape_.lanes;
  const std::int64_t divisor = query_.extent.known_divisor();
  Register first = queries.first + (vector * lanes);
  if (divisor % shape_.width() != 0) first = min(first, (queries.limit - 1) & -lanes);
  Strip strip = aligned_strip(lanes);
  if (divisor % lanes != 0) {
    strip.mask = emitter_.builder().lane_numbers({DType::Int32, lanes}) <
                 convert(queries.limit - first, DType::Int32);
  }
  return emitter_.bind(query_.counter, first, strip);
}

void QueryPanel::change_scores(Register scores, const Span& keys, const Span& queries,
                               const ScoreFormula& formula, bool is_masked,
                               const RunningRow& highest) const {
  for_each_vector(keys.limit - keys.first, [&](Register row, int i) {
    const auto at_key = emitter_.bind(form_.key.counter, keys.first + row);
    const auto at_queries = bind_queries(queries, i);
    const Register product = load_at(scores, row, i);
    Register score = formula.apply(scales_scores() ? product * scale() : product,
                                   (row * shape_.width()) + (i * shape_.lanes));
    if (is_masked) score = select(emitter_.value(form_.mask), kHiddenScore, score);
    if (score.id != product.id) store(at(scores, row, i), score);
    highest[i].set(max(score, highest[i].get()));
  });
}

Register QueryPanel::sees_key(const Span& queries) const {
  Register seen;
  for (int i = 0; i < shape_.vectors; ++i) {
    const auto bound = bind_queries(queries, i);
    Register own = ~emitter_.wide_value(form_.mask);
    if (emitter_.strip().mask) own = own & emitter_.strip().mask;
    seen = seen ? seen | own : own;
  }
  return any(seen);
}

void QueryPanel::write_log_totals(const Span& queries, const RunningRow& highest,
                                  const RunningRow& total) const {
  if (!form_.blocks || !form_.blocks->log_total_place) return;
  const Row shift = shift_for(highest);
  for (int i = 0; i < shape_.vectors; ++i) {
    emitter_.builder().branch(queries.first + (i * shape_.lanes) < queries.limit, [&] {
      const auto bound = bind_queries(queries, i);
      write_log_total(emitter_, form_, is_binary_ ? shift[i] * std::numbers::ln2 : shift[i],
                      total[i].get());
    });
  }
}

QueryPanel::Row QueryPanel::shift_for(const RunningRow& highest) const {
  Row shift;
  for (const vector_ir::Variable& variable : highest) {
    shift.push_back(select(equal(variable.get(), kHiddenScore), filled(0), variable.get()));
  }
  return shift;
}

QueryPanel::Row QueryPanel::exponentiate(Register scores, Register count, const Row& shift) const {
  const RunningRow totals = running(0);
  for_each_vector(count, [&](Register row, int i) {
    const Register weight = exponential(load_at(scores, row, i) - shift[i]);
    store(at(scores, row, i), weight);
    totals[i].set(totals[i].get() + weight);
  });
  Row sums;
  for (const vector_ir::Variable& total : totals) sums.push_back(total.get());
  return sums;
}

Register QueryPanel::exponential(Register x) const {
  return is_binary_ ? math::exp2_of_nonpositive(x) : math::exp_of_nonpositive(x);
}

double QueryPanel::scale() const {
  return form_.attributes.scale * (is_binary_ ? std::numbers::log2e : 1);
}

TermRef QueryPanel::scaled_queries() const {
  if (scales_scores()) return form_.queries;
  return loop::apply_term(Primitive::Multiply, dtype_,
                          {form_.queries, loop::constant_term(dtype_, scale())});
}

}  // namespace firesteel::cpu
