#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/emit/arithmetic.h"
#include "backends/cuda/emit/point.h"
#include "backends/cuda/tiles/warp_tile.h"
#include "ir/loop/value_reader.h"

namespace firesteel::cuda {
namespace {

using loop::Loop;
using loop::TermRef;
using vector_ir::Variable;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int kUnit = 16;  // Of a warp's tiles.
constexpr int kMostWarps = 4;
constexpr int kStages = 2;
// The floats that are kept of each query: its shift, its factor, its mean slope, and one to spare.
constexpr int kStatistics = 4;

int warps_of(const FlashSchedule& schedule) { return std::min(schedule.kept / kUnit, kMostWarps); }

int padded(const Loop& loop) {
  return static_cast<int>(divide_up(loop.extent.constant(), kUnit)) * kUnit;
}

// Halves stay halves if queries, keys and values have the same kind. The upstream gradient is then
// rounded to it, as it is in eager.
loop::Attention with_narrow_operands(const loop::Kernel& kernel) {
  loop::Attention narrow = std::get<loop::Attention>(kernel.form);
  for (TermRef* const operand : {&narrow.queries, &narrow.keys, &narrow.values}) {
    *operand = before_widening(*operand);
    if ((*operand)->dtype != narrow.queries->dtype) return std::get<loop::Attention>(kernel.form);
  }
  if (auto& gradient = narrow.gradient)
    gradient->upstream = cast_term(narrow.queries->dtype, gradient->upstream);
  return narrow;
}

// One block of one head.
class Block {
 public:
  Block(Emitter& emitter, const loop::Kernel& kernel, const FlashSchedule& schedule,
        bool keeps_keys)
      : emitter_(emitter),
        form_(with_narrow_operands(kernel)),
        query_(kernel.loops.back()),
        keeps_keys_(keeps_keys),
        streamed_(schedule.streamed),
        scales_late_(!form_.bias && !form_.mask && form_.attributes.scale > 0x1p-64 &&
                     form_.attributes.scale < 0x1p64),
        warp_rows_(schedule.kept / warps_of(schedule)),
        warp_row_(emitter.thread() / kWarp * warp_rows_) {
    const loop::Loops grid = grid_of(kernel, schedule, keeps_keys);
    at_ = emitter.locate({}, grid, emitter.block());
    at_.is_inside = {};
    Size tile = at_.resolve(grid.back().counter);
    // Later queries see more keys, so they start first.
    if (skips() && !keeps_keys) tile = grid.back().extent - 1 - tile;
    kept_ = {{keeps_keys ? form_.key : query_},
             emitter.name(emitter.index(tile), grid.back().extent) * schedule.kept,
             schedule.kept};
    for (const Loop& loop : kernel.loops) statistics_ = statistics_ * loop.extent + loop.counter;
  }

  static loop::Loops grid_of(const loop::Kernel& kernel, const FlashSchedule& schedule,
                             bool keeps_keys) {
    loop::Loops grid = kernel.loops;
    const Size& rows =
        keeps_keys ? std::get<loop::Attention>(kernel.form).key.extent : grid.back().extent;
    const Size tiles = ceil_divide(rows, schedule.kept);
    grid.back() = {Size::counter(kernel.counter_count, tiles), tiles};
    return grid;
  }

  void attend() {
    const Factor queries = keep(form_.queries, form_.depth);
    const WarpTile sums = new_tile(padded(form_.width));
    const Softmax softmax = new_softmax();
    stream(form_.keys, form_.values,
           [&](const Size& first, const SharedTile& keys, const SharedTile& values) {
             const WarpTile weights = scores(queries, keys, first);
             const Pack rescale = weigh(weights, softmax);
             sums.change([&](Register sum, int i, int) { return sum * rescale[i]; });
             sums.add_product(weights, {values, 0, false});
           });
    write(sums, factors(softmax), *form_.place, form_.width);
  }

