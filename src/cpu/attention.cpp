// Attention, a block of keys at a time with a running maximum and sum, so that the scores never
// leave the first-level cache. A task takes one panel of queries, which lie side by side in the
// lanes: the softmax then needs no sum across lanes, and keys and values are read where they lie.
#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/generators.h"
#include "cpu/math.h"
#include "cpu/register_tile.h"
#include "cpu/transpose.h"

namespace firesteel::cpu {
namespace {

using code::Register;
using loop::Loop;
using loop::TermRef;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int kSoftmaxWork = 24;

class AttentionGenerator {
 public:
  AttentionGenerator(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& form)
      : emitter_(emitter),
        builder_(emitter.builder()),
        form_(form),
        batch_(kernel.loops.begin(), kernel.loops.end() - 1),
        query_(kernel.loops.back()),
        dtype_(form.place->dtype),
        shape_(choose_tile(query_.extent, dtype_, emitter.target())),
        width_(shape_.width()) {
    const std::int64_t fitting = emitter.target().level1_bytes / 3 / width_ / byte_size(dtype_);
    const std::int64_t unit = std::lcm(shape_.rows, shape_.lanes);
    key_block_ = std::max<std::int64_t>(fitting / unit, 1) * unit;
    const auto panel = [&](const Size& rows) { return emitter.scratch(dtype_, rows * width_); };
    queries_ = panel(form.depth.extent);
    scores_ = panel(key_block_);
    results_ = panel(form.width.extent + shape_.rows);
    if (form.bias && (form.bias->counters & loop::counters_of(query_.counter)) != 0)
      bias_ = panel(key_block_);
  }

  Workload run() {
    loop::Loops loops = batch_;
    const Loop panel = loops.emplace_back(emitter_.new_loop(ceil_divide(query_.extent, width_)));
    const Size tasks = for_each_task(emitter_, loops, [&] {
      emit_task(block_of(emitter_, query_, emitter_.index(panel.counter), width_));
    });
    return {tasks, tasks * shape_.vectors * (form_.key.extent + 1) *
                       (form_.depth.extent + form_.width.extent + kSoftmaxWork)};
  }

 private:
  // One register for each vector of the panel.
  using Row = std::vector<Register>;
  using RunningRow = std::vector<code::Variable>;

  Register filled(double number) { return builder_.constant({dtype_, shape_.lanes}, number); }
  RunningRow running(double start) {
    RunningRow row;
    for (int i = 0; i < shape_.vectors; ++i) row.emplace_back(filled(start));
    return row;
  }
  Register at(Register panel, code::Operand row, int vector) const {
    return offset(offset(panel, (builder_.index(width_) * row)), vector * shape_.lanes);
  }
  Register load_at(Register panel, code::Operand row, int vector) const {
    return load(at(panel, row, vector), shape_.lanes);
  }

  void emit_task(const Span& queries) {
    pack_panel(emitter_, form_.queries, whole(emitter_, form_.depth), query_, queries.first, width_,
               queries_);
    builder_.loop(0, emitter_.index(form_.width.extent + shape_.rows), 1, [&](Register row) {
      for (int i = 0; i < shape_.vectors; ++i) store(at(results_, row, i), filled(0));
    });
    const RunningRow highest = running(kHidden);
    const RunningRow total = running(0);
    Register seen = emitter_.index(form_.key.extent);
    if (form_.causal) seen = min(seen, queries.limit);
    builder_.loop(0, seen, key_block_, [&](Register first) {
      // A causal block may end anywhere, which the loop's new extent says.
      const Loop key = {form_.key.counter, form_.causal ? Size(1) : form_.key.extent};
      const Span keys{key, first, min(first + key_block_, seen)};
      if (bias_) pack_panel(emitter_, form_.bias, keys, query_, queries.first, width_, bias_);
      multiply(form_.keys, keys, whole(emitter_, form_.depth), queries_,
               [&](const RegisterTile& tile, Register row) { tile.spill(at(scores_, row, 0)); });
      const Row shrink = exponentiate(keys, queries, highest, total);
      multiply(form_.values, whole(emitter_, form_.width), keys, scores_,
               [&](const RegisterTile& tile, Register row) {
                 const Register results = at(results_, row, 0);
                 tile.spill(results, [&](int i, int column) {
                   return load_at(results, i, column / shape_.lanes) *
                          shrink[column / shape_.lanes];
                 });
               });
    });
    write_results(queries, total);
  }

