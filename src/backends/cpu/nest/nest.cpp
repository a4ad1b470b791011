// Nests. The lanes follow whichever loop is contiguous: the kernel's last, or each pass's.
#include <algorithm>
#include <unordered_set>

#include "backends/cpu/depthwise/stencil.h"
#include "backends/cpu/emit/pass.h"
#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/generators.h"
#include "backends/cpu/nest/interleave.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using loop::Kernel;
using loop::Loop;
using loop::Pass;
using loop::Store;
using loop::Term;
using loop::TermRef;
using vector_ir::Register;

// Finding a task's place takes a few divisions, which this much work makes negligible.
constexpr double kWorkInATask = 2048;
// The side of a transposed block. Several of them fit the first-level cache.
constexpr std::int64_t kBlockSide = 64;

// For one iteration of the kernel's loops, with one lane.
Size work_of(const Kernel& kernel) {
  Size work;
  for (const Pass& pass : kernel.passes) work = work + iterations(pass.loops) * cost_of(pass);
  return work;
}

double iterations_in_a_task(const Kernel& kernel, int lanes) {
  return kWorkInATask * lanes /
         static_cast<double>(std::max<std::int64_t>(work_of(kernel).hint(), 1));
}

Workload emit_rows(Emitter& emitter, const Kernel& kernel) {
  const int lanes = emitter.target().lanes(DType::Float32);
  const Shape blocks = blocks_for(kernel.loops, iterations_in_a_task(kernel, lanes), 1);
  const Size tasks = for_each_task(emitter, kernel.loops, blocks, [&](std::span<const Span> spans) {
    for_each(emitter, spans, [&] {
      for (const Pass& pass : kernel.passes) emit_along_row(emitter, pass);
    });
  });
  return {tasks, iterations(kernel.loops) * (work_of(kernel) / lanes + 1)};
}

// Scans and updates are quicker one at a time than through gathers and scatters.
Cover cover_columns(const Kernel& kernel, const Target& target) {
  const Store& first = kernel.passes[0].stores[0];
  if (first.mode == Store::Mode::Scan || first.mode == Store::Mode::Update) {
    const Size& column = kernel.loops.back().counter;
    const auto moves = [&](const TermRef& term) {
      return (term->counters & loop::counters_of(column)) != 0;
    };
    if (first.place && (stride_along(first.place->offset(), column) != Size(1) ||
                        std::ranges::any_of(first.place->operands, moves))) {
      return {1, 1};
    }
  }
  // The first pass needs the width most, as it is the one with loops.
  return cover_for(kernel.passes[0], target);
}

void emit_strips(Emitter& emitter, const Kernel& kernel, std::span<const Span> spans, Cover cover) {
  for_each(emitter, spans.first(spans.size() - 1), [&] {
    for_each_strip(emitter, spans.back(), cover, [&] {
      for (const Pass& pass : kernel.passes) emit_in_order(emitter, pass);
    });
  });
}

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

// Each task transposes a block of every crossing term into scratch memory, and maps from there.
Size emit_transposed(Emitter& emitter, Kernel kernel, std::size_t position,
                     const std::vector<TermRef>& crossing, Cover cover) {
  loop::Loops& loops = kernel.loops;
  std::rotate(loops.begin() + static_cast<std::ptrdiff_t>(position),
              loops.begin() + static_cast<std::ptrdiff_t>(position) + 1, loops.end() - 1);
  const Loop other = loops[loops.size() - 2];
  const Loop last = loops.back();
  const std::int64_t side = std::max<std::int64_t>(kBlockSide, cover.wide);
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
  return for_each_task(emitter, loops, blocks, [&](std::span<const Span> spans) {
    const Span& along = spans[spans.size() - 2];
    const Span& across = spans.back();
    for_each(emitter, spans.first(spans.size() - 2), [&] {
      for (std::size_t i = 0; i < crossing.size(); ++i) {
        const auto read = [&](Register row, Register column, int lanes) {
          const auto at_row = emitter.bind(last.counter, across.first + row);
          const auto at_column = emitter.bind(other.counter, along.first + column, {lanes});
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
}

Workload emit_columns(Emitter& emitter, const Kernel& kernel) {
  const Cover cover = cover_columns(kernel, emitter.target());
  const Size work = iterations(kernel.loops) * work_of(kernel) / cover.lanes;
  if (const std::optional<Size> tasks = emit_stencil(emitter, kernel)) return {*tasks, work / 2};
  if (const std::optional<Size> tasks = emit_interleaved(emitter, kernel))
    return {*tasks, 2 * work};
  const auto fills_vectors = [&](const Loop& loop) { return loop.extent.hint() >= cover.lanes; };
  if (kernel.passes[0].loops.empty() && cover.lanes > 1 && fills_vectors(kernel.loops.back())) {
    for (std::size_t i = kernel.loops.size() - 1; i-- > 0;) {
      if (!fills_vectors(kernel.loops[i])) continue;
      const std::vector<TermRef> crossing = crossing_terms(kernel, kernel.loops[i]);
      if (!crossing.empty())
        return {emit_transposed(emitter, kernel, i, crossing, cover), 2 * work};
    }
  }
  const Shape blocks =
      blocks_for(kernel.loops, iterations_in_a_task(kernel, cover.lanes), cover.wide);
  const Size tasks = for_each_task(emitter, kernel.loops, blocks, [&](std::span<const Span> spans) {
    emit_strips(emitter, kernel, spans, cover);
  });
  return {tasks, work};
}

}  // namespace

Workload emit(Emitter& emitter, const Kernel& kernel, const loop::Nest& nest) {
  if (nest.along_rows) return emit_rows(emitter, kernel);
  if (!kernel.loops.empty()) return emit_columns(emitter, kernel);
  for (const Pass& pass : kernel.passes) emit_in_order(emitter, pass);
  return {1, work_of(kernel)};
}

}  // namespace firesteel::cpu
