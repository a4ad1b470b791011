#include "reference.h"

#include <cstring>
#include <numeric>
#include <vector>

#include "ir/reference/evaluate.h"

namespace firesteel::python {
namespace {

enum class Direction : std::uint8_t { Load, Store };

void transfer(Direction direction, Array& array, void* address, const Integers& strides) {
  const std::int64_t width = byte_size(array.dtype);
  for_each_index(array.shape, [&](const Integers& index, std::int64_t position) {
    const std::int64_t offset =
        std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
    std::byte* strided = static_cast<std::byte*>(address) + offset * width;
    std::byte* packed = array.bytes.data() + position * width;
    if (direction == Direction::Load) {
      std::memcpy(packed, strided, width);
    } else {
      std::memcpy(strided, packed, width);
    }
  });
}

}  // namespace

void run_reference(const Graph& graph, std::span<void* const> arguments,
                   std::span<const std::int64_t> parameters) {
  std::vector<Array> inputs;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const Type& type = graph.nodes[graph.inputs[i].node].type;
    inputs.push_back(Array::zeros(type.dtype, evaluate(type.shape, parameters)));
    transfer(Direction::Load, inputs.back(), arguments[i],
             evaluate(graph.inputs[i].strides, parameters));
  }
  Evaluation results = evaluate(graph, inputs, parameters);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    transfer(Direction::Store, results.outputs[i], arguments[inputs.size() + i],
             evaluate(graph.outputs[i].strides, parameters));
  }
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    const int input = graph.updates[i].input;
    transfer(Direction::Store, results.updates[i], arguments[input],
             evaluate(graph.inputs[input].strides, parameters));
  }
}

}  // namespace firesteel::python
