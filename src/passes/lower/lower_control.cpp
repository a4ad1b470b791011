// Routines and control steps. A branch or a loop is one kernel until its subgraphs are spliced in.
#include <algorithm>
#include <map>
#include <utility>

#include "passes/lower/lowering.h"

namespace firesteel::loop {
namespace {

Control::Action action_of(Primitive primitive) {
  switch (primitive) {
    case Primitive::FindSizes: return Control::Action::FindSizes;
    case Primitive::Branch: return Control::Action::If;
    case Primitive::Loop: return Control::Action::Start;
    default: return Control::Action::CallOut;
  }
}

}  // namespace

void Lowering::lower_opaque(const Compute& step) {
  const Node& own = node(step.node);
  Control control{action_of(own.primitive), own.attributes};
  const auto first_element = [&](const Placement& placement, const Type& type) {
    control.types.push_back(type);
    control.strides.push_back(placement.strides);
    return load_term(type.dtype, placement.buffer, placement.offset);
  };
  for (std::size_t i = 0; i < own.operands.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): each operand has been placed.
    control.operands.push_back(first_element(*step.operands[i], node(own.operands[i]).type));
  }
  for (std::size_t i = 0; i < own.results.size(); ++i)
    control.results.push_back(first_element(step.results[i], own.results[i]));

  Kernel kernel{.lineage = {own.source}};
  if (own.source != 0) kernel.lineage.operators = {own.source};
  if (const auto* attributes = std::get_if<RoutineAttributes>(&own.attributes)) {
    Routine routine{*attributes, std::move(control.operands), std::move(control.results)};
    for (int i = 0; i < std::ssize(attributes->faults); ++i) {
      routine.first_fault =
          values_.add_fault(own, attributes->faults[i].fault, attributes->faults[i].message) - i;
    }
    kernel.form = std::move(routine);
  } else {
    kernel.form = std::move(control);
  }
  add(std::move(kernel));
}

// Each goes to the step that finds the last of its sizes, or else before all others.
void Lowering::place_conditions() {
  if (graph_.conditions.empty()) return;
  std::vector<Kernel>& kernels = program_.kernels;
  std::map<int, int> finders;  // By parameter.
  for (int position = 0; position < std::ssize(kernels); ++position) {
    const auto* const control = std::get_if<Control>(&kernels[position].form);
    if (control == nullptr || control->action != Control::Action::FindSizes) continue;
    for (const Size& size : std::get<FindSizesAttributes>(control->attributes).sizes)
      finders.try_emplace(size.as_atom()->id, position);
  }
  Control first{Control::Action::Require};
  for (const SizeCondition& condition : graph_.conditions) {
    int last = -1;
    for_each_atom(condition.holds, [&](const Atom& atom) {
      if (atom.is_symbol() && finders.contains(atom.id)) last = std::max(last, finders[atom.id]);
    });
    (last < 0 ? first : std::get<Control>(kernels[last].form)).conditions.push_back(condition);
  }
  if (!first.conditions.empty()) kernels.insert(kernels.begin(), {std::move(first)});
}

}  // namespace firesteel::loop
