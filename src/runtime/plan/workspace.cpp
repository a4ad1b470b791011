#include "runtime/plan/workspace.h"

#include <algorithm>
#include <array>
#include <atomic>

namespace firesteel::runtime {
namespace {

// There is no lock, because a fork could leave one held forever. With more calls at once than
// there are places, the extra ones allocate each time.
constinit std::array<std::atomic<Workspace*>, 256> idle_workspaces{};

Workspace* take(std::atomic<Workspace*>& place) {
  return place.load(std::memory_order_relaxed) == nullptr ? nullptr : place.exchange(nullptr);
}

}  // namespace

void WorkspaceClient::Return::operator()(Workspace* workspace) const {
  for (std::atomic<Workspace*>& place : idle_workspaces) {
    Workspace* empty = nullptr;
    if (place.compare_exchange_strong(empty, workspace)) return;
  }
  delete workspace;
}

WorkspaceClient::~WorkspaceClient() {
  for (std::atomic<Workspace*>& place : idle_workspaces) {
    Loan workspace(take(place));
    if (workspace && (workspace->grown_for == this || workspace->grown_for == nullptr)) {
      delete workspace.release();
    }
  }
}

WorkspaceClient::Loan WorkspaceClient::borrow() const {
  for (std::atomic<Workspace*>& place : idle_workspaces) {
    if (Workspace* const workspace = take(place)) return Loan(workspace);
  }
  return Loan(new Workspace);
}

void WorkspaceClient::reserve(Workspace& workspace, std::int64_t bytes) const {
  const std::int64_t before = workspace.memory.bytes();
  if (bytes <= before && workspace.memory.data() != nullptr) return;
  workspace.memory = {};
  workspace.grown_for = nullptr;
  // Sizes that creep up, as in decoding, should not fault in fresh pages on every call.
  workspace.memory = Allocation(std::max(bytes, before + (before / 4)));
  workspace.grown_for = this;
}

}  // namespace firesteel::runtime
