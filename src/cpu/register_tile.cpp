#include "cpu/register_tile.h"

#include <algorithm>
#include <array>

#include "cpu/math.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using code::Register;

// Each row needs an address of its own, and there are only so many integer registers.
constexpr int kMostRows = 8;
// With fewer sums than this a tile waits for their latency, so a lower one would be no quicker.
constexpr int kSumsInFlight = 8;

// The fields of the header, in which a tile takes what its other arguments do not hold.
constexpr int kStarts = 0;
constexpr int kRunCount = 1;
constexpr int kRunLength = 2;
constexpr int kPitch = 3;
constexpr int kLeftStride = 4;
constexpr int kRightStride = 5;
constexpr int kEarlier = 6;
constexpr int kPrefetchAddress = 7;
constexpr int kPrefetchStep = 8;
constexpr int kFieldCount = 9;

class TileWriter {
 public:
  TileWriter(const TileWork& work, int height, const Target& target)
      : work_(work), height_(height), target_(target) {}

  code::Function write() && {
    const TileShape& shape = work_.shape;
    const Register zero = builder_.constant({work_.dtype, shape.lanes}, std::int64_t{0});
    for (int i = 0; i < height_ * shape.vectors; ++i) sums_.emplace_back(zero);
    emit_runs();
    const Register earlier = load_address(header(), kEarlier, work_.dtype);
    for (int i = 0; i < std::ssize(sums_); ++i) {
      Register sum = sums_[i].get();
      if (work_.adds) sum = sum + load(offset(earlier, i * shape.lanes), shape.lanes);
      store(offset(argument(3, work_.dtype), i * shape.lanes), sum);
    }
    return std::move(builder_).finish(name());
  }

 private:
  Register argument(int position, DType dtype) {
    return builder_.argument(position, {dtype, 1, true});
  }
  Register header() { return argument(0, DType::Int64); }
  Register field(int position) { return load(offset(header(), position)); }
  bool left_is_dense() const { return work_.left_stride == 1; }
  bool right_is_dense() const { return work_.right_stride == work_.shape.width(); }

  std::string name() const {
    return text("tile_{}x{}_{}_{}_{:d}{:d}{:d}{:d}{:d}{}", height_, work_.shape.width(),
                name_of(work_.dtype), name_of(work_.right_dtype), left_is_dense(), right_is_dense(),
                work_.even_runs, work_.rows_change, work_.adds, work_.prefetches_a_pair);
  }

  void emit_runs() {
    const int unroll = work_.even_runs ? 2 : 1;
    const Register length = field(kRunLength);
    const Register pitch = field(kPitch);
    const Register left_stride = left_is_dense() ? builder_.index(1) : field(kLeftStride);
    const Register right_stride =
        right_is_dense() ? builder_.index(work_.shape.width()) : field(kRightStride);
    const Register prefetch_step = field(kPrefetchStep) * unroll;
    const code::Variable right(argument(2, work_.right_dtype));
    const code::Variable ahead(load_address(header(), kPrefetchAddress, DType::UInt8));
    const auto rows_in = [&](Register table) {
      std::vector<Register> rows(height_);
      for (int i = 0; i < height_; ++i) rows[i] = load_address(table, i, work_.dtype);
      return rows;
    };
    const Register first_rows = argument(1, DType::Int64);
    builder_.loop(0, field(kRunCount), 1, [&](Register run) {
      const Register start = load(offset(load_address(header(), kStarts, DType::Int64), run));
      const std::vector<Register> rows =
          rows_in(work_.rows_change ? offset(first_rows, run * pitch) : first_rows);
      builder_.loop(0, length, unroll, [&](Register step) {
        const int lines = (work_.prefetches_a_pair * unroll + 1) / 2;
        for (int i = 0; i < lines; ++i)
          prefetch(offset(ahead.get(), i * target_.cache_line_bytes), 2);
        if (lines > 0) ahead.set(offset(ahead.get(), prefetch_step));
        const Register first = right.get();
        for (int i = 0; i < unroll; ++i) {
          emit_step(rows, start + ((step + i) * left_stride), offset(first, right_stride * i));
        }
        right.set(offset(first, right_stride * unroll));
      });
    });
  }