  // A weight's slope is the product of the upstream row and its value.
  void differentiate_queries(const loop::Attention::Gradient& gradient, int statistics) {
    const Factor queries = keep(form_.queries, form_.depth);
    const Factor upstream = keep(gradient.upstream, form_.width);
    const Softmax softmax = new_softmax();
    const std::vector<Variable> weighted = row_variables(0);
    stream(form_.keys, form_.values,
           [&](const Size& first, const SharedTile& keys, const SharedTile& values) {
             const WarpTile weights = scores(queries, keys, first);
             const Pack rescale = weigh(weights, softmax);
             const WarpTile slopes = product(upstream, values);
             for (int i = 0; i < weights.row_count(); ++i) {
               Register sum = weighted[i].get() * rescale[i];
               for (int j = 0; j < weights.column_count(); ++j)
                 sum = multiply_add(weights.get(i, j), slopes.get(i, j), sum);
               weighted[i].set(sum);
             }
           });
    const WarpTile sums = new_tile(padded(form_.depth));
    const Pack factor = factors(softmax);
    std::vector<Pack> rows;
    for (int i = 0; i < sums.row_count(); ++i) {
      const Register mean = WarpTile::along_row(weighted[i].get(), add) * factor[i];
      rows.push_back({shift_for(softmax.highest[i].get()), factor[i], mean, mean});
      const Coordinates at = emitter_.locate(at_, kept_.loops, own_row(sums, i));
      ptx::store(statistics_at(statistics, at), rows[i],
                 both(at.is_inside, emitter_.is_below(sums.column(0), 1)));
    }
    stream(form_.keys, form_.values,
           [&](const Size& first, const SharedTile& keys, const SharedTile& values) {
             const WarpTile of_scores = scores(queries, keys, first);
             const WarpTile slopes = product(upstream, values);
             of_scores.change([&](Register score, int i, int j) {
               return exponential(score - rows[i][0]) * rows[i][1] *
                      (slopes.get(i, j) - rows[i][2]);
             });
             sums.add_product(of_scores, {keys, 0, false});
           });
    write(sums, {number(form_.attributes.scale)}, *form_.place, form_.depth);
  }

  void differentiate_keys(const loop::Attention::Gradient& gradient, int statistics) {
    const Factor keys = keep(form_.keys, form_.depth);
    const Factor values = keep(form_.values, form_.width);
    const WarpTile of_keys = new_tile(padded(form_.depth));
    const WarpTile of_values = new_tile(padded(form_.width));
    stream(form_.queries, gradient.upstream,
           [&](const Size& first, const SharedTile& queries, const SharedTile& upstream) {
             // Queries beyond the end have a factor of zero.
             std::vector<Pack> columns;
             for (int j = 0; j < streamed_ / 4; ++j) {
               const Coordinates at = emitter_.locate(at_, {query_}, first + of_keys.column(j));
               columns.push_back(ptx::load(statistics_at(statistics, at), DType::Float32,
                                           kStatistics, at.is_inside));
             }
             const WarpTile weights = scores(keys, queries, first);
             weights.change([&](Register score, int, int j) {
               return exponential(score - columns[j][0]) * columns[j][1];
             });
             of_values.add_product(weights, {upstream, 0, false});
             const WarpTile slopes = product(values, upstream);
             slopes.change([&](Register slope, int i, int j) {
               return weights.get(i, j) * (slope - columns[j][2]);
             });
             of_keys.add_product(slopes, {queries, 0, false});
           });
    write(of_keys, {number(form_.attributes.scale)}, *gradient.key_place, form_.depth);
    write(of_values, {number(1)}, *gradient.value_place, form_.width);
  }

 private:
  // Of each of the thread's rows. A total is only that of the thread's own columns.
  struct Softmax {
    std::vector<Variable> highest;
    std::vector<Variable> totals;
  };

