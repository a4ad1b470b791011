#include "backends/cpu/nest/transposed.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "backends/cpu/emit/transpose.h"
#include "ir/loop/layout.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using loop::Kernel;
using loop::Loop;
using loop::Store;
using loop::Term;
using loop::TermRef;
using vector_ir::Register;

// Several blocks of so many elements fit the first-level cache.
constexpr std::int64_t kBlockElements = 4096;
// Rows that lie a power of two apart share few of the cache's sets, so long ones take a wide block.
constexpr std::int64_t kSquareWidth = 64;
constexpr std::int64_t kWideWidth = 128;
constexpr std::int64_t kLongRow = 512;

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

// Where a load jumps along the last loop, and runs along one that is too short for a vector and
// then along another, as through a filter's taps and channels, those two become one.
Kernel with_short_runs_joined(Kernel kernel, int lanes) {
  loop::Loops& loops = kernel.loops;
  for (const TermRef& load : loads_in(kernel)) {
    if (!load->is_direct_load() || typical_step(*load, loops.back().counter) <= 1) continue;
    const auto with_stride = [&](const Size& stride) {
      return std::find_if(loops.begin(), loops.end() - 1, [&](const Loop& loop) {
        return loop.extent.is_constant() && stride_along(load->offset(), loop.counter) == stride;
      });
    };
    const auto fast = with_stride(1);
    if (fast == loops.end() - 1 || fast->extent.constant() >= lanes) continue;
    const auto slow = with_stride(fast->extent);
    if (slow == loops.end() - 1 || slow == fast) continue;
    const Loop both = kernel.new_loop(slow->extent * fast->extent);
    rewrite_terms(
        kernel, loop::TermRewrite(loop::replacing({{slow->counter, both.counter / fast->extent},
                                                   {fast->counter, both.counter % fast->extent}})));
    *slow = both;
    loops.erase(fast);
    break;
  }
  return kernel;
}

TermRef replace_terms(const TermRef& term, std::unordered_map<TermRef, TermRef>& replaced) {
  if (const auto found = replaced.find(term); found != replaced.end()) return found->second;
  Term copy = *term;
  for (TermRef& operand : copy.operands) operand = replace_terms(operand, replaced);
  return replaced[term] = std::make_shared<const Term>(std::move(copy));
}

// Fills a block, which has `along` for its rows.
struct Filling {
  Span along;
  Span across;
  TermRef term;
  Register block;
  std::int64_t height;
  std::int64_t width;
  int lanes;
};

void fill_in_registers(Emitter& emitter, const Filling& filling) {
  const Span& along = filling.along;
  const Span& across = filling.across;
  const auto read = [&](Register row, Register column, int count) {
    const auto at_row = emitter.bind(across.loop.counter, across.first + row);
    const auto at_column = emitter.bind(along.loop.counter, along.first + column, {count});
    return emitter.wide_value(filling.term);
  };
  const auto write = [&](Register row, Register column, Register elements) {
    store(offset(filling.block, (column * filling.width) + row), elements);
  };
  transpose(emitter.builder(),
            {across.limit - across.first, along.limit - along.first, read, write}, filling.lanes,
            across.loop.extent.known_divisor() % filling.lanes == 0,
            along.loop.extent.known_divisor() % filling.lanes == 0);
}

// Transposes one square of `lanes` from its first argument to its second.
vector_ir::Function square_subroutine(DType dtype, int lanes, std::int64_t source_pitch,
                                      std::int64_t pitch) {
  vector_ir::Builder builder;
  const Register source = builder.argument(0, {dtype, 1, true});
  const Register destination = builder.argument(1, {dtype, 1, true});
  const auto read = [&](Register row, Register column, int count) {
    return load(offset(source, (row * source_pitch) + column), count);
  };
  const auto write = [&](Register row, Register column, Register elements) {
    store(offset(destination, (column * pitch) + row), elements);
  };
  transpose(builder, {builder.index(lanes), builder.index(lanes), read, write}, lanes, true, true);
  return std::move(builder).finish(
      text("transpose_{}_{}_{}_{}", name_of(dtype), lanes, source_pitch, pitch));
}

// LLVM is slow over shuffles. So the elements are copied to `straight` as they lie, and from there
// by a subroutine that all kernels share. What it moves beyond the edges is never read.
void fill_by_subroutine(Emitter& emitter, const Filling& filling, Register straight) {
  const Span& along = filling.along;
  const Span& across = filling.across;
  const std::int64_t height = filling.height;
  for_each(emitter, {&across, 1}, [&] {
    const Register row =
        offset(straight, (emitter.index(across.loop.counter) - across.first) * height);
    for_each_strip(emitter, along, {filling.lanes, filling.lanes}, [&] {
      store(offset(row, emitter.index(along.loop.counter) - along.first),
            emitter.wide_value(filling.term));
    });
  });
  emitter.builder().loop(0, across.limit - across.first, filling.lanes, [&](Register row) {
    emitter.builder().loop(0, along.limit - along.first, filling.lanes, [&](Register column) {
      const Register from = offset(straight, (row * height) + column);
      const Register to = offset(filling.block, (column * filling.width) + row);
      emitter.call(square_subroutine(filling.term->dtype, filling.lanes, height, filling.width),
                   std::array{from, to, from, to});
    });
  });
}

