#include "backends/cuda/product/product.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "backends/cuda/emit/point.h"
#include "backends/cuda/nest/nest.h"
#include "backends/cuda/product/matrices.h"
#include "backends/cuda/tiles/warp_tile.h"
#include "ir/loop/layout.h"

namespace firesteel::cuda {
namespace {

using loop::Loops;
using loop::TermRef;

constexpr int kMostStages = 8;

struct TileShape {
  int rows;
  int columns;
  int warps_down;
  int warps_across;

  int threads() const { return kWarp * warps_down * warps_across; }
};

// The largest first.
constexpr std::array<TileShape, 7> kShapes = {{{128, 128, 2, 4},
                                               {128, 64, 2, 2},
                                               {64, 64, 2, 2},
                                               {128, 32, 4, 1},
                                               {32, 64, 2, 2},
                                               {16, 64, 1, 4},
                                               {32, 32, 2, 2}}};

TileShape shape_of(const TileSchedule& schedule, DType dtype) {
  TileShape found = *std::ranges::find_if(kShapes, [&](const TileShape& shape) {
    return shape.rows == schedule.rows && shape.columns == schedule.columns;
  });
  // Tensor cores wait for shared memory unless each operand that is read serves many sums.
  if (is_half(dtype) && found.warps_down * found.warps_across == 8) found.warps_across /= 2;
  return found;
}

// Halves stay halves if both sides have the same kind.
Matrices with_narrow_operands(const loop::Kernel& kernel) {
  Matrices matrices(kernel);
  const TermRef left = before_widening(matrices.left);
  const TermRef right = before_widening(matrices.right);
  if (left->dtype == right->dtype) {
    matrices.left = left;
    matrices.right = right;
  }
  return matrices;
}

bool fits_registers(const TileShape& shape, DType dtype) {
  return byte_size(dtype) < 8 || shape.rows * shape.columns <= 64 * 64;
}

// Whether neighbours in memory follow these loops rather than those.
bool runs_along(const TermRef& term, const Loops& these, const Loops& those) {
  if (these.empty() || those.empty()) return those.empty();
  const TermRef load = loads_in(term).empty() ? nullptr : loads_in(term).front();
  return !load || is_contiguous_along(*load, these.back()) ||
         !is_contiguous_along(*load, those.back());
}

class Block {
 public:
  Block(Emitter& emitter, const Matrices& matrices, const TileSchedule& schedule,
        const Loops& splits)
      : emitter_(emitter),
        matrices_(matrices),
        schedule_(schedule),
        shape_(shape_of(schedule, matrices.left->dtype)) {
    const Loops grid = grid_of(matrices, schedule, splits);
    at_ = emitter.locate({}, grid, emitter.block());
    at_.is_inside = {};
    const auto tile_number = [&](int id) {
      return at_.resolve(Size::counter(matrices.counter_count + id, 2));
    };
    rows_ = {matrices.rows, tile_number(0) * schedule.rows, schedule.rows};
    columns_ = {matrices.columns, tile_number(1) * schedule.columns, schedule.columns};
    split_ = splits.empty() ? 0 : at_.resolve(splits[0].counter);
    const Size warp = emitter.thread() / kWarp;
    first_row_ = warp / shape_.warps_across * (shape_.rows / shape_.warps_down);
    first_column_ = warp % shape_.warps_across * (shape_.columns / shape_.warps_across);
  }

  // Blocks that run together share the larger operand's tiles, through the second-level cache.
  static Loops grid_of(const Matrices& matrices, const TileSchedule& schedule, Loops grid) {
    const auto tiles = [&](int id, const Loops& loops, int length) {
      const Size count = ceil_divide(iterations(loops), length);
      return loop::Loop{Size::counter(matrices.counter_count + id, count), count};
    };
    grid.insert(grid.end(), matrices.batch.begin(), matrices.batch.end());
    grid.push_back(tiles(0, matrices.rows, schedule.rows));
    grid.insert(typical(matrices.rows) < typical(matrices.columns) ? grid.end() - 1 : grid.end(),
                tiles(1, matrices.columns, schedule.columns));
    return grid;
  }

  void run(const std::vector<loop::Store>& epilogue) {
    const DType dtype = compute_type(matrices_.left->dtype);
    const WarpTile sums(emitter_, dtype, shape_.rows / shape_.warps_down,
                        shape_.columns / shape_.warps_across);
    multiply(sums);
    emitter_.release_shared(0);
    // With these rows, the pairs that half a warp writes at once are in different banks.
    const int row_bytes = (shape_.columns + 8) * byte_size(dtype);
    const int room = emitter_.reserve_shared(shape_.rows * row_bytes);
    const auto place = [&](const Size& row, const Size& column) {
      return emitter_.shared(room + row * row_bytes + column * byte_size(dtype));
    };
    for (int i = 0; i < sums.row_count(); ++i) {
      for (int j = 0; j < sums.column_count(); j += 2) {
        ptx::store(place(first_row_ + sums.row(i), first_column_ + sums.column(j)),
                   {sums.get(i, j), sums.get(i, j + 1)});
      }
    }
    ptx::barrier(emitter_.builder());
    finish(epilogue, dtype, place);
  }

