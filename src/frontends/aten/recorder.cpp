#include "frontends/aten/recorder.h"

#include <algorithm>
#include <stdexcept>

#include "frontends/aten/binding.h"
#include "frontends/aten/complex_support.h"
#include "frontends/aten/recording.h"
#include "frontends/aten/table.h"
#include "ir/graph/complex.h"

namespace firesteel::aten {
namespace {

// The hint of a found size is no example. The run checks that such sizes agree.
bool may_match(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) {
    return x.hint() == y.hint() || is_found(x) || is_found(y);
  });
}

Value conform(Value x, const Expected* expected) {
  if (expected == nullptr) return x;
  if (x.dtype() != expected->type.dtype || !may_match(x.shape(), expected->type.shape)) {
    fail(ErrorKind::Unsupported, "our result is {} where PyTorch's is {}",
         firesteel::to_string(x.node().type), firesteel::to_string(expected->type));
  }
  return with_sizes_spelled(x, expected->type.shape);
}

Tensor as_view(const Tensor& base, Value value, const Expected* expected) {
  const Tensor view = view_of(base, conform(value, expected));
  if (expected != nullptr) view.state().layout = expected->layout;
  return view;
}

// Whether eager's reshape of `base` to `value` is a view.
bool reshapes_in_place(Context& context, const Tensor& base, Value value) {
  if (layout_of(view_of(base, value), true)) return true;
  const std::optional<Layout> layout = layout_of(base, true);
  if (!layout) return false;
  context.shares_memory = [shape = base.shape(), strides = layout->strides, after = value.shape()] {
    return is_viewable(shape, strides, after);
  };
  return is_viewable(at_hints(base.shape()), at_hints(layout->strides), at_hints(value.shape())) ==
         1;
}

Tensor as_result(Context& context, const Overload& overload, const Argument& first, Value value,
                 const Expected* expected) {
  const Kind kind = overload.form == Form::Copy ? Kind::Plain : overload.entry->kind;
  bool aliases = kind == Kind::View;
  if (kind == Kind::ViewOrCopy) {
    aliases = expected != nullptr && expected->aliases
                  ? *expected->aliases
                  : reshapes_in_place(context, to_tensor(first), value);
  }
  if (aliases) return as_view(to_tensor(first), value, expected);
  return new_tensor(conform(value, expected),
                    expected != nullptr ? expected->layout : std::nullopt);
}

Value tracked(const Call& call, Value x) { return call.no_grad ? detach(x) : x; }

void write_result(Context& context, const Tensor& target, Value value) {
  require(can_cast(value.dtype(), target.dtype()), "a result of dtype {} cannot be stored as {}",
          name_of(value.dtype()), name_of(target.dtype()));
  support(may_match(value.shape(), target.shape()), "resizing the tensor that is written");
  context.writes.emplace_back(target, value);
}

void commit_writes(Recording& recording, const Context& context) {
  for (const auto& [target, value] : context.writes) {
    // All elements at one address get the same value only if every element does.
    support(!overlaps_itself(base_of(target)) && (known(value) || !overlaps_itself(target)),
            "a write to a tensor whose elements share memory");
    const auto& storage = target.state().storage;
    recording.journal.emplace_back(storage, storage->value);
    const Value contents = with_sizes_spelled(to(value, target.dtype()), target.shape());
    storage->value = storage_after_write(target, tracked(context.call, contents));
    recording.aliases.note_write(target);
  }
}

void note_reads(Recording& recording, const List& arguments) {
  for (const Argument& argument : arguments) {
    if (const auto* list = std::get_if<List>(&argument)) note_reads(recording, *list);
    const auto* const tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr) continue;
    for (SizeCondition& needed :
         recording.aliases.conditions_to_read(tensor->state().storage.get())) {
      recording.keep(std::move(needed));
    }
  }
}

List record(Recording& recording, const Call& call);

