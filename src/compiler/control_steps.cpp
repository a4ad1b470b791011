#include "compiler/control_steps.h"

#include <utility>

#include "passes/memory/strands.h"

namespace firesteel {
namespace {

using Action = runtime::Control::Action;
using Marker = loop::Control::Action;

runtime::Control::Found describe(const Size& found) {
  const Atom& atom = *found.as_atom();
  return {atom.id, atom.range.low, atom.range.high};
}

std::vector<int> add_all(const Shape& sizes, FormulaWriter& formulas) {
  std::vector<int> positions;
  for (const Size& size : sizes) positions.push_back(formulas.add(size));
  return positions;
}

runtime::Control::Callee callee_of(const loop::Control& form, FormulaWriter& formulas) {
  const auto& own = std::get<CallOutAttributes>(form.attributes);
  runtime::Control::Callee callee{own.name,
                                  own.settings,
                                  add_all(own.arguments, formulas),
                                  {},
                                  static_cast<int>(form.operands.size())};
  for (const Type& type : form.types)
    callee.tensors.push_back({type.dtype, add_all(type.shape, formulas)});
  return callee;
}

// The buffers that the step itself touches.
std::vector<loop::TermRef> tensors_of(const loop::Control& form) {
  std::vector<loop::TermRef> tensors = form.operands;
  if (form.action == Marker::CallOut) {
    tensors.insert(tensors.end(), form.results.begin(), form.results.end());
    return tensors;
  }
  const bool reads_first =
      form.action == Marker::FindSizes || form.action == Marker::If ||
      (form.action == Marker::Next && std::get<LoopAttributes>(form.attributes).is_conditional);
  tensors.resize(reads_first ? 1 : 0);
  return tensors;
}

}  // namespace

void add_control_steps(const loop::Program& program, BufferPlaces& places, FormulaWriter& formulas,
                       runtime::Plan& plan) {
  std::vector<int> open;  // The steps whose targets are still to come.
  const auto close = [&](int target) {
    const int start = open.back();
    open.pop_back();
    plan.controls[plan.steps[start].control].target = target;
    return start;
  };
  for (int position = 0; position < std::ssize(program.kernels); ++position) {
    const loop::Kernel& kernel = program.kernels[position];
    const auto* const form = std::get_if<loop::Control>(&kernel.form);
    if (form == nullptr) continue;
    runtime::Control control{.source = program.sources[kernel.lineage.source]};
    if (const auto* loop = std::get_if<LoopAttributes>(&form->attributes)) {
      control.found = {describe(loop->round)};
      control.count = formulas.add(loop->count);
    }
    switch (form->action) {
      case Marker::Require: break;
      case Marker::FindSizes:
        control.action = Action::FindSizes;
        for (const Size& size : std::get<FindSizesAttributes>(form->attributes).sizes)
          control.found.push_back(describe(size));
        break;
      case Marker::CallOut:
        control.action = Action::CallOut;
        control.callee = callee_of(*form, formulas);
        break;
      case Marker::If:
      case Marker::Start:
        control.action = form->action == Marker::If ? Action::SkipUnless : Action::StartLoop;
        open.push_back(position);
        break;
      case Marker::Else:
        control.action = Action::Skip;
        close(position + 1);
        open.push_back(position);
        break;
      case Marker::End: close(position); break;
      case Marker::Next: control.action = Action::Repeat; control.target = close(position) + 1;
    }
    for (const auto& [holds, text] : form->conditions)
      control.requirements.push_back({formulas.add(holds), text});

    runtime::Step& step = plan.steps[position];
    for (const loop::TermRef& first : tensors_of(*form))
      step.buffers.push_back(places.at(first->id, first->offset()));
    step.control = static_cast<int>(plan.controls.size());
    plan.controls.push_back(std::move(control));
  }
  for (const auto& [first, of_kernel] : find_strands(program)) {
    for (std::size_t i = 0; i < of_kernel.size(); ++i) plan.steps[first + i].strand = of_kernel[i];
  }
}

}  // namespace firesteel
