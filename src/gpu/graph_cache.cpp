#include "gpu/graph_cache.h"

#include <tuple>

#include "support/error.h"

namespace firesteel::gpu {
namespace {

// A capture costs as much as several calls. The first call also loads code and starts libraries,
// which a capture must not.
constexpr int kCallsBeforeCapture = 2;
// One plan may serve each layer of a deep model, with a few sets of addresses for each.
constexpr std::size_t kMostEntries = 512;

// Null if the capture was spoilt, as by another thread that waits for the whole device. The
// caller's stream is not the one captured: the default stream cannot be.
Resource capture(Gpu& gpu, const GraphCache::Enqueue& enqueue) {
  gpu.sweep_graphs();
  const std::scoped_lock lock(gpu.capture_lock());
  const Stream stream = gpu.stream_for_capture();
  checked(driver().begin_capture, stream, Driver::kRelaxedCapture);
  bool is_whole = true;
  try {
    enqueue(stream);
  } catch (const Error&) {
    is_whole = false;  // If the cause lasts, the plain launch reports it.
  }
  void* graph = nullptr;
  void* instance = nullptr;
  is_whole = driver().end_capture(stream, &graph) == 0 && is_whole &&
             driver().instantiate(&instance, graph, 0) == 0;
  if (graph != nullptr) std::ignore = driver().destroy_graph(graph);
  return is_whole ? gpu.own(instance, driver().destroy_instance) : nullptr;
}

}  // namespace

void GraphCache::launch(const Key& key, Gpu& gpu, Stream stream, const Enqueue& enqueue) {
  if (entries_.size() >= kMostEntries && !entries_.contains(key)) make_room();
  Entry& entry = entries_[key];
  if (entry.calls <= kCallsBeforeCapture && entry.calls++ == kCallsBeforeCapture) {
    entry.graph = capture(gpu, enqueue);
  }
  if (entry.graph) {
    checked(driver().launch_graph, entry.graph.get(), stream);
  } else {
    enqueue(stream);
  }
}

void GraphCache::make_room() {
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.graph; });
  if (entries_.size() > kMostEntries / 2) entries_.clear();
}

}  // namespace firesteel::gpu