  static Register add(Register a, Register b) { return a + b; }
  // A NaN is passed over, and reaches the result through its weight.
  static Register larger(Register a, Register b) {
    return ptx::apply("max.f32", DType::Float32, {a, b});
  }
  static Register shift_for(Register highest) {
    return select(equal(highest, kHidden), 0.0, highest);
  }

  // Written out, attention gives NaN for a hidden value that is not finite, so it reads them all.
  bool skips() const { return form_.attributes.causality == Causality::InBlocks; }
  Register number(double value) const {
    return emitter_.builder().constant({DType::Float32}, value);
  }
  WarpTile new_tile(int columns) const { return {emitter_, DType::Float32, warp_rows_, columns}; }
  Size own_row(const WarpTile& tile, int i) const { return kept_.first + warp_row_ + tile.row(i); }
  std::vector<Variable> row_variables(double start) const {
    std::vector<Variable> all;
    for (int row = 0; row < warp_rows_; row += 8) all.emplace_back(number(start));
    return all;
  }
  Softmax new_softmax() const { return {row_variables(kHidden), row_variables(0)}; }
  Address statistics_at(int buffer, const Coordinates& at) const {
    return emitter_.address(buffer, DType::Float32, at.resolve(statistics_) * kStatistics);
  }
  Register exponential(Register x) const {
    const double factor = std::numbers::log2e * (scales_late_ ? form_.attributes.scale : 1);
    return ptx::apply("ex2.approx.ftz.f32", DType::Float32, {x * factor});
  }

  Factor keep(const TermRef& term, const Loop& across) {
    const SharedTile tile = reserve_tile(emitter_, term->dtype, kept_.length, padded(across));
    fill(emitter_, tile, term, at_, kept_, {{across}, 0, tile.columns});
    return {tile, warp_row_, true};
  }

  // Of the side that is not kept: an operand as deep as the keys, and one as wide as the values.
  void stream(const TermRef& deep, const TermRef& wide,
              const std::function<void(const Size&, const SharedTile&, const SharedTile&)>& use) {
    const Loop& loop = keeps_keys_ ? query_ : form_.key;
    const Size start = skips() && keeps_keys_ ? kept_.first / streamed_ * streamed_ : 0;
    const Size end =
        skips() && !keeps_keys_ ? min(loop.extent, kept_.first + kept_.length) : loop.extent;
    const int room = emitter_.reserve_shared(0);
    const SharedTile first =
        reserve_tile(emitter_, deep->dtype, streamed_, padded(form_.depth), kStages);
    const SharedTile second =
        reserve_tile(emitter_, wide->dtype, streamed_, padded(form_.width), kStages);
    const auto fetch = [&](const Size& step, const Size& stage) {
      const Side rows{{loop}, start + step * streamed_, streamed_};
      fill(emitter_, first.at_stage(stage), deep, at_, rows, {{form_.depth}, 0, first.columns});
      fill(emitter_, second.at_stage(stage), wide, at_, rows, {{form_.width}, 0, second.columns});
    };
    pipeline(emitter_, max(ceil_divide(end - start, streamed_), 0), kStages, fetch,
             [&](const Size& step, const Size& stage) {
               use(start + step * streamed_, first.at_stage(stage), second.at_stage(stage));
             });
    emitter_.release_shared(room);
  }

  WarpTile product(const Factor& kept, const SharedTile& streamed) const {
    WarpTile tile = new_tile(streamed_);
    tile.add_product(kept, {streamed, 0, true});
    return tile;
  }

  // Calls `visit` for the thread's elements of a tile whose columns are iterations of `loop`, two
  // at a time where they come in pairs.
  void for_each_point(const WarpTile& tile, const Loop& loop, const Size& first,
                      const std::function<void(Point&, int row, int column)>& visit) const {
    const int lanes = power_of_two_in(loop.extent, 2);
    for (int i = 0; i < tile.row_count(); ++i) {
      const Coordinates row = emitter_.locate(at_, kept_.loops, own_row(tile, i));
      for (int j = 0; j < tile.column_count(); j += lanes) {
        Point point(emitter_,
                    emitter_.locate(row, {loop}, (first + tile.column(j)) / lanes, lanes));
        visit(point, i, j);
      }
    }
  }

