#include "passes/fuse/fuse.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "ir/loop/layout.h"
#include "ir/loop/lineage.h"

namespace firesteel::loop {
namespace {

// More stores than this in one kernel outnumber the registers and the prefetcher's streams.
constexpr int kMostStores = 16;
// A long pass is not put under fewer rows than this, as only rows are shared among threads.
constexpr double kFewestRows = 8;
constexpr double kLongPass = 16384;
// Beside sums this long, storing each result on its own costs less than a second trip to memory.
constexpr double kDeepProduct = 96;
// Unless they lie a multiple of this apart, and so push each other out of the cache.
constexpr double kClashingStep = 256;
// A flat loop is not cut into rows shorter than this, which would be mostly tails.
constexpr double kShortestRow = 32;

constexpr std::string_view kOtherIterations =
    "the reader's iterations do not each match one of this kernel's, as with a reduction, a "
    "window, a slice or a broadcast";

bool lies_within(const Size& offset, const Size& length) {
  return offset == 0 || (provably_nonnegative(offset) && provably_less(offset, length));
}

// One attempt to merge `guest` into `host`. The host changes only if it succeeds.
class Merge {
 public:
  Merge(Kernel& host, const Kernel& guest, const Program& program)
      : host_(host), guest_(guest), program_(program), counter_count_(host.counter_count) {
    for (Pass& pass : host.passes) {
      for (Store& store : pass.stores) {
        ++store_count_;
        if (store.place) writes_.push_back({&pass, &store});
      }
    }
  }

  Objection run() {
    const Store& original = guest_.passes[0].stores[0];
    if (store_count_ >= kMostStores) return "this kernel has as many results as registers allow";
    if (!map_counters()) return kOtherIterations;
    if (const Objection objection = object_to_loops()) return objection;
    TermRewrite rename(replacing(counters_));
    Store store = original;
    store.value = rename(original.value);
    store.place = rename(original.place);
    if (!reads_own_rows(store)) return kOtherIterations;
    if (!walks_in_step(store)) return "the reader would jump through memory in this kernel's order";
    commit(std::move(store));
    return {};
  }

 private:
  struct Write {
    Pass* pass;
    Store* store;
  };

  const Write* write_of(const Term& load) const {
    const auto found = std::ranges::find_if(
        writes_, [&](const Write& write) { return write.store->place->id == load.id; });
    return found == writes_.end() ? nullptr : &*found;
  }

  bool along_rows() const {
    const auto* nest = std::get_if<Nest>(&host_.form);
    return nest != nullptr && nest->along_rows;
  }

  // Expresses some of the guest's counters in the host's. The others become the loops of a pass.
  bool map_counters() {
    for (const TermRef& load : loads_in(guest_)) {
      const Write* write = write_of(*load);
      if (write != nullptr && load->is_direct_load() && map_counters_by(*load, *write)) return true;
    }
    return false;
  }

  bool map_counters_by(const Term& load, const Write& write) {
    const auto length = row_length(*write.pass, *write.store);
    if (!length) return false;
    const Size start = row_start(*write.pass, *write.store);
    Loops all = guest_.loops;
    all.insert(all.end(), guest_.passes[0].loops.begin(), guest_.passes[0].loops.end());
    Loops mapped;
    counters_.clear();
    inner_.clear();
    mapped_prefix_ = 0;
    for (const Loop& loop : all) {
      const auto stride = stride_along(load.offset(), loop.counter);
      if (!stride || has_counters(*stride) || has_counters(loop.extent)) return false;
      if (*stride == 0 || stride->hint() < length->hint()) {
        inner_.push_back(loop);
        continue;
      }
      mapped.push_back(loop);
      if (inner_.empty()) ++mapped_prefix_;
      counters_.emplace_back(loop.counter, coordinate(start, *stride, loop.extent,
                                                      program_.buffers[load.id].elements));
    }
    // With as many points on both sides, the check that each reads its own row shows a bijection.
    if (iterations(mapped) != iterations(host_.loops) || mapped_prefix_ != mapped.size())
      return false;
    name_inner_loops();
    return true;
  }

