#include "backends/cuda/nest/sort.h"

#include <array>

#include "backends/cuda/emit/emitter.h"

namespace firesteel::cuda {
namespace {

constexpr std::int64_t kRunsOfAGroup = 32;
constexpr int kThreads = 128;

DType dtype_of_ranks(DType keys) { return byte_size(keys) == 8 ? DType::Int64 : DType::Int32; }

// An integer that rises in the order of the sort. Zeros are equal, and NaN is the largest.
Register as_integer(Register key, bool descending) {
  const DType dtype = dtype_of_ranks(key.dtype());
  Register whole;
  if (is_float(key.dtype())) {
    const Register bits = bitcast(key + 0.0, dtype);
    whole = select(equal(key, key), select(bits < 0, bits ^ highest(dtype), bits), highest(dtype));
  } else {
    whole = convert(key, dtype);
  }
  return descending ? ~whole : whole;
}

// Buffers with a row for each iteration of the kernel's loops.
struct Runs {
  int keys = -1;
  int positions = -1;
};

// Merges runs of length `run`. Without `from` it reads the operand, and without `to` it finishes.
void merge(Emitter& emitter, const loop::Kernel& kernel, std::int64_t run, Runs from, Runs to) {
  const auto& sort = std::get<loop::Sort>(kernel.form);
  const DType dtype = dtype_of_ranks(sort.keys->dtype);
  const loop::Loop element{Size::counter(kernel.counter_count, sort.length), sort.length};
  loop::Loops loops = kernel.loops;
  loops.push_back(element);
  const Coordinates at =
      emitter.locate({}, loops, emitter.block() * emitter.threads() + emitter.thread());
  Size row = 0;
  for (const loop::Loop& loop : kernel.loops) row = row * loop.extent + at.resolve(loop.counter);

  const auto within = [&](int buffer, DType own, const Size& start, Register i) {
    return emitter.address(buffer, own, start + emitter.name(i, sort.length));
  };
  const auto key_at = [&](Register i, Register guard) {
    if (from.keys >= 0)
      return ptx::load(within(from.keys, dtype, row * sort.length, i), dtype, 1, guard)[0];
    const loop::Term& keys = *sort.keys;
    const Address address = within(keys.id, keys.dtype, at.resolve(keys.offset()), i);
    return as_integer(ptx::load(address, keys.dtype, 1, guard)[0], sort.descending);
  };

  emitter.when(at.is_inside, [&] {
    const Register length = emitter.wide_index(sort.length);
    const Register own = emitter.wide_index(at.resolve(element.counter));
    const Register key = key_at(own, {});
    const std::int64_t group = run * kRunsOfAGroup;
    const Register first = to.keys < 0 ? emitter.builder().index(0) : own & -group;
    const vector_ir::Variable rank(first);
    emitter.builder().loop(
        first, to.keys < 0 ? length : min(first + group, length), run, [&](Register start) {
          const Register limit = min(start + run, length);
          Register preceding = start;
          for (std::int64_t stride = run; stride > 0; stride /= 2) {
            const Register probe = preceding + (stride - 1);
            const Register other = key_at(probe, probe < limit);
            const Register precedes = (other < key) | (equal(other, key) & (probe < own));
            preceding = select((probe < limit) & precedes, probe + 1, preceding);
          }
          rank.set(rank.get() + preceding - start);
        });
    const Size start = row * sort.length;
    const Register position =
        from.keys < 0
            ? own
            : ptx::load(within(from.positions, DType::Int64, start, own), DType::Int64, 1)[0];
    if (to.keys < 0) {
      ptx::store(within(sort.place->id, DType::Int64, at.resolve(sort.place->offset()), rank.get()),
                 {position});
    } else {
      ptx::store(within(to.keys, dtype, start, rank.get()), {key});
      ptx::store(within(to.positions, DType::Int64, start, rank.get()), {position});
    }
  });
}

}  // namespace

Schedule choose_sort(const Problem& problem) {
  // Up to this many runs are merged sooner than another grid is launched.
  constexpr std::int64_t kMostLastRuns = 4 * kRunsOfAGroup;
  int grids = 1;
  for (std::int64_t runs = std::get<loop::Sort>(problem.kernel.form).length.hint();
       runs > kMostLastRuns; runs /= kRunsOfAGroup) {
    ++grids;
  }
  return make_schedule("sort", {{"grids", grids}});
}

void emit_sort(Step& step, const Problem& problem, const Schedule& schedule) {
  const auto& sort = std::get<loop::Sort>(problem.kernel.form);
  const Size elements = iterations(problem.kernel.loops) * sort.length;
  const int grids = setting(schedule, "grids");
  std::array<Runs, 2> turns;
  for (int i = 0; i < std::min(grids - 1, 2); ++i) {
    turns.at(i) = {step.new_buffer(dtype_of_ranks(sort.keys->dtype), elements),
                   step.new_buffer(DType::Int64, elements)};
  }
  std::int64_t run = 1;
  for (int i = 0; i < grids; ++i, run *= kRunsOfAGroup) {
    step.add_grid(ceil_divide(elements, kThreads), kThreads, [&](Emitter& emitter) {
      merge(emitter, problem.kernel, run, i == 0 ? Runs{} : turns.at((i - 1) % 2),
            i + 1 == grids ? Runs{} : turns.at(i % 2));
    });
  }
}

}  // namespace firesteel::cuda
