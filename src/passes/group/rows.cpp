#include "passes/group/rows.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/graph/pairing.h"
#include "ir/loop/layout.h"

namespace firesteel::loop {
namespace {

bool has_rows(const Kernel& kernel) {
  const auto is_in_any_order = [](const Pass& pass) {
    return std::ranges::all_of(
        pass.stores, [](const Store& store) { return store.mode <= Store::Mode::Reduce; });
  };
  const auto is_fixed = [](const Loop& loop) { return !has_counters(loop.extent); };
  return !kernel.passes.empty() && std::ranges::all_of(kernel.passes, is_in_any_order) &&
         std::ranges::all_of(kernel.loops, is_fixed);
}

// It has no loops of its own, so it is given those that its tensors call for.
std::optional<Kernel> with_loops_of_routine(Kernel kernel) {
  auto& routine = std::get<Routine>(kernel.form);
  const Size depth = routine.attributes.arguments[0];
  if (routine.attributes.arguments[2] != 1) return std::nullopt;
  kernel.loops = {kernel.new_loop(routine.attributes.tasks), kernel.new_loop(depth)};
  const Size row = kernel.loops[0].counter;
  const auto advance = [](TermRef& first, const Size& by) {
    first = load_term(first->dtype, first->id, first->offset() + by);
  };
  for (TermRef* const rows : {routine.operands.data(), routine.results.data()}) {
    advance(*rows, row * depth + kernel.loops[1].counter);
  }
  for (TermRef& measure : std::span(routine.results).subspan(1)) advance(measure, row);
  return kernel;
}

std::size_t most_row_loops(const Kernel& kernel) {
  const std::size_t all = kernel.loops.size();
  const auto* const product = std::get_if<Product>(&kernel.form);
  if (product == nullptr) {
    const Nest& nest = std::get<Nest>(kernel.form);
    if (nest.along_rows) return all;
    // Neighbouring pixels share their loads.
    return nest.is_depthwise || all > 2 ? std::max<std::size_t>(all, 2) - 2
                                        : std::min<std::size_t>(all, 1);
  }
  // Rows that share their right operand must stay apart from those that do not.
  const auto is_batch = [&](const Loop& loop) {
    return (product->right->counters & counters_of(loop.counter)) != 0;
  };
  std::size_t count = 0;
  while (count + 1 < all && is_batch(kernel.loops[count]) == is_batch(kernel.loops[0])) ++count;
  // A convolution keeps its loop along a row of pixels.
  return count > 1 && !is_batch(kernel.loops[0]) ? count - 1 : count;
}

Kernel with_first_loops_joined(Kernel kernel, std::size_t count) {
  if (count == 1) return kernel;
  const auto end = kernel.loops.begin() + static_cast<std::ptrdiff_t>(count);
  const Loop row = kernel.new_loop(iterations({kernel.loops.begin(), end}));
  std::vector<std::pair<Size, Size>> coordinates;
  Size stride = 1;
  for (std::size_t i = count; i-- > 0;) {
    const auto& [counter, extent] = kernel.loops[i];
    coordinates.emplace_back(counter, coordinate(row.counter, stride, extent, row.extent));
    stride = stride * extent;
  }
  kernel.loops.insert(kernel.loops.erase(kernel.loops.begin(), end), row);
  rewrite_terms(kernel, TermRewrite(replacing(std::move(coordinates))));
  return kernel;
}

// The range of `offset` where no condition is negative.
Range range_under(const Size& offset, const Shape& conditions) {
  Range range = offset.range();
  for (const Size& condition : conditions) {
    if (condition.is_constant()) continue;
    const Size counter(condition.monomials()[0].factors[0]);
    if (counter.as_atom()->kind != Atom::Kind::Counter) continue;
    const std::optional<Size> own = stride_along(offset, counter);
    const std::optional<Size> step = stride_along(condition, counter);
    if (!own || !step || !own->is_constant() || !step->is_constant() || *step == 0) continue;
    const std::int64_t factor = own->constant() / step->constant();
    const Range rest = (offset - condition * factor).range();
    if (factor > 0) range.low = std::max(range.low, rest.low);
    if (factor < 0) range.high = std::min(range.high, rest.high);
  }
  return range;
}

class ReachFinder {
 public:
  ReachFinder(Rows& rows, const Program& program) : rows_(rows), program_(program) {}

