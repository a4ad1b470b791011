// The terms of a kernel at one thread's coordinates. A thread that is outside the loops computes
// along, but touches no memory, so that it can take part in barriers and exchanges.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "backends/cuda/emit/emitter.h"

namespace firesteel::cuda {

// Elements that a thread has in registers, in code without loops or branches.
struct Held {
  int buffer;
  Size offset;
  std::optional<int> guard;  // The register that they were loaded under, unless they were written.
  Pack values;
};

using Results = std::map<int, Pack>;

class Point {
 public:
  // Neighbours in memory that are touched together or not at all.
  struct Run {
    Address address;
    int count;
    Register guard;
  };

  Point(Emitter& emitter, Coordinates at, Results results = {}, std::vector<Held>* held = nullptr);

  const Coordinates& at() const { return at_; }
  Results& results() { return results_; }

  Pack value(const loop::TermRef& term);
  // What a store assigns.
  Pack value(const loop::Store& store);
  // The runs that cover a load's lanes in order. If all lanes are one element there is one, of 1.
  std::vector<Run> runs_of(const loop::Term& load);
  // The one run that holds all lanes of a load, or of one that is guarded with zero.
  std::optional<Run> whole_run_of(const loop::Term& term);

  void write(const loop::Term& place, const Pack& values, Register guard = {});
  // Later points that share the held elements will find these instead of memory.
  void hold(const loop::Term& place, const Pack& values);

 private:
  Pack compute(const loop::Term& term);
  Pack compute_guarded(const loop::Term& term);
  Pack read(const loop::Term& load);
  // `each` gets the size in each lane, or once if that is all the same.
  Pack in_lanes(const Size& size, const std::function<Register(const Size&)>& each) const;
  Pack narrowed(Pack guard, const Shape& conditions);
  Register exact_sum(const loop::Store::ExactSum& sum, Register estimate, int lane);

  Emitter& emitter_;
  Coordinates at_;
  Results results_;
  std::vector<Held>* held_;
  Pack guard_;
  std::unordered_map<loop::TermRef, Pack> known_;
};

// Computes the assignments at all points, and only then writes, so that their loads overlap.
void assign(std::vector<Point>& points, const std::vector<loop::Store>& stores);

}  // namespace firesteel::cuda
