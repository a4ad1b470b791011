#include "backends/cpu/emit/pass.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/math/math.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using loop::Pass;
using loop::Store;
using loop::Term;
using loop::TermRef;
using vector_ir::Register;

Register combine(const Emitter& emitter, Primitive combiner, Register a, Register b) {
  if (a.dtype() == DType::Bool) {
    return combiner == Primitive::Add || combiner == Primitive::Maximum ? a | b : a & b;
  }
  return math::compute(combiner, std::array{a, b}, a.dtype(), emitter.target());
}

// The running combination of a store's values, in each lane.
class Accumulator {
 public:
  Accumulator(Emitter& emitter, const Store& store, int lanes, bool is_long)
      : emitter_(emitter),
        combiner_(store.combiner.value_or(Primitive::Add)),
        dtype_(store.value->dtype),
        total_(start(store, lanes, is_long)) {}

  // Lanes outside `mask` stay as they are.
  void add(const TermRef& term, Register mask = {}) const {
    const Register before = total_.get();
    const bool fuses = combiner_ == Primitive::Add && term->is(Primitive::Multiply) &&
                       is_float(dtype_) && before.dtype() == dtype_;
    const Register after =
        fuses ? multiply_add(emitter_.value(term->operands[0]), emitter_.value(term->operands[1]),
                             before)
              : combine(emitter_, combiner_, before, convert(emitter_.value(term), before.dtype()));
    total_.set(mask ? select(mask, after, before) : after);
  }

  void add(const Accumulator& part) const {
    const Register before = total_.get();
    total_.set(combine(emitter_, combiner_, before, convert(part.each_lane(), before.dtype())));
  }

  Register each_lane() const { return convert(total_.get(), dtype_); }

  // Of all lanes together, and of those of `other` if it is given.
  Register overall(const Accumulator* other) const {
    Register total = total_.get();
    if (other != nullptr) {
      const Register narrow = other->total_.get();
      total = combine(emitter_, combiner_, fold(total, narrow.lanes()), narrow);
    }
    return convert(fold(total, 1), dtype_);
  }

 private:
  Register start(const Store& store, int lanes, bool is_long) const {
    const bool rounds = combiner_ == Primitive::Add ||
                        (combiner_ == Primitive::Multiply && store.mode == Store::Mode::Scan);
    const DType dtype = dtype_ == DType::Float32 && rounds && is_long ? DType::Float64 : dtype_;
    return emitter_.builder().constant({dtype, lanes}, identity_of(combiner_, dtype));
  }

  Register fold(Register total, int lanes) const {
    while (total.lanes() > lanes) {
      std::vector<int> picks(total.lanes() / 2);
      const auto half = [&](int first) {
        std::iota(picks.begin(), picks.end(), first);
        return emitter_.builder().shuffle(total, total, picks);
      };
      const Register low = half(0);
      total = combine(emitter_, combiner_, low, half(total.lanes() / 2));
    }
    return total;
  }

  Emitter& emitter_;
  Primitive combiner_;
  DType dtype_;
  vector_ir::Variable total_;
};

bool accumulates(const Store& store) {
  return store.mode == Store::Mode::Reduce || store.mode == Store::Mode::Scan;
}

// A pass's loops with their bounds, and its stores.
struct Window {
  Shape firsts;
  Shape limits;
  std::vector<Store> stores;
};

// A reduction over a padded window skips the padding: a guard's conditions become loop bounds.
Window clip_to_guard(const Emitter& emitter, const Pass& pass) {
  Window window{Shape(pass.loops.size()), {}, pass.stores};
  for (const Loop& loop : pass.loops) window.limits.push_back(loop.extent);
  Store& store = window.stores[0];
  const TermRef guarded = store.value;
  if (pass.stores.size() > 1 || store.mode != Store::Mode::Reduce || !store.combiner ||
      guarded->kind != Term::Kind::Guarded || guarded->operands[1]->kind != Term::Kind::Constant ||
      guarded->operands[1]->number != identity_of(*store.combiner, guarded->dtype)) {
    return window;
  }
  Shape conditions = guarded->sizes;
  std::erase_if(conditions, [&](const Size& condition) {
    std::size_t i = pass.loops.size();
    while (i > 0 && !depends_on(condition, pass.loops[i - 1].counter)) --i;
    if (i-- == 0 || emitter.varies(condition)) return false;
    const auto stride = stride_along(condition, pass.loops[i].counter);
    if (!stride || !stride->is_constant()) return false;
    const Size rest = condition - *stride * pass.loops[i].counter;
    if (stride->constant() > 0) {
      window.firsts[i] = max(window.firsts[i], ceil_divide(-rest, *stride));
    } else {
      window.limits[i] = min(window.limits[i], rest / -*stride + 1);
    }
    return true;
  });
  store.value = guarded_term(conditions, guarded->operands[0], guarded->operands[1]);
  return window;
}

Span span_of(const Emitter& emitter, const Pass& pass, const Window& window, std::size_t level) {
  return {pass.loops[level], emitter.index(window.firsts[level]),
          emitter.index(window.limits[level])};
}

// Runs the loops from `level` up to `end`.
void for_each_in(Emitter& emitter, const Pass& pass, const Window& window, std::size_t level,
                 std::size_t end, const Body& body) {
  if (level == end) {
    body();
    return;
  }
  const Span span = span_of(emitter, pass, window, level);
  for_each(emitter, {&span, 1}, [&] { for_each_in(emitter, pass, window, level + 1, end, body); });
}