  // The last pass's counters are reused if they fit, so that the two passes may become one.
  void name_inner_loops() {
    const Loops& last = host_.passes.back().loops;
    same_loops_ = std::ranges::equal(inner_, last, {}, &Loop::extent, &Loop::extent);
    for (std::size_t i = 0; i < inner_.size(); ++i) {
      const Size counter =
          same_loops_ ? last[i].counter : Size::counter(counter_count_++, inner_[i].extent);
      counters_.emplace_back(std::exchange(inner_[i].counter, counter), counter);
    }
  }

  Objection object_to_loops() const {
    if (guest_.passes[0].stores[0].mode == Store::Mode::Reduce &&
        (mapped_prefix_ != guest_.loops.size() || !std::get<Nest>(guest_.form).along_rows)) {
      return "the reader reduces over what several iterations of this kernel compute";
    }
    if (inner_.empty()) return {};
    if (!along_rows()) return "the reader has inner loops, but this kernel does not work in rows";
    if (typical_iterations(host_.loops) < kFewestRows && typical_iterations(inner_) > kLongPass) {
      return "the reader's long pass would get too few rows to share among threads";
    }
    return {};
  }

  bool reads_own_rows(const Store& store) const {
    return std::ranges::all_of(loads_in(store.value), [&](const TermRef& load) {
      const Write* write = write_of(*load);
      if (write == nullptr) return true;
      const auto length = row_length(*write->pass, *write->store);
      return length && load->is_direct_load() &&
             lies_within(load->offset() - row_start(*write->pass, *write->store), *length);
    });
  }

  // A store that would jump through memory is better off in a kernel that can tile it.
  bool walks_in_step(const Store& store) const {
    if (along_rows() || host_.loops.empty() || host_.loops.back().extent == 1) return true;
    const Size& fastest = host_.loops.back().counter;
    const bool can_split = std::holds_alternative<Nest>(host_.form);
    const auto smooth = [&](const TermRef& load) {
      return !load->is_direct_load() || (typical_step(*load, fastest) <= 1 &&
                                         (can_split || stride_along(load->offset(), fastest)));
    };
    const auto* product = std::get_if<Product>(&host_.form);
    const auto hides_jumps = [&](const Term& place) {
      return product != nullptr && typical_iterations(product->depth) >= kDeepProduct &&
             place.is_direct_load() && std::fmod(typical_step(place, fastest), kClashingStep) != 0;
    };
    return (!store.place || smooth(store.place) || hides_jumps(*store.place)) &&
           std::ranges::all_of(loads_in(store.value), smooth);
  }

  // Whether the value needs of the last pass only what the same iteration has assigned.
  bool joins_last_pass(const Store& store) const {
    return same_loops_ && std::ranges::all_of(loads_in(store.value), [&](const TermRef& load) {
             const Write* write = write_of(*load);
             return write == nullptr || write->pass != &host_.passes.back() ||
                    (write->store->mode == Store::Mode::Assign &&
                     load->offset() == write->store->place->offset());
           });
  }

  void commit(Store store) {
    const bool joins = joins_last_pass(store);
    store.value = TermRewrite(nullptr, [&](const TermRef& term) {
      const Write* write = term->kind == Term::Kind::Load ? write_of(*term) : nullptr;
      if (write == nullptr) return term;
      const bool same_pass = joins && write->pass == &host_.passes.back();
      const bool is_row = write->store->mode == Store::Mode::Assign && !write->pass->loops.empty();
      if (is_row && !same_pass) return term;
      // Result 0 is a product's own.
      if (write->store->result < 0)
        write->store->result = 1 + static_cast<int>(write - writes_.data());
      return result_term(term->dtype, write->store->result, same_pass);
    })(store.value);
    if (!joins) host_.passes.push_back({inner_, {}});
    host_.passes.back().stores.push_back(std::move(store));
    host_.counter_count = counter_count_;
  }

  Kernel& host_;
  const Kernel& guest_;
  const Program& program_;
  std::vector<Write> writes_;
  int store_count_ = 0;
  int counter_count_;

