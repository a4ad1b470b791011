// The state that the files of the Recorder share.
#pragma once

#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontends/aten/aliasing.h"
#include "frontends/aten/context.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {

// What storages held before each write, oldest first, so that it can be undone.
using Journal = std::vector<std::pair<std::shared_ptr<Storage>, Value>>;

struct Recording {
  DType default_dtype;
  RecordedGraph graph;
  std::vector<std::shared_ptr<Storage>> inputs;
  RandomState random;
  UncertainAliases aliases;
  std::vector<SizeCondition> assumptions;
  std::unordered_multimap<std::uint64_t, Size> assumed;  // The same by their hashes.
  int region_depth = 0;                                  // How many branches and loops are open.
  Journal journal;  // Since the outermost of those, or else of the present call.

  // Leaves the condition to the front end or to the plan.
  void keep(SizeCondition condition);
  void undo_writes(std::size_t kept);
  // Runs `record`, which is given a source, and keeps what it assumed. If it throws, all that it
  // has done is undone.
  void transact(const std::string& source, const std::function<void()>& record);
};

}  // namespace firesteel::aten
