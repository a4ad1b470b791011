#include "ir/graph/fourier.h"

#include <bit>

#include "ir/graph/control.h"
#include "ir/graph/shaping.h"
#include "support/text.h"

namespace firesteel {
namespace {

using namespace shaping;

// With fewer neighbours than this, too many lanes are idle, and a transposition is cheaper.
constexpr std::int64_t kFewestNeighbours = 5;
// Beyond any memory, and far from overflowing the formulas of sizes.
constexpr std::int64_t kLongest = std::int64_t{1} << 40;

Size scratch_bytes(const Size& length, DType dtype) {
  const bool is_padded = !length.is_constant() || !is_smooth(length.constant());
  const Size working = length * (is_padded ? kMostPadding : 1);
  return 2 * fourier_array_bytes(working) + 4 * fourier_plane_bytes(working, byte_size(dtype));
}

}  // namespace

Value fourier(Value x, int axis, Fourier kind, const Size& length) {
  if (length.range().low > kLongest)
    fail(ErrorKind::Invalid, "a transform of {} points is too long", to_string(length));
  const int last = x.rank() - 1;
  const Size outer = product(sub_shape(x.shape(), 0, axis));
  const Size inner = product(sub_shape(x.shape(), axis + 1, x.rank()));
  const bool is_last = inner == 1;
  if (!is_last && (inner.hint() < kFewestNeighbours || length.hint() > kLongestInLanes))
    return move_axis(fourier(move_axis(x, axis, last), last, kind, length), last, axis);

  const Size is_short = is_at_most(length, kLongestInLanes);
  const Size side_by_side = is_last ? outer : inner;
  const Size groups =
      is_short * ceil_divide(side_by_side, kFourierGroup) + (1 - is_short) * side_by_side;
  const DType dtype = part_type(x.dtype());
  const auto stages = std::bit_width(static_cast<std::uint64_t>(length.hint()));
  RoutineAttributes attributes{
      .name = kFourierRoutine,
      .arguments = {static_cast<std::int64_t>(kind), axis, is_last ? 1 : 0,
                    dtype == DType::Float64 ? 1 : 0, outer, length, inner},
      .tasks = is_last ? groups : outer * groups,
      .work = outer * length * inner * ((static_cast<std::int64_t>(stages) / 2) + 1),
      .scratch_bytes = scratch_bytes(length, dtype)};

  std::vector<Value> operands = {real_part(x)};
  if (kind != Fourier::FromReal) operands.push_back(imaginary_part(x));
  Type type{dtype, x.shape()};
  type.shape[axis] = kind == Fourier::FromReal ? length / 2 + 1 : length;
  const std::vector<Value> parts = routine(*x.graph, std::move(attributes), operands,
                                           std::vector(kind == Fourier::ToReal ? 1 : 2, type));
  return parts.size() == 1 ? parts[0] : make_complex(parts[0], parts[1]);
}

}  // namespace firesteel