  std::vector<std::pair<Size, Size>> counters_;
  Loops inner_;
  std::size_t mapped_prefix_ = 0;
  bool same_loops_ = false;
};

// The map `host` as a pass over rows of the length that `guest` reduces, if its loops allow that.
std::optional<Kernel> cut_into_rows(const Kernel& host, const Kernel& guest) {
  const auto* nest = std::get_if<Nest>(&host.form);
  const Loops& reduced = guest.passes[0].loops;
  if (nest == nullptr || host.passes.size() != 1 || !host.passes[0].loops.empty() ||
      !std::get<Nest>(guest.form).along_rows || typical_iterations(reduced) < kShortestRow) {
    return std::nullopt;
  }
  Kernel rows = host;
  rows.form = Nest{.along_rows = true};
  Loops& inner = rows.passes[0].loops;
  while (iterations(inner) != iterations(reduced)) {
    if (rows.loops.empty()) return std::nullopt;
    inner.insert(inner.begin(), rows.loops.back());
    rows.loops.pop_back();
  }
  // A map can tile a transposition; a pass cannot.
  const auto jumps = [&](const TermRef& load) {
    return typical_step(*load, inner.back().counter) > 1;
  };
  return std::ranges::any_of(loads_in(host), jumps) ? std::nullopt : std::optional(rows);
}

Objection merge(Kernel& host, const Kernel& guest, const Program& program) {
  const Objection objection = Merge(host, guest, program).run();
  if (!objection) return {};
  std::optional<Kernel> rows = cut_into_rows(host, guest);
  if (!rows || Merge(*rows, guest, program).run()) return objection;
  host = std::move(*rows);
  return {};
}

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
  if (!kernel.passes.empty() && kernel.passes[0].stores[0].exact) {
    return "the reader may have to sum over its operands, which it then needs whole";
  }
  if (takes_part_in_fusion(kernel)) return {};
  return "the reader is a scan, a scatter or a sort, whose steps have an order";
}

}  // namespace

Size row_start(const Pass& pass, const Store& store) {
  std::vector<std::pair<Size, Size>> zeros;
  for (const Loop& loop : pass.loops) zeros.emplace_back(loop.counter, 0);
  return substitute(store.place->offset(), replacing(std::move(zeros)));
}

std::optional<Size> row_length(const Pass& pass, const Store& store) {
  if (store.mode == Store::Mode::Reduce) return 1;
  Size length = iterations(pass.loops);
  if (!lies_within(store.place->offset() - row_start(pass, store), length)) return std::nullopt;
  return length;
}

// Why `kernel` may not run along with `host`, given that all else that it reads is there by then.
Objection Fuser::object_to_host(const Kernel& kernel, Coverage coverage, int host) const {
  if (!takes_part_in_fusion(program_.kernels[host])) {
    return "attention, scans, scatters and sorts take no further work";
  }
  for (const TermRef& load : loads_in(kernel)) {
    const History& history = histories_[load->id];
    if (history.last_writer == host && !history.written_whole) {
      return "this kernel writes only a part of what the reader needs";
    }
  }
  if (coverage != Coverage::Overwrite) return {};
  const History& history = histories_[kernel.passes[0].stores[0].place->id];
  if (std::max(history.last_writer, history.last_reader) < host) return {};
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

std::optional<int> Fuser::join_a_host(Kernel& kernel, Coverage coverage) {
  std::map<int, std::set<int>, std::greater<>> buffers_by_writer;
  for (const TermRef& load : loads_in(kernel)) {
    const int writer = histories_[load->id].last_writer;
    if (writer >= 0) buffers_by_writer[writer].insert(load->id);
  }
  std::vector<Kernel>& kernels = program_.kernels;
  for (const auto& [host, buffers] : buffers_by_writer) {
    const bool must_wait = host != buffers_by_writer.begin()->first;
    Objection objection = object_to_guest(kernel);
    if (!objection) objection = object_to_host(kernel, coverage, host);
    if (!objection && must_wait && !may_run_last(host)) {
      objection = "the reader also needs a later result, for which this kernel cannot wait";
    }
    if (!objection) objection = merge(kernels[host], kernel, program_);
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

void Fuser::add(Kernel kernel, Coverage coverage) {
  if (iterations(kernel.loops) == 0) return;
  histories_.resize(program_.buffers.size());
  const std::optional<int> host = join_a_host(kernel, coverage);
  note_accesses(kernel, host.value_or(static_cast<int>(program_.kernels.size())));
  for_each_root(kernel, [&](const TermRef& root, bool is_place) {
    if (is_place) histories_[root->id].written_whole = coverage == Coverage::Whole;
  });
  if (!host) program_.kernels.push_back(std::move(kernel));
}

}  // namespace firesteel::loop
