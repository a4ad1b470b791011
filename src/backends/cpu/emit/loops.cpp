#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

using loop::Loop;
using vector_ir::Register;

Span whole(Emitter& emitter, const Loop& loop) {
  return {loop, emitter.builder().index(0), emitter.index(loop.extent)};
}

Span block_of(Emitter& emitter, const Loop& loop, Register number, const Size& length) {
  if (provably_at_most(loop.extent, length)) return whole(emitter, loop);
  const Register first = number * emitter.index(length);
  const Register limit = first + emitter.index(length);
  const bool divides = length.is_constant() && loop.extent.known_divisor() % length.constant() == 0;
  return {loop, first, divides ? limit : min(limit, emitter.index(loop.extent))};
}

void for_each(Emitter& emitter, std::span<const Span> spans, const Body& body) {
  if (spans.empty()) {
    body();
    return;
  }
  emitter.builder().loop(spans[0].first, spans[0].limit, 1, [&](Register value) {
    const auto bound = emitter.bind(spans[0].loop.counter, value);
    for_each(emitter, spans.subspan(1), body);
  });
}

void for_each(Emitter& emitter, std::span<const Loop> loops, const Body& body) {
  if (loops.empty()) {
    body();
    return;
  }
  const Span outermost = whole(emitter, loops[0]);
  for_each(emitter, {&outermost, 1}, [&] { for_each(emitter, loops.subspan(1), body); });
}

void for_each_strip(Emitter& emitter, const Span& span, Cover cover, const Body& body) {
  vector_ir::Builder& builder = emitter.builder();
  const Size& extent = span.loop.extent;
  const std::int64_t divisor = extent.known_divisor();
  const auto strip_at = [&](Register first, const Strip& strip) {
    const auto bound = emitter.bind(span.loop.counter, first, strip);
    body();
  };
  const auto first_lanes = [&](Register count) {
    return builder.lane_numbers({DType::Int32, cover.lanes}) < convert(count, DType::Int32);
  };
  Register done = span.first;
  const auto cover_with = [&](int lanes) {
    const Register limit = divisor % lanes == 0 ? span.limit : span.limit & -lanes;
    builder.loop(done, limit, lanes, [&](Register first) { strip_at(first, {lanes}); });
    done = limit;
  };

  if (cover.uses_wide(extent)) cover_with(cover.wide);
  if (!cover.uses_narrow(extent)) return;
  if (divisor % cover.lanes == 0) {
    cover_with(cover.lanes);
  } else if (extent.is_constant()) {
    if (extent.constant() % cover.wide >= cover.lanes) cover_with(cover.lanes);
    const std::int64_t tail = extent.constant() % cover.lanes;
    builder.branch(equal(span.limit, extent.constant()), [&] {
      strip_at(builder.index(extent.constant() - tail),
               tail == 1 ? Strip{} : Strip{cover.lanes, first_lanes(builder.index(tail))});
    });
  } else {
    builder.loop(done, span.limit, cover.lanes, [&](Register first) {
      strip_at(first, {cover.lanes, first_lanes(span.limit - first)});
    });
  }
}

Size for_each_task(Emitter& emitter, const loop::Loops& loops, const Shape& blocks,
                   const std::function<void(std::span<const Span>)>& body) {
  Shape counts;
  for (std::size_t i = 0; i < loops.size(); ++i)
    counts.push_back(ceil_divide(loops[i].extent, blocks[i]));
  const Register first = emitter.has_band() ? emitter.builder().index(0) : emitter.first_task();
  const Register limit = emitter.has_band() ? emitter.index(product(counts)) : emitter.task_limit();
  emitter.builder().loop(first, limit, 1, [&](Register task) {
    std::vector<Span> spans(loops.size());
    for (std::size_t i = loops.size(); i-- > 0;) {
      // There are tasks, so no count is zero.
      const Register outer = i == 0 ? emitter.builder().index(0) : task / emitter.index(counts[i]);
      spans[i] = block_of(emitter, loops[i], task - (outer * emitter.index(counts[i])), blocks[i]);
      task = outer;
    }
    body(spans);
  });
  return product(counts);
}

Size for_each_task(Emitter& emitter, const loop::Loops& loops, const Body& body) {
  return for_each_task(emitter, loops, Shape(loops.size(), 1),
                       [&](std::span<const Span> spans) { for_each(emitter, spans, body); });
}

}  // namespace firesteel::cpu
