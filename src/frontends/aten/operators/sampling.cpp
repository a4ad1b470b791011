// Images read at the points of a grid, whose coordinates run from -1 to 1 with the last axis first.
#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// In the order of PyTorch's numbers for them.
enum class Interpolation : std::uint8_t { Linear, Nearest, Cubic };
enum class Outside : std::uint8_t { Zeros, Border, Reflection };

// One of the pixels that a point reads along one axis.
struct Tap {
  Value index;
  Value inside;
  Value weight;
};

struct ImageAxis {
  Value size;
  Outside outside;
  bool align_corners;

  Value to_pixels(Value coordinate) const {
    return align_corners ? (coordinate + 1) * ((size - 1) * 0.5)
                         : (coordinate + 1) * (size * 0.5) - 0.5;
  }

  Value fold_back(Value position) const {
    if (outside == Outside::Zeros) return position;
    if (outside == Outside::Reflection) {
      const double low = align_corners ? 0 : -0.5;
      const Value period = 2 * (align_corners ? maximum(size - 1, 1) : size);
      const Value distance = abs(position - low);
      const Value rest = distance - trunc(distance / period) * period;
      position = minimum(rest, period - rest) + low;
    }
    // A point on the border has no gradient.
    return where(position > 0, where(position < size - 1, position, size - 1), 0);
  }

  Tap tap(Value pixel, Value weight) const {
    const Value inside = (pixel >= 0) & (pixel < size);
    return {to_long(where(inside, pixel, 0)), inside, weight};
  }

  std::vector<Tap> taps(Value coordinate, Interpolation interpolation) const {
    const Value unfolded = to_pixels(coordinate);
    const Value position = interpolation == Interpolation::Cubic ? unfolded : fold_back(unfolded);
    const Value below = floor(position);
    const Value fraction = position - below;
    if (interpolation == Interpolation::Nearest) {
      return {tap(round(position), number_like(position, 1))};
    }
    if (interpolation == Interpolation::Linear) {
      return {tap(below, 1 - fraction), tap(below + 1, fraction)};
    }
    std::vector<Tap> result;
    for (const Value weight : cubic_weights(fraction)) {
      result.push_back(tap(fold_back(below + (std::ssize(result) - 1)), weight));
    }
    return result;
  }
};

// Sums over the taps of the axes that `indices` does not yet cover.
Value blend(Value image, const std::vector<std::vector<Tap>>& taps, const Values& indices,
            Value inside) {
  if (std::ssize(indices) == image.rank()) return where(inside, gather(image, indices), 0);
  OptionalValue total;
  for (const Tap& tap : taps[indices.size() - 2]) {
    Values longer = indices;
    longer.push_back(tap.index);
    const Value term = blend(image, taps, longer, inside & tap.inside) * tap.weight;
    total = total ? *total + term : term;
  }
  return *total;
}

Value sample_grid(Value image, Value grid, std::int64_t interpolation, std::int64_t outside,
                  bool align_corners) {
  const int rank = image.rank();
  require(rank >= 4 && grid.rank() == rank, "the input and the grid need 4 or 5 dimensions each");
  require(interpolation >= 0 && interpolation <= 2 && outside >= 0 && outside <= 2,
          "the interpolation or padding mode is unknown");
  require_sizes(image,
                is_same_shape({grid.size(0), grid.size(rank - 1)}, {image.size(0), rank - 2}),
                "the grid needs the input's batch, and a coordinate for each of its dimensions");
  std::vector<std::vector<Tap>> taps;
  for (int axis = 2; axis < rank; ++axis) {
    require_sizes(image, is_at_most(1, image.size(axis)), "the image must not be empty");
    const ImageAxis along_image{size_like(image, image.size(axis)), static_cast<Outside>(outside),
                                align_corners};
    const Value coordinate = unsqueeze(select(grid, rank - 1, rank - 1 - axis), 1);
    taps.push_back(along_image.taps(coordinate, static_cast<Interpolation>(interpolation)));
  }
  return blend(image, taps, {positions(image, 0), positions(image, 1)},
               truth(number_like(image, 1)));
}

// grid[n, ..., k] = theta[n, k] . (x, y, [z,] 1)
Value affine_grid(Value theta, const Shape& shape, bool align_corners) {
  const int rank = static_cast<int>(shape.size());
  require(theta.rank() == 3 && (rank == 4 || rank == 5), "it needs 2-D or 3-D transforms");
  require_shape(theta, {shape[0], rank - 2, rank - 1}, "theta");
  const auto column = [&](int j) { return regroup(select(theta, 2, j), 1, 1, Shape(rank - 2, 1)); };
  Value grid = column(rank - 2);
  for (int axis = 2; axis < rank; ++axis) {
    const Size& size = shape[axis];
    const Value index = to(iota(*theta.graph, size), theta.dtype());
    const Value coordinate = (2 * index - size_like(theta, size - 1)) /
                             size_like(theta, align_corners ? max(size - 1, 1) : size);
    grid = grid + along(coordinate, axis - 1, rank) * column(rank - 1 - axis);
  }
  return grid;
}

}  // namespace

void add_sampling(Table& table) {
  table.add("grid_sampler grid_sampler_2d grid_sampler_3d",
            "input, grid, interpolation_mode, padding_mode, align_corners", Same, sample_grid);
  table.add("affine_grid_generator", "theta, size, align_corners", Same, affine_grid);
}

}  // namespace firesteel::aten