// Short stretches are summed in float32, and only their sums in float64.
void emit_long_sum(Emitter& emitter, const Pass& pass, const Window& window) {
  const Store& store = window.stores[0];
  const std::size_t depth = pass.loops.size();
  const auto is_short_from = [&](std::size_t level) {
    const auto first = pass.loops.begin() + static_cast<std::ptrdiff_t>(level);
    return provably_at_most(loop::iterations({first, pass.loops.end()}), kLongestFloatSum);
  };
  std::size_t level = depth - 1;
  while (level > 0 && is_short_from(level - 1)) --level;
  const Accumulator total(emitter, store, emitter.strip().lanes, true);
  const auto add_stretch = [&](const Span& span) {
    const Accumulator part(emitter, store, emitter.strip().lanes, false);
    for_each(emitter, {&span, 1}, [&] {
      for_each_in(emitter, pass, window, level + 1, depth, [&] { part.add(store.value); });
    });
    total.add(part);
  };
  for_each_in(emitter, pass, window, 0, level, [&] {
    const Span span = span_of(emitter, pass, window, level);
    if (is_short_from(level)) {
      add_stretch(span);
      return;
    }
    emitter.builder().loop(span.first, span.limit, kLongestFloatSum, [&](Register first) {
      add_stretch({span.loop, first, min(first + kLongestFloatSum, span.limit)});
    });
  });
  emitter.commit(store, total.each_lane());
}

void update(Emitter& emitter, const Store& store) {
  Register value = emitter.value(store.value);
  if (store.combiner) value = combine(emitter, *store.combiner, emitter.read(*store.place), value);
  emitter.write(*store.place, value);
}

}  // namespace

int cost_of(const Pass& pass) {
  int cost = 0;
  for (const Store& store : pass.stores) cost += 1 + loop::cost_of(store.value);
  return cost;
}

void emit_in_order(Emitter& emitter, const Pass& pass) {
  const Window window = clip_to_guard(emitter, pass);
  const bool is_long = !provably_at_most(iterations(pass.loops), kLongestFloatSum);
  if (const Store& only = pass.stores[0];
      is_long && pass.stores.size() == 1 && only.mode == Store::Mode::Reduce &&
      only.combiner == Primitive::Add && only.value->dtype == DType::Float32) {
    emit_long_sum(emitter, pass, window);
    return;
  }
  std::vector<std::optional<Accumulator>> totals(pass.stores.size());
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const Store& store = window.stores[i];
    if (!accumulates(store)) continue;
    // PyTorch scans in float64.
    totals[i].emplace(emitter, store, emitter.strip().lanes,
                      is_long || store.mode == Store::Mode::Scan);
  }
  for_each_in(emitter, pass, window, 0, pass.loops.size(), [&] {
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Store& store = window.stores[i];
      if (const auto& total = totals[i]) {
        total->add(store.value);
        if (store.mode == Store::Mode::Scan) emitter.commit(store, total->each_lane());
      } else if (store.mode == Store::Mode::Update) {
        update(emitter, store);
      } else {
        emitter.commit(store, emitter.value(store.value));
      }
    }
  });
  for (std::size_t i = 0; i < totals.size(); ++i) {
    if (const auto& total = totals[i]; total && window.stores[i].mode == Store::Mode::Reduce) {
      emitter.commit(window.stores[i], total->each_lane());
    }
  }
}

void emit_along_row(Emitter& emitter, const Pass& pass, Cover cover) {
  if (pass.loops.empty()) {
    emit_in_order(emitter, pass);
    return;
  }
  const Loop& last = pass.loops.back();
  // One accumulator for each width of strip. A last element on its own goes to the first lane.
  std::vector<int> widths;
  if (cover.uses_wide(last.extent)) widths.push_back(cover.wide);
  if (widths.empty() || (cover.wide != cover.lanes && cover.uses_narrow(last.extent))) {
    widths.push_back(cover.lanes);
  }
  const bool is_long = !provably_at_most(iterations(pass.loops), kLongestFloatSum * widths[0]);
  std::vector<std::vector<Accumulator>> totals(pass.stores.size());
  for (std::size_t i = 0; i < totals.size(); ++i) {
    if (!accumulates(pass.stores[i])) continue;
    for (const int width : widths) totals[i].emplace_back(emitter, pass.stores[i], width, is_long);
  }
  const auto body = [&] {
    const Strip strip = emitter.strip();
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Store& store = pass.stores[i];
      if (totals[i].empty()) {
        emitter.commit(store, emitter.value(store.value));
      } else if (strip.lanes == 1) {
        const Register lane = emitter.builder().lane_numbers({DType::Int32, widths.back()});
        totals[i].back().add(store.value, equal(lane, 0));
      } else {
        (strip.lanes == widths[0] ? totals[i].front() : totals[i].back())
            .add(store.value, strip.mask);
      }
    }
  };
  for_each(emitter, std::span(pass.loops).first(pass.loops.size() - 1),
           [&] { for_each_strip(emitter, whole(emitter, last), cover, body); });
  for (std::size_t i = 0; i < totals.size(); ++i) {
    if (totals[i].empty()) continue;
    emitter.commit(pass.stores[i],
                   totals[i][0].overall(widths.size() > 1 ? &totals[i][1] : nullptr));
  }
}

}  // namespace firesteel::cpu
