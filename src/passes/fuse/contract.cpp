#include "passes/fuse/contract.h"

#include <algorithm>
#include <set>

#include "passes/fuse/merge.h"

namespace firesteel::loop {
namespace {

void shrink_to_row(Kernel& kernel, const Pass& pass, const Store& store, Program& program) {
  const auto length = row_length(pass, store);
  if (!length) return;
  const int id = store.place->id;
  const Size start = row_start(pass, store);
  program.buffers[id].kind = Buffer::Kind::Row;
  program.buffers[id].elements = *length;
  rewrite_terms(kernel, TermRewrite(nullptr, [&](const TermRef& term) {
                  if (term->kind != Term::Kind::Load || term->id != id) return term;
                  return load_term(term->dtype, id, term->offset() - start);
                }));
}

// `needed` says which buffers are read after the kernel. Returns whether anything is left of it.
bool contract_kernel(Kernel& kernel, const std::vector<bool>& needed, Program& program) {
  if (kernel.passes.empty()) {
    bool writes_needed = std::holds_alternative<Control>(kernel.form) ||
                         std::holds_alternative<Routine>(kernel.form);
    for_each_root(kernel, [&](const TermRef& root, bool is_place) {
      writes_needed = writes_needed || (is_place && needed[root->id]);
    });
    return writes_needed;
  }
  std::set<int> buffers_read;
  std::set<int> results_read;
  const auto note_read = [&](const TermRef& term) {
    if (term->kind == Term::Kind::Load) buffers_read.insert(term->id);
    if (term->kind == Term::Kind::Result) results_read.insert(term->id);
  };
  for (std::size_t p = kernel.passes.size(); p-- > 0;) {
    Pass& pass = kernel.passes[p];
    for (std::size_t s = pass.stores.size(); s-- > 0;) {
      Store& store = pass.stores[s];
      if (store.place && !needed[store.place->id]) {
        if (buffers_read.contains(store.place->id)) {
          shrink_to_row(kernel, pass, store, program);
        } else {
          store.place = nullptr;
          if (!results_read.contains(store.result)) store.value = nullptr;
        }
      }
      TermWalk{note_read}(store.value);
    }
    std::erase_if(pass.stores, [](const Store& store) { return !store.value; });
  }
  if (auto* nest = std::get_if<Nest>(&kernel.form);
      nest != nullptr && kernel.passes[0].stores.empty()) {
    nest->is_depthwise = false;
  }
  std::erase_if(kernel.passes, [](const Pass& pass) { return pass.stores.empty(); });
  return !kernel.passes.empty();
}

}  // namespace

Program contract_buffers(Program program) {
  std::vector<bool> needed;
  for (const Buffer& buffer : program.buffers)
    needed.push_back(buffer.kind != Buffer::Kind::Temporary);
  std::vector<Kernel> kept;
  for (std::size_t k = program.kernels.size(); k-- > 0;) {
    Kernel& kernel = program.kernels[k];
    if (!contract_kernel(kernel, needed, program)) continue;
    for (const TermRef& load : loads_in(kernel)) needed[load->id] = true;
    kept.push_back(std::move(kernel));
  }
  std::ranges::reverse(kept);
  program.kernels = std::move(kept);
  return program;
}

}  // namespace firesteel::loop
