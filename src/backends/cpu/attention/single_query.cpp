// Decoding attends from one query to a cache. The lanes follow each key's and each value's own
// elements, so the cache is streamed once, in the order in which it lies. The keys before the first
// and after the last visible one are only sampled: a half-empty cache costs half.
#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cpu/attention/attention_schedule.h"
#include "backends/cpu/attention/hidden_keys.h"
#include "backends/cpu/attention/listed_keys.h"
#include "backends/cpu/emit/loops.h"
#include "backends/math/math.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;
using vector_ir::Variable;

// This many hidden keys and values are tested for being finite. Reading all of them would make a
// step with a long, empty cache as slow as one with a full cache.
constexpr std::int64_t kSampledKeys = 32;

// Lane i of the result is the sum of the lanes of vectors[i].
Register sums_of_lanes(vector_ir::Builder& builder, std::vector<Register> vectors) {
  const int lanes = vectors[0].lanes();
  for (int half = lanes / 2; half > 0; half /= 2) {
    std::vector<int> low(lanes);
    std::vector<int> high(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      low[lane] = (lane & half) == 0 ? lane : lanes + lane - half;
      high[lane] = low[lane] + half;
    }
    for (int i = 0; i < half; ++i) {
      vectors[i] = builder.shuffle(vectors[i], vectors[i + half], low) +
                   builder.shuffle(vectors[i], vectors[i + half], high);
    }
  }
  return vectors[0];
}

Register fold(Register x, vector_ir::Opcode opcode) {
  for (int half = x.lanes() / 2; half > 0; half /= 2) {
    std::vector<int> partners(x.lanes());
    for (int lane = 0; lane < x.lanes(); ++lane) partners[lane] = lane ^ half;
    x = vector_ir::apply(opcode, {x, x.builder->shuffle(x, x, partners)});
  }
  return extract(x, 0);
}

class SingleQueryGenerator {
 public:
  SingleQueryGenerator(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& form,
                       SingleQuerySchedule schedule)
      : emitter_(emitter),
        builder_(emitter.builder()),
        loops_(kernel.loops),
        form_(form),
        schedule_(schedule),
        dtype_(form.place->dtype),
        lanes_(emitter.target().lanes(dtype_)),
        query_(emitter.scratch(dtype_, form.depth.extent + lanes_)),
        scores_(emitter.scratch(dtype_, form.key.extent + lanes_)) {
    if (form.blocks) listed_.emplace(emitter, form, loops_.back(), are_runs_aligned() ? lanes_ : 1);
  }

  Workload run() {
    const Size tasks = for_each_task(emitter_, loops_, [&] {
      for_each_vector(form_.depth, [&](Register first, const Strip& strip) {
        const auto bound = emitter_.bind(form_.depth.counter, first, strip);
        store(offset(query_, first), emitter_.wide_value(form_.queries) * form_.attributes.scale);
      });
      const Runs runs = find_runs();
      const Register highest = add_scores(runs);
      const Register shift = select(equal(highest, kHiddenScore), 0, highest);
      const Register total = exponentiate(runs, shift);
      write_log_total(emitter_, form_, shift, total);
      weigh_values(runs, reciprocal_of_total(form_, total));
    });
    // Each multiplication has a load of its own, mostly from memory.
    const Size elements = (form_.key.extent + 1) * (form_.depth.extent + form_.width.extent);
    return {tasks, tasks * elements * 4 / lanes_};
  }

 private:
  // Runs its argument for each stretch of the keys that matter, in their order.
  using Runs = std::function<void(const std::function<void(const Span&)>&)>;

  bool are_runs_aligned() const { return !form_.blocks || form_.blocks->keys % lanes_ == 0; }

  Runs find_runs() const {
    if (!listed_) return [keys = unless_poisoned(store_bias())](const auto& body) { body(keys); };
    listed_->find({loops_.back(), query_number(), query_number() + 1},
                  [&] { return ~emitter_.value(form_.mask); });
    return [&listed = *listed_](const auto& body) { listed.for_each_run(body); };
  }

