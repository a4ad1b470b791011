// Where the values of a graph lie in memory, and the writes that put them there, in order. A value
// that is not bound to a place is computed inside whatever reads it.
//
//   %2 = matmul(%0, %1)                 compute %2 into temporary2[32, 1] from input0[24, 1], _
//   %3 = tanh(%2)                       bind %2 to temporary2[32, 1]
//   output %3 strides=[32, 1]           copy %3 to output0[32, 1]
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"
#include "ir/loop/layout.h"

namespace firesteel::loop {

struct LayoutPlan {
  // From here on the node is read from this place.
  struct Bind {
    NodeId node;
    Placement placement;
  };

  // Runs a reduction, scan, sort, scatter, product, attention, routine or control step.
  struct Compute {
    NodeId node;
    std::vector<Placement> results;
    // For those that it must read through strides. It may be shorter than the node's operands.
    std::vector<std::optional<Placement>> operands;
    // How it walks the axes of what it sums, slowest first: a convolution's weights, or the operand
    // of a reduction or a scan.
    Axes order;

    std::optional<Placement> operand(std::size_t position) const {
      return position < operands.size() ? operands[position] : std::nullopt;
    }
  };

  // Writes the value of any node, element by element.
  struct Copy {
    NodeId node;
    Placement target;
    Coverage coverage = Coverage::Whole;
    std::optional<Placement> source;     // If it is to be read from a copy of its own.
    std::optional<NodeId> part_of;       // The concatenation or insertion that it serves.
    std::optional<int> contiguous_axis;  // If that was settled before the value was read.
  };

  // Computes a node for its faults alone.
  struct Check {
    NodeId node;
  };

  using Step = std::variant<Bind, Compute, Copy, Check>;

  std::vector<Buffer> buffers;  // The inputs come first, in their order.
  std::vector<Step> steps;
  // By a gather, and the axis of its table that the reader's innermost loop is known to follow.
  std::map<std::pair<NodeId, std::optional<int>>, Placement> tables;
};

// Whether each filter of a convolution reads one channel of several.
bool is_depthwise(const Graph& graph, const Node& convolution);

std::string to_string(const LayoutPlan& plan);

}  // namespace firesteel::loop
