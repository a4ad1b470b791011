#include "passes/fuse/fuse.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/loop/lineage.h"
#include "passes/fuse/merge.h"

namespace firesteel::loop {
namespace {

// Scans and updates order their iterations, and attention and sorts have no passes.
bool takes_part_in_fusion(const Kernel& kernel) {
  return !kernel.passes.empty() && kernel.passes[0].stores[0].mode <= Store::Mode::Reduce;
}

Objection object_to_guest(const Kernel& kernel) {
  if (std::holds_alternative<Product>(kernel.form)) {
    return "the reader is a product, which needs its operands whole";
  }
  if (std::holds_alternative<Attention>(kernel.form)) {
    return "the reader is attention, which needs its operands whole";
  }
  if (std::holds_alternative<Routine>(kernel.form) ||
      std::holds_alternative<Control>(kernel.form)) {
    return "the reader is not generated code, and takes whole tensors";
  }
  if (!kernel.passes.empty() && kernel.passes[0].stores[0].exact) {
    return "the reader may have to sum over its operands, which it then needs whole";
  }
  if (takes_part_in_fusion(kernel)) return {};
  return "the reader is a scan, a scatter or a sort, whose steps have an order";
}

// Collects kernels in `program`, whose buffers are all there.
class Fuser {
 public:
  Fuser(Program& program, const CostModel& costs)
      : program_(program), costs_(costs), histories_(program.buffers.size()) {}

  void add(Kernel kernel);

 private:
  struct History {
    int last_writer = -1;
    int last_reader = -1;
    bool written_whole = false;
  };

  Objection object_to_host(const Kernel& kernel, int host) const;
  bool may_run_last(int position) const;
  // The position of the kernel that `kernel` was merged into, if any. Notes each refusal.
  std::optional<int> join_a_host(Kernel& kernel);
  void note_accesses(const Kernel& kernel, int position);

  Program& program_;
  const CostModel& costs_;
  std::vector<History> histories_;  // For each buffer.
  int last_control_ = -1;
};

// Why `kernel` may not run along with `host`, given that all else that it reads is there by then.
Objection Fuser::object_to_host(const Kernel& kernel, int host) const {
  if (host <= last_control_)
    return "a size from data, a branch, a loop or a call out comes between them";
  if (!takes_part_in_fusion(program_.kernels[host])) {
    return "attention, routines, scans, scatters and sorts take no further work";
  }
  for (const TermRef& load : loads_in(kernel)) {
    const History& history = histories_[load->id];
    if (history.last_writer == host && !history.written_whole) {
      return "this kernel writes only a part of what the reader needs";
    }
  }
  if (kernel.coverage != Coverage::Overwrite) return {};
  const History& history = histories_[kernel.passes[0].stores[0].place->id];
  // The merge itself sees to the host's own reads.
  if (history.last_writer < host && history.last_reader <= host) return {};
  return "the reader overwrites memory that is still in use here";
}

// Whether no later kernel touches what this one writes, or changes what it reads.
bool Fuser::may_run_last(int position) const {
  const Kernel& kernel = program_.kernels[position];
  bool is_free = std::ranges::all_of(loads_in(kernel), [&](const TermRef& load) {
    return histories_[load->id].last_writer <= position;
  });
  for_each_root(kernel, [&](const TermRef& root, bool is_place) {
    if (!is_place) return;
    const History& history = histories_[root->id];
    is_free = is_free && std::max(history.last_writer, history.last_reader) <= position;
  });
  return is_free;
}

std::optional<int> Fuser::join_a_host(Kernel& kernel) {
  std::map<int, std::set<int>, std::greater<>> buffers_by_writer;
  for (const TermRef& load : loads_in(kernel)) {
    const int writer = histories_[load->id].last_writer;
    if (writer >= 0) buffers_by_writer[writer].insert(load->id);
  }
  std::vector<Kernel>& kernels = program_.kernels;
  for (const auto& [host, buffers] : buffers_by_writer) {
    const bool must_wait = host != buffers_by_writer.begin()->first;
    Objection objection = object_to_guest(kernel);
    if (!objection) objection = object_to_host(kernel, host);
    if (!objection && must_wait && !may_run_last(host)) {
      objection = "the reader also needs a later result, for which this kernel cannot wait";
    }
    if (!objection) objection = merge(kernels[host], kernel, program_, costs_);
    if (objection) {
      for (const int buffer : buffers) kernel.lineage.refusals.push_back({buffer, *objection});
      continue;
    }
    add_lineage(kernels[host].lineage, kernel.lineage);
    if (!must_wait) return host;
    // An empty kernel keeps the positions as they are, and goes with the dead ones.
    kernels.push_back(std::exchange(kernels[host], {}));
    const int position = static_cast<int>(kernels.size()) - 1;
    note_accesses(kernels.back(), position);
    return position;
  }
  return std::nullopt;
}

void Fuser::note_accesses(const Kernel& kernel, int position) {
  const auto note = [&](int& last) { last = std::max(last, position); };
  for (const TermRef& load : loads_in(kernel)) note(histories_[load->id].last_reader);
  for_each_root(kernel, [&](const TermRef& root, bool is_place) {
    if (is_place) note(histories_[root->id].last_writer);
  });
}

void Fuser::add(Kernel kernel) {
  const std::optional<int> host = join_a_host(kernel);
  note_accesses(kernel, host.value_or(static_cast<int>(program_.kernels.size())));
  for_each_root(kernel, [&](const TermRef& root, bool is_place) {
    if (is_place) histories_[root->id].written_whole = kernel.coverage == Coverage::Whole;
  });
  if (std::holds_alternative<Control>(kernel.form))
    last_control_ = static_cast<int>(program_.kernels.size());
  if (!host) program_.kernels.push_back(std::move(kernel));
}

}  // namespace

Program fuse(Program program, const CostModel& costs) {
  Fuser fuser(program, costs);
  for (Kernel& kernel : std::exchange(program.kernels, {})) fuser.add(std::move(kernel));
  return program;
}

}  // namespace firesteel::loop