  // Runs `body` for each `step`th key of each run, and gives it the run's limit too.
  void for_each_key(const Runs& runs, int step,
                    const std::function<void(Register key, Register limit)>& body) const {
    runs([&](const Span& keys) {
      builder_.loop(keys.first, keys.limit, step, [&](Register key) { body(key, keys.limit); });
    });
  }

  Register filled(double number) const { return builder_.constant({dtype_, lanes_}, number); }

  Register query_number() const { return emitter_.index(loops_.back().counter); }

  Register first_lanes(Register count) const {
    return builder_.lane_numbers({DType::Int32, lanes_}) <
           convert(min(count, lanes_), DType::Int32);
  }

  // Every strip has a whole vector's lanes, the last perhaps with a mask.
  void for_each_vector(const loop::Loop& loop,
                       const std::function<void(Register, const Strip&)>& body) const {
    const Register extent = emitter_.index(loop.extent);
    const Register whole = extent & -lanes_;
    builder_.loop(0, whole, lanes_, [&](Register first) { body(first, {lanes_}); });
    if (loop.extent.known_divisor() % lanes_ == 0) return;
    builder_.branch(whole < extent, [&] { body(whole, {lanes_, first_lanes(extent - whole)}); });
  }

  // Starts the scores. Returns the keys that matter, from the start of a vector on.
  Span store_bias() const {
    const Register seen = keys_in_reach(emitter_, form_, query_number());
    if (!form_.bias) return {form_.key, builder_.index(0), seen};
    const Variable begin(seen);
    const Variable end(builder_.index(0));
    for_each_vector(form_.key, [&](Register first, const Strip& strip) {
      const auto bound = emitter_.bind(form_.key.counter, first, strip);
      const Register bias = emitter_.wide_value(form_.bias);
      store(offset(scores_, first), bias);
      const Register visible = not_equal(bias, kHiddenScore);
      const Register matters = any(strip.mask ? visible & strip.mask : visible);
      begin.set(select(matters, min(begin.get(), first), begin.get()));
      end.set(select(matters, first + lanes_, end.get()));
    });
    // A mask's filler makes a key count again.
    if (form_.mask) return {form_.key, builder_.index(0), seen};
    const Register limit = min(end.get(), seen);
    return {form_.key, min(begin.get(), limit & -lanes_), limit};
  }

  // All the keys instead, if those outside `visible` would bring in a NaN.
  Span unless_poisoned(const Span& visible) const {
    if (!form_.bias) return visible;
    const Register reach = keys_in_reach(emitter_, form_, query_number());
    const Register length = visible.limit - visible.first;
    const Register hidden = reach - length;
    const FiniteTest test(emitter_, dtype_);
    builder_.loop(0, hidden, ((hidden - 1) / kSampledKeys) + 1, [&](Register from_end) {
      const Register position = hidden - 1 - from_end;
      const auto bound = emitter_.bind(
          form_.key.counter, select(position < visible.first, position, position + length));
      test.add_row(form_.keys, form_.depth);
      test.add_row(form_.values, form_.width);
    });
    const Register may_skip = test.holds();
    return {form_.key, select(may_skip, visible.first, 0), select(may_skip, visible.limit, reach)};
  }

