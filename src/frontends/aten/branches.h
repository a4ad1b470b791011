// cond computes both branches and selects, so the one that is not taken must have no effect.
//
//   x.add_(1)      ->   x = where(taken, x + 1, x)
//   gather(x, i)   ->   gather(x, where(taken, i, 0))
//   a / b          ->   a / where(taken, b, 1)            for integers
//   check(x, ok)   ->   check(x, ok | ~taken)
#pragma once

#include <optional>
#include <vector>

#include "frontends/aten/recorder.h"

namespace firesteel::aten {

class Branches {
 public:
  // As Recorder::cond. `predicate` is a bool without axes.
  List record(Value predicate, const Cond& cond);
  bool is_recording() const { return taken_.has_value(); }

  // `graph` with the faults of idle branches taken out.
  Graph silenced(Graph graph) const;

 private:
  struct Branch {
    NodeId taken;  // A bool without axes, which comes before `begin`.
    NodeId begin;
    NodeId end;
  };

  List record_branch(Value chosen, const Cond& cond, const Cond::Body& body);

  std::optional<Value> taken_;    // Whether the branch that is being recorded counts.
  std::vector<Branch> branches_;  // A branch inside another comes after it.
};

}  // namespace firesteel::aten
