#include "backends/cuda/emit/point.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cuda/emit/arithmetic.h"
#include "backends/cuda/problem.h"

namespace firesteel::cuda {
namespace {

using loop::Term;
using loop::TermRef;

Pack both(const Pack& a, const Pack& b) {
  Pack all(std::max(a.size(), b.size()));
  for (int i = 0; i < std::ssize(all); ++i) all[i] = cuda::both(lane_of(a, i), lane_of(b, i));
  return all;
}

bool is_zero(const Term& term) {
  return term.kind == Term::Kind::Constant &&
         std::bit_cast<std::uint64_t>(as_double(term.number)) == 0;
}

// A power of two that divides a sum of indices times strides.
int alignment_of(const Term& offset) {
  if (const std::optional<Size> size = as_size(offset))
    return power_of_two_in(*size, kWidestAccess);
  if (!offset.is(Primitive::Add) && !offset.is(Primitive::Multiply)) return 1;
  const int left = alignment_of(*offset.operands[0]);
  const int right = alignment_of(*offset.operands[1]);
  return offset.is(Primitive::Add) ? std::min(left, right) : std::min(left * right, kWidestAccess);
}

}  // namespace

Point::Point(Emitter& emitter, Coordinates at, Results results, std::vector<Held>* held)
    : emitter_(emitter),
      at_(std::move(at)),
      results_(std::move(results)),
      held_(held),
      guard_{at_.is_inside} {}

Pack Point::in_lanes(const Size& size, const std::function<Register(const Size&)>& each) const {
  const Size own = at_.resolve(size);
  const Size lane = lane_symbol(at_.lanes);
  if (at_.lanes == 1 || !depends_on(own, lane)) return {each(own)};
  Pack pack;
  for (int i = 0; i < at_.lanes; ++i) pack.push_back(each(substitute(own, lane, i)));
  return pack;
}

Pack Point::narrowed(Pack guard, const Shape& conditions) {
  for (const Size& condition : conditions) {
    guard = both(
        guard, in_lanes(condition, [&](const Size& own) { return emitter_.is_nonnegative(own); }));
  }
  return guard;
}

std::vector<Point::Run> Point::runs_of(const Term& load) {
  const int size = byte_size(load.dtype);
  const Pack indirect = load.operands.empty() ? Pack(1) : value(load.operands[0]);
  const Pack guard = load.operands.empty() ? guard_ : both(guard_, value(load.operands[1]));
  const auto run_from = [&](const Size& offset, int lane, int count) {
    Address address = emitter_.address(load.id, load.dtype, offset);
    if (indirect[0]) {
      address.base = address.base + (lane_of(indirect, lane) * size);
      address.alignment = std::min(address.alignment, alignment_of(*load.operands[0]) * size);
    }
    return Run{address, count, lane_of(guard, lane)};
  };
  const Size offset = at_.resolve(load.offset());
  if (at_.lanes == 1) return {run_from(offset, 0, 1)};
  const Size lane = lane_symbol(at_.lanes);
  if (indirect.size() == 1 && guard.size() == 1) {
    if (!depends_on(offset, lane)) return {run_from(offset, 0, 1)};
    if (!depends_on(offset - lane, lane)) return {run_from(offset - lane, 0, at_.lanes)};
  }
  std::vector<Run> runs;
  for (int i = 0; i < at_.lanes; ++i) runs.push_back(run_from(substitute(offset, lane, i), i, 1));
  return runs;
}

std::optional<Point::Run> Point::whole_run_of(const Term& term) {
  if (term.kind == Term::Kind::Guarded && is_zero(*term.operands[1])) {
    const Pack outer = std::exchange(guard_, narrowed(guard_, term.sizes));
    const std::optional<Run> run = whole_run_of(*term.operands[0]);
    guard_ = outer;
    return run;
  }
  if (!term.is_direct_load()) return std::nullopt;
  const Run first = runs_of(term)[0];
  return first.count == at_.lanes ? std::optional(first) : std::nullopt;
}

Pack Point::read(const Term& load) {
  const bool may_hold = held_ != nullptr && load.is_direct_load();
  const Size offset = may_hold ? at_.resolve(load.offset()) : 0;
  for (std::size_t i = may_hold ? held_->size() : 0; i-- > 0;) {
    const Held& held = (*held_)[i];
    if (held.buffer == load.id && held.offset == offset &&
        (!held.guard || (guard_.size() == 1 && held.guard == guard_[0].id))) {
      return held.values;
    }
  }
  Pack values;
  for (const Run& run : runs_of(load)) {
    std::ranges::copy(ptx::load(run.address, load.dtype, run.count, run.guard),
                      std::back_inserter(values));
  }
  if (may_hold && guard_.size() == 1) held_->push_back({load.id, offset, guard_[0].id, values});
  return values;
}

void Point::write(const Term& place, const Pack& values, Register guard) {
  int lane = 0;
  for (const Run& run : runs_of(place)) {
    Pack own(run.count);
    for (Register& element : own) element = lane_of(values, lane++);
    ptx::store(run.address, own, cuda::both(run.guard, guard));
  }
}

void Point::hold(const Term& place, const Pack& values) {
  if (held_ != nullptr) held_->push_back({place.id, at_.resolve(place.offset()), {}, values});
}

Pack Point::value(const TermRef& term) {
  if (term->kind == Term::Kind::Result) return results_.at(term->id);
  if (const auto found = known_.find(term); found != known_.end()) return found->second;
  Pack computed = compute(*term);
  return known_[term] = std::move(computed);
}

Pack Point::value(const loop::Store& store) {
  Pack values = value(store.value);
  if (store.exact) {
    values.resize(at_.lanes, values[0]);
    for (int i = 0; i < at_.lanes; ++i) values[i] = exact_sum(*store.exact, values[i], i);
  }
  if (store.result >= 0) results_[store.result] = values;
  return values;
}

Register Point::exact_sum(const loop::Store::ExactSum& sum, Register estimate, int lane) {
  Coordinates own{at_.values};
  for (auto& entry : own.values) {
    if (at_.lanes > 1) entry.second = substitute(entry.second, lane_symbol(at_.lanes), lane);
  }
  const vector_ir::Variable total(estimate);
  const Register is_finite = abs(estimate) < std::numeric_limits<double>::infinity();
  emitter_.when(cuda::both(at_.is_inside, ~is_finite), [&] {
    total.set(0);
    emitter_.repeat(own.resolve(iterations(sum.loops)), [&](const Size& position) {
      const Pack term = Point(emitter_, emitter_.locate(own, sum.loops, position)).value(sum.term);
      total.set(total.get() + term[0]);
    });
  });
  return total.get();
}

Pack Point::compute(const Term& term) {
  switch (term.kind) {
    case Term::Kind::Constant: return {emitter_.builder().constant({term.dtype}, term.number)};
    case Term::Kind::Index:
      return in_lanes(term.sizes[0], [&](const Size& own) { return emitter_.wide_index(own); });
    case Term::Kind::Load: return read(term);
    case Term::Kind::Guarded: return compute_guarded(term);
    default: break;
  }
  std::vector<Pack> operands;
  for (const TermRef& operand : term.operands) operands.push_back(value(operand));
  if (!term.is(Primitive::Check)) return compute_lanes(term.primitive, operands, term.dtype);
  for (const Register failed :
       both(guard_, compute_lanes(Primitive::Not, {operands[1]}, DType::Bool))) {
    emitter_.raise_if(failed, term.id);
  }
  return operands[0];
}

Pack Point::compute_guarded(const Term& term) {
  Pack holds = narrowed(Pack(1), term.sizes);
  // What is computed inside has loaded zeros where the guard fails.
  auto known_outside = known_;
  const Pack outer = std::exchange(guard_, both(guard_, holds));
  const Pack inside = value(term.operands[0]);
  guard_ = outer;
  known_ = std::move(known_outside);
  for (Register& lane : holds) {
    if (!lane) lane = emitter_.builder().constant({DType::Bool}, std::int64_t{1});
  }
  return compute_lanes(Primitive::Select, {holds, inside, value(term.operands[1])}, term.dtype);
}

void assign(std::vector<Point>& points, const std::vector<loop::Store>& stores) {
  std::vector<Pack> values;
  for (Point& point : points) {
    for (const loop::Store& store : stores) values.push_back(point.value(store));
  }
  auto value = values.begin();
  for (Point& point : points) {
    for (const loop::Store& store : stores) {
      if (store.place) point.write(*store.place, *value);
      ++value;
    }
  }
}

}  // namespace firesteel::cuda
