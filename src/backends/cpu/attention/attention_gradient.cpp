// The gradients of attention. A task takes one head, a panel of queries at a time, and computes
// that panel's weights again. The gradients of keys and values are summed over the panels in
// scratch memory, so memory grows with the keys alone.
#include <algorithm>

#include "backends/cpu/attention/attention_schedule.h"
#include "backends/cpu/attention/query_panel.h"
#include "backends/cpu/emit/transpose.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using loop::TermRef;
using vector_ir::Register;

constexpr int kSoftmaxWork = 32;

// total[key, column] += sum(matrix[key, query] * term[query, column]) over a panel of queries.
class KeyGradient {
 public:
  KeyGradient(Emitter& emitter, const Loop& key, const Loop& query, const Loop& column,
              const TermRef& matrix, const Loop& lane, TermRef term, TileShape shape)
      : emitter_(emitter),
        key_(key),
        column_(column),
        // A panel may end at any query.
        lane_{lane.counter, query.extent.known_divisor() % 2 == 0 ? lane.extent : Size(1)},
        term_(std::move(term)),
        shape_(shape),
        panels_(ceil_divide(column.extent, shape_.width())),
        panel_elements_((key.extent + shape_.rows) * shape_.width()),
        product_(emitter, matrix, key, lane_, shape_, true),
        packed_(emitter.scratch(term_->dtype, lane.extent * shape_.width())),
        totals_(emitter.scratch(term_->dtype, panels_ * panel_elements_)) {
    product_.locate();
  }

  void clear() const {
    vector_ir::Builder& builder = emitter_.builder();
    builder.loop(0, emitter_.index(panels_ * panel_elements_), shape_.lanes, [&](Register i) {
      store(offset(totals_, i), builder.constant({term_->dtype, shape_.lanes}, 0.0));
    });
  }

  void add(const Span& keys, const Span& queries) const {
    vector_ir::Builder& builder = emitter_.builder();
    builder.loop(0, emitter_.index(panels_), 1, [&](Register panel) {
      pack_panel(emitter_, term_, queries, column_, panel * shape_.width(), shape_.width(),
                 packed_);
      product_.multiply(keys, std::nullopt,
                        {lane_, builder.index(0), queries.limit - queries.first}, packed_,
                        totals_of(panel));
    });
  }

  void write(const loop::Term& place) const {
    emitter_.builder().loop(0, emitter_.index(panels_), 1, [&](Register panel) {
      const Span columns = block_of(emitter_, column_, panel, shape_.width());
      for_each(emitter_, {&key_, 1}, [&] {
        for_each_strip(emitter_, columns, {shape_.lanes, shape_.lanes}, [&] {
          const Register position =
              emitter_.index(key_.counter * shape_.width() + column_.counter) - columns.first;
          emitter_.write(place, load(offset(totals_of(panel), position), emitter_.strip().lanes));
        });
      });
    });
  }

 private:
  Register totals_of(Register panel) const {
    return offset(totals_, panel * emitter_.index(panel_elements_));
  }

  Emitter& emitter_;
  Loop key_;
  Loop column_;
  Loop lane_;
  TermRef term_;
  TileShape shape_;
  Size panels_;
  Size panel_elements_;
  PanelProduct product_;
  Register packed_;
  Register totals_;
};

Register is_head_finite(Emitter& emitter, const Loop& query, const loop::Attention& form) {
  const FiniteTest test(emitter, form.place->dtype);
  test.add_matrix(form.queries, query, form.depth);
  test.add_matrix(form.keys, form.key, form.depth);
  test.add_matrix(form.values, form.key, form.width);
  test.add_matrix(form.gradient->upstream, query, form.width);
  return test.holds();
}

}  // namespace

