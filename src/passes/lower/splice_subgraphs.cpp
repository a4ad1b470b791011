#include "passes/lower/splice_subgraphs.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace firesteel::loop {
namespace {

// Where the buffers, faults and sources of an inner program go in the outer one.
struct Shifts {
  int buffers;
  int faults;
  int sources;
};

void renumber(Kernel& kernel, const Shifts& shifts) {
  rewrite_terms(kernel, TermRewrite(nullptr, [&](const TermRef& term) -> TermRef {
                  if (term->kind != Term::Kind::Load && !term->is(Primitive::Check)) return term;
                  Term moved = *term;
                  moved.id += term->kind == Term::Kind::Load ? shifts.buffers : shifts.faults;
                  return std::make_shared<const Term>(std::move(moved));
                }));
  for (auto& [id, origin] : std::exchange(kernel.origins, {}))
    kernel.origins[id + shifts.buffers] = origin;
  if (auto* routine = std::get_if<Routine>(&kernel.form)) routine->first_fault += shifts.faults;
  Lineage& lineage = kernel.lineage;
  lineage.source += shifts.sources;
  for (int& source : lineage.operators) source += shifts.sources;
  for (int& source : lineage.views) source += shifts.sources;
  for (Refusal& refusal : lineage.refusals) refusal.buffer += shifts.buffers;
}

// `inputs` and `outputs` are the first elements of the inner program's.
void append(Program& program, Program inner, std::span<const TermRef> inputs,
            std::span<const TermRef> outputs) {
  const Shifts shifts{static_cast<int>(program.buffers.size()),
                      static_cast<int>(program.faults.size()),
                      static_cast<int>(program.sources.size())};
  for (Buffer& buffer : inner.buffers) {
    if (buffer.kind == Buffer::Kind::Part) {
      buffer.index += shifts.buffers;
    } else if (buffer.kind == Buffer::Kind::Input || buffer.kind == Buffer::Kind::Output) {
      const Term& first = *(buffer.kind == Buffer::Kind::Input ? inputs : outputs)[buffer.index];
      buffer.kind = Buffer::Kind::Part;
      buffer.index = first.id;
      buffer.start = first.offset();
    }
  }
  for (Kernel& kernel : inner.kernels) renumber(kernel, shifts);
  std::ranges::move(inner.buffers, std::back_inserter(program.buffers));
  std::ranges::move(inner.faults, std::back_inserter(program.faults));
  std::ranges::move(inner.sources, std::back_inserter(program.sources));
  std::ranges::move(inner.kernels, std::back_inserter(program.kernels));
}

}  // namespace

Program splice_subgraphs(Program program,
                         const std::function<Program(const Graph&)>& make_kernels) {
  for (Kernel& kernel : std::exchange(program.kernels, {})) {
    const auto* const control = std::get_if<Control>(&kernel.form);
    if (control == nullptr || subgraphs_in(control->attributes).empty()) {
      program.kernels.push_back(std::move(kernel));
      continue;
    }
    // Each step names all operands and results, which keeps them alive in between.
    const auto add_step = [&](Control::Action action) {
      std::get<Control>(program.kernels.emplace_back(kernel).form).action = action;
    };
    std::size_t next = 0;
    const auto add_subgraph = [&](Graph inner, std::span<const TermRef> outputs) {
      const std::span<const TermRef> inputs = std::span(control->operands).subspan(next);
      inner.parameter_count = program.parameter_count;
      for (Input& input : inner.inputs) input.strides = control->strides[next++];
      append(program, make_kernels(inner), inputs, outputs);
    };

    add_step(control->action);
    if (const auto* loop = std::get_if<LoopAttributes>(&control->attributes)) {
      std::vector<TermRef> rows;
      for (std::size_t i = 0; i < loop->body->outputs.size(); ++i) {
        const std::size_t result = loop->body->updates.size() + i;
        const Term& stack = *control->results[result];
        const Size& stride = control->strides[control->operands.size() + result][0];
        rows.push_back(load_term(stack.dtype, stack.id, stack.offset() + loop->round * stride));
      }
      add_subgraph(*loop->body, rows);
      add_step(Control::Action::Next);
    } else {
      const auto& [if_true, if_false] = std::get<BranchAttributes>(control->attributes);
      next = 1;
      add_subgraph(*if_true, control->results);
      add_step(Control::Action::Else);
      add_subgraph(*if_false, control->results);
      add_step(Control::Action::End);
    }
  }
  return program;
}

}  // namespace firesteel::loop
