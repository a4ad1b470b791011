#include "frontends/cpp/session.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "frontends/aten/table.h"
#include "runtime/tensor/tensors.h"

namespace firesteel::cpp {
namespace {

const Here kSizeQuery({}, "a call of size()", 0);
constexpr std::uint64_t kEndOfBody = 1;

void find_tensors(const OperatorArgument::List& arguments, std::vector<const Tensor*>& tensors) {
  for (const OperatorArgument& argument : arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument.value)) tensors.push_back(tensor);
    if (const auto* list = std::get_if<OperatorArgument::List>(&argument.value)) {
      find_tensors(*list, tensors);
    }
  }
}

// `next` runs over the values of the tensors, in the order of find_tensors.
aten::List for_the_table(const OperatorArgument::List& arguments, const Trace& trace,
                         const aten::Tensor*& next) {
  aten::List list;
  for (const auto& [value] : arguments) {
    aten::Argument& item = list.emplace_back();
    if (std::holds_alternative<Tensor>(value)) {
      item = *next++;
    } else if (const auto* number = std::get_if<Scalar>(&value)) {
      switch (number->kind) {
        case Scalar::Kind::Bool: item = Access::value(number->integer) != 0; break;
        case Scalar::Kind::Integer: item = trace.size_of(number->integer); break;
        case Scalar::Kind::Real: item = number->real;
      }
    } else if (const auto* dtype = std::get_if<DType>(&value)) {
      io::checked_byte_count(*dtype, {});
      item = *dtype;
    } else if (const auto* word = std::get_if<std::string>(&value)) {
      item = *word;
    } else if (const auto* items = std::get_if<OperatorArgument::List>(&value)) {
      item = for_the_table(*items, trace, next);
    }
  }
  return list;
}

// A number that an operator gives becomes a tensor without axes.
aten::Tensor as_tensor(Trace& trace, const aten::Argument& result, Here here) {
  if (const auto* tensor = std::get_if<aten::Tensor>(&result)) return *tensor;
  if (const auto* number = std::get_if<aten::RunTimeNumber>(&result)) {
    return with_own_memory(number->value);
  }
  const aten::List arguments = {result,
                                std::holds_alternative<bool>(result) ? DType::Bool : DType::Int64};
  return std::get<aten::Tensor>(
      trace.record("aten.scalar_tensor.default", arguments, arguments, here)[0]);
}

}  // namespace

Session::Session(Versions& versions, bool whole)
    : versions_(versions), whole_(whole), fullgraphs_(whole ? 1 : 0) {
  io::watcher() = this;
}

Session::~Session() { io::watcher() = nullptr; }

Trace& Session::trace() {
  if (!trace_) trace_ = std::make_unique<Trace>(whole_);
  return *trace_;
}

void Session::run(const Leaves& arguments, const Body& body) {
  argument_of_tensor_ = arguments_of_tensors(arguments);
  for (int i = 0; i < std::ssize(arguments.tensors); ++i) {
    const Tensor& tensor = *arguments.tensors[i];
    if (Traced::waiting(tensor) == nullptr) arguments_.emplace(Access::memory(tensor).data, i);
  }
  try {
    body();
  } catch (...) {
    // What the body wrote before it threw stays written, as it would without compile.
    try {
      run_trace(kEndOfBody);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The body's exception is the one to tell.
    }
    throw;
  }
  run_trace(kEndOfBody);
}

const Traced* Session::own_handle(const Tensor& tensor) const {
  const Traced* const traced = Traced::waiting(tensor);
  return traced != nullptr && trace_ && traced->belongs_to(trace_.get()) ? traced : nullptr;
}

bool Session::is_borrowed(const Tensor& tensor) const {
  if (borrowed_.empty() || own_handle(tensor) != nullptr ||
      Access::owner(tensor).use_count() != 0) {
    return false;
  }
  const Extent extent = extent_of(tensor);
  return std::ranges::any_of(borrowed_,
                             [&](const Extent& other) { return other.overlaps(extent); });
}

// The recorder takes its inputs to be distinct memory, so it would miss a write through another.
const Source* Session::find_hazard(const Tensor& tensor) const {
  if (!trace_) return nullptr;
  const Traced* const traced = own_handle(tensor);
  const std::optional<aten::Tensor> value =
      traced != nullptr ? traced->value() : trace_->find(tensor);
  const Source* const own = value ? trace_->source_of(*value) : nullptr;
  if (value && own == nullptr) return nullptr;
  return trace_->find_overlap(own != nullptr ? own->extent : extent_of(tensor), true, own);
}