  void run() {
    for_each_root(rows_.kernel, [&](const TermRef& root, bool is_place) {
      if (!is_place) return visit(*root, nullptr);
      add(rows_.writes, *root, {});
      for (const TermRef& operand : root->operands) visit(*operand, nullptr);
    });
  }

 private:
  void visit(const Term& term, const Term* guard) {
    if (!seen_.emplace(&term, guard).second) return;
    if (term.is(Primitive::Check)) rows_.may_fault = true;
    if (term.kind == Term::Kind::Load)
      add(rows_.reads, term, guard != nullptr ? guard->sizes : Shape{});
    for (std::size_t i = 0; i < term.operands.size(); ++i) {
      visit(*term.operands[i], term.kind == Term::Kind::Guarded && i == 0 ? &term : guard);
    }
  }

  std::optional<Reach> reach_of(const Term& load, Shape conditions) const {
    // Far beyond any tensor, and safe to multiply by a count of bands.
    constexpr std::int64_t kFarthest = std::int64_t{1} << 40;
    const Size& row = rows_.kernel.loops[0].counter;
    const std::optional<Size> stride = stride_along(load.offset(), row);
    if (!load.is_direct_load() || !stride || !stride->is_constant() || stride->constant() < 0 ||
        load.dtype != program_.buffers[load.id].dtype) {
      return std::nullopt;
    }
    Size rest = load.offset() - *stride * row;
    if (const auto origin = rows_.kernel.origins.find(load.id);
        origin != rows_.kernel.origins.end())
      rest = rest + origin->second;
    std::erase_if(conditions, [&](const Size& condition) { return depends_on(condition, row); });
    const auto [low, high] = range_under(rest, conditions);
    if (low < -kFarthest || high > kFarthest || low > high) return std::nullopt;
    return Reach{stride->constant(), low, high};
  }

  void add(std::map<int, std::optional<Reach>>& reaches, const Term& load,
           const Shape& conditions) const {
    if (program_.buffers[load.id].is_in_scratch()) return;
    const std::optional<Reach> own = reach_of(load, conditions);
    std::optional<Reach>& all = reaches.try_emplace(load.id, own).first->second;
    if (all && own && all->stride == own->stride) {
      all = {own->stride, std::min(all->low, own->low), std::max(all->high, own->high)};
    } else {
      all.reset();
    }
  }

  Rows& rows_;
  const Program& program_;
  std::set<std::pair<const Term*, const Term*>> seen_;
};

}  // namespace

bool scales_rows(const Kernel& kernel) {
  const auto* const routine = std::get_if<Routine>(&kernel.form);
  return routine != nullptr && routine->attributes.name == kScaleRows;
}

void take_loops_from_routine(Kernel& kernel) {
  RoutineAttributes& attributes = std::get<Routine>(kernel.form).attributes;
  const Loops loops = std::exchange(kernel.loops, {});
  attributes.work = attributes.work / attributes.tasks * loops[0].extent;
  attributes.tasks = loops[0].extent;
  rewrite_terms(kernel, TermRewrite(replacing({{loops[0].counter, 0}, {loops[1].counter, 0}})));
}

std::optional<Rows> rows_of(const Kernel& kernel, const Program& program) {
  if (std::optional<Kernel> looped =
          scales_rows(kernel) ? with_loops_of_routine(kernel) : std::nullopt) {
    Rows rows{std::move(*looped)};
    ReachFinder(rows, program).run();
    return rows;
  }
  if (!has_rows(kernel)) return std::nullopt;
  const auto is_known = [&](const auto& entry) {
    return entry.second || program.buffers[entry.first].kind != Buffer::Kind::Temporary;
  };
  for (std::size_t count = most_row_loops(kernel); count > 0; --count) {
    Rows rows{with_first_loops_joined(kernel, count)};
    ReachFinder(rows, program).run();
    if (count == 1 ||
        (std::ranges::all_of(rows.reads, is_known) && std::ranges::all_of(rows.writes, is_known))) {
      return rows;
    }
  }
  return std::nullopt;
}

}  // namespace firesteel::loop
