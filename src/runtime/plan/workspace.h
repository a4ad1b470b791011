// The memory that one call works in. All programs share one pool of workspaces, so a model that is
// cut into many graphs needs only the largest arena, and finds it warm in the cache.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/plan/allocation.h"
#include "runtime/plan/schedule.h"

namespace firesteel::runtime {

class WorkspaceClient;

struct Workspace {
  Allocation memory;                           // The arena, then each thread's scratch.
  const WorkspaceClient* grown_for = nullptr;  // Who needed this much memory.
  std::vector<std::int64_t> values;            // Of the formulas.
  std::vector<void*> buffers;                  // Of all steps, end to end.
  std::vector<Allocation> spare_blocks;
  std::vector<Share> shares;  // One for each thread.
};

// A program's access to the pool. When it goes, so does the memory that was taken for its sake.
class WorkspaceClient {
 public:
  struct Return {
    void operator()(Workspace* workspace) const;
  };
  using Loan = std::unique_ptr<Workspace, Return>;

  WorkspaceClient() = default;
  ~WorkspaceClient();
  WorkspaceClient(const WorkspaceClient&) = delete;
  WorkspaceClient& operator=(const WorkspaceClient&) = delete;

  Loan borrow() const;
  // Makes the memory at least this large. Its contents are lost.
  void reserve(Workspace& workspace, std::int64_t bytes) const;
};

}  // namespace firesteel::runtime