  WarpTile scores(const Factor& kept, const SharedTile& streamed, const Size& first) const {
    WarpTile tile = product(kept, streamed);
    const AttentionAttributes& attributes = form_.attributes;
    if (!scales_late_) {
      for_each_point(
          tile, keeps_keys_ ? query_ : form_.key, first, [&](Point& point, int i, int j) {
            for (int lane = 0; lane < point.at().lanes; ++lane) {
              const Register bias = form_.bias ? lane_of(point.value(form_.bias), lane) : number(0);
              Register score = multiply_add(tile.get(i, j + lane), attributes.scale, bias);
              if (form_.mask)
                score = select(lane_of(point.value(form_.mask), lane), attributes.filler, score);
              tile.set(i, j + lane, score);
            }
          });
    }
    // Only tiles at the diagonal or beyond it, and the last one, have anything to hide.
    const auto hide = [&](const std::function<Size(const Size&, const Size&)>& lead, bool adds,
                          const Size& least) {
      const Register sees_all = emitter_.is_nonnegative(least);
      if (!sees_all) return;
      emitter_.when(~sees_all, [&] {
        tile.change([&](Register score, int i, int j) {
          const Register is_seen =
              emitter_.is_nonnegative(lead(own_row(tile, i), first + tile.column(j)));
          return is_seen ? select(is_seen, score, adds ? score + kHidden : number(kHidden)) : score;
        });
      });
    };
    const Size last = first + (streamed_ - 1);
    if (form_.is_causal()) {
      hide([&](const Size& row,
               const Size& column) { return keeps_keys_ ? column - row : row - column; },
           attributes.causality == Causality::AsBias,
           keeps_keys_ ? first - (kept_.first + kept_.length - 1) : kept_.first - last);
    }
    if (const Size& count = keeps_keys_ ? query_.extent : form_.key.extent;
        count % streamed_ != 0) {
      hide([&](const Size&, const Size& column) { return count - 1 - column; }, false,
           count - 1 - last);
    }
    return tile;
  }

  // Turns scores into weights. Returns what the sums of the earlier ones must be multiplied by.
  Pack weigh(const WarpTile& tile, const Softmax& softmax) const {
    Pack rescale;
    for (int i = 0; i < tile.row_count(); ++i) {
      const Register before = softmax.highest[i].get();
      Register highest = before;
      for (int j = 0; j < tile.column_count(); ++j) highest = larger(highest, tile.get(i, j));
      highest = WarpTile::along_row(highest, larger);
      softmax.highest[i].set(highest);
      const Register shift = shift_for(highest);
      rescale.push_back(exponential(before - shift));
      Register total = softmax.totals[i].get() * rescale[i];
      for (int j = 0; j < tile.column_count(); ++j) {
        const Register weight = exponential(tile.get(i, j) - shift);
        tile.set(i, j, weight);
        total = total + weight;
      }
      softmax.totals[i].set(total);
    }
    return rescale;
  }

  Pack factors(const Softmax& softmax) const {
    Pack all;
    for (const Variable& part : softmax.totals) {
      const Register total = WarpTile::along_row(part.get(), add);
      all.push_back(form_.attributes.is_safe ? select(equal(total, 0.0), 0.0, 1.0 / total)
                                             : 1.0 / total);
    }
    return all;
  }

  void write(const WarpTile& tile, const Pack& factors, const loop::Term& place,
             const Loop& across) const {
    for_each_point(tile, across, 0, [&](Point& point, int i, int j) {
      Pack values;
      for (int lane = 0; lane < point.at().lanes; ++lane)
        values.push_back(tile.get(i, j + lane) * lane_of(factors, i));
      point.write(place, compute_lanes(Primitive::Cast, {values}, place.dtype));
    });
  }

