// The loops that every generator is made of: tasks for threads, and strips for vectors.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/problem.h"

namespace firesteel::cpu {

using Body = std::function<void()>;

// What a runtime needs to know to share a kernel among threads.
struct Workload {
  Size tasks;
  Size work;  // Roughly how many vector instructions.
};

// A part of a loop's iterations.
struct Span {
  loop::Loop loop;
  vector_ir::Register first;
  vector_ir::Register limit;
};

Span whole(Emitter& emitter, const loop::Loop& loop);
// The `number`th block of `length` iterations. The last may be shorter.
Span block_of(Emitter& emitter, const loop::Loop& loop, vector_ir::Register number,
              const Size& length);

// Runs `body` with the counters at each of their values, the first outermost.
void for_each(Emitter& emitter, std::span<const Span> spans, const Body& body);
void for_each(Emitter& emitter, std::span<const loop::Loop> loops, const Body& body);

// How a loop is covered by strips: wide ones while they fit, then single vectors.
struct Cover {
  int lanes;  // Of one vector.
  int wide;   // That times a power of two.

  // Which widths a loop of this extent uses.
  bool uses_wide(const Size& extent) const { return !provably_less(extent, wide); }
  bool uses_narrow(const Size& extent) const { return extent.known_divisor() % wide != 0; }
};

// The span must start at a multiple of the wide strip, and end at one or at the loop's end.
void for_each_strip(Emitter& emitter, const Span& span, Cover cover, const Body& body);

// A task is one block of each loop. Tasks are numbered in the loops' order, so a thread that takes
// a run of them walks memory in order. Returns how many there are.
Size for_each_task(Emitter& emitter, const loop::Loops& loops, const Shape& blocks,
                   const std::function<void(std::span<const Span>)>& body);

// The same with one iteration in each task.
Size for_each_task(Emitter& emitter, const loop::Loops& loops, const Body& body);

inline Shape blocks_of(const TaskShape& task) { return {task.begin(), task.end()}; }

}  // namespace firesteel::cpu
