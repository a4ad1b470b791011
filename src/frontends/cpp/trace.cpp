#include "frontends/cpp/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "frontends/aten/tensor.h"
#include "frontends/cpp/executable.h"
#include "ir/graph/complex.h"
#include "ir/reference/array.h"
#include "passes/rewrite/rebuild.h"
#include "runtime/tensor/tensors.h"

namespace firesteel::cpp {
namespace {

struct Formula {
  Size size;
  std::uint64_t trace;
};

std::uint64_t next_trace_id() {
  static constinit std::atomic<std::uint64_t> count = 0;
  return count++;
}

// A recorder shows its graph only through its values.
Graph* graph_of(aten::Recorder& recorder) {
  return recorder.literal({DType::Bool, {}}, Bytes(1)).value().graph;
}

const void* storage_of(const aten::Tensor& tensor) { return tensor.state().storage.get(); }

// The recorder leaves the seed of random operators out of the inputs until it finishes.
void append_seed(Graph& graph) {
  std::vector<bool> is_listed(graph.nodes.size());
  for (const Input& input : graph.inputs) is_listed[input.node] = true;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].primitive != Primitive::Input || is_listed[id]) continue;
    graph.nodes[id].attributes = InputAttributes{std::ssize(graph.inputs)};
    graph.inputs.push_back({id, {}});
  }
}

}  // namespace

const Traced* Traced::waiting(const Tensor& tensor) {
  const auto* const traced = dynamic_cast<const Traced*>(Access::indirect(tensor));
  return traced != nullptr && !traced->result_ ? traced : nullptr;
}

Tensor Traced::settled(const Tensor& tensor) {
  const auto* const traced = dynamic_cast<const Traced*>(Access::indirect(tensor));
  return traced != nullptr ? traced->result() : tensor;
}

const Tensor& Traced::result() const {
  if (result_) return *result_;
  if (trace_ != nullptr) {
    fail(ErrorKind::Invalid,
         "the tensor made at {} belongs to a compiled function that is running on another thread",
         to_string(made_));
  }
  fail(ErrorKind::Invalid,
       "the tensor made at {} has no value: its graph failed, or it was stored outside a fullgraph "
       "function. Return it, or pass what changes as an argument",
       to_string(made_));
}

void Traced::note_shape_read() const {
  if (trace_ == nullptr || io::watcher() == nullptr || is_static(value_->shape())) return;
  const std::string reason =
      text("the body read shape() and not size() of the tensor made at {}", to_string(made_));
  for (const Size& size : value_->shape()) trace_->symbols().fix(size, reason);
}

void Traced::settle(std::optional<Tensor> result) {
  trace_ = nullptr;
  value_.reset();
  result_ = std::move(result);
}

Trace::Trace(bool guards)
    : id_(next_trace_id()),
      guards_(guards),
      recorder_(DType::Float32, aten::Caller::Program),
      graph_(graph_of(recorder_)),
      calls_(recorder_, symbols_) {}

Trace::~Trace() {
  for (const std::shared_ptr<Traced>& traced : live_handles()) traced->settle(std::nullopt);
}

std::int64_t Trace::seed() {
  if (!seed_) seed_ = next_seed();
  return *seed_;
}

aten::Tensor Trace::add_source(Source source) {
  source.first_contents = source.value.value().id;
  source.extent = extent_of(source.tensor);
  by_storage_[storage_of(source.value)] = static_cast<int>(sources_.size());
  return sources_.emplace_back(std::move(source)).value;
}

aten::Tensor Trace::add_input(const Tensor& tensor, Shape shape, Shape strides, bool frozen,
                              std::string label) {
  if (Access::memory(tensor).data == nullptr && product(shape) != 0) {
    fail(ErrorKind::Invalid, "{} has been moved from", label);
  }
  if (strides.empty()) strides = contiguous_strides(shape);
  frozen = frozen && is_static(shape) && is_static(strides) && !is_complex(tensor.dtype());
  const aten::Layout layout{std::move(strides), 0};
  return add_source({Traced::settled(tensor),
                     recorder_.input({tensor.dtype(), std::move(shape)}, layout, frozen), 0,
                     std::move(label)});
}

aten::Tensor Trace::add_literal(const Tensor& tensor, std::string label) {
  const auto [data, strides] = Access::memory(tensor);
  const Tensor packed = io::contiguous(data, tensor.dtype(), Access::shape(tensor), strides, {});
  const auto* const first = static_cast<const std::byte*>(Access::memory(packed).data);
  const aten::Tensor value = recorder_.literal({tensor.dtype(), constant_shape(packed.shape())},
                                               {first, first + packed.byte_count()});
  return add_source(
      {.tensor = tensor, .value = value, .label = std::move(label), .is_input = false});
}

void Trace::remember_last_source() {
  by_address_.emplace(Access::memory(sources_.back().tensor).data, sources_.size() - 1);
}

std::optional<aten::Tensor> Trace::find(const Tensor& tensor) const {
  for (auto [entry, end] = by_address_.equal_range(Access::memory(tensor).data); entry != end;
       ++entry) {
    const Source& source = sources_[entry->second];
    if (is_same_view(source.tensor, tensor)) return source.value;
  }
  return std::nullopt;
}

const Source* Trace::source_of(const aten::Tensor& tensor) const {
  const auto found = by_storage_.find(storage_of(tensor));
  return found == by_storage_.end() ? nullptr : &sources_[found->second];
}

const Source* Trace::find_overlap(Extent extent, bool written_only, const Source* except) const {
  const std::size_t count = written_only ? written_.size() : sources_.size();
  for (std::size_t i = 0; i < count; ++i) {
    const Source& source = sources_[written_only ? written_[i] : i];
    if (&source != except && source.extent.overlaps(extent)) return &source;
  }
  return nullptr;
}

