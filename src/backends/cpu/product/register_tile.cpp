#include "backends/cpu/product/register_tile.h"

#include <algorithm>
#include <array>

#include "backends/cpu/product/matrix_tile.h"
#include "backends/cpu/product/tile_header.h"
#include "backends/math/math.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using namespace tile_header;  // NOLINT(google-build-using-namespace)
using vector_ir::Register;

// Each row needs an address of its own, and there are only so many integer registers.
constexpr int kMostRows = 8;
// With fewer sums than this a tile waits for their latency, so a lower one would be no quicker.
constexpr int kSumsInFlight = 8;

class TileWriter {
 public:
  TileWriter(const TileWork& work, int height, PanelPart part, const Target& target)
      : work_(work),
        height_(height),
        vectors_(part.vectors),
        takes_pairs_(part.takes_pairs),
        lanes_(work.shape.lanes),
        sum_count_(height * part.vectors),
        target_(target),
        dot_(row_by_row(*work.dot, target)),
        paired_rows_(work.dot->form == DotInstruction::Form::TwoByTwo && work.even_runs &&
                             !work.format.has_nibbles
                         ? height / 2 * 2
                         : 0) {}

  vector_ir::Function write() && {
    const Register zero = builder_.constant({work_.sum_dtype(), lanes_}, std::int64_t{0});
    if (has_groups()) {
      // The registers go to a group's integer sums, so the scaled ones stay in memory.
      for (int i = 0; i < sum_count_; ++i) store(place_of_sum(i), work_.adds ? earlier(i) : zero);
      emit_runs();
      return std::move(builder_).finish(name());
    }
    // A low tile would wait for each step's sums, so it keeps those of odd steps apart.
    const int sets =
        work_.even_runs && paired_rows_ == 0 && !takes_pairs_ && 2 * sum_count_ <= kSumsInFlight
            ? 2
            : 1;
    for (int i = 0; i < sets * sum_count_; ++i) sums_.emplace_back(zero);
    emit_runs();
    swap_paired_sums();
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
  bool left_is_dense() const { return work_.left_stride == length(); }
  bool right_is_dense() const { return work_.right_stride == work_.shape.width(); }
  bool has_groups() const { return work_.format.group > 0; }
  int length() const { return work_.dot->length(); }

  int position_of_sum(int i) const {
    return (i / vectors_ * work_.shape.width()) + (i % vectors_ * lanes_);
  }
  Register place_of_sum(int i) {
    return offset(argument(3, work_.sum_dtype()), position_of_sum(i));
  }
  Register earlier(int i) {
    return load(offset(load_address(header(), kEarlier, work_.sum_dtype()), position_of_sum(i)),
                lanes_);
  }

  std::string name() const {
    const std::string instruction = length() == 1 ? "" : text("_{}", work_.dot->name);
    const ProductFormat& format = work_.format;
    const std::string groups =
        has_groups()
            ? text("_groups{}_{}_{}_{}{}", format.group, name_of(work_.right_scale_dtype),
                   format.left_zero, format.right_zero, format.has_nibbles ? "_nibbles" : "")
            : "";
    const std::string piece =
        (vectors_ == work_.shape.vectors ? "" : text("_of_{}", work_.shape.width())) +
        (takes_pairs_ ? "_paired" : "");
    return text("tile_{}x{}{}_{}_{}{}{}_{:d}{:d}{:d}{:d}{:d}{}", height_, vectors_ * lanes_, piece,
                name_of(work_.dtype), name_of(work_.right_dtype), instruction, groups,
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
    const Register run_length = field(kRunLength);
    const Register pitch = field(kPitch);
    left_stride_ = left_is_dense() ? builder_.index(length()) : field(kLeftStride);
    right_stride_ = right_is_dense() ? builder_.index(work_.shape.width()) : field(kRightStride);
    prefetch_step_ = field(kPrefetchStep);
    const vector_ir::Variable right(argument(2, work_.right_dtype));
    const vector_ir::Variable ahead(load_address(header(), kPrefetchAddress, DType::UInt8));
    const Register first_rows = argument(1, DType::Int64);
    builder_.loop(0, field(kRunCount), 1, [&](Register run) {
      const Register entry = offset(load_address(header(), kStarts, DType::Int64), run);
      const Register start = load(entry);
      const Register table = work_.rows_change ? offset(first_rows, run * pitch) : first_rows;
      std::vector<Register> rows(height_);
      for (int i = 0; i < height_; ++i) rows[i] = load_address(table, i, work_.dtype);
      if (has_groups()) start_group(run, table, entry);
      const int unroll = work_.even_runs && !takes_pairs_ ? 2 : 1;
      const int group = work_.format.group / work_.format.right_numbers_in_an_element();
      const Register steps = has_groups() ? builder_.index(group / length()) : run_length;
      const Register paired = takes_pairs_ ? steps - (steps % kPairingPeriod) : builder_.index(0);
      if (takes_pairs_) {
        // LLVM would put a sum in the register of a factor that dies, and then spill to put it
        // back. It cannot if the sum is masked, by what it does not know to be all lanes.
        const Register all_lanes = builder_.lane_numbers({DType::Int32, lanes_}) <
                                   convert(field(kRunCount) * lanes_, DType::Int32);
        builder_.loop(0, paired, kPairingPeriod, [&](Register done) {
          const Step first{rows, start + (done * left_stride_), right.get()};
          prefetch_for(kPairingPeriod, ahead);
          emit_pair_and_step(first, false, all_lanes);
          emit_pair_and_step(after(first, kPairingPeriod / 2), true, all_lanes);
          right.set(after(first, kPairingPeriod).right);
        });
      }
      builder_.loop(paired, steps, unroll, [&](Register done) {
        const Step first{rows, start + (done * left_stride_), right.get()};
        prefetch_for(unroll, ahead);
        if (paired_rows_ > 0) emit_paired_rows(first);
        for (int i = 0; i < unroll; i += work_.format.has_nibbles ? 1 : work_.dot->steps()) {
          if (work_.format.has_nibbles) {
            emit_nibbles(after(first, i));
            continue;
          }
          emit_step(after(first, i), std::span(sums_).subspan(i * (sums_.size() - sum_count_)));
        }
        right.set(after(first, unroll).right);
      });
      if (has_groups()) scale_group(run, table, entry);
    });
  }

  void prefetch_for(int steps, const vector_ir::Variable& ahead) const {
    const int lines = (work_.prefetches_a_pair * steps + 1) / 2;
    for (int i = 0; i < lines; ++i) prefetch(offset(ahead.get(), i * target_.cache_line_bytes), 2);
    if (lines > 0) ahead.set(offset(ahead.get(), prefetch_step_ * steps));
  }

  Register widened(Register x, DType dtype) const {
    return x.dtype() == dtype ? x : math::compute(Primitive::Cast, std::array{x}, dtype, target_);
  }

  std::vector<Register> right_words(const Step& step) const {
    std::vector<Register> words(vectors_);
    for (int i = 0; i < std::ssize(words); ++i) {
      words[i] = widened(load(offset(step.right, i * lanes_), lanes_), work_.word_dtype());
    }
    return words;
  }

  // From `first` on, as many steps as the instruction takes.
  void emit_step(const Step& first, std::span<const vector_ir::Variable> sums) const {
    std::vector<Step> steps = {first};
    for (int i = 1; i < work_.dot->steps(); ++i) steps.push_back(after(first, i));
    std::vector<std::vector<Register>> right(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i) right[i] = right_words(steps[i]);
    sums = sums.subspan(paired_rows_ * right[0].size());
    for (const Register row : first.rows.subspan(paired_rows_)) {
      const auto left = [&](int step) {
        return load(retype(offset(row, steps[step].position), work_.word_dtype()));
      };
      add_dots(dot_, target_, left, right, sums);
      sums = sums.subspan(vectors_);
    }
  }

  // Three steps in two multiply-adds, as ir/graph/pairing.h says.
  void emit_pair_and_step(const Step& first, bool is_opposite, Register all_lanes) const {
    const std::array steps = {first, after(first, 1), after(first, 2)};
    const std::array right = {right_words(steps[0]), right_words(steps[1]), right_words(steps[2])};
    std::span<const vector_ir::Variable> sums = sums_;
    for (const Register row : first.rows) {
      const auto left = [&](int i) {
        return splat(load(offset(row, steps.at(i).position)), lanes_);
      };
      const Register x0 = left(0);
      const Register x1 = left(1);
      for (int i = 0; i < vectors_; ++i) {
        const Register a = is_opposite ? right[1][i] - x0 : right[1][i] + x0;
        const Register b = is_opposite ? x1 - right[0][i] : x1 + right[0][i];
        sums[i].set(select(all_lanes, multiply_add(a, b, sums[i].get()), sums[i].get()));
      }
      const Register x2 = left(2);
      for (int i = 0; i < vectors_; ++i) sums[i].set(multiply_add(x2, right[2][i], sums[i].get()));
      sums = sums.subspan(vectors_);
    }
  }

  // Two steps. Meanwhile the first row's register holds the first two columns of both rows, and
  // the second row's the other two.
  void emit_paired_rows(const Step& first) {
    const Step second = after(first, 1);
    const auto both_steps = [&](Register row) {
      const auto words = [&](const Step& step, int count) {
        return load(retype(offset(row, step.position), DType::Int32), count);
      };
      return left_is_dense() ? words(first, 2)
                             : builder_.shuffle(words(first, 1), words(second, 1), {0, 1});
    };
    std::vector<Register> left;
    for (int row = 0; row < paired_rows_; row += 2) {
      const Register upper = both_steps(first.rows[row]);
      left.push_back(builder_.shuffle(upper, both_steps(first.rows[row + 1]), {0, 1, 2, 3}));
    }
    for (int i = 0; i < vectors_; ++i) {
      const Register a = load(offset(first.right, i * lanes_), lanes_);
      const Register b = load(offset(second.right, i * lanes_), lanes_);
      for (int row = 0; row < paired_rows_; ++row) {
        const int column = row % 2 * 2;
        const Register right = builder_.shuffle(a, b, {column, column + 4, column + 1, column + 5});
        const vector_ir::Variable& sum = sums_[(row * vectors_) + i];
        sum.set(add_two_by_two(*work_.dot, target_, sum.get(), left[row / 2], right));
      }
    }
  }

  // From rows to that arrangement, or back.
  void swap_paired_sums() {
    const int vectors = vectors_;
    for (int row = 0; row < paired_rows_; row += 2) {
      for (int i = row * vectors; i < (row + 1) * vectors; ++i) {
        const Register upper = sums_[i].get();
        const Register lower = sums_[i + vectors].get();
        sums_[i].set(builder_.shuffle(upper, lower, {0, 1, 4, 5}));
        sums_[i + vectors].set(builder_.shuffle(upper, lower, {2, 3, 6, 7}));
      }
    }
  }

  // The low and the high halves of the bytes are two steps, half a group apart on the left.
  void emit_nibbles(const Step& step) const {
    std::array<std::vector<Register>, 2> halves;
    for (const Register word : right_words(step)) {
      for (int half = 0; half < 2; ++half)
        halves.at(half).push_back((word >> (4 * half)) & 0x0f0f0f0f);
    }
    for (int half = 0; half < 2; half += work_.dot->steps()) {
      std::span<const vector_ir::Variable> sums = sums_;
      for (const Register row : step.rows) {
        const auto left = [&](int next) {
          const Register position = step.position + ((half + next) * work_.format.group / 2);
          return load(retype(offset(row, position), DType::Int32));
        };
        add_dots(dot_, target_, left, std::span(halves).subspan(half), sums, true);
        sums = sums.subspan(vectors_);
      }
    }
  }

  // The group's row of what the right operand has for each group and column.
  std::vector<Register> of_group(int position, DType stored, DType wide, Register run) {
    // These are far shorter than the weights, whose stream would leave them behind.
    constexpr int kGroupsAhead = 8;
    const int width = work_.shape.width();
    const Register row = offset(load_address(header(), position, stored), run * width);
    for (std::int64_t byte = 0; byte < width * byte_size(stored);
         byte += target_.cache_line_bytes) {
      prefetch(offset(retype(offset(row, kGroupsAhead * width), DType::UInt8), byte), 1);
    }
    std::vector<Register> vectors(vectors_);
    for (int i = 0; i < std::ssize(vectors); ++i) {
      vectors[i] = widened(load(offset(row, i * lanes_), lanes_), wide);
    }
    return vectors;
  }

  // For each row, its scale (part 1) or its sum (part 2) in the run that has this table and entry.
  std::vector<Register> of_rows(int part, DType dtype, Register table, Register entry) {
    const Register rows = offset(table, field(kToScaleRows) * part);
    const Register position = load(offset(entry, field(kToScaleStarts) * part));
    std::vector<Register> places(height_);
    for (int i = 0; i < height_; ++i) places[i] = offset(load_address(rows, i, dtype), position);
    return places;
  }

  // sum((a - zero) * b) = sum(a * b) - zero * sum(b)
  void start_group(Register run, Register table, Register entry) {
    const int vectors = vectors_;
    std::vector starts(sum_count_, builder_.constant({DType::Int32, lanes_}, std::int64_t{0}));
    if (const int zero = work_.format.left_zero; zero != 0) {
      const std::vector<Register> sums = of_group(kRightSums, kDtypeOfGroupSums, DType::Int32, run);
      for (int i = 0; i < sum_count_; ++i) starts[i] = sums[i % vectors] * -zero;
    } else if (work_.format.right_zero != 0) {
      std::vector<Register> sums = of_rows(2, kDtypeOfGroupSums, table, entry);
      for (Register& sum : sums) sum = widened(load(sum), DType::Int32) * -work_.format.right_zero;
      for (int i = 0; i < sum_count_; ++i) starts[i] = splat(sums[i / vectors], lanes_);
    }
    for (const Register start : starts) sums_.emplace_back(start);
    swap_paired_sums();
  }

  void scale_group(Register run, Register table, Register entry) {
    swap_paired_sums();
    const std::vector<Register> right_scales =
        of_group(kRightScales, work_.right_scale_dtype, DType::Float32, run);
    int i = 0;
    for (const Register place : of_rows(1, DType::Float32, table, entry)) {
      const Register left_scale = load(place);
      for (const Register right_scale : right_scales) {
        const Register scaled = convert(sums_[i].get(), DType::Float32) * right_scale;
        store(place_of_sum(i), multiply_add(scaled, left_scale, load(place_of_sum(i), lanes_)));
        ++i;
      }
    }
  }

  const TileWork& work_;
  int height_;
  int vectors_;  // The operands and the sums lie as for all of the shape's.
  bool takes_pairs_;
  int lanes_;
  int sum_count_;
  const Target& target_;
  const DotInstruction& dot_;  // For the rows that are not paired.
  int paired_rows_;
  vector_ir::Builder builder_;
  std::vector<vector_ir::Variable> sums_;
  Register left_stride_;
  Register right_stride_;
  Register prefetch_step_;
};

}  // namespace

DType TileWork::word_dtype() const { return dot->length() == 1 ? dtype : DType::Int32; }

DType TileWork::sum_dtype() const {
  if (dot->length() == 1) return dtype;
  return format.group > 0 || is_float(dtype) ? DType::Float32 : DType::Int32;
}

int product_lanes(DType dtype, const Target& target) {
  return std::min(target.lanes(dtype), target.lanes(DType::Float32));
}

TileShape choose_tile(const Size& columns, DType dtype, const Target& target,
                      const DotInstruction& dot, bool has_nibbles) {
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
  if (dot.form == DotInstruction::Form::MatrixUnit) return {MatrixTile::kMostRows, vectors, lanes};
  // The mask, and the other halves unless the instruction takes both at once.
  const int unpacking = has_nibbles ? 1 + (dot.steps() == 1 ? vectors : 0) : 0;
  const int spare =
      target.vector_registers - registers_for_operands(dot, vectors, target) - unpacking;
  return {std::clamp(spare / vectors, 1, kMostRows), vectors, lanes};
}

// A pair and a step hold three rows of right vectors, three left numbers and two sums of them.
TileShape tile_for_pairs(const Target& target) {
  constexpr int kVectors = 2;
  return {std::clamp(((target.vector_registers - 5) / kVectors) - 3, 1, kMostRows), kVectors,
          target.lanes(DType::Float32)};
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

void TileCaller::set_left_scales(Register to_rows, Register to_starts) const {
  store(offset(header_, kToScaleRows), to_rows);
  store(offset(header_, kToScaleStarts), to_starts);
}

void TileCaller::set_right_scales(Register scales, Register sums) const {
  store_address(offset(header_, kRightScales), scales);
  if (sums) store_address(offset(header_, kRightSums), sums);
}

void TileCaller::call(const RowTiles& tiles, Register tile, Register rows, Register right,
                      Register sums, PanelPart part) const {
  if (part.vectors == 0) part.vectors = work_.shape.vectors;
  const std::vector<int>& heights = tiles.heights();
  const std::function<void(std::size_t)> choose = [&](std::size_t i) {
    const auto call_this = [&] {
      emitter_.call(TileWriter(work_, heights[i], part, emitter_.target()).write(),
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
