#include "passes/autodiff/min_cut.h"

#include <algorithm>
#include <utility>

namespace firesteel::autodiff {

void FlowNetwork::connect(int from, int to, std::int64_t capacity) {
  const auto edge = static_cast<int>(edges_.size());
  edges_.push_back({to, std::exchange(first_edge_[from], edge), capacity});
  edges_.push_back({from, std::exchange(first_edge_[to], edge + 1), 0});
}

std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distances(first_edge_.size(), -1);
  distances[sink] = 0;
  std::vector<int> queue = {sink};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (int edge = first_edge_[queue[next]]; edge >= 0; edge = edges_[edge].next) {
      const int from = edges_[edge].to;
      if (edges_[edge ^ 1].room == 0 || distances[from] >= 0) continue;
      distances[from] = distances[queue[next]] + 1;
      queue.push_back(from);
    }
  }
  return distances;
}

// Each edge out of the source takes its own shortest ways, whether or not another edge has shorter
// ones. A round then serves all layers of a model at once, however much they differ in depth.
void FlowNetwork::fill_shortest_paths(int source, int sink, const std::vector<int>& distances) {
  std::vector<int> untried = first_edge_;
  std::vector<int> path;
  while (true) {
    const int vertex = path.empty() ? source : edges_[path.back()].to;
    if (vertex == sink) {
      const auto room_of = [&](int edge) { return edges_[edge].room; };
      const auto narrowest = std::ranges::min_element(path, {}, room_of);
      const std::int64_t flow = room_of(*narrowest);
      for (const int edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      path.erase(narrowest, path.end());
      continue;
    }
    const auto leads_on = [&](const Edge& edge) {
      if (edge.room == 0 || edge.to == source || distances[edge.to] < 0) return false;
      return vertex == source || distances[edge.to] == distances[vertex] - 1;
    };
    int& edge = untried[vertex];
    while (edge >= 0 && !leads_on(edges_[edge])) edge = edges_[edge].next;
    if (edge >= 0) {
      path.push_back(edge);
      continue;
    }
    if (path.empty()) return;
    const int dead_end = path.back();
    path.pop_back();
    untried[edges_[dead_end ^ 1].to] = edges_[dead_end].next;
  }
}

std::vector<bool> FlowNetwork::cut(int source, int sink) && {
  std::vector<int> distances = distances_to(sink);
  for (; distances[source] >= 0; distances = distances_to(sink)) {
    fill_shortest_paths(source, sink, distances);
  }
  std::vector<bool> with_sink;
  for (const int distance : distances) with_sink.push_back(distance >= 0);
  return with_sink;
}

}  // namespace firesteel::autodiff