// The same in each call for the same visit of a line, so that the history can compare what it sees.
std::uint64_t Session::next_key(Here here, std::string_view purpose) {
  const std::uint64_t line = mix(key_of(here), std::hash<std::string_view>()(purpose));
  return mix(mix(start_, line), visits_[line]++);
}

aten::Tensor Session::lift(const Tensor& tensor, Here here) {
  Trace& trace = this->trace();
  if (const Traced* const traced = own_handle(tensor)) return traced->value();
  const bool is_copied = !can_break() && is_borrowed(tensor);
  if (const auto found = is_copied ? std::nullopt : trace.find(tensor)) return *found;

  const auto [address, strides] = Access::memory(tensor);
  const auto argument = arguments_.find(address);
  const bool is_argument = argument != arguments_.end();
  const bool is_captured = !is_argument && !made_.contains(address);
  std::string label = is_argument ? label_of_tensor(argument_of_tensor_, argument->second)
                                  : "the tensor first used at " + to_string(here);
  std::optional<aten::Tensor> value;
  if (whole_ && !is_captured) {
    value = trace.add_literal(tensor, std::move(label));
  } else {
    const CompileOptions& options = versions_.options();
    std::uint64_t key =
        mix(is_argument ? mix(start_, argument->second) : next_key(here, "input"), tensor.dim());
    const auto symbolic = [&](SymbolValues numbers, bool are_strides) {
      Shape shape = constant_shape(numbers);
      if (whole_ || options.dynamic == false) return shape;
      for (Size& size : shape) {
        const std::int64_t number = size.constant();
        if (!versions_.history().varies(++key, number) && (is_captured || !options.dynamic))
          continue;
        size = are_strides ? trace.symbols().expression_for(number)
                           : trace.symbols().symbol_for(number);
      }
      return shape;
    };
    const Shape shape = symbolic(Access::shape(tensor), false);
    value = trace.add_input(is_copied ? snapshot(tensor) : tensor, shape, symbolic(strides, true),
                            options.freeze && is_captured, std::move(label));
  }
  if (!is_copied) trace.remember_last_source();
  if (is_copied) copies_.push_back(*value);
  return *value;
}

void Session::finish_writes(const std::vector<const Tensor*>& tensors, Here here) {
  for (const Tensor* const tensor : tensors) {
    if (const Source* const written = find_hazard(*tensor)) {
      break_graph(text("an operand at {} shares memory with {}, which was written", to_string(here),
                       written->label),
                  key_of(here));
    }
  }
}

std::vector<aten::Tensor> Session::operands(const std::vector<const Tensor*>& tensors, Here here) {
  finish_writes(tensors, here);
  std::vector<aten::Tensor> values;
  for (const Tensor* const tensor : tensors) {
    holds_borrowed_ = holds_borrowed_ || (can_break() && is_borrowed(*tensor));
    values.push_back(lift(*tensor, here));
  }
  return values;
}

void Session::release_operands(const std::vector<aten::Tensor>& operands, Here here) {
  for (const aten::Tensor& operand : operands) {
    trace_->note_use(operand);
    const auto is_operand = [&](const aten::Tensor& copy) {
      return copy.shares_memory_with(operand);
    };
    if (std::ranges::any_of(copies_, is_operand) && trace_->source_of(operand)->is_written) {
      fail(ErrorKind::Unsupported,
           "at {}: within grad or fullgraph, memory that the body wraps is copied, so it cannot be "
           "written. Wrap it outside and pass the tensor in",
           to_string(here));
    }
  }
  if (holds_borrowed_ && can_break()) {
    break_graph(text("an operand at {} wraps memory that the body may free", to_string(here)),
                key_of(here));
  }
}

// The body runs again on each call, so any number may be left to run time: no guard depends on it.
aten::List Session::generalised(std::string_view name, const aten::List& arguments, Here here) {
  if (whole_) return arguments;
  std::uint64_t key = next_key(here, name);
  History& history = versions_.history();
  return changed(arguments, [&](aten::Argument& argument) {
    ++key;
    if (const auto* size = std::get_if<Size>(&argument)) {
      if (versions_.options().dynamic == false || !size->is_constant()) return;
      if (history.varies(key, size->constant())) {
        argument = trace_->symbols().expression_for(size->constant());
      }
    } else if (const auto* real = std::get_if<double>(&argument)) {
      if (!history.varies(key, std::bit_cast<std::int64_t>(*real))) return;
      const Tensor number = tensor(*real, DType::Float64);
      const std::string label = "a number at " + to_string(here);
      argument = aten::RunTimeNumber{trace_->add_input(number, {}, {}, false, label).value()};
    }
  });
}

