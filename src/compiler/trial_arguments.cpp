#include "compiler/trial_arguments.h"

#include <algorithm>
#include <cstring>

namespace firesteel {
namespace {

using runtime::Allocation;

// Inputs that are only read go round a block of this size: beyond any cache, so that weights come
// from memory, yet no second copy of a large model.
constexpr std::int64_t kSharedBytes = std::int64_t{512} << 20;

struct Reach {
  std::int64_t before = 0;  // Bytes below the first element, if a stride is negative.
  std::int64_t bytes = 0;
};

Reach reach_of(const Type& type, const Shape& strides, std::span<const std::int64_t> parameters) {
  std::int64_t low = 0;
  std::int64_t high = 1;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const std::int64_t far = evaluate(max(type.shape[axis] - 1, 0) * strides[axis], parameters);
    (far < 0 ? low : high) += far;
  }
  const std::int64_t size = byte_size(type.dtype);
  const std::int64_t units = (((high - low) * size) / Allocation::kAlignment) + 1;
  return {-low * size, units * Allocation::kAlignment};
}

std::vector<std::int64_t> hints_of_parameters(const Graph& graph) {
  std::vector<std::int64_t> hints(graph.parameter_count);
  const auto note = [&](const Size& size) {
    for_each_atom(size, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Parameter && atom.id < graph.parameter_count)
        hints[atom.id] = atom.hint;
    });
  };
  for_each_size(graph, note);
  return hints;
}

Allocation zeroed(std::int64_t bytes) {
  Allocation memory(bytes);
  // Untouched pages would all be one page, which never leaves the cache.
  if (bytes > 0) std::memset(memory.data(), 0, bytes);
  return memory;
}

}  // namespace

TrialArguments::TrialArguments(const Graph& graph) : parameters_(hints_of_parameters(graph)) {
  std::vector<Reach> reaches;
  std::int64_t total = 0;
  std::int64_t largest = 0;
  for (const Input& input : graph.inputs) {
    reaches.push_back(reach_of(graph.nodes[input.node].type, input.strides, parameters_));
    total += reaches.back().bytes;
    largest = std::max(largest, reaches.back().bytes);
  }
  zeros_ = zeroed(std::max(largest, std::min(total, kSharedBytes)));

  const auto apart = [&](const Reach& reach) {
    return written_.emplace_back(zeroed(reach.bytes)).data() + reach.before;
  };
  std::int64_t next = 0;
  for (const Reach& reach : reaches) {
    if (next + reach.bytes > zeros_.bytes()) next = 0;
    addresses_.push_back(zeros_.data() + next + reach.before);
    next += reach.bytes;
  }
  for (const Update& update : graph.updates)
    addresses_[update.input] = apart(reaches[update.input]);
  for (const Output& output : graph.outputs) {
    addresses_.push_back(
        is_sized_by_run(graph, output)
            ? nullptr
            : apart(reach_of(graph.nodes[output.node].type, output.strides, parameters_)));
  }
}

}  // namespace firesteel
