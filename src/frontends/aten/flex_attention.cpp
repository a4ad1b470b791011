#include "frontends/aten/flex_attention.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "frontends/aten/families.h"
#include "frontends/aten/recording.h"
#include "frontends/aten/scalar_formulas.h"
#include "ir/graph/block_attention.h"

namespace firesteel::aten {
namespace {

constexpr int kRank = 4;

// PyTorch does not test these relations while it traces, so no guard implies them.
void require_in_plan(Value x, const Size& holds, const std::string& need) {
  require_sizes(x, holds, "{}", need);  // For a front end that checks assumptions before the plan.
  if (holds != 1) x.graph->conditions.push_back({holds, "flex_attention: " + need});
}

// Gives each query's batch and head their key or value.
Value shared_by_queries(Value x, Value query) {
  const Size batch = query.size(0);
  const Size heads = query.size(1);
  require_in_plan(x, x.size(0) == 1 ? 1 : is_equal(x.size(0), batch),
                  "the batches of query, key and value must agree");
  require_in_plan(x, both(is_positive(x.size(1)), is_equal(heads % x.size(1), 0)),
                  "the query's heads must divide among those of key and value");
  if (x.size(1) != 1 && x.size(1) != heads) x = repeat_elements(x, 1, heads / x.size(1));
  return broadcast(x, {batch, heads, x.size(2), x.size(3)});
}

// A table with an entry for each of `count` batches or heads, unless one stands for all.
// Neighbours share an entry if there are fewer, as in Inductor.
Value spread(Value table, int axis, const Size& count) {
  const Size size = table.size(axis);
  if (size == 1 || size == count) return table;
  require_in_plan(
      table, either(is_at_most(count, size), both(is_positive(size), is_equal(count % size, 0))),
      "the batch and heads of the block mask must fit those of the query");
  const Value positions = iota(*table.graph, count);
  return take(table, axis, positions / size_like(positions, max(count / size, 1)));
}

struct Listing {
  Value counts;  // With a last axis of 1.
  Value indices;
  BlockKind kind;
};

Listing read_list(const FlexAttention::BlockList& list, const Shape& kinds, BlockKind kind) {
  const auto read = [&](const Tensor& tensor, int rank) {
    require(tensor.rank() == rank && is_integer(tensor.dtype()),
            "a table of the block mask must hold integers in {} dimensions", rank);
    const Value table = to_long(tensor.value());
    require_in_plan(table, is_at_most(kinds[2], table.size(2)),
                    "the block mask needs a row for each block of queries");
    return spread(spread(narrow(table, 2, 0, kinds[2]), 0, kinds[0]), 1, kinds[1]);
  };
  return {unsqueeze(read(list.counts, kRank - 1), kRank - 1), read(list.indices, kRank), kind};
}

// What follows the counted entries of a row means nothing.
Value mark_blocks(Value kinds, const Listing& listing) {
  const auto& [counts, indices, kind] = listing;
  require_when_run((counts >= 0) & (counts <= size_like(counts, indices.size(3))), ErrorKind::Index,
                   "the block mask counts more blocks than a row holds, or fewer than none");
  const Value is_counted = positions(indices, 3) < counts;
  const Value exists = (indices >= 0) & (indices < size_like(indices, kinds.size(3)));
  require_when_run(exists | ~is_counted, ErrorKind::Index,
                   "the block mask lists a block of keys that does not exist");
  const Value is_listed = is_counted & exists;
  const Value marks = where(is_listed, number_like(kinds, static_cast<int>(kind)),
                            static_cast<int>(BlockKind::Hidden));
  return scatter(
      kinds, marks,
      {positions(kinds, 0), positions(kinds, 1), positions(kinds, 2), where(is_listed, indices, 0)},
      Primitive::Maximum);
}

// Batches or heads that all tables share also share their kinds.
Value kinds_of_blocks(Graph& graph, const FlexAttention& call, Shape shape, bool masks_nothing) {
  std::vector listings = {
      read_list(call.partial, shape, masks_nothing ? BlockKind::Full : BlockKind::Partial)};
  if (call.full) listings.push_back(read_list(*call.full, shape, BlockKind::Full));
  for (const int axis : {0, 1}) {
    const auto is_shared = [&](const Listing& listing) {
      return listing.counts.size(axis) == 1 && listing.indices.size(axis) == 1;
    };
    if (std::ranges::all_of(listings, is_shared)) shape[axis] = 1;
  }
  Value kinds = constant(graph, {kDtypeOfBlockKinds, std::move(shape)},
                         static_cast<std::int64_t>(BlockKind::Hidden));
  for (const Listing& listing : listings) kinds = mark_blocks(kinds, listing);
  return kinds;
}

// The result of one of the caller's functions, which must have no effects.
Value apply(Recording& recording, const FlexAttention::Function& function,
            std::span<const Value> values, std::string_view name) {
  Graph& graph = recording.graph;
  // Tensors from before and from inside now differ in Storage::nodes_before.
  const std::size_t outside = constant(graph, {DType::Bool, {}}, std::int64_t{0}).id;
  const std::size_t write_count = recording.journal.size();
  const std::int64_t draws = recording.random.draws;
  const int source = graph.current_source;
  Tensors arguments;
  for (const Value value : values) arguments.push_back(new_tensor(value));
  ++recording.region_depth;
  const Value result = to_term(graph, function(arguments)).value;
  --recording.region_depth;
  graph.current_source = source;
  for (const auto& [storage, old] : std::span(recording.journal).subspan(write_count))
    support(storage->nodes_before > outside, text("a {} that writes to a tensor", name));
  support(recording.random.draws == draws, text("a {} that draws random numbers", name));
  support(product(result.shape()) == 1, text("a {} that gives several numbers", name));
  return reshape(result, {});
}

List record(Recording& recording, const FlexAttention& call) {
  Graph& graph = recording.graph;
  support(!recording.graph.has_only_kernels, "running this on a GPU");
  const DType dtype = call.query.dtype();
  for (const Tensor* operand : {&call.query, &call.key, &call.value}) {
    require(operand->rank() == kRank, "query, key and value need 4 dimensions");
    support(is_float(dtype) && operand->dtype() == dtype, "this mixture of dtypes");
    support(product(operand->shape()) != 0, "an empty query, key or value");
  }
  require(call.queries_in_a_block > 0 && call.keys_in_a_block > 0,
          "the block sizes must be positive");
  const Value query = widen(call.query.value());
  const Value key = shared_by_queries(widen(call.key.value()), query);
  const Value value = shared_by_queries(widen(call.value.value()), query);
  require_in_plan(query, is_equal(query.size(3), key.size(3)), "query and key need one depth");
  require_in_plan(query, is_equal(key.size(2), value.size(2)), "key and value need one length");

  const Value scale = to_term(graph, call.scale).value;
  ScalarFormulas formulas(graph);
  Values arguments = {formulas.add_argument(query.dtype())};
  for (int axis = 0; axis < kRank; ++axis) arguments.push_back(formulas.add_argument(DType::Int64));
  if (!known(scale)) arguments[0] = arguments[0] * to(scale, query.dtype());
  formulas.add_output(to(apply(recording, call.score_mod, arguments, "score_mod"), query.dtype()));
  formulas.add_output(
      truth(apply(recording, call.mask_mod, std::span(arguments).subspan(1), "mask_mod")));
  ScalarFormulas::Finished inner = std::move(formulas).finish();
  const bool masks_nothing = known({&inner.graph, inner.graph.outputs[kIsVisible].node}) == 1;

  AttentionBlocks blocks{call.queries_in_a_block,
                         call.keys_in_a_block,
                         {std::make_shared<const Graph>(std::move(inner.graph))}};
  const Shape scores = {query.size(0), query.size(1), query.size(2), key.size(2)};
  const Value kinds = kinds_of_blocks(graph, call, shape_of_kinds(scores, blocks), masks_nothing);
  const auto attend = [&](bool gives_log_total) {
    blocks.gives_log_total = gives_log_total;
    return block_attention(query, key, value, kinds, inner.captured, known(scale).value_or(1),
                           blocks);
  };

  const Size width = value.size(3);
  const Value rows = attend(true);
  const Values results = {
      to(call.needs_log_total ? narrow(rows, 3, 0, width) : attend(false), dtype),
      select(rows, 3, width) * std::numbers::log2e};
  List tensors;
  for (const Value result : results) {
    if (tensors.size() >= call.expected.size()) {
      tensors.emplace_back(new_tensor(result));
      continue;
    }
    const Expected& expected = call.expected[tensors.size()];
    tensors.emplace_back(new_tensor(
        with_sizes_spelled(to(result, expected.type.dtype), expected.type.shape), expected.layout));
  }
  return tensors;
}

}  // namespace

List Recorder::flex_attention(const FlexAttention& call) {
  List results;
  recording_->transact(text("flex_attention{}{}", call.source.empty() ? "" : " at ", call.source),
                       [&] { results = record(*recording_, call); });
  return results;
}

}  // namespace firesteel::aten
