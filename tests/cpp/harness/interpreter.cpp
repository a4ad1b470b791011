#include "harness/interpreter.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "harness/judge.h"
#include "ir/loop/print.h"
#include "ir/size/atom.h"
#include "support/text.h"

namespace firesteel::loop {
namespace {

using harness::Mismatch;

struct Cell {
  std::optional<Number> number;
  // The parallel iterations, counted over the whole program, that last wrote and read it.
  std::int64_t writer = -1;
  std::int64_t reader = -1;
};
using Memory = std::unordered_map<std::int64_t, Cell>;

Number combined(Primitive combiner, Number a, Number b, DType dtype) {
  // Like the evaluator, this accumulates floats in double.
  if (is_float(dtype)) dtype = DType::Float64;
  return evaluate_elementwise(combiner, std::array{a, b}, dtype, dtype);
}

class Interpreter {
 public:
  Interpreter(const Program& program, const Graph& graph, const harness::Call& call)
      : program_(program), graph_(graph), call_(call), memories_(program.buffers.size()) {}

  Evaluation run() {
    Evaluation results{.outputs = std::vector<Array>(graph_.outputs.size())};
    for (std::size_t id = 0; id < memories_.size(); ++id) fill(program_.buffers[id], memories_[id]);
    for (const Kernel& kernel : program_.kernels) {
      try {
        run(kernel);
      } catch (const Mismatch& mismatch) {
        throw Mismatch(text("{} in {}", mismatch.what(), name_of(kernel)));
      }
    }
    for (std::size_t id = 0; id < memories_.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Buffer::Kind::Output) continue;
      const Output& output = graph_.outputs[buffer.index];
      results.outputs[buffer.index] = collect(memories_[id], output.node, output.strides);
    }
    for (const auto [input, node] : graph_.updates) {
      results.updates.push_back(collect(memories_[input], node, graph_.inputs[input].strides));
    }
    return results;
  }

 private:
  void for_each_element(NodeId node, const Shape& strides,
                        const std::function<void(std::int64_t, std::int64_t)>& visit) const {
    const Integers steps = evaluate(strides, call_.parameters);
    for_each_index(evaluate(graph_.nodes[node].type.shape, call_.parameters),
                   [&](const Integers& index, std::int64_t position) {
                     visit(harness::offset_of(index, steps), position);
                   });
  }

  void fill(const Buffer& buffer, Memory& memory) const {
    if (buffer.kind == Buffer::Kind::Input) {
      const Input& input = graph_.inputs[buffer.index];
      for_each_element(input.node, input.strides, [&](std::int64_t offset, std::int64_t position) {
        memory[offset] = {call_.inputs[buffer.index].get(position)};
      });
    } else if (buffer.kind == Buffer::Kind::Output) {
      const Output& output = graph_.outputs[buffer.index];
      for_each_element(output.node, output.strides,
                       [&](std::int64_t offset, std::int64_t) { memory[offset] = {}; });
    } else {
      for (std::int64_t i = 0; i < value(buffer.elements); ++i) {
        memory[i] = {};
        if (!buffer.data) continue;
        memory[i] = {load_number(&(*buffer.data)[i * byte_size(buffer.dtype)], buffer.dtype)};
      }
    }
  }

  Array collect(const Memory& memory, NodeId node, const Shape& strides) const {
    const Type& type = graph_.nodes[node].type;
    Array array = Array::zeros(type.dtype, evaluate(type.shape, call_.parameters));
    for_each_element(node, strides, [&](std::int64_t offset, std::int64_t position) {
      if (!memory.at(offset).number) throw Mismatch("part of a result was never written");
      array.set(position, *memory.at(offset).number);
    });
    return array;
  }

  std::int64_t value(const Atom& atom) const {
    switch (atom.kind) {
      case Atom::Kind::Parameter: return call_.parameters.at(atom.id);
      case Atom::Kind::Counter:
        if (!counters_.at(atom.id)) throw Mismatch("a counter outside its loop");
        return *counters_[atom.id];
      case Atom::Kind::FloorDivide: return floor_divide(value(atom.left), value(atom.right));
      case Atom::Kind::Minimum: return std::min(value(atom.left), value(atom.right));
      default: return std::max(value(atom.left), value(atom.right));
    }
  }

