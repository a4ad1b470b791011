#include "llm/model/lower_attention.h"

#include <algorithm>
#include <array>
#include <bit>

#include "formats/json.h"
#include "ir/graph/control.h"
#include "passes/rewrite/rebuild.h"
#include "support/message.h"
#include "support/routine_call.h"

namespace firesteel::llm {
namespace {

constexpr std::string_view kOperator = "firesteel_llm.attention.default";
// Far beyond any model, and so low that no product of them overflows.
constexpr std::int64_t kMostHeadSize = 1 << 12;
// Bringing a key or a value from memory takes as long as multiplying it by so many queries.
constexpr std::int64_t kCostOfAFetch = 4;

bool is_attention(const Node& node) {
  const auto* callee = std::get_if<CallOutAttributes>(&node.attributes);
  if (callee != nullptr && callee->name != kOperator) {
    io::refuse("the model calls the custom operator ", callee->name, ", which the engine lacks");
  }
  return callee != nullptr;
}

// The routines take all this on trust.
void check_call(const Node& node, std::span<const Value> operands, const Size& tokens) {
  const auto is_of_heads = [&](Value x) {
    const auto is_small = [](const Size& size) {
      return size.is_constant() && size.constant() >= 1 && size.constant() <= kMostHeadSize;
    };
    return x.dtype() == DType::Float32 && x.rank() == 3 && x.size(0) == tokens &&
           is_small(x.size(1)) && is_small(x.size(2));
  };
  if (operands.size() == 3 && std::ranges::all_of(operands, is_of_heads)) {
    const Value query = operands[0];
    const Value key = operands[1];
    const Value value = operands[2];
    const Type result{DType::Float32, {tokens, query.size(1), value.size(2)}};
    if (query.size(2) == key.size(2) && key.size(1) == value.size(1) &&
        query.size(1) % key.size(1) == 0 && node.results == std::vector{result}) {
      return;
    }
  }
  io::refuse("the queries, keys and values of the model's attention do not fit together");
}

paged::Layer layer_of(const Node& node, std::span<const Value> operands, std::int64_t offset) {
  const io::Json arguments = io::parse_json(node.get<CallOutAttributes>().settings).at("arguments");
  const auto real = [&](int position) {
    return std::bit_cast<double>(io::as_integer(arguments.at(position).at(1).at("real")));
  };
  return {.offset = offset,
          .heads = operands[0].size(1).constant(),
          .key_heads = operands[1].size(1).constant(),
          .key_size = operands[1].size(2).constant(),
          .value_size = operands[2].size(2).constant(),
          .window = std::max<std::int64_t>(io::as_integer(arguments.at(3).at(1)), 0),
          .scale = real(4),
          .softcap = real(5)};
}

// Gives the node that has the results.
Value add_routines(const paged::Layer& layer, Value step, std::span<const Value> operands,
                   const std::vector<Type>& results) {
  Graph& graph = *step.graph;
  const auto added = [&](std::size_t field, std::int64_t hint) {
    const auto position = static_cast<int>((sizeof(AttentionSizes) - field) / sizeof(std::int64_t));
    return Size::parameter(graph.parameter_count - position, {.low = 0}, hint);
  };
  const Size early_tiles = added(offsetof(AttentionSizes, early_tiles), 1);
  const Size tiles = added(offsetof(AttentionSizes, tiles), 1);
  const Size scores = added(offsetof(AttentionSizes, scores), paged::kBlockKeys);
  const auto words =
      std::bit_cast<std::array<std::int64_t, sizeof layer / sizeof(std::int64_t)>>(layer);
  const Shape arguments(words.begin(), words.end());
  const Value key = operands[1];
  const Value value = operands[2];

  const Value stored = routine(graph,
                               {.name = "paged_store",
                                .arguments = arguments,
                                .tasks = early_tiles * layer.key_heads,
                                .work = early_tiles * layer.key_heads * layer.head_elements()},
                               std::array{step, key, value}, {{DType::Bool, {}}})[0];
  const std::int64_t vectors = layer.head_elements() / paged::kPageTokens / paged::kMostLanes + 1;
  const RoutineAttributes attention{
      .name = "paged_attention",
      .arguments = arguments,
      .tasks = tiles * layer.key_heads,
      .work = (scores + (tiles * paged::kBlockKeys)) * vectors *
              (layer.heads + (kCostOfAFetch * layer.key_heads)),
      .scratch_bytes = layer.scratch_floats() * byte_size(DType::Float32)};
  return rewrite::operand_of(
      routine(graph, attention, std::array{step, key, value, stored, operands[0]}, results)[0], 0);
}

}  // namespace

std::vector<paged::Layer> lower_attention(Graph& graph) {
  std::vector<paged::Layer> layers;
  std::erase_if(graph.checks, [&](NodeId id) { return is_attention(graph.nodes[id]); });
  graph = rewrite::remove_dead_nodes(std::move(graph));
  if (std::ranges::none_of(graph.nodes, is_attention)) return layers;

  const auto tokens = std::ranges::find(graph.inputs, false, &Input::frozen);
  const Size count = product(graph.nodes[tokens->node].type.shape);
  graph.parameter_count += sizeof(AttentionSizes) / sizeof(std::int64_t);
  const Type step_type{DType::Int64, {sizeof(paged::Step) / sizeof(std::int64_t)}};
  const Node step_node{Primitive::Input, {}, step_type, InputAttributes{std::ssize(graph.inputs)}};
  Value step;
  std::int64_t offset = 0;
  Graph lowered = rewrite::rebuild(
      graph, [&](Graph& fresh, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (!is_attention(node)) return std::nullopt;
        check_call(node, operands, count);
        if (layers.empty()) step = {&fresh, fresh.add(step_node)};
        const paged::Layer& layer = layers.emplace_back(layer_of(node, operands, offset));
        offset += layer.key_heads * layer.head_elements();
        return add_routines(layer, step, operands, node.results);
      });
  const auto added = std::ranges::find_if(
      lowered.nodes, [&](const Node& node) { return same_computation(node, step_node); });
  lowered.inputs.push_back({static_cast<NodeId>(added - lowered.nodes.begin()), {1}});
  graph = std::move(lowered);
  return layers;
}

}  // namespace firesteel::llm
