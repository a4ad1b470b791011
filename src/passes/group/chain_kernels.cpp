#include "passes/group/chain_kernels.h"

#include <algorithm>
#include <utility>

#include "backends/chain_facts.h"
#include "passes/group/bands.h"
#include "passes/memory/arena.h"

namespace firesteel::loop {
namespace {

// These bound the search, and with it the compile time.
constexpr int kLongestChain = 24;
constexpr std::int64_t kMostBands = 512;
// Of every vector and cache line.
constexpr std::int64_t kAlignment = 128;

struct Chain {
  int last = 0;
  Size bands;
  std::vector<Window> windows;  // From the last kernel's to the first one's.

  int first() const { return last + 1 - static_cast<int>(windows.size()); }
};

// The numbers of equal bands that so many rows can be cut into.
std::vector<Size> ways_to_cut(const Size& rows) {
  const std::int64_t unit = rows.known_divisor();
  std::vector<Size> counts;
  for (std::int64_t parts = 1; parts <= std::min(unit, kMostBands); ++parts) {
    if (unit % parts != 0) continue;
    const Size bands = rows / (unit / parts);
    if (bands.hint() > 1) counts.push_back(bands);
  }
  return counts;
}

// The chains that gain most together. The best way to run the first n kernels ends in a chain, or
// in a kernel on its own.
std::vector<Chain> choose_chains(const RowsOfProgram& all, const CostModel& costs) {
  const int count = static_cast<int>(all.rows.size());
  std::vector<double> gains(count + 1);
  std::vector<Chain> endings(count + 1);
  for (int last = 0; last < count; ++last) {
    gains[last + 1] = gains[last];
    const std::optional<Rows>& rows = all.rows[last];
    for (const Size& bands : rows ? ways_to_cut(rows->count()) : std::vector<Size>{}) {
      BandPlanner planner(all, last, bands);
      for (int length = 1; length <= kLongestChain && planner.take_in_another(); ++length) {
        if (length == 1) continue;
        const double gain = gains[last + 1 - length] + costs.gain_of_chain(planner.facts());
        if (gain <= gains[last + 1]) continue;
        gains[last + 1] = gain;
        endings[last + 1] = {last, bands, planner.windows()};
      }
    }
  }
  std::vector<Chain> chains;
  for (int end = count; end > 0;) {
    if (endings[end].windows.empty()) {
      --end;
    } else {
      end = chains.emplace_back(std::move(endings[end])).first();
    }
  }
  return chains;
}

class ChainWriter {
 public:
  ChainWriter(const Chain& chain, const RowsOfProgram& all, Program& program)
      : chain_(chain), all_(all), program_(program) {}

  void write() {
    const Size scratch_bytes = move_buffers_to_scratch();
    for (int position = chain_.first(); position <= chain_.last; ++position) {
      Kernel kernel = cut_to_band(position, scratch_bytes);
      kernel.link = position == chain_.first() ? Link::After : Link::Chained;
      for (Refusal& refusal : kernel.lineage.refusals) {
        if (!slabs_.contains(refusal.buffer)) continue;
        refusal.reason = "the reader follows it band by band, so the result stays in the cache";
      }
      program_.kernels[position] = std::move(kernel);
    }
  }

 private:
  // The part of a buffer that one band holds.
  struct Slab {
    int writer;
    std::int64_t stride;
  };

  const Rows& rows(int position) const { return all_.at(position); }
  const Window& window(int position) const { return chain_.windows[chain_.last - position]; }
  Size first_row(int position, const Size& band) const {
    return window(position).first_row(band, rows(position).count());
  }

  Size move_buffers_to_scratch() {
    std::vector<int> ids;
    std::vector<Lifetime> lifetimes;
    for (int position = chain_.first(); position <= chain_.last; ++position) {
      for (const auto& [id, reach] : rows(position).writes) {
        if (!reach || !all_.stays_within(id, position, chain_.last)) continue;
        slabs_[id] = {position, reach->stride};
        Buffer& buffer = program_.buffers[id];
        buffer.elements = reach->stride * window(position).length;
        ids.push_back(id);
        lifetimes.push_back(
            {buffer.elements * byte_size(buffer.dtype), position, all_.uses[id].last});
      }
    }
    const ArenaPlan arena = plan_arena(lifetimes, kAlignment);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      program_.buffers[ids[i]].kind = Buffer::Kind::Band;
      program_.buffers[ids[i]].start = arena.offsets[i];
    }
    return ceil_divide(arena.bytes, kAlignment) * kAlignment;
  }

  Kernel cut_to_band(int position, const Size& scratch_bytes) const {
    Kernel kernel = rows(position).kernel;
    const Loop band = kernel.new_loop(chain_.bands);
    const Size whole = kernel.loops[0].counter;
    kernel.loops[0] = kernel.new_loop(window(position).length);
    kernel.band = {band, scratch_bytes};
    const auto into_slab = [&](const TermRef& term) {
      const auto slab = slabs_.find(term->id);
      if (term->kind != Term::Kind::Load || slab == slabs_.end()) return term;
      const auto origin = kernel.origins.find(term->id);
      const auto [writer, stride] = slab->second;
      return load_term(term->dtype, term->id,
                       term->offset() + (origin != kernel.origins.end() ? origin->second : 0) -
                           stride * first_row(writer, band.counter));
    };
    const Size row = first_row(position, band.counter) + kernel.loops[0].counter;
    rewrite_terms(kernel, TermRewrite(replacing({{whole, row}}), into_slab));
    std::erase_if(kernel.origins, [&](const auto& entry) { return slabs_.contains(entry.first); });
    if (auto* product = std::get_if<Product>(&kernel.form)) product->convolution.reset();
    if (scales_rows(kernel)) take_loops_from_routine(kernel);
    return kernel;
  }

  const Chain& chain_;
  const RowsOfProgram& all_;
  Program& program_;
  std::map<int, Slab> slabs_;  // By buffer.
};

}  // namespace

Program chain_kernels(Program program, const CostModel& costs) {
  const RowsOfProgram all(program);
  for (const Chain& chain : choose_chains(all, costs)) ChainWriter(chain, all, program).write();
  return program;
}

}  // namespace firesteel::loop
