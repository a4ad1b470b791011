// Attention, a block of keys at a time with a running maximum and sum, so that the scores never
// leave the first-level cache. A task takes one panel of queries.
#include "backends/cpu/attention/attention_schedule.h"
#include "backends/cpu/attention/head_copy.h"
#include "backends/cpu/attention/listed_keys.h"
#include "backends/cpu/attention/query_panel.h"
#include "backends/cpu/attention/rounded_head.h"
#include "backends/vector_ir/tiles.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using vector_ir::Register;

constexpr int kSoftmaxWork = 24;

class AttentionGenerator {
 public:
  AttentionGenerator(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& form,
                     const AttentionSchedule& schedule, TileShape shape)
      : emitter_(emitter),
        form_(form),
        batch_(kernel.loops.begin(), kernel.loops.end() - 1),
        query_(kernel.loops.back()),
        key_(seen_keys_loop(form)),
        panel_(emitter, query_, form, shape),
        scores_inline_(schedule.scores_inline),
        key_block_(schedule.key_block),
        has_one_block_(!form.blocks && provably_at_most(form.key.extent, key_block_) &&
                       provably_less(0, form.key.extent)),
        key_copy_(emitter, form.keys, form.key, form.depth, schedule.copies_keys),
        value_copy_(emitter, form.values, form.key, form.width, schedule.copies_values),
        keys_(emitter, key_copy_.term(), form.key, form.depth, panel_.shape(), false),
        values_(emitter, value_copy_.term(), form.width, key_, panel_.shape(), !has_one_block_),
        queries_(panel_.matrix(form.depth.extent)),
        scores_(panel_.matrix(key_block_)),
        mask_room_(panel_.mask_room(key_block_)),
        results_(panel_.matrix(form.width.extent)),
        formula_(emitter, form.blocks ? form.blocks->score : nullptr, form.place->dtype, query_,
                 key_, key_block_, shape.width()) {
    if (!form.attributes.instruction.empty())
      rounded_.emplace(emitter, form, panel_, !has_one_block_);
    if (form.blocks) listed_.emplace(emitter, form, query_, keys_in_a_step());
  }

  Workload run() {
    vector_ir::Builder& builder = emitter_.builder();
    const int width = panel_.shape().width();
    loop::Loops loops = batch_;
    const Loop panel = loops.emplace_back(emitter_.new_loop(panel_count()));
    const vector_ir::Variable has_head(builder.constant({DType::Bool}, std::int64_t{0}));
    const vector_ir::Variable may_skip(has_head.get());
    const bool uses_tiles = is_on_matrix_unit(form_, emitter_.target());
    if (uses_tiles) configure_tiles(builder);
    const Size tasks = for_each_task(emitter_, loops, [&] {
      const Register number = emitter_.index(panel.counter);
      builder.branch(equal(number, 0) | ~has_head.get(), [&] {
        prepare_head();
        if (form_.is_causal()) may_skip.set(is_head_finite());
      });
      has_head.set(1);
      emit_task(block_of(emitter_, query_, number, width), may_skip.get());
    });
    if (uses_tiles) release_tiles(builder);
    return {tasks, tasks * panel_.shape().vectors * (form_.key.extent + 1) *
                       (form_.depth.extent + form_.width.extent + kSoftmaxWork)};
  }

 private:
  Size panel_count() const { return ceil_divide(query_.extent, panel_.shape().width()); }

  // How many keys the product with the values takes at once.
  std::int64_t keys_in_a_step() const {
    if (!rounded_) return 1;
    return is_on_matrix_unit(form_, emitter_.target()) ? 2 * MatrixTile::kStepsAtOnce : 2;
  }

  Register is_head_finite() const {
    const FiniteTest test(emitter_, form_.place->dtype);
    test.add_matrix(value_copy_.term(), form_.key, form_.width);
    if (form_.attributes.causality == Causality::AsBias) {
      test.add_matrix(key_copy_.term(), form_.key, form_.depth);
    }
    return test.holds();
  }

  void prepare_head() const {
    if (rounded_) {
      rounded_->refresh();
      return;
    }
    key_copy_.refresh();
    value_copy_.refresh();
    if (!scores_inline_) keys_.locate();
    values_.locate();
  }

  void weigh_values(const Span& keys) const {
    if (rounded_) {
      rounded_->pair_rows(scores_, keys.limit - keys.first);
      rounded_->weigh_values(keys, scores_, results_);
    } else {
      values_.multiply(whole(emitter_, form_.width), form_.width.extent, keys, scores_, results_);
    }
  }