  void emit_step(std::span<const Register> rows, Register position, Register right) const {
    const int lanes = work_.shape.lanes;
    std::vector<Register> vectors(work_.shape.vectors);
    for (int i = 0; i < std::ssize(vectors); ++i) {
      vectors[i] = load(offset(right, i * lanes), lanes);
      if (work_.right_dtype != work_.dtype) {
        vectors[i] = compute(Primitive::Cast, std::array{vectors[i]}, work_.dtype, target_);
      }
    }
    auto sum = sums_.begin();
    for (const Register row : rows) {
      const Register factor = load(offset(row, position));
      for (const Register vector : vectors) {
        sum->set(multiply_add(factor, vector, sum->get()));
        ++sum;
      }
    }
  }

  const TileWork& work_;
  int height_;
  const Target& target_;
  code::Builder builder_;
  std::vector<code::Variable> sums_;
};

}  // namespace

int product_lanes(DType dtype, const Target& target) {
  return std::min(target.lanes(dtype), target.lanes(DType::Float32));
}

TileShape choose_tile(const Size& columns, DType dtype, const Target& target) {
  const int lanes = product_lanes(dtype, target);
  const bool roomy = target.vector_registers >= 32;
  int vectors = roomy ? 4 : 2;
  if (columns.is_constant()) {
    const std::int64_t needed = std::max<std::int64_t>(ceil_divide(columns, lanes).constant(), 1);
    const auto padded = [&](int count) { return (needed + count - 1) / count * count; };
    // Another width must save more padding than its poorer balance of loads and sums costs.
    for (const int other : {3, 2}) {
      if (padded(other) * 21 < padded(vectors) * 20) vectors = other;
    }
    if (needed == 1) vectors = 1;
  }
  // Beside the sums and the right operand's row: one broadcast, and a product if there is no FMA.
  const int spare = target.vector_registers - vectors - (target.has_fma ? 1 : 2);
  return {std::min(spare / vectors, kMostRows), vectors, lanes};
}

RowTiles::RowTiles(Register rows, const std::optional<Size>& count, TileShape shape)
    : tiles_((rows + (shape.rows - 1)) / shape.rows),
      low_height_(rows / max(tiles_, 1)),
      tall_tiles_(rows - (low_height_ * tiles_)) {
  if (count && count->is_constant() && count->constant() > 0) {
    const Size tiles = ceil_divide(*count, shape.rows);
    const auto low = static_cast<int>((*count / tiles).constant());
    heights_ = *count % tiles == 0 ? std::vector{low} : std::vector{low + 1, low};
    return;
  }
  const int least = (kSumsInFlight + shape.vectors - 1) / shape.vectors;
  heights_ = {shape.rows};
  for (const int height : {shape.rows - 1, least}) {
    if (height >= least && height < heights_.back()) heights_.push_back(height);
  }
}

Register RowTiles::first_row(Register tile) const {
  return (tile * low_height_) + min(tile, tall_tiles_);
}

Register RowTiles::height(Register tile) const {
  return select(tile < tall_tiles_, low_height_ + 1, low_height_);
}

TileCaller::TileCaller(Emitter& emitter, TileWork work)
    : emitter_(emitter),
      work_(std::move(work)),
      header_(emitter.scratch(DType::Int64, kFieldCount)) {
  store(offset(header_, kLeftStride), emitter.index(work_.left_stride));
  store(offset(header_, kRightStride), emitter.index(work_.right_stride));
}

void TileCaller::set_runs(Register starts, Register count, Register length, Register pitch) const {
  store_address(offset(header_, kStarts), starts);
  store(offset(header_, kRunCount), count);
  store(offset(header_, kRunLength), length);
  store(offset(header_, kPitch), pitch);
}

void TileCaller::set_prefetch(Register address, Register bytes_a_step) const {
  store_address(offset(header_, kPrefetchAddress), address);
  store(offset(header_, kPrefetchStep), bytes_a_step);
}

void TileCaller::set_earlier(Register sums) const {
  store_address(offset(header_, kEarlier), sums);
}

void TileCaller::call(const RowTiles& tiles, Register tile, Register rows, Register right,
                      Register sums) const {
  const std::vector<int>& heights = tiles.heights();
  const std::function<void(std::size_t)> choose = [&](std::size_t i) {
    const auto call_this = [&] {
      emitter_.call(TileWriter(work_, heights[i], emitter_.target()).write(),
                    std::array{header_, rows, right, sums});
    };
    if (i + 1 == heights.size()) {
      call_this();
    } else {
      emitter_.builder().branch(tiles.height(tile) > heights[i + 1], call_this,
                                [&] { choose(i + 1); });
    }
  };
  choose(0);
}

}  // namespace firesteel::cpu
