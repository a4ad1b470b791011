// The cheapest set of edges that parts a source from a sink, by Dinic's maximum flow.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace firesteel::autodiff {

class FlowNetwork {
 public:
  // Every path from the source to the sink must have an edge that is not this wide.
  static constexpr std::int64_t kUncuttable = std::numeric_limits<std::int64_t>::max() / 2;

  explicit FlowNetwork(int vertex_count) : first_edge_(vertex_count, -1) {}

  void connect(int from, int to, std::int64_t capacity);

  // For each vertex, whether it is on the sink's side. Of equal cuts, the one nearest the sink.
  std::vector<bool> cut(int source, int sink) &&;

 private:
  // Edge e ^ 1 is the reverse of edge e.
  struct Edge {
    int to;
    int next;
    std::int64_t room;
  };

  // By edges with room left; -1 if there is no way.
  std::vector<int> distances_to(int sink) const;
  void fill_shortest_paths(int source, int sink, const std::vector<int>& distances);

  std::vector<int> first_edge_;
  std::vector<Edge> edges_;
};

}  // namespace firesteel::autodiff