  void score(const Span& keys) const {
    const std::optional<Size> count =
        has_one_block_ && !form_.is_causal() ? std::optional(key_.extent) : std::nullopt;
    if (rounded_) {
      rounded_->score(keys, count, queries_, scores_);
    } else if (scores_inline_) {
      panel_.score_inline(key_copy_.term(), keys, queries_, scores_);
    } else {
      keys_.multiply(keys, count, whole(emitter_, form_.depth), queries_, scores_);
    }
  }

  void mask_scores(const Span& keys, const Span& queries,
                   const QueryPanel::RunningRow& highest) const {
    if (!listed_) {
      panel_.mask_scores(scores_, keys, queries, mask_room_, highest);
      return;
    }
    formula_.prepare(queries, keys);
    emitter_.builder().branch(
        listed_->needs_mask(queries, keys),
        [&] { panel_.change_scores(scores_, keys, queries, formula_, true, highest); },
        [&] { panel_.change_scores(scores_, keys, queries, formula_, false, highest); });
  }

  void for_each_block(const Span& queries, Register may_skip,
                      const std::function<void(const Span& keys)>& body) const {
    const auto divide = [&](const Span& keys) {
      const auto emit_block = [&](Register first) {
        body({key_, first, min(first + key_block_, keys.limit)});
      };
      if (has_one_block_) {
        emit_block(keys.first);
      } else {
        emitter_.builder().loop(keys.first, keys.limit, key_block_, emit_block);
      }
    };
    if (listed_) {
      listed_->find(queries, [&] { return panel_.sees_key(queries); });
      listed_->for_each_run(divide);
    } else {
      divide({key_, emitter_.builder().index(0), panel_.keys_seen(queries, may_skip)});
    }
  }

  void emit_task(const Span& queries, Register may_skip) {
    const Span width = whole(emitter_, form_.width);
    panel_.pack(panel_.scaled_queries(), form_.depth, queries, queries_);
    if (rounded_) rounded_->pair_rows(queries_, emitter_.index(form_.depth.extent));
    if (!has_one_block_) {
      panel_.for_each_vector(width.limit, [&](Register row, int i) {
        store(panel_.at(results_, row, i), panel_.filled(0));
      });
    }
    const QueryPanel::RunningRow highest = panel_.running(kHiddenScore);
    const QueryPanel::RunningRow total = panel_.running(0);
    for_each_block(queries, may_skip, [&](const Span& keys) {
      score(keys);
      QueryPanel::Row shrink;
      for (const vector_ir::Variable& variable : highest) shrink.push_back(variable.get());
      mask_scores(keys, queries, highest);
      const QueryPanel::Row shift = panel_.shift_for(highest);
      const QueryPanel::Row added = panel_.exponentiate(scores_, keys.limit - keys.first, shift);
      for (std::size_t i = 0; i < shrink.size(); ++i) {
        if (!has_one_block_) shrink[i] = panel_.exponential(shrink[i] - shift[i]);
        total[i].set(has_one_block_ ? added[i] : multiply_add(total[i].get(), shrink[i], added[i]));
      }
      if (!has_one_block_) {
        panel_.for_each_vector(width.limit, [&](Register row, int i) {
          store(panel_.at(results_, row, i), panel_.load_at(results_, row, i) * shrink[i]);
        });
      }
      weigh_values(keys);
    });
    panel_.write_log_totals(queries, highest, total);
    QueryPanel::Row factors;
    for (const vector_ir::Variable& variable : total)
      factors.push_back(reciprocal_of_total(form_, variable.get()));
    panel_.unpack(results_, factors, form_.width, queries, *form_.place);
  }

  Emitter& emitter_;
  const loop::Attention& form_;
  loop::Loops batch_;
  Loop query_;
  Loop key_;
  QueryPanel panel_;
  bool scores_inline_;
  std::int64_t key_block_;
  bool has_one_block_;
  HeadCopy key_copy_;
  HeadCopy value_copy_;
  PanelProduct keys_;
  PanelProduct values_;
  Register queries_;
  Register scores_;
  QueryPanel::MaskRoom mask_room_;
  Register results_;
  ScoreFormula formula_;
  std::optional<RoundedHead> rounded_;
  std::optional<ListedKeys> listed_;
};

}  // namespace

Workload emit(Emitter& emitter, const Problem& problem, const AttentionSchedule& schedule) {
  const TileShape shape = attention_tile(problem, schedule.query_vectors);
  return AttentionGenerator(emitter, problem.kernel, attention_of(problem), schedule, shape).run();
}

}  // namespace firesteel::cpu
