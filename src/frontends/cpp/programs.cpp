// A loaded Program as a function of tensors: its graph is copied into the trace.
#include <algorithm>
#include <utility>

#include "frontends/aten/tensor.h"
#include "frontends/cpp/session.h"
#include "frontends/exported/program_implementation.h"
#include "ir/graph/complex.h"
#include "ir/reference/array.h"
#include "runtime/tensor/tensors.h"

namespace firesteel {
namespace {

using cpp::Session;
using cpp::Trace;
using tensor_api::Access;

// bind_sizes reads no element but those of integer inputs, which `integers` has.
runtime::Sizes bind_types(const runtime::Signature& signature, const std::vector<Type>& types,
                          const std::map<int, Tensor>& integers, cpp::SymbolValues values) {
  const cpp::Unwatched unwatched;
  static std::int64_t unread = 0;
  std::vector<Tensor> inputs;
  for (const Type& type : types) {
    if (cpp::has_found(type.shape)) {
      fail(ErrorKind::Unsupported, "with fullgraph it takes no size that depends on the data");
    }
    inputs.push_back(Access::in_memory(&unread, type.dtype, evaluate(type.shape, values), {}, {}));
  }
  for (const auto& [position, integer] : integers) inputs[position] = integer;
  return bind_sizes(signature, inputs);
}

// The program's symbols in terms of the trace's. Throws unless it takes the inputs.
Shape bind_symbols(Trace& trace, const runtime::Signature& signature,
                   std::span<const aten::Tensor> inputs, const std::map<int, Tensor>& integers) {
  std::vector<Type> types;
  for (const aten::Tensor& input : inputs) types.push_back({input.dtype(), input.shape()});
  const runtime::Sizes sizes = bind_types(signature, types, integers, trace.symbols().values());
  if (!trace.symbols().values().empty()) {
    const auto holds = [=](cpp::SymbolValues values) {
      bind_types(signature, types, integers, values);
      return true;
    };
    trace.symbols().assume({holds, "sizes that the program takes"});
  }
  Shape symbols;
  for (const runtime::Symbol& symbol : signature.symbols) {
    symbols.push_back(symbol.axis == runtime::Symbol::kValue
                          ? Size(sizes.symbols[symbols.size()])
                          : (types[symbol.input].shape[symbol.axis] - symbol.offset) /
                                symbol.scale);
  }
  return symbols;
}

bool calls_out(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.primitive == Primitive::CallOut ||
           std::ranges::any_of(subgraphs_in(node.attributes),
                               [](const Subgraph& inner) { return calls_out(*inner); });
  });
}

// A graph has pairs for a complex tensor.
Value as_dtype(Value x, DType dtype) { return is_complex(dtype) ? from_pairs(x) : x; }

// Adds the nodes of `part` to `graph`, writes to `inputs` what it updates, and gives its outputs.
std::vector<Value> splice(Graph& graph, const Graph& part, const Shape& symbols,
                          const std::vector<aten::Tensor>& inputs) {
  // Its found sizes are numbered on from the graph's.
  const int first_found = std::exchange(graph.found_count, graph.found_count + part.found_count);
  const Replacement own = [&](const Atom& symbol) {
    if (symbol.id < Size::kFirstFound) return symbols[symbol.id];
    return Size::parameter(symbol.id + first_found, symbol.range, symbol.hint);
  };
  for (const auto& [holds, breach] : part.conditions)
    graph.conditions.push_back({substitute(holds, own), breach});
  std::vector<NodeId> ids;
  for (Node node : part.nodes) {
    change_sizes(node, [&](const Size& size) { return substitute(size, own); });
    graph.set_source(part.sources[node.source]);
    if (node.primitive == Primitive::Input) {
      const aten::Tensor& input = inputs[node.get<InputAttributes>().position];
      ids.push_back(cpp::respelled(as_pairs(input.value()), node.type.shape).id);
      continue;
    }
    for (NodeId& operand : node.operands) operand = ids[operand];
    ids.push_back(graph.add(std::move(node)));
  }
  for (const NodeId check : part.checks) graph.checks.push_back(ids[check]);
  for (const auto [position, node] : part.updates) {
    const aten::Tensor& target = inputs[position];
    const Value contents =
        cpp::respelled(as_dtype({&graph, ids[node]}, target.dtype()), target.shape());
    target.state().storage->value = aten::storage_after_write(target, contents);
  }
  std::vector<Value> outputs;
  for (const Output& output : part.outputs) outputs.push_back({&graph, ids[output.node]});
  return outputs;
}

}  // namespace

