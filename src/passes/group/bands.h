// Which rows each kernel of a chain must compute for one band of the last.
#pragma once

#include <set>
#include <vector>

#include "backends/chain_facts.h"
#include "passes/group/rows.h"

namespace firesteel::loop {

struct RowsOfProgram {
  struct Uses {
    int first = -1;  // Positions of kernels.
    int last = -1;
    int writers = 0;  // Counting each store.
    Buffer buffer;
  };
  std::vector<std::optional<Rows>> rows;  // None within a branch or a loop.
  std::vector<Uses> uses;                 // By buffer.

  explicit RowsOfProgram(const Program& program);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  const Rows& at(int position) const { return rows[position].value(); }
  // Whether each row of that kernel fills a slab of the buffer, which nothing else writes.
  bool is_filled_by_rows(int buffer, int writer) const;
  // Whether it is also a temporary that no kernel after `last` reads.
  bool stays_within(int buffer, int writer, int last) const;
};

// Band b takes `length` rows from b * step + first on, moved inwards where they pass an end.
struct Window {
  std::int64_t step;
  std::int64_t first;
  std::int64_t length;

  bool operator==(const Window&) const = default;
  bool is_plain() const { return first == 0 && length == step; }
  Size first_row(const Size& band, const Size& rows) const {
    return max(min(band * step + first, rows - length), 0);
  }
};

// Grows a chain backwards.
class BandPlanner {
 public:
  BandPlanner(const RowsOfProgram& all, int last, Size bands)
      : all_(all),
        last_(last),
        bands_(std::move(bands)),
        facts_{bands_.hint(), bands_.range().low} {}

  // Puts the kernel before the chain's first at its head. False if that cannot be.
  bool take_in_another();

  const std::vector<Window>& windows() const { return windows_; }  // The last kernel's first.
  const ChainFacts& facts() const { return facts_; }

 private:
  // What `reader` needs of a buffer's rows, each of which has `stride` elements.
  std::optional<Window> need_of(int reader, int buffer, std::int64_t stride) const;
  std::optional<Window> window_for(int position) const;
  ChainFacts::Stage describe(int position, const Window& window) const;

  const RowsOfProgram& all_;
  int last_;
  Size bands_;
  std::vector<Window> windows_;
  ChainFacts facts_;
  std::set<int> written_;
};

}  // namespace firesteel::loop
