#include "tools/report/cost.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace firesteel::report {
namespace {

using loop::Buffer;
using loop::Loops;
using loop::Store;
using loop::Term;
using loop::TermRef;

Loops joined(Loops outer, const Loops& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

double flops_of(const Term& term) {
  if (term.kind != Term::Kind::Apply || !is_float(term.dtype)) return 0;
  switch (term.primitive) {
    case Primitive::Cast:
    case Primitive::Select:
    case Primitive::Check: return 0;
    case Primitive::MultiplyAdd: return 2;
    default: return facts(term.primitive).cost;
  }
}

class CostCounter {
 public:
  CostCounter(const loop::Kernel& kernel, const loop::Program& program,
              std::span<const std::int64_t> parameters)
      : kernel_(kernel), program_(program), parameters_(parameters) {}

  Cost count() && {
    std::visit([&](const auto& form) { add_form(form); }, kernel_.form);
    for (const loop::Pass& pass : kernel_.passes) {
      loops_ = joined(kernel_.loops, pass.loops);
      for (const Store& store : pass.stores) add_store(store);
    }
    for (const auto& [id, elements] : read_) {
      // What the kernel reads of its own results is still in the cache.
      if (!made_.contains(id)) add_bytes(id, elements);
    }
    for (const auto& [id, elements] : written_) add_bytes(id, elements);
    return cost_;
  }

 private:
  double value(const Size& size) const { return static_cast<double>(evaluate(size, parameters_)); }

  // Of the loops in hand, but only those with one of these counters. Bands always count.
  double iterations(std::uint64_t counters = ~std::uint64_t{0}) const {
    double count = kernel_.band ? value(kernel_.band->loop.extent) : 1;
    for (const loop::Loop& loop : loops_) {
      const double extent = value(loop::iterations({loop}));
      if ((loop::counters_of(loop.counter) & counters) != 0 || extent == 0) count *= extent;
    }
    return count;
  }

  void add_term(const Term& term) {
    cost_.flops += flops_of(term) * iterations(term.counters);
    if (term.dtype == DType::Float64 && flops_of(term) > 0) cost_.dtype = term.dtype;
    if (term.kind == Term::Kind::Load) read_[term.id] += iterations(term.counters);
  }

  void add_place(const TermRef& place) {
    written_[place->id] += iterations(place->counters);
    for (const TermRef& operand : place->operands) walk_(operand);
  }

  void add_store(const Store& store) {
    walk_(store.value);
    if (store.combiner && is_float(store.value->dtype)) cost_.flops += iterations();
    if (!store.place) return;
    add_place(store.place);
    const int id = store.place->id;
    if (store.mode == Store::Mode::Update && store.combiner) {
      read_[id] += iterations(store.place->counters);
    } else if (!read_.contains(id)) {
      made_.insert(id);
    }
  }

  void add_form(const loop::Nest& /*nest*/) {}

  void add_form(const loop::Product& product) {
    loops_ = joined(kernel_.loops, product.depth);
    if (product.dot) loops_.push_back(*product.dot);
    cost_.dtype = product.right->dtype;
    cost_.flops += 2 * iterations() * product.format.right_numbers_in_an_element();
    for (const TermRef& term : {product.left_scale, product.right_scale, product.group_sum}) {
      walk_(term);
    }
    walk_(product.left);
    walk_(product.right);
  }

  void add_form(const loop::Attention& form) {
    loops_ = joined(kernel_.loops, {form.key});
    // Only the tables of a run say how many blocks it computes.
    double scores = form.blocks ? 0 : iterations();
    if (form.is_causal() && scores > 0) {
      // Query i sees the keys up to i.
      const double queries = value(kernel_.loops.back().extent);
      const double keys = value(form.key.extent);
      const double side = std::min(queries, keys);
      scores *= ((side * (side + 1) / 2) + ((queries - side) * keys)) / (queries * keys);
    }
    // The gradient computes the scores again, and has two products for each of the forward ones.
    const double depth = value(form.depth.extent) * (form.gradient ? 3 : 1);
    const double width = value(form.width.extent) * (form.gradient ? 2 : 1);
    constexpr double kAroundExp = 3;  // The maximum, the subtraction and the sum.
    cost_.flops += scores * ((2 * (depth + width)) + facts(Primitive::Exp).cost + kAroundExp);
    cost_.dtype = form.queries->dtype;

    loops_ = joined(loops_, {form.depth, form.width});
    for_each_root(kernel_, [&](const TermRef& root, bool is_place) {
      is_place ? add_place(root) : walk_(root);
    });
  }

  void add_form(const loop::Sort& sort) {
    loops_ = kernel_.loops;
    const double length = value(sort.length);
    cost_.flops += iterations() * length * std::log2(std::max(value(sort.count), 2.0));
    read_[sort.keys->id] += iterations() * length;
    written_[sort.place->id] += iterations() * length;
  }

  void add_form(const loop::Routine& routine) {
    cost_.flops += value(routine.attributes.work);
    for_each_root(kernel_, [&](const TermRef& root, bool is_place) {
      (is_place ? written_ : read_)[root->id] += value(program_.buffers[root->id].elements);
    });
  }

  void add_form(const loop::Control& /*control*/) {}

  // Windows and several loads of one buffer meet the same elements again.
  void add_bytes(int id, double elements) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.is_in_scratch()) return;
    if (buffer.elements != 0) elements = std::min(elements, value(buffer.elements));
    const double bytes = elements * byte_size(buffer.dtype);
    cost_.bytes += bytes;
    while (program_.buffers[id].kind == Buffer::Kind::Part) id = program_.buffers[id].index;
    if (program_.buffers[id].kind != Buffer::Kind::Temporary) cost_.outer_buffers[id] += bytes;
  }

  const loop::Kernel& kernel_;
  const loop::Program& program_;
  std::span<const std::int64_t> parameters_;
  Loops loops_;  // Around the terms that are being counted.
  loop::TermWalk walk_{[this](const TermRef& term) { add_term(*term); }};
  std::map<int, double> read_;  // Elements, by buffer.
  std::map<int, double> written_;
  std::set<int> made_;
  Cost cost_;
};

}  // namespace

Cost count_cost(const loop::Kernel& kernel, const loop::Program& program,
                std::span<const std::int64_t> parameters) {
  return CostCounter(kernel, program, parameters).count();
}

}  // namespace firesteel::report
