#include "backends/cpu/emit/transpose.h"

#include <algorithm>
#include <vector>

#include "backends/cpu/product/register_tile.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;

// Each round exchanges one bit of the lane's number with the same bit of the register's.
void transpose_registers(vector_ir::Builder& builder, std::vector<Register>& tile) {
  const auto lanes = static_cast<int>(tile.size());
  for (int bit = lanes / 2; bit > 0; bit /= 2) {
    std::vector<int> low(lanes);
    std::vector<int> high(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      low[lane] = (lane & bit) != 0 ? lanes + lane - bit : lane;
      high[lane] = low[lane] + bit;
    }
    for (int row = 0; row < lanes; ++row) {
      if ((row & bit) != 0) continue;
      const Register upper = tile[row];
      const Register lower = tile[row + bit];
      tile[row] = builder.shuffle(upper, lower, low);
      tile[row + bit] = builder.shuffle(upper, lower, high);
    }
  }
}

}  // namespace

void transpose(vector_ir::Builder& builder, const Transposition& block, int lanes, bool whole_rows,
               bool whole_columns) {
  const Register tiled_rows = whole_rows ? block.rows : block.rows & -lanes;
  const Register tiled_columns = whole_columns ? block.columns : block.columns & -lanes;
  builder.loop(0, tiled_rows, lanes, [&](Register row) {
    builder.loop(0, tiled_columns, lanes, [&](Register column) {
      std::vector<Register> tile(lanes);
      for (int i = 0; i < lanes; ++i) tile[i] = block.read(row + i, column, lanes);
      transpose_registers(builder, tile);
      for (int i = 0; i < lanes; ++i) block.write(row, column + i, tile[i]);
    });
  });
  if (whole_rows && whole_columns) return;
  builder.loop(whole_columns ? tiled_rows : builder.index(0), block.rows, 1, [&](Register row) {
    const Register first = whole_rows ? tiled_columns : select(row < tiled_rows, tiled_columns, 0);
    builder.loop(first, block.columns, 1,
                 [&](Register column) { block.write(row, column, block.read(row, column, 1)); });
  });
}

bool runs_along(const loop::TermRef& term, const Size& counter) {
  bool moves = false;
  for (const loop::TermRef& load : loads_in(term)) {
    if (!depends_on(load->offset(), counter)) continue;
    if (stride_along(load->offset(), counter) != Size(1)) return false;
    moves = true;
  }
  return moves;
}

void pack_panel(Emitter& emitter, const loop::TermRef& term, const Span& depth,
                const loop::Loop& column, Register first_column, int width, Register panel) {
  vector_ir::Builder& builder = emitter.builder();
  const int lanes = product_lanes(term->dtype, emitter.target());
  const bool whole_panels = column.extent.known_divisor() % width == 0;
  const Register columns = emitter.index(column.extent);
  // Beside such a load there may be others, of the scales of its groups.
  const bool runs_along_depth = std::ranges::any_of(loads_in(term), [&](const loop::TermRef& load) {
    return runs_along(load, depth.loop.counter);
  });
  if (runs_along_depth && !runs_along(term, column.counter)) {
    const auto read = [&](Register across, Register along, int count) {
      const Register wanted = first_column + across;
      const auto at_column =
          emitter.bind(column.counter, whole_panels ? wanted : min(wanted, columns - 1));
      const auto at_depth =
          emitter.bind(depth.loop.counter, depth.first + along, aligned_strip(count));
      return emitter.wide_value(term);
    };
    const auto write = [&](Register across, Register along, Register elements) {
      store(offset(panel, (along * width) + across), elements);
    };
    transpose(builder, {builder.index(width), depth.limit - depth.first, read, write}, lanes, true,
              depth.loop.extent.known_divisor() % lanes == 0);
    return;
  }
  const auto copy = [&](bool masked) {
    for_each(emitter, {&depth, 1}, [&] {
      const Register row = offset(panel, (emitter.index(depth.loop.counter) - depth.first) * width);
      for (int done = 0; done < width; done += lanes) {
        Strip strip{lanes};
        if (masked) {
          const Register left = convert(min(columns - first_column - done, lanes), DType::Int32);
          strip.mask = builder.lane_numbers({DType::Int32, lanes}) < left;
        }
        const auto bound = emitter.bind(column.counter, first_column + done, strip);
        store(offset(row, done), emitter.wide_value(term));
      }
    });
  };
  if (whole_panels) {
    copy(false);
  } else {
    builder.branch(first_column + width <= columns, [&] { copy(false); }, [&] { copy(true); });
  }
}

}  // namespace firesteel::cpu