// The pieces that a block reads across are too short for the hardware to foresee. So each row of
// results fetches its share of the next block's.
void prefetch_next_block(Emitter& emitter, std::span<const TermRef> crossing, const Span& along,
                         const Span& across, const TransposedSchedule& schedule) {
  const std::int64_t share = ceil_divide(schedule.width, schedule.height).constant();
  const Register first = (emitter.index(along.loop.counter) - along.first) * share;
  const auto at_column = emitter.bind(along.loop.counter, along.first);
  for (std::int64_t piece = 0; piece < share; ++piece) {
    const auto at_row = emitter.bind(across.loop.counter, across.limit + first + piece);
    for (const TermRef& term : crossing) {
      if (!term->is_direct_load()) continue;
      const std::int64_t line = emitter.target().cache_line_bytes / byte_size(term->dtype);
      for (std::int64_t i = 0; i < schedule.height; i += line)
        prefetch(offset(emitter.address(*term), i), 2);
    }
  }
}

}  // namespace

std::optional<TransposedSchedule> choose_transposed(const Problem& problem,
                                                    const ColumnsSchedule& plain) {
  if (!problem.kernel.passes[0].loops.empty() || plain.lanes == 1) return std::nullopt;
  const Kernel kernel = with_short_runs_joined(problem.kernel, plain.lanes);
  const auto fills_vectors = [&](const Loop& loop) { return loop.extent.hint() >= plain.lanes; };
  if (!fills_vectors(kernel.loops.back())) return std::nullopt;
  const bool is_large = loop::typical_iterations(kernel.loops) * sizeof(float) >
                        static_cast<double>(problem.target.level2_bytes);
  const std::int64_t width =
      kernel.loops.back().extent.hint() >= kLongRow ? kWideWidth : kSquareWidth;
  for (int apart = 1; apart < std::ssize(kernel.loops); ++apart) {
    const Loop& other = kernel.loops.rbegin()[apart];
    if (!fills_vectors(other) || crossing_terms(kernel, other).empty()) continue;
    return TransposedSchedule{plain.vectors, apart, kBlockElements / width,
                              std::max<std::int64_t>(width, plain.cover().wide), is_large};
  }
  return std::nullopt;
}

std::vector<TransposedSchedule> neighbours(const Problem& problem,
                                           const TransposedSchedule& schedule) {
  std::vector<TransposedSchedule> found;
  const int lanes = problem.target.lanes(DType::Float32);
  vary(found, schedule, &TransposedSchedule::height,
       {2 * schedule.height, std::max<std::int64_t>(schedule.height / 2, lanes)});
  vary(found, schedule, &TransposedSchedule::width, {2 * schedule.width});
  vary(found, schedule, &TransposedSchedule::prefetches, {!schedule.prefetches});
  TransposedSchedule smaller = schedule;
  smaller.width /= 2;
  const std::int64_t fitting = smaller.width / lanes;
  smaller.vectors = static_cast<int>(std::min<std::int64_t>(smaller.vectors, fitting));
  if (fitting > 0) found.push_back(smaller);
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const TransposedSchedule& schedule,
              bool runs_once) {
  const int lanes = problem.target.lanes(DType::Float32);
  Kernel kernel = with_short_runs_joined(problem.kernel, lanes);
  loop::Loops& loops = kernel.loops;
  const auto position = loops.end() - 1 - schedule.loops_apart;
  std::rotate(position, position + 1, loops.end() - 1);
  const Loop other = loops[loops.size() - 2];
  const Loop last = loops.back();
  const std::vector<TermRef> crossing = crossing_terms(kernel, other);
  const Cover cover{lanes, schedule.vectors * lanes};
  const std::int64_t height = schedule.height;
  const std::int64_t width = schedule.width;
  const Size corner = kernel.new_loop(other.extent * width + last.extent).counter;
  std::vector<int> buffers;
  std::vector<Register> straight;
  std::unordered_map<TermRef, TermRef> replaced;
  for (const TermRef& term : crossing) {
    buffers.push_back(emitter.new_scratch_buffer(term->dtype, height * width));
    if (runs_once) straight.push_back(emitter.scratch(term->dtype, height * width));
    replaced[term] =
        loop::load_term(term->dtype, buffers.back(), other.counter * width + last.counter - corner);
  }
  for (Store& store : kernel.passes[0].stores) store.value = replace_terms(store.value, replaced);

  // Code that runs once is not optimised, and would spend more on addresses than it gained.
  const bool prefetches = schedule.prefetches && !runs_once;
  Shape blocks(loops.size() - 2, 1);
  blocks.insert(blocks.end(), {height, width});
  const Size tasks = for_each_task(emitter, loops, blocks, [&](std::span<const Span> spans) {
    const Span& along = spans[spans.size() - 2];
    const Span& across = spans.back();
    for_each(emitter, spans.first(spans.size() - 2), [&] {
      for (std::size_t i = 0; i < crossing.size(); ++i) {
        const Filling filling{along,  across, crossing[i], emitter.buffer(buffers[i]),
                              height, width,  lanes};
        runs_once ? fill_by_subroutine(emitter, filling, straight[i])
                  : fill_in_registers(emitter, filling);
      }
      const auto at_corner = emitter.bind(corner, (along.first * width) + across.first);
      for_each(emitter, {&along, 1}, [&] {
        if (prefetches) prefetch_next_block(emitter, crossing, along, across, schedule);
        emit_strips(emitter, kernel, {&across, 1}, cover);
      });
    });
  });
  return {tasks, 2 * work_along_columns(problem.kernel, lanes)};
}

}  // namespace firesteel::cpu
