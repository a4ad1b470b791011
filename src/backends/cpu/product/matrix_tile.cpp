#include "backends/cpu/product/matrix_tile.h"

#include <algorithm>
#include <array>

#include "backends/cpu/product/tile_header.h"
#include "backends/math/math.h"
#include "backends/vector_ir/tiles.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;

constexpr int kRowUnit = MatrixTile::kRowUnit;
constexpr int kStepsAtOnce = MatrixTile::kStepsAtOnce;
constexpr int kLanes = vector_ir::kTileRowBytes / 4;
static_assert(kRowUnit == vector_ir::kTileRows && kStepsAtOnce == kRowUnit && kLanes == kRowUnit);

// The unit's registers: four of sums, and two for each operand.
constexpr int kFirstLeft = 4;
constexpr int kFirstRight = 6;

// The fields of a matrix tile's own header.
constexpr int kSettings = 0;  // The TileCaller's header.
constexpr int kRows = 1;
constexpr int kRowCount = 2;
constexpr int kLeftPitch = 3;
constexpr int kSpare = 4;  // Room for the last steps of both operands, or for a group's sums.
constexpr int kOwnFieldCount = 5;

// What both subroutines take: the header, and the left rows as the unit wants them.
class Subroutine {
 protected:
  explicit Subroutine(const TileWork& given) : work(given) {}

  Register argument(int position, DType dtype) {
    return builder.argument(position, {dtype, 1, true});
  }
  Register own_field(int position) { return load(offset(argument(0, DType::Int64), position)); }
  Register own_address(int position, DType dtype) {
    return load_address(argument(0, DType::Int64), position, dtype);
  }
  Register setting(int position) {
    return load(offset(own_address(kSettings, DType::Int64), position));
  }
  Register set_address(int position, DType dtype) {
    return load_address(own_address(kSettings, DType::Int64), position, dtype);
  }
  MatrixTile::Left left() { return {argument(1, DType::Int32), own_field(kLeftPitch)}; }

  // The table of rows for a run, and its entry among the starts.
  Register table_of(Register run) {
    const Register first = own_address(kRows, DType::Int64);
    return work.rows_change ? offset(first, run * setting(tile_header::kPitch)) : first;
  }
  Register entry_of(Register run) {
    return offset(set_address(tile_header::kStarts, DType::Int64), run);
  }
  Register lanes_below(Register count) {
    return builder.lane_numbers({DType::Int32, kLanes}) < convert(count, DType::Int32);
  }

  const TileWork& work;
  vector_ir::Builder builder;
};

class CopyWriter : Subroutine {
 public:
  explicit CopyWriter(const TileWork& work) : Subroutine(work) {}

  vector_ir::Function write() && {
    const bool is_dense = work.left_stride == work.dot->length();
    const Register length = setting(tile_header::kRunLength);
    const Register stride = setting(tile_header::kLeftStride);
    const Register runs = setting(tile_header::kRunCount);
    const Register whole = length & -kLanes;
    const Register in_tail = lanes_below(length - whole);
    const MatrixTile::Left room = left();
    builder.loop(0, own_field(kRowCount), 1, [&](Register row) {
      builder.loop(0, runs, 1, [&](Register run) {
        const Register from =
            offset(load_address(offset(table_of(run), row), 0, work.dtype), load(entry_of(run)));
        const Register to = room.from(row, run * length).first;
        const auto move = [&](Register step, int lanes, Register mask) {
          const Register position = is_dense ? step * work.dot->length() : step * stride;
          store(offset(to, step), load(retype(offset(from, position), DType::Int32), lanes, mask),
                mask);
        };
        if (!is_dense) {
          builder.loop(0, length, 1, [&](Register step) { move(step, 1, {}); });
          return;
        }
        builder.loop(0, whole, kLanes, [&](Register step) { move(step, kLanes, {}); });
        builder.branch(whole < length, [&] { move(whole, kLanes, in_tail); });
      });
    });
    return std::move(builder).finish(
        text("copy_rows_{}_{:d}{:d}", name_of(work.dtype), is_dense, work.rows_change));
  }
};

class MatrixWriter : Subroutine {
 public:
  MatrixWriter(const TileWork& work, int height, const Target& target)
      : Subroutine(work),
        height_(height),
        width_(work.shape.width()),
        target_(target),
        left_(left()),
        right_(argument(2, DType::Int32)),
        right_stride_(setting(tile_header::kRightStride)),
        prefetch_step_(setting(tile_header::kPrefetchStep)),
        sums_(argument(3, work.sum_dtype())),
        spare_(own_address(kSpare, DType::Int32)) {}