List record_one(Recording& recording, Overload overload, const Call& call) {
  const List arguments = bind_arguments(overload, call);
  if (has_complex(arguments)) overload.entry = &entry_for_complex(*overload.entry);
  note_reads(recording, arguments);
  Context context{recording.graph, call, recording.random,
                  call.default_dtype.value_or(recording.default_dtype)};
  context.record = [&](Call inner) {
    const std::string name = full_name(inner.name);
    inner.name = name;
    return record(recording, inner);
  };
  Results results = lower(*overload.entry, context, arguments);

  const bool in_place = overload.form == Form::InPlace && overload.entry->kind != Kind::View;
  List returned;
  for (Result& result : results) {
    const Expected* expected = context.expected(returned.size());
    // What a composite operator computed is stored like any other result.
    if (const auto* tensor = std::get_if<Tensor>(std::get_if<Argument>(&result))) {
      if (overload.form == Form::Out ||
          (in_place && !tensor->shares_memory_with(to_tensor(arguments.front())))) {
        result = tensor->value();
      }
    }
    if (const auto* value = std::get_if<Value>(&result)) {
      if (in_place || overload.form == Form::Out) {
        returned.push_back(in_place ? arguments.front() : arguments.back());
        write_result(context, to_tensor(returned.back()), *value);
      } else {
        returned.emplace_back(
            as_result(context, overload, arguments.front(), tracked(call, *value), expected));
      }
    } else if (const auto* tensor = std::get_if<Tensor>(&std::get<Argument>(result))) {
      // An operator that returns its very argument leaves its gradient as it is.
      returned.emplace_back(
          overload.form == Form::Copy
              ? as_result(context, overload, {}, tracked(call, tensor->value()), expected)
              : as_view(*tensor, tensor->value(), expected));
    } else {
      returned.push_back(std::get<Argument>(result));
    }
  }
  support(call.expected.empty() || returned.empty() || call.expected.size() == returned.size(),
          "this number of results");
  if (context.shares_memory && has_symbols(arguments.front())) {
    recording.aliases.add(to_tensor(arguments.front()), to_tensor(returned.at(0)),
                          context.shares_memory,
                          recording.graph.sources[recording.graph.current_source]);
  }
  commit_writes(recording, context);
  return returned;
}

List record_each(Recording& recording, const Overload& overload, const Call& call) {
  const List arguments = bind_arguments(overload, call);
  std::size_t count = 0;
  for (const Argument& argument : arguments) {
    const auto* list = std::get_if<List>(&argument);
    if (list == nullptr) continue;
    require(!list->empty() && (count == 0 || count == list->size()),
            "the lists must have one length, and not be empty");
    count = list->size();
  }
  List returned;
  for (std::size_t i = 0; i < count; ++i) {
    Call single{.name = call.name, .no_grad = call.no_grad, .default_dtype = call.default_dtype};
    for (const Argument& argument : arguments) {
      const auto* list = std::get_if<List>(&argument);
      single.arguments.push_back(list != nullptr ? (*list)[i] : argument);
    }
    if (!call.expected.empty()) single.expected = {call.expected.at(i)};
    const List results = record_one(recording, {overload.entry->for_each, overload.form}, single);
    if (overload.form != Form::InPlace) returned.push_back(results.at(0));
  }
  return returned;
}

List record(Recording& recording, const Call& call) {
  const auto overload = operator_table().find(call.name);
  if (!overload) fail(ErrorKind::Unsupported, "this operator is not supported");
  return overload->entry->for_each != nullptr ? record_each(recording, *overload, call)
                                              : record_one(recording, *overload, call);
}

// The caller goes on to read its inputs.
std::vector<SizeCondition> conditions_to_read_inputs(const Recording& recording) {
  std::vector<SizeCondition> all;
  for (const auto& input : recording.inputs)
    std::ranges::copy(recording.aliases.conditions_to_read(input.get()), std::back_inserter(all));
  return all;
}

bool is_left_to_plan(const Recording& recording, const SizeCondition& condition) {
  return !recording.graph.runs_at_hints && is_found(condition.holds);
}

std::string describe(const Call& call) {
  std::string arguments =
      join(call.arguments, [](const Argument& item) { return to_string(item); });
  for (const auto& [name, argument] : call.keywords) {
    arguments += text("{}{}={}", arguments.empty() ? "" : ", ", name, to_string(argument));
  }
  return text("{}({}){}{}", call.name, arguments, call.source.empty() ? "" : " at ", call.source);
}

}  // namespace

