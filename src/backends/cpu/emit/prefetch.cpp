#include "backends/cpu/emit/prefetch.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace firesteel::cpu {

void prefetch_ahead(Emitter& emitter, std::span<const loop::Pass> passes, const Size& column,
                    const Size& row, vector_ir::Register distance) {
  const auto ahead = emitter.bind(row, emitter.index(row) + distance);
  std::vector<std::pair<int, Size>> fetched;
  const auto fetch = [&](const loop::Term& term, bool is_written) {
    if (!term.is_direct_load() || !depends_on(term.offset(), row) ||
        stride_along(term.offset(), column) != Size(1) ||
        std::ranges::count(fetched, std::pair(term.id, term.offset())) != 0) {
      return;
    }
    fetched.emplace_back(term.id, term.offset());
    const std::int64_t line = emitter.target().cache_line_bytes / byte_size(term.dtype);
    // A line that is shared with the strip before has come with that.
    for (std::int64_t last = emitter.strip().lanes - 1; last >= 0; last -= line) {
      const vector_ir::Register address = offset(emitter.address(term), last);
      if (is_written) {
        prefetch_to_write(address);
      } else {
        prefetch(address, 1);
      }
    }
  };
  for (const loop::Pass& pass : passes) {
    for (const loop::Store& store : pass.stores) {
      const bool is_once = pass.loops.empty();
      if (store.place && (is_once || store.mode == loop::Store::Mode::Reduce)) {
        fetch(*store.place, true);
      }
      if (!is_once) continue;
      for (const loop::TermRef& load : loads_in(store.value)) fetch(*load, false);
    }
  }
}

}  // namespace firesteel::cpu