  // For each tile of `rows`, sums left[row, step] * panel[step] over the steps.
  void multiply(const TermRef& left, const Span& rows, const Span& steps, Register panel,
                const std::function<void(const RegisterTile&, Register row)>& finish) {
    const Register stride =
        emitter_.index(stride_along(left->offset(), steps.loop.counter).value_or(0));
    const Register count = rows.limit - rows.first;
    builder_.loop(0, count, shape_.rows, [&](Register row) {
      std::vector<Register> addresses;
      for (int i = 0; i < shape_.rows; ++i) {
        const auto at_row = emitter_.bind(rows.loop.counter, rows.first + min(row + i, count - 1));
        const auto at_step = emitter_.bind(steps.loop.counter, steps.first);
        addresses.push_back(emitter_.address(*left));
      }
      const RegisterTile tile(builder_, dtype_, shape_);
      builder_.loop(0, steps.limit - steps.first, 1, [&](Register step) {
        tile.accumulate([&](int i) { return load(offset(addresses[i], step * stride)); },
                        [&](int vector) { return load_at(panel, step, vector); });
      });
      finish(tile, row);
    });
  }

  Register biased_score(const Span& keys, const Span& queries, Register row, int vector) {
    Register score = load_at(scores_, row, vector) * form_.scale;
    if (bias_) {
      score = score + load_at(bias_, row, vector);
    } else if (form_.bias) {
      score = score + emitter_.value(form_.bias);
    }
    if (!form_.causal) return score;
    const Register lead = convert(max(keys.first + row - queries.first, 0), DType::Int32);
    const Register lane =
        builder_.lane_numbers({DType::Int32, shape_.lanes}) + (vector * shape_.lanes);
    return select(lane < lead, kHidden, score);
  }

  // Turns the block's scores into weights. Returns the factors by which earlier ones shrink.
  Row exponentiate(const Span& keys, const Span& queries, const RunningRow& highest,
                   const RunningRow& total) {
    const Register count = keys.limit - keys.first;
    Row before;
    for (const code::Variable& variable : highest) before.push_back(variable.get());
    builder_.loop(0, count, 1, [&](Register row) {
      const auto bound = emitter_.bind(form_.key.counter, keys.first + row);
      for (int i = 0; i < shape_.vectors; ++i) {
        const Register score = biased_score(keys, queries, row, i);
        store(at(scores_, row, i), score);
        // A NaN is passed over here, and reaches the result through its weight.
        highest[i].set(max(score, highest[i].get()));
      }
    });
    Row shift;
    Row shrink;
    for (int i = 0; i < shape_.vectors; ++i) {
      shift.push_back(select(equal(highest[i].get(), kHidden), 0, highest[i].get()));
      shrink.push_back(exp_of_nonpositive(before[i] - shift[i]));
    }
    const RunningRow added = running(0);
    builder_.loop(0, count, 1, [&](Register row) {
      for (int i = 0; i < shape_.vectors; ++i) {
        const Register weight = exp_of_nonpositive(load_at(scores_, row, i) - shift[i]);
        store(at(scores_, row, i), weight);
        added[i].set(added[i].get() + weight);
      }
    });
    for (int i = 0; i < shape_.vectors; ++i) {
      total[i].set(multiply_add(total[i].get(), shrink[i], added[i].get()));
    }
    return shrink;
  }

  void write_results(const Span& queries, const RunningRow& total) {
    // The scores are done with, so their first row takes the reciprocals.
    for (int i = 0; i < shape_.vectors; ++i) {
      store(at(scores_, 0, i), select(equal(total[i].get(), 0), 0, 1 / total[i].get()));
    }
    const auto read = [&](Register row, Register query, int lanes) {
      return load(offset(at(results_, row, 0), query), lanes) * load(offset(scores_, query), lanes);
    };
    const auto write = [&](Register row, Register query, Register elements) {
      const auto at_query = emitter_.bind(query_.counter, queries.first + query);
      const auto at_row = emitter_.bind(form_.width.counter, row, {elements.lanes()});
      emitter_.write(*form_.place, elements);
    };
    transpose(builder_,
              {emitter_.index(form_.width.extent), queries.limit - queries.first, read, write},
              shape_.lanes, form_.width.extent.known_divisor() % shape_.lanes == 0,
              query_.extent.known_divisor() % shape_.lanes == 0);
  }

  Emitter& emitter_;
  code::Builder& builder_;
  const loop::Attention& form_;
  loop::Loops batch_;
  Loop query_;
  DType dtype_;
  TileShape shape_;
  int width_;
  std::int64_t key_block_;
  // Panels in scratch memory, with a row for each element of depth, key or element of width.
  Register queries_;
  Register scores_;
  Register bias_;
  Register results_;
};

}  // namespace

Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& attention) {
  return AttentionGenerator(emitter, kernel, attention).run();
}

}  // namespace firesteel::cpu
