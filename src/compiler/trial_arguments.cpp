#include "compiler/trial_arguments.h"

#include <algorithm>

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

// Untouched pages would all be one page, which never leaves the cache.
Allocation filled(std::int64_t bytes, bool is_float32) {
  // Sums of a few hundred products of these are as large as their terms' factors.
  constexpr float kNumber = 1.0F / 256;
  Allocation memory(bytes);
  std::fill_n(reinterpret_cast<float*>(memory.data()), bytes / sizeof(float),
              is_float32 ? kNumber : 0);
  return memory;
}

}  // namespace

TrialArguments::TrialArguments(const Graph& graph)
    : addresses_(graph.inputs.size()), parameters_(hints_of_parameters(graph)) {
  std::vector<Reach> reaches;
  for (const Input& input : graph.inputs) {
    reaches.push_back(reach_of(graph.nodes[input.node].type, input.strides, parameters_));
  }
  const auto holds_float32 = [&](std::size_t i) {
    return graph.nodes[graph.inputs[i].node].type.dtype == DType::Float32;
  };
  for (const bool is_float32 : {false, true}) {
    std::int64_t total = 0;
    std::int64_t largest = 0;
    for (std::size_t i = 0; i < reaches.size(); ++i) {
      if (holds_float32(i) != is_float32) continue;
      total += reaches[i].bytes;
      largest = std::max(largest, reaches[i].bytes);
    }
    const Allocation& block =
        memory_.emplace_back(filled(std::max(largest, std::min(total, kSharedBytes)), is_float32));
    std::int64_t next = 0;
    for (std::size_t i = 0; i < reaches.size(); ++i) {
      if (holds_float32(i) != is_float32) continue;
      if (next + reaches[i].bytes > block.bytes()) next = 0;
      addresses_[i] = block.data() + next + reaches[i].before;
      next += reaches[i].bytes;
    }
  }

  const auto apart = [&](const Reach& reach) {
    return memory_.emplace_back(filled(reach.bytes, false)).data() + reach.before;
  };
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