Workload emit(Emitter& emitter, const Problem& problem, const AttentionGradientSchedule& schedule) {
  const loop::Kernel& kernel = problem.kernel;
  const loop::Attention& form = attention_of(problem);
  if (!form.gradient) fail(ErrorKind::Internal, "a gradient's schedule for plain attention");
  const loop::Attention::Gradient& gradient = *form.gradient;
  vector_ir::Builder& builder = emitter.builder();
  const Loop& query = kernel.loops.back();
  const DType dtype = form.place->dtype;
  const TileShape shape = attention_tile(problem, schedule.query_vectors);
  const TileShape key_shape = attention_tile(problem, schedule.key_vectors);
  const TileShape value_shape = attention_tile(problem, schedule.value_vectors);
  const int tallest = std::max({shape.rows, key_shape.rows, value_shape.rows});
  const QueryPanel panel(emitter, query, form, shape);
  const Loop lane = emitter.new_loop(shape.width());
  const Loop seen_key = seen_keys_loop(form);
  const auto matrix_over_keys = [&] {
    const int buffer =
        emitter.new_scratch_buffer(dtype, (form.key.extent + tallest) * shape.width());
    return loop::load_term(dtype, buffer, form.key.counter * shape.width() + lane.counter);
  };
  const TermRef weights_term = matrix_over_keys();
  const TermRef slopes_term = matrix_over_keys();
  const Register weights = emitter.buffer(weights_term->id);
  const Register slopes = emitter.buffer(slopes_term->id);  // The gradient of the scores.
  const QueryPanel::MaskRoom mask_room = panel.mask_room(form.key.extent);
  const Register by_depth = panel.matrix(form.depth.extent);
  const Register by_width = panel.matrix(form.width.extent);
  const PanelProduct keys_by_queries(emitter, form.keys, form.key, form.depth, shape, false);
  const PanelProduct values_by_upstream(emitter, form.values, form.key, form.width, shape, false);
  const PanelProduct keys_by_slopes(emitter, form.keys, form.depth, seen_key, shape, false);
  const KeyGradient of_keys(emitter, form.key, query, form.depth, slopes_term, lane,
                            panel.scaled_queries(), key_shape);
  const KeyGradient of_values(emitter, form.key, query, form.width, weights_term, lane,
                              gradient.upstream, value_shape);

  const auto emit_panel = [&](const Span& queries, Register may_skip) {
    const Span keys{seen_key, builder.index(0), panel.keys_seen(queries, may_skip)};
    const std::optional<Size> key_count =
        form.is_causal() ? std::nullopt : std::optional(form.key.extent);
    panel.pack(panel.scaled_queries(), form.depth, queries, by_depth);
    keys_by_queries.multiply(keys, key_count, whole(emitter, form.depth), by_depth, weights);
    const QueryPanel::RunningRow highest = panel.running(kHiddenScore);
    panel.mask_scores(weights, keys, queries, mask_room, highest);
    QueryPanel::Row factors = panel.exponentiate(weights, keys.limit, panel.shift_for(highest));
    for (Register& factor : factors) factor = reciprocal_of_total(form, factor);

    panel.pack(gradient.upstream, form.width, queries, by_width);
    values_by_upstream.multiply(keys, key_count, whole(emitter, form.width), by_width, slopes);
    const QueryPanel::RunningRow mean = panel.running(0);
    panel.for_each_vector(keys.limit, [&](Register row, int i) {
      const Register raw = panel.load_at(weights, row, i);
      Register weight = raw * factors[i];
      // PyTorch's kernel hides the later keys after the softmax, whatever that gave.
      if (form.attributes.causality == Causality::InBlocks)
        weight = select(equal(raw, 0), raw, weight);
      store(panel.at(weights, row, i), weight);
      mean[i].set(multiply_add(weight, panel.load_at(slopes, row, i), mean[i].get()));
    });
    panel.for_each_vector(keys.limit, [&](Register row, int i) {
      store(panel.at(slopes, row, i),
            panel.load_at(weights, row, i) * (panel.load_at(slopes, row, i) - mean[i].get()));
    });

    keys_by_slopes.multiply(whole(emitter, form.depth), form.depth.extent, keys, slopes, by_depth);
    panel.unpack(by_depth, QueryPanel::Row(shape.vectors, panel.filled(form.attributes.scale)),
                 form.depth, queries, *form.place);
    // The last tile of keys reaches past those that are seen.
    panel.for_each_vector(builder.index(tallest), [&](Register row, int i) {
      for (const Register matrix : {weights, slopes})
        store(panel.at(matrix, keys.limit + row, i), panel.filled(0));
    });
    of_keys.add(keys, queries);
    of_values.add(keys, queries);
  };
  const Size heads = for_each_task(emitter, {kernel.loops.begin(), kernel.loops.end() - 1}, [&] {
    for (const PanelProduct* product : {&keys_by_queries, &values_by_upstream, &keys_by_slopes})
      product->locate();
    of_keys.clear();
    of_values.clear();
    const Register may_skip = form.is_causal() ? is_head_finite(emitter, query, form) : Register{};
    builder.loop(0, emitter.index(ceil_divide(query.extent, shape.width())), 1,
                 [&](Register number) {
                   emit_panel(block_of(emitter, query, number, shape.width()), may_skip);
                 });
    of_keys.write(*gradient.key_place);
    of_values.write(*gradient.value_place);
  });
  return {heads, heads * ceil_divide(query.extent, shape.lanes) * form.key.extent *
                     (3 * form.depth.extent + 2 * form.width.extent + kSoftmaxWork)};
}

}  // namespace firesteel::cpu