std::vector<Tensor> Session::call(std::string_view name,
                                  const std::vector<OperatorArgument>& arguments, Here here) {
  std::vector<const Tensor*> tensors;
  find_tensors(arguments, tensors);
  const std::vector<aten::Tensor> values = operands(tensors, here);
  const aten::Tensor* next = values.data();
  const aten::List list = for_the_table(arguments, trace(), next);
  std::vector<Tensor> results;
  for (const aten::Argument& result :
       trace_->record(aten::full_name(name), list, generalised(name, list, here), here)) {
    results.push_back(
        aten::is_none(result) ? Tensor() : trace_->handle(as_tensor(*trace_, result, here), here));
  }
  release_operands(values, here);
  find_sizes(results, name, here);
  return results;
}

void Session::find_sizes(std::vector<Tensor>& results, std::string_view maker, Here here) {
  if (whole_) return;
  // Gives those that are left.
  const auto spell_known_sizes = [&] {
    std::vector<aten::Tensor> open;
    for (Tensor& result : results) {
      const Traced* const traced = own_handle(result);
      if (traced == nullptr || !has_found(traced->value().shape())) continue;
      const aten::Tensor value = trace_->with_pinned_sizes(traced->value());
      if (has_found(value.shape())) {
        open.push_back(value);
      } else {
        result = trace_->handle(value, here);
      }
    }
    return open;
  };
  const std::vector<aten::Tensor> open = spell_known_sizes();
  if (open.empty()) return;
  const std::string description =
      text("{} at {} gives a size that depends on the data", maker, to_string(here));
  if (can_break()) return break_graph(description, key_of(here));

  // As in `read`, the recording goes on, and this part is computed twice.
  versions_.note_graph_break(description);
  const std::vector<Tensor> computed = execute(*trace_, open, false, next_key(here, "sizes"));
  for (std::size_t i = 0; i < open.size(); ++i) {
    for (int axis = 0; axis < open[i].rank(); ++axis) {
      const Size& size = open[i].shape()[axis];
      if (is_found(size))
        trace_->pin_found(size, trace_->symbols().symbol_for(Access::shape(computed[i])[axis]));
    }
  }
  spell_known_sizes();
}

Sizes Session::sizes_of(const Tensor& tensor) {
  if (own_handle(tensor) == nullptr && (whole_ || is_borrowed(tensor)))
    return Access::shape(tensor);
  const aten::Tensor value = lift(tensor, kSizeQuery);
  Sizes sizes;
  for (const Size& size : value.shape()) sizes.push_back(trace_->symbolic(size));
  return sizes;
}

std::vector<Tensor> Session::execute(Trace& trace, std::span<const aten::Tensor> wanted, bool final,
                                     std::uint64_t site) {
  Ending ending = trace.end(wanted, final);
  const SymbolValues symbols = trace.symbols().values();
  const Binding binding(ending.results, symbols);
  std::vector<const Tensor*> inputs;
  for (const Tensor& input : ending.inputs) inputs.push_back(&input);
  std::vector<Tensor> outputs = binding.allocate_outputs();
  Found found;
  if (!ending.graph.roots().empty()) {
    const auto code = versions_.find(std::move(ending.graph), ending.labels, mix(start_, site));
    // All reads of these came before the writes: a later one would have broken the graph.
    std::vector<const Tensor*> distinct = inputs;
    std::list<Tensor> copies;
    for (const auto& [written, other] : find_overlaps(*code, inputs)) {
      if (code->signature().inputs[other].is_written) {
        fail(ErrorKind::Invalid, "{} and {} share memory, and one operator writes both",
             ending.labels[written], ending.labels[other]);
      }
      distinct[other] = &copies.emplace_back(snapshot(*inputs[other]));
    }
    found = cpp::run(*code, distinct, outputs, symbols,
                     takes_seed(*code, inputs.size()) ? trace.seed() : 0);
  }
  return binding.results(inputs, std::move(outputs), found);
}

