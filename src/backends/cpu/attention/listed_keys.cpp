#include "backends/cpu/attention/listed_keys.h"

#include <utility>

#include "backends/math/math.h"
#include "ir/graph/block_attention.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;
using vector_ir::Variable;

Register is(Register kind, BlockKind wanted) { return equal(kind, static_cast<int>(wanted)); }

Register truth(Emitter& emitter, bool holds) {
  return emitter.builder().constant({DType::Bool}, std::int64_t{holds ? 1 : 0});
}

}  // namespace

ListedKeys::ListedKeys(Emitter& emitter, const loop::Attention& form, loop::Loop query,
                       std::int64_t alignment)
    : emitter_(emitter),
      blocks_(form.blocks.value()),  // NOLINT(bugprone-unchecked-optional-access)
      query_(std::move(query)),
      key_(form.key),
      alignment_(alignment),
      ends_(emitter.scratch(DType::Int64, 2 * ceil_divide(key_.extent, blocks_.keys))),
      count_(emitter.builder().index(0)) {}

void ListedKeys::find(const Span& queries, const IsSeen& is_seen) const {
  vector_ir::Builder& builder = emitter_.builder();
  const Register all = emitter_.index(key_.extent);
  count_.set(0);
  builder.loop(0, all, blocks_.keys, [&](Register first) {
    const Span block{key_, first, min(all - first, blocks_.keys) + first};
    const Variable most(builder.constant({kDtypeOfBlockKinds}, std::int64_t{0}));
    for_each_kind(queries, block, [&](Register kind) { most.set(max(kind, most.get())); });
    builder.branch(is(most.get(), BlockKind::Full), [&] { append(block); });
    builder.branch(is(most.get(), BlockKind::Partial), [&] {
      const Span seen = without_hidden_ends(block, is_seen);
      builder.branch(seen.first < seen.limit, [&] { append(seen); });
    });
  });
}

void ListedKeys::for_each_run(const std::function<void(const Span&)>& body) const {
  emitter_.builder().loop(0, count_.get(), 1, [&](Register run) {
    body({key_, load(offset(ends_, run * 2)), load(offset(ends_, (run * 2) + 1))});
  });
}

Register ListedKeys::needs_mask(const Span& queries, const Span& keys) const {
  const Variable needs(truth(emitter_, false));
  for_each_kind(queries, keys,
                [&](Register kind) { needs.set(needs.get() | ~is(kind, BlockKind::Full)); });
  return needs.get();
}

void ListedKeys::for_each_kind(const Span& queries, const Span& keys,
                               const std::function<void(Register)>& body) const {
  const auto for_each_block = [&](const Span& span, std::int64_t length, const Body& inner) {
    emitter_.builder().loop(span.first / length * length, span.limit, length, [&](Register first) {
      const auto bound = emitter_.bind(span.loop.counter, first);
      inner();
    });
  };
  for_each_block({query_, queries.first, queries.limit}, blocks_.queries, [&] {
    for_each_block({key_, keys.first, keys.limit}, blocks_.keys,
                   [&] { body(emitter_.value(blocks_.kind)); });
  });
}

// It works inwards from one end and then from the other, so it asks of two visible keys only.
Span ListedKeys::without_hidden_ends(const Span& keys, const IsSeen& is_seen) const {
  vector_ir::Builder& builder = emitter_.builder();
  const Variable first(keys.first);
  const Variable limit(keys.limit);
  builder.loop(0, 2, 1, [&](Register side) {
    const Register is_front = equal(side, 0);
    const Variable is_searching(truth(emitter_, true));
    builder.loop(first.get(), limit.get(), 1, [&](Register) {
      builder.branch(is_searching.get(), [&] {
        const auto bound =
            emitter_.bind(key_.counter, select(is_front, first.get(), limit.get() - 1));
        const Register is_hidden = ~is_seen();
        first.set(select(is_hidden & is_front, first.get() + 1, first.get()));
        limit.set(select(is_hidden & ~is_front, limit.get() - 1, limit.get()));
        is_searching.set(is_hidden);
      });
    });
  });
  return {key_, first.get(), limit.get()};
}

void ListedKeys::append(const Span& keys) const {
  const Register first = keys.first / alignment_ * alignment_;
  const Register count = count_.get();
  const Register last_limit = load(offset(ends_, max(count * 2, 2) - 1));
  emitter_.builder().branch(equal(count, 0) | (last_limit < first), [&] {
    store(offset(ends_, count * 2), first);
    count_.set(count + 1);
  });
  store(offset(ends_, (count_.get() * 2) - 1), keys.limit);
}

void write_log_total(Emitter& emitter, const loop::Attention& form, Register shift,
                     Register total) {
  if (!form.blocks || !form.blocks->log_total_place) return;
  emitter.write(
      *form.blocks->log_total_place,
      shift + math::compute(Primitive::Log, {&total, 1}, total.dtype(), emitter.target()));
}

}  // namespace firesteel::cpu
