#include "backends/cpu/nest/transposed.h"

#include <algorithm>
#include <unordered_set>

#include "backends/cpu/emit/transpose.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using loop::Kernel;
using loop::Loop;
using loop::Store;
using loop::Term;
using loop::TermRef;
using vector_ir::Register;

// Several blocks with this side fit the first-level cache.
constexpr std::int64_t kBlockSide = 64;

// The loads, and the padded ones, that jump along the last loop but are contiguous along `other`.
std::vector<TermRef> crossing_terms(const Kernel& kernel, const Loop& other) {
  const Size& last = kernel.loops.back().counter;
  std::vector<TermRef> found;
  std::unordered_set<const Term*> seen;
  const std::function<void(const TermRef&)> search = [&](const TermRef& term) {
    if (!seen.insert(term.get()).second) return;
    const bool is_padded = term->kind == Term::Kind::Guarded &&
                           term->operands[0]->is_direct_load() &&
                           term->operands[1]->kind == Term::Kind::Constant;
    if (term->is_direct_load() || is_padded) {
      const Term& load = is_padded ? *term->operands[0] : *term;
      if (typical_step(load, last) > 1 && runs_along(term, other.counter)) found.push_back(term);
    } else if (term->kind != Term::Kind::Guarded) {
      for (const TermRef& operand : term->operands) search(operand);
    }
  };
  for (const Store& store : kernel.passes[0].stores) search(store.value);
  return found;
}

TermRef replace_terms(const TermRef& term, std::unordered_map<TermRef, TermRef>& replaced) {
  if (const auto found = replaced.find(term); found != replaced.end()) return found->second;
  Term copy = *term;
  for (TermRef& operand : copy.operands) operand = replace_terms(operand, replaced);
  return replaced[term] = std::make_shared<const Term>(std::move(copy));
}

}  // namespace

std::optional<TransposedSchedule> choose_transposed(const Problem& problem,
                                                    const ColumnsSchedule& plain) {
  const Kernel& kernel = problem.kernel;
  const auto fills_vectors = [&](const Loop& loop) { return loop.extent.hint() >= plain.lanes; };
  if (!kernel.passes[0].loops.empty() || plain.lanes == 1 || !fills_vectors(kernel.loops.back())) {
    return std::nullopt;
  }
  for (int apart = 1; apart < std::ssize(kernel.loops); ++apart) {
    const Loop& other = kernel.loops.rbegin()[apart];
    if (!fills_vectors(other) || crossing_terms(kernel, other).empty()) continue;
    return TransposedSchedule{plain.vectors, apart,
                              std::max<std::int64_t>(kBlockSide, plain.cover().wide)};
  }
  return std::nullopt;
}

std::vector<TransposedSchedule> neighbours(const Problem& problem,
                                           const TransposedSchedule& schedule) {
  std::vector<TransposedSchedule> found;
  vary(found, schedule, &TransposedSchedule::side, {2 * schedule.side});
  TransposedSchedule smaller = schedule;
  smaller.side /= 2;
  const std::int64_t fitting = smaller.side / problem.target.lanes(DType::Float32);
  smaller.vectors = static_cast<int>(std::min<std::int64_t>(smaller.vectors, fitting));
  if (fitting > 0) found.push_back(smaller);
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const TransposedSchedule& schedule) {
  Kernel kernel = problem.kernel;
  loop::Loops& loops = kernel.loops;
  const auto position = loops.end() - 1 - schedule.loops_apart;
  std::rotate(position, position + 1, loops.end() - 1);
  const Loop other = loops[loops.size() - 2];
  const Loop last = loops.back();
  const std::vector<TermRef> crossing = crossing_terms(kernel, other);
  const int lanes = problem.target.lanes(DType::Float32);
  const Cover cover{lanes, schedule.vectors * lanes};
  const std::int64_t side = schedule.side;
  const Size corner = emitter.new_loop(other.extent * side + last.extent).counter;
  std::vector<int> buffers;
  std::unordered_map<TermRef, TermRef> replaced;
  for (const TermRef& term : crossing) {
    buffers.push_back(emitter.new_scratch_buffer(term->dtype, side * side));
    replaced[term] =
        loop::load_term(term->dtype, buffers.back(), other.counter * side + last.counter - corner);
  }
  for (Store& store : kernel.passes[0].stores) store.value = replace_terms(store.value, replaced);

  Shape blocks(loops.size() - 2, 1);
  blocks.insert(blocks.end(), {side, side});
  const Size tasks = for_each_task(emitter, loops, blocks, [&](std::span<const Span> spans) {
    const Span& along = spans[spans.size() - 2];
    const Span& across = spans.back();
    for_each(emitter, spans.first(spans.size() - 2), [&] {
      for (std::size_t i = 0; i < crossing.size(); ++i) {
        const auto read = [&](Register row, Register column, int count) {
          const auto at_row = emitter.bind(last.counter, across.first + row);
          const auto at_column = emitter.bind(other.counter, along.first + column, {count});
          return emitter.wide_value(crossing[i]);
        };
        const auto write = [&](Register row, Register column, Register elements) {
          store(offset(emitter.buffer(buffers[i]), (column * side) + row), elements);
        };
        transpose(emitter.builder(),
                  {across.limit - across.first, along.limit - along.first, read, write},
                  cover.lanes, last.extent.known_divisor() % cover.lanes == 0,
                  other.extent.known_divisor() % cover.lanes == 0);
      }
      const auto at_corner = emitter.bind(corner, (along.first * side) + across.first);
      emit_strips(emitter, kernel, spans.last(2), cover);
    });
  });
  return {tasks, 2 * work_along_columns(problem.kernel, lanes)};
}

}  // namespace firesteel::cpu
