// Replays launches as a CUDA graph, once they have come a few times with the same addresses.
//
// A graph works on the caller's own memory, so nothing is copied, and no result is ever overwritten
// by a later call. A caching allocator gives a steady loop the same addresses again and again.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "gpu/gpu.h"

namespace firesteel::gpu {

// For one thread at a time, within the GPU's Scope.
class GraphCache {
 public:
  using Key = std::vector<const void*>;
  using Enqueue = std::function<void(Stream stream)>;

  // Calls `enqueue` with `stream`, or launches there what it enqueued for an equal key.
  void launch(const Key& key, Gpu& gpu, Stream stream, const Enqueue& enqueue);

 private:
  struct Entry {
    int calls = 0;
    Resource graph;
  };

  void make_room();

  std::map<Key, Entry> entries_;
};

}  // namespace firesteel::gpu