  Emitter& emitter_;
  loop::Attention form_;
  Loop query_;
  bool keeps_keys_;
  int streamed_;
  bool scales_late_;  // The scale is then part of the exponential.
  int warp_rows_;
  Size warp_row_;  // The first of those.
  Coordinates at_;
  Side kept_;
  Size statistics_;  // The number of a query among those of all heads.
};

}  // namespace

Schedule FlashSchedule::describe() const {
  return make_schedule("flash", {{"kept", kept}, {"streamed", streamed}});
}

FlashSchedule FlashSchedule::from(const Schedule& schedule) {
  return {setting(schedule, "kept"), setting(schedule, "streamed")};
}

std::vector<FlashSchedule> flash_schedules(const Problem& problem) {
  const loop::Attention form = with_narrow_operands(problem.kernel);
  const DType dtype = form.queries->dtype;
  // A warp's sums must fit its registers.
  const int widest = form.gradient ? 128 : 256;
  const auto fits = [&](const Loop& loop) {
    return loop.extent.is_constant() && loop.extent != 0 && loop.extent.constant() <= widest;
  };
  if (dtype == DType::Float64 || !fits(form.depth) || !fits(form.width)) return {};
  const int row_bytes =
      ((padded(form.depth) + padded(form.width)) * byte_size(dtype)) + (2 * kWidestAccess);
  const bool is_wide = 2 * std::max(padded(form.depth), padded(form.width)) > widest;
  const int most_streamed = 64 / (is_wide ? 2 : 1) / (form.gradient || !is_half(dtype) ? 2 : 1);

  // The more a block keeps, the less often the other side is fetched and read from shared memory.
  // Smaller blocks waste less at the end of a head, and spread a small batch over the device.
  const std::int64_t queries = problem.kernel.loops.back().extent.hint();
  const std::int64_t all_queries = typical(problem.kernel.loops);
  std::vector<int> sizes = {64, 32};
  if (queries <= 32 || all_queries <= std::int64_t{32} * problem.device.multiprocessors)
    std::swap(sizes[0], sizes[1]);
  if (is_half(dtype) && !form.gradient && !form.bias && !form.mask &&
      std::max(padded(form.depth), padded(form.width)) <= 64) {
    const bool is_large =
        queries >= 512 && all_queries >= std::int64_t{256} * problem.device.multiprocessors;
    sizes.insert(is_large ? sizes.begin() : sizes.end(), 128);
  }
  std::vector<FlashSchedule> found;
  for (const int kept : sizes) {
    for (int streamed = most_streamed; streamed >= kUnit; streamed /= 2) {
      if ((kept + (kStages * streamed)) * row_bytes <= problem.device.shared_bytes)
        found.push_back({kept, streamed});
    }
  }
  return found;
}

void emit_flash(Step& step, const Problem& problem, const FlashSchedule& schedule) {
  const loop::Kernel& kernel = problem.kernel;
  const auto add_grid = [&](bool keeps_keys, const std::function<void(Block&)>& write) {
    step.add_grid(iterations(Block::grid_of(kernel, schedule, keeps_keys)),
                  warps_of(schedule) * kWarp, [&](Emitter& emitter) {
                    Block block(emitter, kernel, schedule, keeps_keys);
                    write(block);
                  });
  };
  const std::optional<loop::Attention::Gradient> gradient = with_narrow_operands(kernel).gradient;
  if (!gradient) {
    add_grid(false, &Block::attend);
    return;
  }
  const int statistics = step.new_buffer(DType::Float32, iterations(kernel.loops) * kStatistics);
  add_grid(false, [&](Block& block) { block.differentiate_queries(*gradient, statistics); });
  add_grid(true, [&](Block& block) { block.differentiate_keys(*gradient, statistics); });
}

}  // namespace firesteel::cuda