void Trace::detach_sources(Extent extent) {
  std::erase_if(by_address_,
                [&](const auto& entry) { return sources_[entry.second].extent.overlaps(extent); });
  for (Source& source : sources_) {
    if (!source.extent.overlaps(extent)) continue;
    if (source.is_input) source.tensor = snapshot(source.tensor);
    source.extent = {};
  }
}

aten::List Trace::record(const std::string& name, const aten::List& arguments,
                         const aten::List& general, Here here) {
  aten::List results = calls_.record(name, arguments, general, to_string(here));
  changed(arguments, [&](const aten::Argument& argument) {
    if (const auto* tensor = std::get_if<aten::Tensor>(&argument)) note_use(*tensor);
  });
  return results;
}

void Trace::note_use(const aten::Tensor& tensor) {
  const auto found = by_storage_.find(storage_of(tensor));
  if (found == by_storage_.end()) return;
  Source& source = sources_[found->second];
  if (source.is_written || source.value.value().id == source.first_contents) return;
  source.is_written = true;
  written_.push_back(found->second);
}

Tensor Trace::handle(const aten::Tensor& value, Here made) {
  std::vector<std::int64_t> shape = values_of(value.shape(), symbols_.values());
  try {
    io::checked_byte_count(value.dtype(), shape);
  } catch (const Error& error) {
    fail(error.kind(), "the result at {}: {}", to_string(made), error.what());
  }
  const auto traced = std::make_shared<Traced>(*this, value, made);
  handles_.push_back(traced);
  return Access::behind(traced, value.dtype(), std::move(shape));
}

void Trace::pin_found(const Size& found, const Size& known) {
  pinned_.emplace_back(found, known);
  recorder_.require(is_equal(found, known), "of an earlier run, which found another size");
}

aten::Tensor Trace::with_pinned_sizes(const aten::Tensor& tensor) const {
  Shape shape = tensor.shape();
  for (Size& size : shape) {
    const auto pin = std::ranges::find(pinned_, size, &std::pair<Size, Size>::first);
    if (pin != pinned_.end()) size = pin->second;
  }
  if (shape == tensor.shape()) return tensor;
  const Value value = respelled(tensor.value(), shape);
  return tensor.state().views.empty() ? with_own_memory(value) : aten::view_of(tensor, value);
}

std::vector<std::shared_ptr<Traced>> Trace::live_handles() const {
  std::vector<std::shared_ptr<Traced>> live;
  for (const std::weak_ptr<Traced>& handle : handles_) {
    if (auto traced = handle.lock(); traced && traced->belongs_to(this)) live.push_back(traced);
  }
  return live;
}

SymInt Trace::symbolic(const Size& size) const {
  if (size.is_constant()) return size.constant();
  return Access::symbolic(value_of(size, symbols_.values()),
                          std::make_shared<const Formula>(Formula{size, id_}));
}

Size Trace::size_of(const SymInt& integer) const {
  const auto* const formula = static_cast<const Formula*>(Access::formula(integer));
  return formula != nullptr && formula->trace == id_ ? formula->size : Access::value(integer);
}

Ending Trace::end(std::span<const aten::Tensor> wanted, bool final) {
  Ending ending;
  std::unordered_map<const void*, int> buffers;  // By storage.
  std::vector<Update> updates;
  for (const Source& source : sources_) {
    if (!source.is_input) continue;
    const auto position = static_cast<int>(ending.inputs.size());
    ending.inputs.push_back(source.tensor);
    ending.labels.push_back(source.label);
    if (!final) continue;
    buffers[storage_of(source.value)] = position;
    if (source.is_written) updates.push_back({position, as_pairs(source.value.value()).id});
  }

  std::unordered_map<const void*, int> sharers;
  for (const aten::Tensor& tensor : wanted) ++sharers[storage_of(tensor)];
  std::vector<Value> outputs;
  for (const aten::Tensor& tensor : wanted) {
    const auto next = static_cast<int>(ending.inputs.size() + outputs.size());
    Place& place =
        ending.results.places.emplace_back(Place{next, {tensor.dtype(), tensor.shape()}});
    const auto [buffer, is_new] = buffers.try_emplace(storage_of(tensor), next);
    if (is_new && sharers[storage_of(tensor)] == 1) {
      outputs.push_back(tensor.value());
      continue;
    }
    if (is_new) outputs.push_back(tensor.state().storage->value);
    place.buffer = buffer->second;
    const auto has_strides = [view = place.view.emplace(tensor)](SymbolValues values) {
      return view.layout_at(values).has_value();
    };
    symbols_.assume({has_strides, "strides that give a view which it returns"});
  }

  Graph graph = *graph_;
  if (guards_ || graph.found_count > 0) {
    for (const SizeCondition& condition : recorder_.assumptions()) {
      if (is_found(condition.holds)) {
        graph.conditions.push_back(condition);
      } else if (guards_) {
        symbols_.assume(
            {[=](SymbolValues values) { return evaluate(condition.holds, values) != 0; },
             "the condition " + condition.text});
      }
    }
  }
  graph.parameter_count = static_cast<int>(symbols_.values().size());
  for (const Value value : outputs) {
    ending.results.outputs.push_back(value.node().type);
    output({&graph, value.id});
  }
  for (const Update& update : updates) graph.inputs[update.input].frozen = false;
  graph.updates = std::move(updates);
  append_seed(graph);
  ending.graph = rewrite::remove_dead_nodes(std::move(graph));
  return ending;
}

}  // namespace firesteel::cpp