  // The products of the query with a vector's worth of keys. Those past the end repeat the last.
  Register multiply_keys(Register first_key) const {
    const bool is_whole = are_runs_aligned() && form_.key.extent.known_divisor() % lanes_ == 0;
    const Register last_key = emitter_.index(form_.key.extent) - 1;
    std::vector<Variable> sums;
    sums.reserve(lanes_);
    for (int i = 0; i < lanes_; ++i) sums.emplace_back(filled(0));
    for_each_vector(form_.depth, [&](Register first, const Strip& strip) {
      const Register query = load(offset(query_, first), lanes_);
      for (int i = 0; i < lanes_; ++i) {
        const Register key = is_whole ? first_key + i : min(first_key + i, last_key);
        const auto at_key = emitter_.bind(form_.key.counter, key);
        const auto at_depth = emitter_.bind(form_.depth.counter, first, strip);
        const Register sum = multiply_add(emitter_.value(form_.keys), query, sums[i].get());
        sums[i].set(strip.mask ? select(strip.mask, sum, sums[i].get()) : sum);
      }
    });
    std::vector<Register> vectors(lanes_);
    std::ranges::transform(sums, vectors.begin(), &Variable::get);
    return sums_of_lanes(builder_, std::move(vectors));
  }

  // Returns the highest score. A NaN is passed over here, and reaches the result through its
  // weight.
  Register add_scores(const Runs& runs) const {
    const Variable highest(filled(kHiddenScore));
    for_each_key(runs, lanes_, [&](Register first, Register limit) {
      Register score = multiply_keys(first);
      if (form_.bias) score = score + load(offset(scores_, first), lanes_);
      const Register within = first_lanes(limit - first);
      if (form_.mask) {
        const auto bound =
            emitter_.bind(form_.key.counter, first, {lanes_, within, are_runs_aligned()});
        if (form_.blocks && form_.blocks->score) {
          emitter_.set_result(0, score);
          score = emitter_.wide_value(form_.blocks->score);
        }
        score = select(emitter_.value(form_.mask), form_.attributes.filler, score);
      }
      if (form_.is_causal()) {
        const Register is_seen = first_lanes(max(query_number() + 1 - first, 0));
        score = select(is_seen, score, hidden_score(form_, score));
      }
      score = select(within, score, kHiddenScore);
      store(offset(scores_, first), score);
      highest.set(max(score, highest.get()));
    });
    return fold(highest.get(), vector_ir::Opcode::Max);
  }

  // Turns the scores into weights, and returns their sum.
  Register exponentiate(const Runs& runs, Register shift) const {
    const Variable total(filled(0));
    for_each_key(runs, lanes_, [&](Register first, Register limit) {
      const Register score = load(offset(scores_, first), lanes_);
      Register weight = math::exp_of_nonpositive(score - shift);
      if (!are_runs_aligned()) {  // The last lanes may belong to the next run.
        const Register within = first_lanes(limit - first);
        store(offset(scores_, first), select(within, weight, score));
        weight = select(within, weight, 0);
      } else {
        store(offset(scores_, first), weight);
      }
      total.set(total.get() + weight);
    });
    return fold(total.get(), vector_ir::Opcode::Add);
  }

  void weigh_values(const Runs& runs, Register factor) const {
    const int wide = schedule_.value_vectors * lanes_;
    for_each_strip(emitter_, whole(emitter_, form_.width), {lanes_, wide}, [&] {
      const Variable sum(builder_.constant({dtype_, emitter_.strip().lanes}, 0.0));
      for_each_key(runs, 1, [&](Register key, Register /*limit*/) {
        const auto bound = emitter_.bind(form_.key.counter, key);
        sum.set(multiply_add(emitter_.value(form_.values), load(offset(scores_, key)), sum.get()));
      });
      emitter_.write(*form_.place, sum.get() * factor);
    });
  }

  Emitter& emitter_;
  vector_ir::Builder& builder_;
  const loop::Loops& loops_;
  const loop::Attention& form_;
  SingleQuerySchedule schedule_;
  DType dtype_;
  int lanes_;
  Register query_;
  Register scores_;
  std::optional<ListedKeys> listed_;
};

}  // namespace

Workload emit(Emitter& emitter, const Problem& problem, const SingleQuerySchedule& schedule) {
  return SingleQueryGenerator(emitter, problem.kernel, attention_of(problem), schedule).run();
}

}  // namespace firesteel::cpu