void Session::run_trace(std::uint64_t site) {
  if (!trace_) return;
  const std::unique_ptr<Trace> trace = std::move(trace_);
  holds_borrowed_ = false;
  copies_.clear();
  visits_.clear();
  const std::vector<std::shared_ptr<Traced>> live = trace->live_handles();
  std::vector<aten::Tensor> wanted;
  for (const std::shared_ptr<Traced>& traced : live) wanted.push_back(traced->value());
  std::vector<Tensor> results = execute(*trace, wanted, true, site);
  start_ = site;
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (site != kEndOfBody) made_.insert(Access::memory(results[i]).data);
    live[i]->settle(std::move(results[i]));
  }
}

void Session::break_graph(const std::string& description, std::uint64_t site) {
  if (fullgraphs_ > 0) {
    fail(ErrorKind::Unsupported, "{}: that needs a graph break, which fullgraph forbids",
         description);
  }
  if (gradients_ > 0) {
    fail(ErrorKind::Unsupported,
         "{}: that needs a graph break, which no gradient can cross. Within grad, read values with "
         "item() or to_vector()",
         description);
  }
  if (trace_) versions_.note_graph_break(description);
  run_trace(site);
}

Tensor Session::read(const Tensor& tensor, std::string_view action, Here here) {
  const bool waits = own_handle(tensor) != nullptr ||
                     (trace_ && trace_->find_overlap(extent_of(tensor), true) != nullptr);
  if (!waits && fullgraphs_ == 0) return Traced::settled(tensor);
  const std::string description = text("{} at {} reads a value", action, to_string(here));
  if (fullgraphs_ > 0 || gradients_ == 0) {
    break_graph(description, key_of(here));
    return Traced::settled(tensor);
  }
  // The gradient needs the whole recording, so that goes on, and this part is computed twice.
  versions_.note_graph_break(description);
  const std::vector<aten::Tensor> wanted = operands({&tensor}, here);
  return execute(*trace_, wanted, false, next_key(here, "read"))[0];
}

void Session::note_made(const Tensor& tensor, bool is_borrowed) {
  made_.insert(Access::memory(tensor).data);
  if (is_borrowed) borrowed_.push_back(extent_of(tensor));
}

// The caller may read or write through the address, now or later.
void Session::note_access(const Tensor& tensor) {
  if (const Traced* const traced = own_handle(tensor)) {
    const std::string made = to_string(traced->made());
    return break_graph("data() reads the tensor made at " + made, key_of(traced->made()));
  }
  if (whole_ && !made_.contains(Access::memory(tensor).data)) {
    break_graph(text("data() reads a captured {} tensor", describe(tensor)), 0);
  }
  if (!trace_) return;
  const Extent extent = extent_of(tensor);
  const Source* const source = trace_->find_overlap(extent, !can_break());
  if (source != nullptr) return break_graph("data() reads " + source->label, 0);
  if (!can_break()) trace_->detach_sources(extent);
}

Tensor read_elements(const Tensor& tensor, std::string_view action, Here here) {
  Session* const session = Session::current();
  const Tensor settled =
      session != nullptr ? session->read(tensor, action, here) : Traced::settled(tensor);
  const Unwatched unwatched;
  return io::packed(settled);
}

std::vector<int> arguments_of_tensors(const Leaves& leaves) {
  std::vector<int> arguments;
  int argument = -1;
  for (const Word& word : leaves.words) {
    if (word.kind == Word::Kind::Argument) ++argument;
    if (word.kind == Word::Kind::Tensor) arguments.push_back(argument);
  }
  return arguments;
}

std::string label_of_tensor(const std::vector<int>& arguments, int position) {
  const auto siblings = std::ranges::equal_range(arguments, arguments[position]);
  if (siblings.size() == 1) return text("argument {}", arguments[position]);
  return text("tensor {} of argument {}", position - (siblings.begin() - arguments.begin()),
              arguments[position]);
}

void run_fused(const Body& body) {
  if (Session::current() != nullptr) return body();
  Session(Versions::shared(), false).run({}, body);
}

void settle(const Leaves& leaves) {
  for (Tensor* const tensor : leaves.tensors) {
    if (Access::indirect(*tensor) != nullptr && Traced::waiting(*tensor) == nullptr) {
      *tensor = Traced::settled(*tensor);
    }
  }
}

}  // namespace firesteel::cpp