  vector_ir::Function write() && {
    const Register earlier =
        work.adds ? set_address(tile_header::kEarlier, work.sum_dtype()) : Register{};
    if (work.format.group > 0) {
      sum_groups(earlier);
    } else {
      const Register steps = setting(tile_header::kRunCount) * setting(tile_header::kRunLength);
      const Register whole = steps & -kStepsAtOnce;
      builder.branch(whole < steps, [&] { pad_last_steps(whole, steps - whole); });
      multiply(builder.index(0), steps, equal_to(whole), earlier, sums_);
    }
    const std::string groups = work.format.group == 0
                                   ? ""
                                   : text("_groups{}_{}_{}", work.format.group,
                                          name_of(work.right_scale_dtype), work.format.left_zero);
    return std::move(builder).finish(text("tile_{}x{}_{}{}_{:d}{:d}{}", height_, width_,
                                          work.dot->name, groups, work.rows_change, work.adds,
                                          work.prefetches_a_pair));
  }

 private:
  // Says for a step whether it and those after it are to be read from the spare memory.
  using IsPadded = std::function<Register(Register step)>;
  static IsPadded equal_to(Register first) {
    return [first](Register step) { return equal(step, first); };
  }

  Register padded_right() const { return offset(spare_, height_ * kStepsAtOnce); }

  // Both sides get zeros: what lies beyond either may be NaN, or outside its buffer.
  void pad_last_steps(Register first, Register count) {
    const Register is_inside = lanes_below(count);
    builder.loop(0, height_, 1, [&](Register row) {
      store(offset(spare_, row * kStepsAtOnce),
            load(left_.from(row, first).first, kLanes, is_inside));
    });
    builder.loop(0, kStepsAtOnce, 1, [&](Register step) {
      for (int column = 0; column < width_; column += kLanes) {
        store(
            offset(padded_right(), (step * width_) + column),
            load(offset(right_, ((first + step) * right_stride_) + column), kLanes, step < count));
      }
    });
  }

  // `earlier` may be missing.
  void multiply(Register first, Register limit, const IsPadded& is_padded, Register earlier,
                Register sums) {
    const int passes = (work.shape.vectors + 1) / 2;
    for (int pass = 0; pass < passes; ++pass) {
      const int vectors = std::min(2, work.shape.vectors - (2 * pass));
      const auto for_each_register = [&](const auto& body) {
        for (int i = 0; i < height_ / kRowUnit; ++i) {
          for (int j = 0; j < vectors; ++j) {
            body((2 * i) + j, (i * kRowUnit * width_) + (((2 * pass) + j) * kLanes));
          }
        }
      };
      for_each_register([&](int tile, int place) {
        earlier ? load_tile(tile, offset(earlier, place), width_) : zero_tile(builder, tile);
      });
      builder.loop(first, limit, kStepsAtOnce, [&](Register step) {
        prefetch_for(step, pass, passes);
        emit_steps(step, is_padded(step), 2 * pass, vectors);
      });
      for_each_register(
          [&](int tile, int place) { store_tile(tile, offset(sums, place), width_); });
    }
  }

  // Each register is loaded just before its first use, so that loads overlap the products.
  void emit_steps(Register step, Register is_padded, int first_vector, int vectors) {
    const Register left = select(is_padded, spare_, offset(left_.first, step));
    const Register pitch = select(is_padded, kStepsAtOnce, left_.pitch);
    const Register right = select(is_padded, padded_right(), offset(right_, step * right_stride_));
    const Register stride = select(is_padded, width_, right_stride_);
    for (int i = 0; i < height_ / kRowUnit; ++i) {
      load_tile(kFirstLeft + i, offset(left, pitch * (i * kRowUnit)), pitch);
      for (int j = 0; j < vectors; ++j) {
        if (i == 0) load_tile(kFirstRight + j, offset(right, (first_vector + j) * kLanes), stride);
        multiply_tiles(builder, work.dot->name, (2 * i) + j, kFirstLeft + i, kFirstRight + j);
      }
    }
  }

  // The passes share the lines that belong to these steps.
  void prefetch_for(Register step, int pass, int passes) {
    const int lines = work.prefetches_a_pair * kStepsAtOnce / 2;
    const Register ahead =
        offset(set_address(tile_header::kPrefetchAddress, DType::UInt8), step * prefetch_step_);
    for (int line = lines * pass / passes; line < lines * (pass + 1) / passes; ++line) {
      prefetch(offset(ahead, line * target_.cache_line_bytes), 2);
    }
  }

