// The threads of a block that share one iteration of a kernel's loops.
#pragma once

#include "backends/cuda/emit/emitter.h"

namespace firesteel::cuda {

class Team {
 public:
  // `size` is a power of two. Either the members are neighbours, or the teams of a block are.
  Team(Emitter& emitter, int size, bool are_members_neighbours);

  int size() const { return size_; }
  const Size& member() const { return member_; }
  // Which team of the block this is.
  const Size& number() const { return number_; }

  // Every thread of the block must call these.

  // Makes what members have written visible to the others.
  void meet() const;
  // Each member gets the combination of all members' values, lane by lane.
  Pack reduce(Primitive combiner, Pack values) const;
  struct Scanned {
    Register up_to_here;
    Register total;
  };
  // For members that are neighbours.
  Scanned scan(Primitive combiner, Register value) const;

 private:
  // For each of the team's warps in order, what thread `position` of its part of that warp holds.
  std::vector<Pack> from_each_warp(const Pack& values, const Size& position) const;

  Emitter& emitter_;
  int size_;
  int step_;  // From one member's thread to the next.
  Size member_;
  Size number_;
};

}  // namespace firesteel::cuda
