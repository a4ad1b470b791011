#include "backends/cpu/nest/interleave.h"

#include <algorithm>
#include <vector>

#include "backends/cpu/emit/loops.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using vector_ir::Register;

constexpr std::int64_t kMostInterleaved = 4;
constexpr double kPixelsInATask = 2048;

bool matches(const loop::Kernel& kernel, int lanes) {
  if (kernel.loops.size() < 2 || kernel.passes.size() != 1 || !kernel.passes[0].loops.empty() ||
      kernel.passes[0].stores.size() != 1) {
    return false;
  }
  const Loop& colour = kernel.loops.back();
  const Loop& pixel = kernel.loops[kernel.loops.size() - 2];
  const loop::Store& store = kernel.passes[0].stores[0];
  return colour.extent.is_constant() && colour.extent.constant() <= kMostInterleaved &&
         colour.extent.constant() < lanes && pixel.extent.hint() >= lanes &&
         store.mode == loop::Store::Mode::Assign && store.place && store.place->is_direct_load() &&
         stride_along(store.place->offset(), colour.counter) == Size(1) &&
         stride_along(store.place->offset(), pixel.counter) == colour.extent &&
         std::ranges::all_of(
             loads_in(store.value),
             [&](const loop::TermRef& load) {
               return load->is_direct_load() && typical_step(*load, pixel.counter) <= 1;
             });
}

// Vector number `position` of a0 b0 c0 a1 b1 c1 ...
Register woven(std::span<const Register> vectors, int position) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes();
  if (lanes == 1) return vectors[position];
  Register result = vectors[0];
  for (int source = 0; source < count; ++source) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int element = (position * lanes) + lane;
      picks[lane] = element % count == source ? lanes + (element / count) : lane;
    }
    result = result.builder->shuffle(result, vectors[source], picks);
  }
  return result;
}

}  // namespace

std::optional<Size> emit_interleaved(Emitter& emitter, const loop::Kernel& kernel) {
  const int lanes = emitter.target().lanes(DType::Float32);
  if (!matches(kernel, lanes)) return std::nullopt;
  const Loop& colour = kernel.loops.back();
  const loop::Store& only = kernel.passes[0].stores[0];
  const int count = static_cast<int>(colour.extent.constant());
  const auto emit_strip = [&] {
    const Strip strip = emitter.strip();
    std::vector<Register> values;
    for (int i = 0; i < count; ++i) {
      const auto bound = emitter.bind(colour.counter, emitter.builder().index(i));
      values.push_back(emitter.wide_value(only.value));
    }
    const auto bound = emitter.bind(colour.counter, emitter.builder().index(0));
    for (int i = 0; i < count; ++i) {
      store(offset(emitter.address(*only.place), i * strip.lanes), woven(values, i),
            strip.mask ? woven(std::vector(count, strip.mask), i) : Register{});
    }
  };
  const loop::Loops loops(kernel.loops.begin(), kernel.loops.end() - 1);
  return for_each_task(
      emitter, loops, blocks_for(loops, kPixelsInATask, lanes), [&](std::span<const Span> spans) {
        for_each(emitter, spans.first(spans.size() - 1),
                 [&] { for_each_strip(emitter, spans.back(), {lanes, lanes}, emit_strip); });
      });
}

}  // namespace firesteel::cpu