  std::int64_t value(const Size& size) const {
    std::int64_t sum = size.constant();
    for (const Monomial& monomial : size.monomials()) {
      std::int64_t term = monomial.coefficient;
      for (const AtomRef& factor : monomial.factors) term *= value(*factor);
      sum += term;
    }
    return sum;
  }

  void over(std::span<const Loop> loops, const std::function<void()>& body) {
    if (loops.empty()) {
      known_.clear();
      body();
      return;
    }
    std::optional<std::int64_t>& counter = counters_.at(loops[0].counter.as_atom()->id);
    const std::int64_t extent = value(loops[0].extent);
    for (counter = 0; *counter < extent; ++*counter) over(loops.subspan(1), body);
    counter.reset();
  }

  Cell& cell(const Term& place, std::int64_t shift = 0) {
    if (!place.operands.empty()) {
      compute(place.operands[1]);
      shift += std::get<std::int64_t>(compute(place.operands[0]));
    }
    if (kernel_->origins.contains(place.id)) shift += value(kernel_->origins.at(place.id));
    const auto found = memories_[place.id].find(value(place.offset()) + shift);
    if (found == memories_[place.id].end()) throw Mismatch("an access outside a buffer");
    return found->second;
  }

  bool is_another(std::int64_t iteration) const {
    return iteration >= first_iteration_ && iteration != iteration_;
  }

  Number read(const Term& place, std::int64_t shift = 0) {
    Cell& found = cell(place, shift);
    if (!found.number) throw Mismatch("a read of what was never written");
    if (is_another(found.writer)) throw Mismatch("a read of what another iteration wrote");
    if (!is_another(found.reader)) found.reader = iteration_;
    return *found.number;
  }

  void write(const Term& place, Number number, std::int64_t shift = 0) {
    Cell& found = cell(place, shift);
    const bool is_shared = program_.buffers[place.id].kind != Buffer::Kind::Row;
    if (is_shared && (is_another(found.writer) || is_another(found.reader))) {
      throw Mismatch("a write to what another iteration uses");
    }
    found = {convert(number, place.dtype), iteration_};
  }

  Number compute(const TermRef& term) {
    switch (term->kind) {
      case Term::Kind::Constant: return term->number;
      case Term::Kind::Index: return value(term->sizes[0]);
      case Term::Kind::Result: return results_.at(term->id);
      case Term::Kind::Load: return read(*term);
      case Term::Kind::Guarded: {
        const auto holds = [&](const Size& size) { return value(size) >= 0; };
        return compute(term->operands[std::ranges::all_of(term->sizes, holds) ? 0 : 1]);
      }
      case Term::Kind::Apply: break;
    }
    if (const auto found = known_.find(term.get()); found != known_.end()) return found->second;
    std::vector<Number> operands;
    for (const TermRef& operand : term->operands) operands.push_back(compute(operand));
    if (term->is(Primitive::Check) && as_double(operands[1]) == 0) {
      throw Error(program_.faults.at(term->id).kind, program_.faults[term->id].message);
    }
    const DType dtype = term->operands[term->is(Primitive::Select) ? 1 : 0]->dtype;
    return known_[term.get()] = evaluate_elementwise(term->primitive, operands, dtype, term->dtype);
  }

  void keep(const Store& store, Number number) {
    number = convert(number, store.value->dtype);
    if (store.result >= 0) results_[store.result] = number;
    if (store.place) write(*store.place, number);
  }

  void run(const Pass& pass) {
    std::vector<Number> totals;
    for (const Store& store : pass.stores) {
      totals.push_back(store.combiner ? identity_of(*store.combiner, store.value->dtype)
                                      : Number{});
    }
    over(pass.loops, [&] {
      for (std::size_t i = 0; i < totals.size(); ++i) {
        const Store& store = pass.stores[i];
        Number number = compute(store.value);
        if (store.exact && !std::isfinite(as_double(number))) {
          double sum = 0;
          over(store.exact->loops, [&] { sum += as_double(compute(store.exact->term)); });
          number = sum;
        }
        if (store.mode == Store::Mode::Update) totals[i] = read(*store.place);
        totals[i] = store.combiner
                        ? combined(*store.combiner, totals[i], number, store.value->dtype)
                        : number;
        if (store.mode != Store::Mode::Reduce) keep(store, totals[i]);
      }
    });
    for (std::size_t i = 0; i < totals.size(); ++i) {
      if (pass.stores[i].mode == Store::Mode::Reduce) keep(pass.stores[i], totals[i]);
    }
  }

