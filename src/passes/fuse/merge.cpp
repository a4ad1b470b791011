#include "passes/fuse/merge.h"

#include <algorithm>
#include <utility>

#include "ir/loop/layout.h"

namespace firesteel::loop {
namespace {

constexpr std::string_view kOtherIterations =
    "the reader's iterations do not each match one of this kernel's, as with a reduction, a "
    "window, a slice or a broadcast";

bool lies_within(const Size& offset, const Size& length) {
  return offset == 0 || (provably_nonnegative(offset) && provably_less(offset, length));
}

// One attempt to merge `guest` into `host`. The host changes only if it succeeds.
class Merge {
 public:
  Merge(Kernel& host, const Kernel& guest, const Program& program, const CostModel& costs)
      : host_(host),
        guest_(guest),
        program_(program),
        costs_(costs),
        counter_count_(host.counter_count) {
    for (Pass& pass : host.passes) {
      for (Store& store : pass.stores) {
        if (store.place) writes_.push_back({&pass, &store});
      }
    }
  }

  Objection run() {
    const Store& original = guest_.passes[0].stores[0];
    if (!map_counters()) return kOtherIterations;
    if (const Objection objection = object_to_loops()) return objection;
    TermRewrite rename(replacing(counters_));
    Store store = original;
    store.value = rename(original.value);
    store.place = rename(original.place);
    if (!reads_own_rows(store)) return kOtherIterations;
    if (guest_.coverage == Coverage::Overwrite && !is_done_with(*store.place)) {
      return "the reader overwrites memory that other iterations of this kernel read";
    }
    if (const Objection objection = costs_.object_to_merge(host_, inner_, store)) return objection;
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
    if (inner_.empty() || along_rows()) return {};
    return "the reader has inner loops, but this kernel does not work in rows";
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

  // Whether each iteration of the host reads no element of that buffer but the one that it then
  // replaces, as an optimiser does with its averages.
  bool is_done_with(const Term& place) const {
    return std::ranges::all_of(loads_in(host_), [&](const TermRef& load) {
      return load->id != place.id || (inner_.empty() && place.is_direct_load() &&
                                      load->is_direct_load() && load->offset() == place.offset());
    });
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
  const CostModel& costs_;
  std::vector<Write> writes_;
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
      !std::get<Nest>(guest.form).along_rows || reduced.empty()) {
    return std::nullopt;
  }
  Kernel rows = host;
  rows.form = Nest{.along_rows = true};
  Loops& inner = rows.passes[0].loops;
  while (inner.empty() || iterations(inner) != iterations(reduced)) {
    if (rows.loops.empty()) return std::nullopt;
    inner.insert(inner.begin(), rows.loops.back());
    rows.loops.pop_back();
  }
  return rows;
}

}  // namespace

Objection merge(Kernel& host, const Kernel& guest, const Program& program, const CostModel& costs) {
  const Objection objection = Merge(host, guest, program, costs).run();
  if (!objection) return {};
  std::optional<Kernel> rows = cut_into_rows(host, guest);
  if (!rows || !costs.is_worth_cutting_into_rows(*rows) ||
      Merge(*rows, guest, program, costs).run())
    return objection;
  host = std::move(*rows);
  return {};
}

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

}  // namespace firesteel::loop
