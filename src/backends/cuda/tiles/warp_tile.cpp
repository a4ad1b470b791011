#include "backends/cuda/tiles/warp_tile.h"

#include "backends/cuda/device.h"

namespace firesteel::cuda {
namespace {

constexpr int kBlock = 16;  // The side of what one ldmatrix loads.

// A field of the thread's number.
Size bits_of_thread(Emitter& emitter, int shift, int count) {
  return emitter.name((emitter.index(emitter.thread()) >> shift) & ((1 << count) - 1), 1 << count);
}

}  // namespace

WarpTile::WarpTile(Emitter& emitter, DType dtype, int rows, int columns)
    : emitter_(emitter),
      row_count_(rows / 8),
      column_count_(columns / 4),
      group_(bits_of_thread(emitter, 2, 3)),
      pair_(bits_of_thread(emitter, 0, 2)) {
  emitter.take_all_registers();
  const Register zero = emitter.builder().constant({dtype}, std::int64_t{0});
  for (int i = 0; i < row_count_ * column_count_; ++i) elements_.emplace_back(zero);
}

void WarpTile::change(const std::function<Register(Register, int, int)>& changed) const {
  for (int i = 0; i < row_count_; ++i) {
    for (int j = 0; j < column_count_; ++j) set(i, j, changed(get(i, j), i, j));
  }
}

Register WarpTile::along_row(Register value,
                             const std::function<Register(Register, Register)>& combine) {
  for (const int bit : {1, 2}) value = combine(value, ptx::exchange(value, bit));
  return value;
}

// A left operand's four matrices go down the rows first. A right one's go along the sum first,
// which makes them the operands of two instructions.
Pack WarpTile::load_block(const Factor& factor, const Size& outer, const Size& summed,
                          bool is_left) const {
  const Size line = bits_of_thread(emitter_, 0, 3);
  const Size across = factor.first + outer + bits_of_thread(emitter_, is_left ? 3 : 4, 1) * 8;
  const Size along = summed + bits_of_thread(emitter_, is_left ? 4 : 3, 1) * 8;
  const Size offset = factor.sums_along_rows ? factor.tile.offset(across + line, along)
                                             : factor.tile.offset(along + line, across);
  return ptx::load_matrices(emitter_.shared(offset), !factor.sums_along_rows);
}

void WarpTile::multiply_blocks(const std::vector<Pack>& left, const Factor& right,
                               const Size& summed) const {
  for (int j = 0; j < column_count_; j += 4) {
    const Pack words = load_block(right, std::int64_t{j} * 4, summed, false);
    for (int i = 0; i < row_count_; i += 2) {
      for (const int half : {0, 2}) {
        const int own = j + half;
        const Pack sums = ptx::multiply_matrices(
            right.tile.dtype, left[i / 2], {words[half], words[half + 1]},
            {get(i, own), get(i, own + 1), get(i + 1, own), get(i + 1, own + 1)});
        for (int k = 0; k < 4; ++k) set(i + (k / 2), own + (k % 2), sums[k]);
      }
    }
  }
}

std::vector<Pack> WarpTile::load_runs(const Factor& factor, const Size& summed, int depth,
                                      bool is_left) const {
  const SharedTile& tile = factor.tile;
  std::vector<Pack> runs(is_left ? row_count_ : column_count_);
  const int together = is_left || factor.sums_along_rows ? 1 : 2;
  for (int i = 0; i < std::ssize(runs); i += together) {
    const Size across = factor.first + (is_left ? row(i) : column(i));
    if (factor.sums_along_rows) {
      runs[i] = ptx::load(emitter_.shared(tile.offset(across, summed)), tile.dtype, depth);
      continue;
    }
    for (int k = 0; k < depth; ++k) {
      const Pack pair =
          ptx::load(emitter_.shared(tile.offset(summed + k, across)), tile.dtype, together);
      for (int j = 0; j < together; ++j) runs[i + j].push_back(pair[j]);
    }
  }
  return runs;
}

void WarpTile::multiply_runs(const std::vector<Pack>& left, const std::vector<Pack>& right) const {
  change([&](Register sum, int i, int j) {
    for (std::size_t k = 0; k < left[i].size(); ++k)
      sum = multiply_add(left[i][k], right[j][k], sum);
    return sum;
  });
}

void WarpTile::add_product(const Factor& left, const Factor& right) const {
  const int depth = left.sums_along_rows ? left.tile.columns : left.tile.rows;
  if (!is_half(left.tile.dtype)) {
    const int run = kWidestAccess / byte_size(left.tile.dtype);
    emitter_.repeat(depth / run, [&](const Size& step) {
      const std::vector<Pack> rows = load_runs(left, step * run, run, true);
      multiply_runs(rows, load_runs(right, step * run, run, false));
    });
    return;
  }
  for (int summed = 0; summed < depth; summed += kBlock) {
    std::vector<Pack> blocks;
    for (int i = 0; i < row_count_; i += 2)
      blocks.push_back(load_block(left, std::int64_t{i} * 8, summed, true));
    multiply_blocks(blocks, right, summed);
  }
}

void WarpTile::add_product(const WarpTile& left, const Factor& right) const {
  if (is_half(right.tile.dtype)) {
    // Two neighbouring blocks of sums are laid out as one left operand.
    for (int j = 0; j < left.column_count_; j += 4) {
      std::vector<Pack> blocks(row_count_ / 2);
      for (int k = 0; k < 2 * row_count_; ++k) {
        const int i = (k / 4 * 2) + (k % 2);
        const int own = j + (k & 2);
        blocks[k / 4].push_back(
            ptx::round_pair(right.tile.dtype, left.get(i, own), left.get(i, own + 1)));
      }
      multiply_blocks(blocks, right, std::int64_t{j} * 4);
    }
    return;
  }
  // The four threads of a row hand their columns round in turn.
  emitter_.repeat(4, [&](const Size& pair) {
    const Register holder = emitter_.index(group_ * 4 + pair);
    for (int j = 0; j < left.column_count_; j += 2) {
      std::vector<Pack> rows(row_count_);
      for (int i = 0; i < row_count_; ++i) {
        for (const int own : {j, j + 1})
          rows[i].push_back(ptx::read_from_thread(left.get(i, own), holder));
      }
      multiply_runs(rows, load_runs(right, pair * 2 + std::int64_t{j} * 4, 2, false));
    }
  });
}

}  // namespace firesteel::cuda