  void run(const Nest& /*nest*/) {}

  void run(const Product& product) {
    const DType dtype = product.left->dtype;
    Number total = identity_of(Primitive::Add, dtype);
    over(product.depth, [&] {
      const Number term =
          combined(Primitive::Multiply, compute(product.left), compute(product.right), dtype);
      total = combined(Primitive::Add, total, term, dtype);
    });
    results_[0] = convert(total, dtype);
  }

  Array matrix(const TermRef& term, const Loops& loops) {
    std::vector<Number> numbers;
    over(loops, [&] { numbers.push_back(compute(term)); });
    const std::int64_t rows = loops.size() == 2 ? value(loops[0].extent) : 1;
    return Array::of(term->dtype, {rows, value(loops.back().extent)}, numbers);
  }

  // One query at a time, through the evaluator.
  void run(const Attention& form) {
    Loop key = form.key;
    if (form.is_causal())
      key.extent = std::min(value(key.extent), value(kernel_->loops.back().counter) + 1);
    std::vector<Array> operands = {matrix(form.queries, {form.depth}),
                                   matrix(form.keys, {key, form.depth}),
                                   matrix(form.values, {key, form.width})};
    if (form.bias) operands.push_back(matrix(form.bias, {key}));
    if (form.mask) operands.push_back(matrix(form.mask, {key}));
    std::vector<const Array*> pointers;
    for (const Array& operand : operands) pointers.push_back(&operand);
    const Type type{form.place->dtype, {1, value(form.width.extent)}};
    AttentionAttributes attributes = form.attributes;
    attributes.causality = Causality::None;
    const Array row = evaluate({Primitive::Attention, {}, type, attributes}, pointers);
    over({&form.width, 1}, [&] { write(*form.place, row.get(value(form.width.counter))); });
  }

  void run(const Sort& sort) {
    Array keys = Array::zeros(sort.keys->dtype, {value(sort.length)});
    for (std::int64_t i = 0; i < keys.count(); ++i) keys.set(i, read(*sort.keys, i));
    const Node node{
        Primitive::ArgSort, {}, {DType::Int64, {keys.count()}}, SortAttributes{0, sort.descending}};
    const Array order = evaluate(node, std::array<const Array*, 1>{&keys});
    for (std::int64_t i = 0; i < keys.count(); ++i) write(*sort.place, order.get(i), i);
  }

  static void run(const Routine& /*routine*/) {
    throw std::logic_error("routines are not interpreted");
  }
  static void run(const Control& /*control*/) {
    throw std::logic_error("control is not interpreted");
  }

  void run(const Kernel& kernel) {
    counters_.assign(kernel.counter_count, std::nullopt);
    kernel_ = &kernel;
    first_iteration_ = iteration_ + 1;
    over(kernel.loops, [&] {
      ++iteration_;
      results_.clear();
      std::visit([&](const auto& form) { run(form); }, kernel.form);
      for (const Pass& pass : kernel.passes) run(pass);
    });
  }

  const Program& program_;
  const Graph& graph_;
  const harness::Call& call_;
  std::vector<Memory> memories_;
  std::vector<std::optional<std::int64_t>> counters_;
  const Kernel* kernel_ = nullptr;
  std::map<int, Number> results_;
  std::unordered_map<const Term*, Number> known_;  // In this iteration of the innermost loop.
  std::int64_t first_iteration_ = 0;               // Of this kernel.
  std::int64_t iteration_ = 0;
};

}  // namespace

Evaluation interpret(const Program& program, const Graph& graph, const harness::Call& call) {
  return Interpreter(program, graph, call).run();
}

}  // namespace firesteel::loop