 private:
  Factor reserve(const TermRef& term, const Side& outer, const Size& first) {
    const bool along = runs_along(term, matrices_.depth, outer.loops);
    return {reserve_tile(emitter_, term->dtype, along ? outer.length : schedule_.depth,
                         along ? schedule_.depth : outer.length, schedule_.stages),
            first, along};
  }

  void multiply(const WarpTile& sums) {
    const Factor left = reserve(matrices_.left, rows_, first_row_);
    const Factor right = reserve(matrices_.right, columns_, first_column_);
    const auto staged = [](Factor factor, const Size& stage) {
      factor.tile = factor.tile.at_stage(stage);
      return factor;
    };
    const Size steps =
        ceil_divide(iterations(matrices_.depth), std::int64_t{schedule_.depth} * schedule_.splits);
    const auto fetch = [&](const Size& step, const Size& stage) {
      const Side depth{matrices_.depth, (split_ * steps + step) * schedule_.depth, schedule_.depth};
      const auto fetch_one = [&](const Factor& factor, const TermRef& term, const Side& outer) {
        const bool along = factor.sums_along_rows;
        fill(emitter_, factor.tile.at_stage(stage), term, at_, along ? outer : depth,
             along ? depth : outer);
      };
      fetch_one(left, matrices_.left, rows_);
      fetch_one(right, matrices_.right, columns_);
    };
    pipeline(emitter_, steps, schedule_.stages, fetch, [&](const Size&, const Size& stage) {
      sums.add_product(staged(left, stage), staged(right, stage));
    });
  }

  // Threads follow the memory that is written.
  void finish(const std::vector<loop::Store>& stores, DType dtype,
              const std::function<Address(const Size&, const Size&)>& place) {
    constexpr int kMostInstructions = 384;
    constexpr int kMostUnrolled = 4;
    const auto written =
        std::ranges::find_if(stores, [](auto& store) { return store.place != nullptr; });
    const bool is_across =
        written == stores.end() || runs_along(written->place, matrices_.columns, matrices_.rows);
    const Side& fast = is_across ? columns_ : rows_;
    const Side& slow = is_across ? rows_ : columns_;
    const std::vector<TermRef> accesses = accesses_of(stores);
    const int most =
        std::max(kMostInstructions / (cost_of(stores) + 8 * static_cast<int>(accesses.size())), 1);
    const int share = shape_.rows * shape_.columns / emitter_.threads();
    const int lanes = is_across ? std::min(lanes_along(fast.loops.back(), accesses),
                                           power_of_two_from(most, share))
                                : 1;
    const int unroll = power_of_two_from(most / lanes, std::min(share / lanes, kMostUnrolled));
    const int in_a_row = fast.length / lanes;
    const Size along = emitter_.name(emitter_.index(emitter_.thread() % in_a_row), in_a_row);
    const Coordinates usual = emitter_.locate(at_, fast.loops, fast.first / lanes + along, lanes);
    emitter_.repeat(share / lanes / unroll, [&](const Size& round) {
      std::vector<Point> points;
      for (int i = 0; i < unroll; ++i) {
        const Size down =
            ((round * unroll + i) * emitter_.threads() + emitter_.thread()) / in_a_row;
        const Address sums = is_across ? place(down, along * lanes) : place(along, down);
        points.emplace_back(emitter_, emitter_.locate(usual, slow.loops, slow.first + down),
                            Results{{0, ptx::load(sums, dtype, lanes)}});
      }
      assign(points, stores);
    });
  }

