#include "backends/cuda/problem.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/loop/value_reader.h"

namespace firesteel::cuda {

using loop::TermRef;

bool Problem::is_row(int buffer) const {
  return buffer < std::ssize(program.buffers) &&
         program.buffers[buffer].kind == loop::Buffer::Kind::Row;
}

Schedule make_schedule(std::string strategy,
                       const std::vector<std::pair<std::string_view, std::int64_t>>& settings) {
  Schedule schedule{std::move(strategy)};
  for (const auto& [name, value] : settings) {
    if (value != 0) schedule.settings.push_back({std::string(name), std::to_string(value)});
  }
  return schedule;
}

int setting(const Schedule& schedule, std::string_view name) {
  const auto found = std::ranges::find(schedule.settings, name, &Schedule::Setting::name);
  return found == schedule.settings.end() ? 0 : std::stoi(found->value);
}

std::int64_t typical(const loop::Loops& loops) {
  return static_cast<std::int64_t>(std::clamp(loop::typical_iterations(loops), 1.0, 0x1p40));
}

int power_of_two_from(std::int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(count, 1, most))));
}

int power_of_two_in(const Size& size, int most) {
  return static_cast<int>(std::gcd<std::int64_t>(size.known_divisor(), most));
}

TermRef before_widening(const TermRef& term) {
  if (is_widened(*term)) return term->operands[0];
  if (term->kind != loop::Term::Kind::Guarded) return term;
  const TermRef inside = before_widening(term->operands[0]);
  const loop::Term& outside = *term->operands[1];
  if (outside.kind != loop::Term::Kind::Constant || as_double(outside.number) != 0) return term;
  return guarded_term(term->sizes, inside, loop::constant_term(inside->dtype, outside.number));
}

bool is_contiguous_along(const loop::Term& load, const loop::Loop& loop) {
  const auto step = [&](std::int64_t at) { return substitute(load.offset(), loop.counter, at); };
  return (load.operands.empty() ||
          (load.operands[0]->counters & loop::counters_of(loop.counter)) == 0) &&
         step(1) - step(0) == 1;
}

std::vector<TermRef> accesses_of(std::span<const loop::Store> stores) {
  std::vector<TermRef> accesses;
  loop::TermWalk walk([&](const TermRef& term) {
    if (term->kind == loop::Term::Kind::Load) accesses.push_back(term);
  });
  for (const loop::Store& store : stores) {
    walk(store.place);
    walk(store.value);
  }
  return accesses;
}

int lanes_along(const loop::Loop& loop, std::span<const TermRef> accesses) {
  // More would take too many registers where bytes become floats.
  constexpr int kMostLanes = 8;
  int lanes = 1;
  for (const TermRef& access : accesses) {
    if (is_contiguous_along(*access, loop)) {
      lanes = std::max(lanes, kWidestAccess / byte_size(access->dtype));
    }
  }
  return power_of_two_in(loop.extent, std::min(lanes, kMostLanes));
}

int cost_of(std::span<const loop::Store> stores) {
  int cost = 0;
  for (const loop::Store& store : stores) cost += 1 + loop::cost_of(store.value);
  return cost;
}

}  // namespace firesteel::cuda
