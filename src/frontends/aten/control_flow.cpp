// The Recorder's branches, loops, calls out and found sizes.
#include <algorithm>
#include <utility>

#include "frontends/aten/recording.h"
#include "ir/graph/complex.h"

namespace firesteel::aten {
namespace {

std::string source_of(std::string_view name, std::string_view place) {
  return text("{}{}{}", name, place.empty() ? "" : " at ", place);
}

// Complex values enter and leave a subgraph as their pairs.
Value value_of(Graph& graph, const Argument& argument) {
  return as_pairs(to_term(graph, argument).value);
}

// `value` as a tensor or as a number, whichever `model` is.
Argument like(const Argument& model, Value value) {
  const auto* const tensor = std::get_if<Tensor>(&model);
  support(!std::holds_alternative<ComplexNumber>(model), "a complex number that is no tensor");
  if (tensor == nullptr) return RunTimeNumber{value};
  return new_tensor(is_complex(tensor->dtype()) ? from_pairs(value) : value);
}

// Makes the calls of `body`. Gives what it left in the storages from outside that it wrote, which
// then hold their old values again.
Journal record_inside(Recording& recording, const std::function<void()>& body) {
  // Tensors from before and from inside now differ in Storage::nodes_before.
  const std::size_t outside = constant(recording.graph, {DType::Bool, {}}, std::int64_t{0}).id;
  const std::size_t write_count = recording.journal.size();
  const int source = recording.graph.current_source;
  ++recording.region_depth;
  body();
  --recording.region_depth;
  recording.graph.current_source = source;
  Journal written;
  for (const auto& [storage, old] : std::span(recording.journal).subspan(write_count)) {
    if (storage->nodes_before > outside ||
        std::ranges::count(written, storage, &Journal::value_type::first) > 0)
      continue;
    written.emplace_back(storage, as_pairs(storage->value));
  }
  recording.undo_writes(write_count);
  return written;
}

struct RecordedArm {
  Arm arm;
  List returned;
  std::vector<OptionalValue> values;  // Of those, but for None.
  Journal written;

  Value left_in(const std::shared_ptr<Storage>& storage) const {
    const auto found = std::ranges::find(written, storage, &Journal::value_type::first);
    return found != written.end() ? found->second : as_pairs(storage->value);
  }
};

RecordedArm record_arm(Recording& recording, const Cond::Body& body) {
  RecordedArm own{{Region(recording.graph)}};
  own.written = record_inside(recording, [&] {
    own.returned = body();
    for (const Argument& result : own.returned) {
      own.values.push_back(is_none(result) ? std::nullopt
                                           : OptionalValue(value_of(recording.graph, result)));
    }
  });
  own.arm.region.close();
  return own;
}

List record_cond(Recording& recording, const Cond& cond) {
  const Value predicate = cond.predicate.value();
  RecordedArm first = record_arm(recording, cond.if_true);
  RecordedArm second = record_arm(recording, cond.if_false);
  List results = first.returned;
  results.resize(std::min(results.size(), second.returned.size()));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const OptionalValue a = first.values[i];
    const OptionalValue b = second.values[i];
    support(a.has_value() == b.has_value(), "a cond of which one branch gives None");
    if (!a || !b) continue;
    first.arm.results.push_back(*a);
    second.arm.results.push_back(*b);
  }
  std::vector<std::shared_ptr<Storage>> written;
  for (const RecordedArm* own : {&first, &second}) {
    for (const auto& [storage, value] : own->written) {
      if (std::ranges::count(written, storage) > 0) continue;
      written.push_back(storage);
      first.arm.results.push_back(first.left_in(storage));
      second.arm.results.push_back(second.left_in(storage));
    }
  }

  const Values chosen = branch(predicate, first.arm, second.arm);
  auto next = chosen.begin();
  for (Argument& result : results) {
    if (!is_none(result)) result = like(result, *next++);
  }
  for (const std::shared_ptr<Storage>& storage : written) {
    const Value contents = is_complex(storage->value.dtype()) ? from_pairs(*next++) : *next++;
    recording.journal.emplace_back(storage, std::exchange(storage->value, contents));
  }
  return results;
}

List record_loop(Recording& recording, const Loop& loop) {
  Graph& graph = recording.graph;
  const auto* const condition = std::get_if<Loop::Condition>(&loop.rounds);
  List stacked;  // What one round gives, for their kinds.
  const auto as_arguments = [&](std::span<const Value> values) {
    List arguments;
    for (const Value value : values) {
      const std::size_t i = arguments.size();
      const Argument& model = i < loop.initial.size() ? loop.initial[i] : stacked.at(i);
      const bool is_number = i >= loop.initial.size() && !std::holds_alternative<Tensor>(model);
      arguments.push_back(is_number ? new_tensor(value) : like(model, value));
    }
    return arguments;
  };
  const auto without_writes = [&](const std::function<void()>& body) {
    support(record_inside(recording, body).empty(), "a loop that writes to a tensor from outside");
  };
  // With a condition, whether to go on is carried first.
  const auto with_condition = [&](Values values) {
    if (condition == nullptr) return values;
    const Value goes_on = reshape(truth(value_of(graph, (*condition)(as_arguments(values)))), {});
    values.insert(values.begin(), goes_on);
    return values;
  };
  const std::size_t first = condition != nullptr ? 1 : 0;
  const LoopBody body = [&](const Size& round, std::span<const Value> carried) {
    Values results;
    recording.random.rounds.push_back(round);
    without_writes([&] {
      stacked = loop.body(round, as_arguments(carried.subspan(first)));
      for (const Argument& result : stacked) results.push_back(value_of(graph, result));
      results = with_condition(results);
    });
    recording.random.rounds.pop_back();
    return results;
  };

  Values initial;
  for (const Argument& argument : loop.initial) initial.push_back(value_of(graph, argument));
  const int source = graph.current_source;
  initial = with_condition(initial);
  graph.current_source = source;
  const Values results = condition != nullptr
                             ? repeat_while(initial, body)
                             : repeat(graph, std::get<Size>(loop.rounds), initial, body);
  return as_arguments(std::span(results).subspan(first));
}

}  // namespace

List Recorder::cond(const Cond& cond) {
  List results;
  recording_->transact(source_of("cond", cond.source),
                       [&] { results = record_cond(*recording_, cond); });
  return results;
}

List Recorder::loop(const Loop& loop) {
  List results;
  recording_->transact(source_of("loop", loop.source),
                       [&] { results = record_loop(*recording_, loop); });
  return results;
}

List Recorder::call_out(const CallOut& call) {
  List results;
  recording_->transact(source_of(call.callee.name, call.source), [&] {
    Values operands;
    for (const Tensor& operand : call.operands) operands.push_back(operand.value());
    std::vector<Type> types;
    for (const Expected& result : call.results) types.push_back(result.type);
    for (const Value value :
         firesteel::call_out(recording_->graph, call.callee, operands, types, call.has_effects)) {
      results.emplace_back(new_tensor(value, call.results[results.size()].layout));
    }
  });
  return results;
}

Size Recorder::find_size(const Argument& number, Range range, std::int64_t hint,
                         std::string_view source) {
  Size size;
  recording_->transact(source_of("item", source), [&] {
    size = firesteel::find_size(value_of(recording_->graph, number), range, hint);
  });
  return size;
}

void Recorder::keep_to_kernels() { recording_->graph.has_only_kernels = true; }

void Recorder::require(const Size& holds, std::string text) {
  recording_->keep({holds, std::move(text)});
}

}  // namespace firesteel::aten