Recorder::Recorder(DType default_dtype, Caller caller)
    : recording_(std::make_unique<Recording>(Recording{default_dtype})) {
  recording_->graph.runs_at_hints = caller == Caller::Program;
}
Recorder::Recorder(Recorder&& other) noexcept = default;
Recorder& Recorder::operator=(Recorder&& other) noexcept = default;
Recorder::~Recorder() = default;

Size Recorder::parameter(Range range, std::int64_t hint) {
  return Size::parameter(recording_->graph.parameter_count++, range, hint);
}

Tensor Recorder::input(Type type, std::optional<Layout> layout, bool frozen) {
  if (!layout) layout = Layout{contiguous_strides(type.shape), 0};
  aten::require(layout->strides.size() == type.shape.size(),
                "an input needs one stride for each axis");
  const Value value = firesteel::input(recording_->graph, std::move(type), layout->strides, frozen);
  Tensor tensor = new_tensor(value, std::move(layout));
  recording_->inputs.push_back(tensor.state().storage);
  return tensor;
}

Tensor Recorder::literal(Type type, Bytes data) {
  Graph& graph = recording_->graph;
  const Layout layout{contiguous_strides(type.shape), 0};
  const bool one_number = !is_complex(type.dtype) && product(type.shape) == 1 &&
                          std::ssize(data) == byte_size(type.dtype);
  return new_tensor(one_number ? constant(graph, type, load_number(data.data(), type.dtype))
                               : firesteel::literal(graph, type, std::move(data)),
                    layout);
}

List Recorder::call(const Call& call) {
  const auto refusal = [&](ErrorKind kind, std::string_view reason) {
    return Error(kind, text("{}: {}", describe(call), reason));
  };
  List results;
  try {
    recording_->transact(text("{}{}{}", call.name, call.source.empty() ? "" : " at ", call.source),
                         [&] { results = record(*recording_, call); });
  } catch (const Error& error) {
    throw refusal(error.kind(), error.what());
  } catch (const std::out_of_range&) {
    throw refusal(ErrorKind::Invalid, "an argument has too few dimensions or items");
  }
  return results;
}

List Recorder::call(std::string_view name, List arguments) {
  return call(Call{name, std::move(arguments)});
}

Tensor Recorder::call_one(std::string_view name, List arguments) {
  const List results = call(name, std::move(arguments));
  aten::require(results.size() == 1, "{} has {} results, not one", name, results.size());
  return to_tensor(results[0]);
}

Graph Recorder::finish(const std::vector<Returned>& outputs) {
  Graph& graph = recording_->graph;
  for (const Returned& returned : outputs) output(returned.tensor.value(), returned.strides);
  for (int position = 0; position < std::ssize(recording_->inputs); ++position) {
    const NodeId contents = as_pairs(recording_->inputs[position]->value).id;
    if (contents == graph.inputs[position].node) continue;
    graph.inputs[position].frozen = false;
    graph.updates.push_back({position, contents});
  }
  for (const SizeCondition& condition : conditions_to_read_inputs(*recording_)) {
    if (is_left_to_plan(*recording_, condition)) recording_->keep(condition);
  }
  if (const OptionalValue seed = recording_->random.seed) {
    graph.nodes[seed->id].attributes = InputAttributes{std::ssize(graph.inputs)};
    graph.inputs.push_back({seed->id, {}});
  }
  return std::move(graph);
}

bool Recorder::has_seed() const { return recording_->random.seed.has_value(); }

std::vector<SizeCondition> Recorder::assumptions() const {
  std::vector<SizeCondition> all = recording_->assumptions;
  for (const SizeCondition& condition : conditions_to_read_inputs(*recording_)) {
    if (!is_left_to_plan(*recording_, condition)) all.push_back(condition);
  }
  // A program may go on to read any tensor.
  if (recording_->graph.runs_at_hints)
    std::ranges::copy(recording_->aliases.all_conditions(), std::back_inserter(all));
  return all;
}

bool has_operator(std::string_view name) { return operator_table().find(name).has_value(); }

std::vector<OperatorDescription> list_operators() { return operator_table().describe(); }

}  // namespace firesteel::aten
