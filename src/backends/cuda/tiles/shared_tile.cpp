#include "backends/cuda/tiles/shared_tile.h"

#include <algorithm>

#include "backends/cuda/emit/point.h"
#include "backends/cuda/problem.h"

namespace firesteel::cuda {

int SharedTile::row_bytes() const { return (columns * byte_size(dtype)) | kWidestAccess; }

SharedTile reserve_tile(Emitter& emitter, DType dtype, int rows, int columns, int stages) {
  SharedTile tile{dtype, rows, columns};
  tile.start = emitter.reserve_shared(tile.bytes() * stages);
  return tile;
}

void fill(Emitter& emitter, const SharedTile& tile, const loop::TermRef& term,
          const Coordinates& outer, const Side& rows, const Side& columns) {
  constexpr int kNarrowestCopy = 4;
  // Each pack that is computed takes registers and code, so only so many are unrolled.
  constexpr int kMostUnrolled = 8;
  const int size = byte_size(tile.dtype);
  const int lanes =
      columns.loops.empty()
          ? 1
          : std::min(lanes_along(columns.loops.back(), loads_in(term)), kWidestAccess / size);
  const int in_a_row = columns.length / lanes;
  const int packs = rows.length * in_a_row;
  const auto turns = static_cast<int>(divide_up(packs, emitter.threads()));
  const auto unroll = static_cast<int>(divide_up(turns, divide_up(turns, kMostUnrolled)));
  const auto row_of = [&](const Size& pack) { return pack / in_a_row; };
  const bool is_regular = emitter.threads() % in_a_row == 0;
  const auto column_of = [&](const Size& pack) {
    return emitter.name(emitter.index(pack % in_a_row), in_a_row);
  };
  const Size usual_column = column_of(emitter.thread());
  // Where a thread stays in its column, all its packs share that side's arithmetic.
  const auto along = [&](const Size& column) {
    return emitter.locate(outer, columns.loops, columns.first / lanes + column, lanes);
  };
  const Coordinates usual = along(usual_column);

  emitter.repeat(divide_up(turns, unroll), [&](const Size& round) {
    std::vector<std::function<void()>> stores;
    for (int i = 0; i < unroll; ++i) {
      const Size pack = (round * unroll + i) * emitter.threads() + emitter.thread();
      const Size column = is_regular ? usual_column : column_of(pack);
      const Register is_in_tile = emitter.is_below(pack, packs);
      Coordinates at =
          emitter.locate(is_regular ? usual : along(column), rows.loops, rows.first + row_of(pack));
      at.is_inside = both(at.is_inside, is_in_tile);
      Point point(emitter, at);
      const Address place = emitter.shared(tile.offset(row_of(pack), column * lanes));
      const int bytes = lanes * size;
      if (const auto run = bytes >= kNarrowestCopy ? point.whole_run_of(*term) : std::nullopt;
          run && run->address.alignment >= bytes) {
        emitter.when(is_in_tile, [&] { ptx::start_copy(place, run->address, bytes, run->guard); });
        continue;
      }
      Pack values = point.value(term);
      values.resize(lanes, values[0]);
      for (Register& value : values) {
        if (at.is_inside) value = select(at.is_inside, value, 0);
      }
      stores.emplace_back([=] { ptx::store(place, values, is_in_tile); });
    }
    for (const auto& store : stores) store();
  });
}

// The first turns only fetch. The barrier also tells that all are done with the stage that is
// filled next.
void pipeline(Emitter& emitter, const Size& steps, int stages, const Stage& fetch,
              const Stage& use) {
  vector_ir::Builder& builder = emitter.builder();
  const auto meet = [&](int groups_under_way) {
    ptx::wait_for_copies(builder, groups_under_way);
    ptx::barrier(builder);
  };
  const auto run = [&](const Stage& part, const Size& step) {
    part(emitter.name(emitter.index(step), steps),
         emitter.name(emitter.index(step % stages), stages));
  };
  emitter.repeat(steps + (stages - 1), [&](const Size& turn) {
    meet(stages - 2);
    emitter.when(emitter.is_below(turn, steps), [&] { run(fetch, turn); });
    ptx::end_group_of_copies(builder);
    emitter.when(emitter.is_nonnegative(turn - (stages - 1)),
                 [&] { run(use, turn - (stages - 1)); });
  });
  meet(0);
}

}  // namespace firesteel::cuda