  void sum_groups(Register earlier) {
    const Register rows = own_field(kRowCount);
    const Register zero = builder.constant({DType::Float32, kLanes}, 0.0);
    builder.loop(0, rows * width_, kLanes, [&](Register place) {
      store(offset(sums_, place), earlier ? load(offset(earlier, place), kLanes) : zero);
    });
    const int steps = work.format.group / work.dot->length();
    const auto never = [&](Register) { return builder.constant({DType::Bool}, std::int64_t{0}); };
    builder.loop(0, setting(tile_header::kRunCount), 1, [&](Register run) {
      multiply(run * steps, (run * steps) + steps, never, {}, spare_);
      scale_group(run, rows);
    });
  }

  std::vector<Register> of_group(int position, DType stored, DType wide, Register run) {
    const Register row = offset(set_address(position, stored), run * width_);
    std::vector<Register> vectors;
    for (int column = 0; column < width_; column += kLanes) {
      const std::array narrow = {load(offset(row, column), kLanes)};
      vectors.push_back(math::compute(Primitive::Cast, narrow, wide, target_));
    }
    return vectors;
  }

  // sum((a - zero) * b) = sum(a * b) - zero * sum(b)
  void scale_group(Register run, Register rows) {
    const std::vector<Register> right_scales =
        of_group(tile_header::kRightScales, work.right_scale_dtype, DType::Float32, run);
    std::vector<Register> excess;
    if (work.format.left_zero != 0) {
      excess = of_group(tile_header::kRightSums, kDtypeOfGroupSums, DType::Int32, run);
      for (Register& sum : excess) sum = sum * work.format.left_zero;
    }
    const Register table = offset(table_of(run), setting(tile_header::kToScaleRows));
    const Register start = load(offset(entry_of(run), setting(tile_header::kToScaleStarts)));
    builder.loop(0, rows, 1, [&](Register row) {
      const Register left_scale =
          load(offset(load_address(offset(table, row), 0, DType::Float32), start));
      for (int i = 0; i < work.shape.vectors; ++i) {
        const Register place = (row * width_) + (i * kLanes);
        Register exact = load(offset(spare_, place), kLanes);
        if (!excess.empty()) exact = exact - excess[i];
        const Register sum = offset(sums_, place);
        store(sum, multiply_add(convert(exact, DType::Float32) * right_scales[i], left_scale,
                                load(sum, kLanes)));
      }
    });
  }

  int height_;
  int width_;
  const Target& target_;
  MatrixTile::Left left_;
  Register right_;
  Register right_stride_;
  Register prefetch_step_;
  Register sums_;
  Register spare_;
};

}  // namespace

MatrixTile::MatrixTile(Emitter& emitter, TileWork work, const TileCaller& settings)
    : emitter_(emitter),
      work_(std::move(work)),
      header_(emitter.scratch(DType::Int64, kOwnFieldCount)) {
  store_address(offset(header_, kSettings), settings.header());
  store_address(offset(header_, kSpare),
                emitter.scratch(DType::Int32, kMostRows * (kStepsAtOnce + work_.shape.width())));
}

// An odd number of cache lines spreads the rows over the cache's sets.
MatrixTile::Left MatrixTile::room_for(const Size& rows, const Size& steps) const {
  const Size pitch = (ceil_divide(steps, kLanes) / 2 * 2 + 1) * kLanes;
  return {emitter_.scratch(DType::Int32, (rows + kMostRows) * pitch), emitter_.index(pitch)};
}

void MatrixTile::describe(Register rows, Register count, const Left& left) const {
  store_address(offset(header_, kRows), rows);
  store(offset(header_, kRowCount), count);
  store(offset(header_, kLeftPitch), left.pitch);
}

void MatrixTile::copy(Register rows, Register count, const Left& room) const {
  describe(rows, count, room);
  emitter_.call(CopyWriter(work_).write(), std::array{header_, room.first, header_, header_});
}

void MatrixTile::call(std::span<const int> heights, Register height, const Left& left,
                      Register rows, Register right, Register sums) const {
  describe(rows, height, left);
  const auto call_with = [&](int own_height) {
    emitter_.call(MatrixWriter(work_, own_height, emitter_.target()).write(),
                  std::array{header_, left.first, right, sums});
  };
  if (heights.front() <= kRowUnit || heights.back() > kRowUnit) {
    call_with(heights.front() <= kRowUnit ? kRowUnit : kMostRows);
    return;
  }
  emitter_.builder().branch(
      height > kRowUnit, [&] { call_with(kMostRows); }, [&] { call_with(kRowUnit); });
}

}  // namespace firesteel::cpu
