#include "backends/cpu/product/register_tile.h"

#include <algorithm>
#include <array>

#include "backends/cpu/math/math.h"
#include "ir/graph/packed_products.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;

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
      : work_(work),
        height_(height),
        lanes_(work.shape.lanes),
        sum_count_(height * work.shape.vectors),
        target_(target) {}

  vector_ir::Function write() && {
    const Register zero = builder_.constant({work_.sum_dtype(), lanes_}, std::int64_t{0});
    if (has_blocks(work_.packing)) {
      // The registers go to a block's integer sums, so the scaled ones stay in memory.
      for (int i = 0; i < sum_count_; ++i) store(place_of_sum(i), work_.adds ? earlier(i) : zero);
      emit_runs();
      return std::move(builder_).finish(name());
    }
    // A low tile would wait for each step's sums, so it keeps those of odd steps apart.
    const int sets = work_.even_runs && 2 * sum_count_ <= kSumsInFlight ? 2 : 1;
    for (int i = 0; i < sets * sum_count_; ++i) sums_.emplace_back(zero);
    emit_runs();
    for (int i = 0; i < sum_count_; ++i) {
      Register sum = sums_[i].get();
      if (sets == 2) sum = sum + sums_[sum_count_ + i].get();
      store(place_of_sum(i), work_.adds ? sum + earlier(i) : sum);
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

  Register place_of_sum(int i) { return offset(argument(3, work_.sum_dtype()), i * lanes_); }
  Register earlier(int i) {
    return load(offset(load_address(header(), kEarlier, work_.sum_dtype()), i * lanes_), lanes_);
  }

  std::string name() const {
    return text(
        "tile_{}x{}_{}_{}_{:d}{:d}{:d}{:d}{:d}{}", height_, work_.shape.width(),
        name_of(work_.dtype),
        work_.packing == Packing::None ? name_of(work_.right_dtype) : name_of(work_.packing),
        left_is_dense(), right_is_dense(), work_.even_runs, work_.rows_change, work_.adds,
        work_.prefetches_a_pair);
  }

  // Where the operands of one step are.
  struct Step {
    std::span<const Register> rows;
    Register position;  // Within each row.
    Register right;
  };

  Step after(const Step& step, const vector_ir::Operand& count) const {
    return {step.rows, step.position + (left_stride_ * count),
            offset(step.right, right_stride_ * count)};
  }

  void emit_runs() {
    const int unroll = work_.even_runs ? 2 : 1;
    const int stride = has_blocks(work_.packing) ? kWordsInABlock : unroll;
    const Register length = field(kRunLength);
    const Register pitch = field(kPitch);
    left_stride_ = left_is_dense() ? builder_.index(1) : field(kLeftStride);
    right_stride_ = right_is_dense() ? builder_.index(work_.shape.width()) : field(kRightStride);
    prefetch_step_ = field(kPrefetchStep);
    const vector_ir::Variable right(argument(2, work_.right_dtype));
    const vector_ir::Variable ahead(load_address(header(), kPrefetchAddress, DType::UInt8));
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
      builder_.loop(0, length, stride, [&](Register done) {
        const Step first{rows, start + (done * left_stride_), right.get()};
        if (has_blocks(work_.packing)) {
          emit_block(first, ahead);
        } else {
          prefetch_for(unroll, ahead);
          for (int i = 0; i < unroll; ++i) {
            emit_step(after(first, i), std::span(sums_).subspan(i * (sums_.size() - sum_count_)));
          }
        }
        right.set(after(first, stride).right);
      });
    });
  }

  void prefetch_for(int steps, const vector_ir::Variable& ahead) const {
    const int lines = (work_.prefetches_a_pair * steps + 1) / 2;
    for (int i = 0; i < lines; ++i) prefetch(offset(ahead.get(), i * target_.cache_line_bytes), 2);
    if (lines > 0) ahead.set(offset(ahead.get(), prefetch_step_ * steps));
  }

  std::vector<Register> right_vectors(const Step& step) const {
    std::vector<Register> vectors(work_.shape.vectors);
    for (int i = 0; i < std::ssize(vectors); ++i) {
      vectors[i] = load(offset(step.right, i * lanes_), lanes_);
      if (work_.right_dtype != work_.dtype) {
        vectors[i] = compute(Primitive::Cast, std::array{vectors[i]}, work_.dtype, target_);
      }
    }
    return vectors;
  }

  // The numbers within packed words.
  Register left_numbers(Register word) const {
    const Register words = splat(word, lanes_);
    return has_unsigned_left(work_.packing) ? relane(words, DType::UInt8) : right_numbers(words);
  }
  Register right_numbers(Register words) const {
    return relane(words, work_.packing == Packing::Pairs ? DType::Int16 : DType::Int8);
  }

  void emit_step(const Step& step, std::span<const vector_ir::Variable> sums) const {
    const std::vector<Register> vectors = right_vectors(step);
    auto sum = sums.begin();
    for (const Register row : step.rows) {
      const Register factor = load(offset(row, step.position));
      for (const Register vector : vectors) {
        sum->set(work_.packing == Packing::None
                     ? multiply_add(factor, vector, sum->get())
                     : add_dots(sum->get(), left_numbers(factor), right_numbers(vector)));
        ++sum;
      }
    }
  }

  // Adds both steps' products in 16 bits, which a block's weights allow, and widens only then.
  void emit_narrow_steps(const std::array<Step, 2>& steps,
                         std::span<const vector_ir::Variable> sums) {
    const Register ones = builder_.constant({DType::Int16, 2 * lanes_}, std::int64_t{1});
    const std::array vectors = {right_vectors(steps[0]), right_vectors(steps[1])};
    auto sum = sums.begin();
    for (const Register row : steps[0].rows) {
      std::vector<Register> shares(work_.shape.vectors);
      for (int half = 0; half < 2; ++half) {
        const Register factors = left_numbers(load(offset(row, steps[half].position)));
        for (std::size_t i = 0; i < shares.size(); ++i) {
          const Register pairs = multiply_pairs(factors, right_numbers(vectors[half][i]));
          shares[i] = half == 0 ? pairs : shares[i] + pairs;
        }
      }
      for (const Register share : shares) {
        sum->set(add_dots(sum->get(), share, ones));
        ++sum;
      }
    }
  }

  void emit_block(const Step& first, const vector_ir::Variable& ahead) {
    std::vector<Register> starts = right_vectors(first);
    for (Register& start : starts) {
      start = ((start << 16) >> 16) * (has_unsigned_left(work_.packing) ? kUnsignedZero : 0);
    }
    std::vector<vector_ir::Variable> sums;
    sums.reserve(sum_count_);
    for (int i = 0; i < sum_count_; ++i) sums.emplace_back(starts[i % starts.size()]);
    builder_.loop(1, kWordsInABlock, 2, [&](Register done) {
      prefetch_for(2, ahead);
      const std::array steps = {after(first, done), after(first, done + 1)};
      if (target_.has_byte_dots) {
        for (const Step& step : steps) emit_step(step, sums);
      } else {
        emit_narrow_steps(steps, sums);
      }
    });
    prefetch_for(1, ahead);
    const std::vector<Register> words = right_vectors(first);
    int i = 0;
    for (const Register row : first.rows) {
      const Register left_scale = load(retype(offset(row, first.position), DType::Float32));
      for (const Register word : words) {
        const Register scaled =
            convert(sums[i].get(), DType::Float32) * bitcast(word & -(1 << 16), DType::Float32);
        store(place_of_sum(i), multiply_add(scaled, left_scale, load(place_of_sum(i), lanes_)));
        ++i;
      }
    }
  }

  const TileWork& work_;
  int height_;
  int lanes_;
  int sum_count_;
  const Target& target_;
  vector_ir::Builder builder_;
  std::vector<vector_ir::Variable> sums_;
  Register left_stride_;
  Register right_stride_;
  Register prefetch_step_;
};

}  // namespace

DType TileWork::sum_dtype() const {
  return packing == Packing::None ? dtype : dtype_of_sums(packing);
}

int product_lanes(DType dtype, const Target& target) {
  return std::min(target.lanes(dtype), target.lanes(DType::Float32));
}

TileShape choose_tile(const Size& columns, DType dtype, const Target& target, Packing packing) {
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
  // Beside the sums and the right operand's row: one broadcast, and a product if it is added apart.
  const bool fuses = packing == Packing::None ? target.has_fma : target.has_byte_dots;
  int spare = target.vector_registers - vectors - (fuses ? 1 : 2);
  // Two steps at once take a second row, and a row of 16-bit sums.
  if (has_blocks(packing) && !fuses) spare -= 2 * vectors;
  return {std::clamp(spare / vectors, 1, kMostRows), vectors, lanes};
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
  // One row has so little to do that a taller tile could not keep up with memory.
  if (count && count->range().low <= 1 && heights_.back() > 1) heights_.push_back(1);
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