  Emitter& emitter_;
  const Matrices& matrices_;
  const TileSchedule& schedule_;
  TileShape shape_;
  Coordinates at_;
  Side rows_;
  Side columns_;
  Size split_;
  Size first_row_;  // Of the warp, within the tile.
  Size first_column_;
};

}  // namespace

Schedule TileSchedule::describe() const {
  return make_schedule("tiles", {{"rows", rows},
                                 {"columns", columns},
                                 {"depth", depth},
                                 {"stages", stages},
                                 {"splits", splits}});
}

TileSchedule TileSchedule::from(const Schedule& schedule) {
  return {setting(schedule, "rows"), setting(schedule, "columns"), setting(schedule, "depth"),
          setting(schedule, "stages"), setting(schedule, "splits")};
}

std::optional<TileSchedule> choose_tiles(const Problem& problem) {
  const Matrices matrices = with_narrow_operands(problem.kernel);
  const DType dtype = matrices.left->dtype;
  const std::int64_t rows = typical(matrices.rows);
  const std::int64_t columns = typical(matrices.columns);
  const std::int64_t depth = typical(matrices.depth);
  constexpr std::int64_t kThin = 4;
  if (std::min({rows, columns, depth}) <= kThin || byte_size(compute_type(dtype)) < 4) return {};

  // The time of the busiest multiprocessor, in multiply-adds for each step of the sum. It can do
  // this many while one element arrives from the second-level cache.
  const std::int64_t for_an_element = is_half(dtype) ? 64 : 16;
  const int multiprocessors = problem.device.multiprocessors;
  const auto blocks_of = [&](const TileShape& shape) {
    return typical(matrices.batch) * divide_up(rows, shape.rows) *
           divide_up(columns, shape.columns);
  };
  // A split costs a launch and a trip through memory, which only a long sum repays.
  const auto splits_of = [&](const TileShape& shape) {
    const std::int64_t shortest = is_half(dtype) ? 1024 : 256;
    return std::max<std::int64_t>(std::min(multiprocessors / blocks_of(shape), depth / shortest),
                                  1);
  };
  const TileShape& best = *std::ranges::min_element(kShapes, {}, [&](const TileShape& shape) {
    if (!fits_registers(shape, dtype)) return std::numeric_limits<double>::infinity();
    const std::int64_t splits = splits_of(shape);
    const std::int64_t work =
        std::int64_t{shape.rows} * shape.columns + for_an_element * (shape.rows + shape.columns);
    return static_cast<double>(divide_up(blocks_of(shape) * splits, multiprocessors) * work) /
           static_cast<double>(splits);
  });
  // A step takes a cache line of each row, but half of one where floats make a large tile slow.
  const int line = is_half(dtype) || best.rows + best.columns <= 128 ? 128 : 64;
  const int step = std::min(line / byte_size(dtype), std::max(power_of_two_from(depth, 64), 16));
  // Two blocks share a multiprocessor, so that one computes while the other waits. One that is
  // alone there waits for memory instead, so it fetches further ahead.
  const bool is_alone = blocks_of(best) * splits_of(best) <= multiprocessors;
  const int stage_bytes = (best.rows + best.columns) * (line + kWidestAccess);
  const std::int64_t room = problem.device.shared_bytes / 2 / stage_bytes;
  const auto stages = static_cast<int>(std::clamp<std::int64_t>(
      std::min(room, divide_up(depth, step * splits_of(best))), 2, is_alone ? kMostStages : 4));
  return TileSchedule{best.rows, best.columns, step, stages, static_cast<int>(splits_of(best))};
}

std::vector<TileSchedule> neighbours(const Problem& problem, const TileSchedule& schedule) {
  const DType dtype = with_narrow_operands(problem.kernel).left->dtype;
  std::vector<TileSchedule> found;
  for (const TileShape& shape : kShapes) {
    const bool is_same = shape.rows == schedule.rows && shape.columns == schedule.columns;
    if (is_same || !fits_registers(shape, dtype)) continue;
    found.push_back({shape.rows, shape.columns, schedule.depth, schedule.stages, schedule.splits});
  }
  const auto vary = [&](int TileSchedule::* setting, int value, bool is_allowed) {
    if (is_allowed) found.emplace_back(schedule).*setting = value;
  };
  vary(&TileSchedule::depth, schedule.depth / 2, schedule.depth > 16);
  vary(&TileSchedule::depth, schedule.depth * 2, schedule.depth * byte_size(dtype) < 128);
  vary(&TileSchedule::stages, schedule.stages - 1, schedule.stages > 2);
  vary(&TileSchedule::stages, schedule.stages + 1, schedule.stages < kMostStages);
  vary(&TileSchedule::splits, schedule.splits / 2, schedule.splits > 1);
  vary(&TileSchedule::splits, schedule.splits * 2,
       schedule.splits < problem.device.multiprocessors);
  std::erase_if(found, [&](const TileSchedule& own) {
    const int padded = (own.depth * byte_size(dtype)) + kWidestAccess;
    return (own.rows + own.columns + own.depth) * padded * own.stages > problem.device.shared_bytes;
  });
  return found;
}

void emit_tiles(Step& step, const Problem& problem, const TileSchedule& schedule) {
  const loop::Kernel& kernel = problem.kernel;
  Matrices matrices = with_narrow_operands(kernel);
  Loops splits;
  std::vector<loop::Store> epilogue = kernel.passes[0].stores;
  if (schedule.splits > 1) {
    splits = {{Size::counter(matrices.counter_count++, schedule.splits), schedule.splits}};
    const DType dtype = compute_type(matrices.left->dtype);
    Size offset = splits[0].counter;
    for (const loop::Loop& loop : kernel.loops) offset = offset * loop.extent + loop.counter;
    const int parts = step.new_buffer(dtype, iterations(kernel.loops) * schedule.splits);
    epilogue = {{loop::load_term(dtype, parts, offset), loop::result_term(dtype, 0, true)}};
  }
  step.add_grid(iterations(Block::grid_of(matrices, schedule, splits)),
                shape_of(schedule, matrices.left->dtype).threads(), [&](Emitter& emitter) {
                  Block(emitter, matrices, schedule, splits).run(epilogue);
                });
  if (splits.empty()) return;
  const loop::Kernel sum = as_reduction(kernel, splits, epilogue[0].place, false);
  emit_nest(step, problem.with(sum), choose_nest(problem.with(sum)));
}

}  // namespace firesteel::cuda