const Program::Implementation::Traceable& Program::Implementation::load_traceable() {
  if (traceable) return *traceable;
  const cpp::Unwatched unwatched;
  exported::ExportedModel& exported = *runner.exported();
  Traceable loaded{exported.import_for_gradients()};
  const pt2::Description& description = loaded.imported.description;
  const std::map<int, Tensor>& state = runner.context().state();
  for (int i = 0; i < std::ssize(description.signature.weights); ++i) {
    loaded.weights.push_back(state.contains(i) ? state.at(i)
                                               : io::copy_of(exported.read_weight(i)));
  }
  for (const int i : description.trainable) {
    loaded.parameters[description.signature.weights[i].name] = loaded.weights[i];
  }
  return traceable.emplace(std::move(loaded));
}

const std::map<std::string, Tensor>& Program::parameters() {
  return implementation_->load_traceable().parameters;
}

std::vector<Tensor> Program::operator()(const std::vector<Tensor>& inputs, Here here) {
  return (*this)({}, inputs, here);
}

std::vector<Tensor> Program::operator()(const std::map<std::string, Tensor>& parameters,
                                        const std::vector<Tensor>& inputs, Here here) {
  const auto& [imported, weights, own_parameters] = implementation_->load_traceable();
  const runtime::Signature& signature = imported.description.signature;
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::Invalid, "the program called at {}: {}", cpp::to_string(here), reason);
  };
  if (calls_out(imported.graph)) refuse("it has a custom operator, which only run() can call");
  std::vector<const Tensor*> tensors;
  for (const Tensor& weight : weights) tensors.push_back(&weight);
  for (const auto& [name, tensor] : parameters) {
    const auto weight = std::ranges::find(signature.weights, name, &runtime::Weight::name);
    if (weight == signature.weights.end()) refuse(text("it has no weight '{}'", name));
    const Tensor*& own = tensors[weight - signature.weights.begin()];
    if (tensor.dtype() != weight->dtype || tensor.shape() != weight->shape) {
      refuse(text("its weight '{}' is {}, but was given {}", name, cpp::describe(*own),
                  cpp::describe(tensor)));
    }
    own = &tensor;
  }
  for (const Tensor& input : inputs) tensors.push_back(&input);

  std::vector<Tensor> outputs;
  cpp::run_fused([&, &graph = imported.graph, weight_count = weights.size()] {
    std::map<int, Tensor> integers;
    for (const runtime::Symbol& symbol : signature.symbols) {
      if (symbol.axis != runtime::Symbol::kValue || symbol.input >= std::ssize(inputs)) continue;
      integers[symbol.input] = cpp::read_elements(inputs[symbol.input], "the program", here);
    }
    const Tensor seed = signature.has_seed ? randint(0, std::int64_t{1} << 62, {}, here) : Tensor();
    if (signature.has_seed) tensors.push_back(&seed);
    Session& session = *Session::current();
    const std::vector<aten::Tensor> operands = session.operands(tensors, here);
    Trace& trace = session.trace();
    Shape symbols;
    try {
      symbols = bind_symbols(trace, signature,
                             std::span(operands).subspan(weight_count, inputs.size()), integers);
    } catch (const Error& error) {
      refuse(error.what());
    }
    for (const Update& update : graph.updates) {
      const aten::Tensor& target = operands[update.input];
      const auto shares = [&](const aten::Tensor& other) {
        return other.shares_memory_with(target);
      };
      if (aten::overlaps_itself(target) || std::ranges::count_if(operands, shares) > 1) {
        refuse("a tensor that it writes must not share memory. Pass a clone()");
      }
    }
    for (const Value output : splice(trace.graph(), graph, symbols, operands)) {
      const DType dtype = signature.outputs[outputs.size()].dtype;
      outputs.push_back(trace.handle(cpp::with_own_memory(as_dtype(output, dtype)), here));
    }
    session.release_operands(operands, here);
    session.find_sizes(outputs, "the program", here);
  });
  cpp::settle(cpp::Leaves::of(outputs));
  return outputs;
}

}  // namespace firesteel
