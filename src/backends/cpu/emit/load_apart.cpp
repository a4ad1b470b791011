#include "backends/cpu/emit/load_apart.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

namespace firesteel::cpu {
namespace {

using vector_ir::Register;

// Each shuffle has no more than `most_lanes`, so that it is one instruction.
Register pick(Register address, int stride, int lanes, int most_lanes) {
  std::vector<int> picks(lanes);
  std::iota(picks.begin(), picks.end(), 0);
  if (lanes > most_lanes) {
    const int half = lanes / 2;
    const Register low = pick(address, stride, half, most_lanes);
    const Register high = pick(offset(address, half * stride), stride, half, most_lanes);
    return address.builder->shuffle(low, high, picks);
  }
  const int last_start = (lanes - 1) * (stride - 1);
  Register result;
  for (int lane = 0; lane < lanes;) {
    const int start = std::min(lane * stride, last_start);
    std::vector<int> own = picks;
    for (; lane < lanes && lane * stride < start + lanes; ++lane) {
      own[lane] = lanes + (lane * stride) - start;
    }
    const Register part = load(offset(address, start), lanes);
    result = address.builder->shuffle(result ? result : part, part, own);
  }
  return result;
}

}  // namespace

Register load_apart(Register address, const Size& stride, int lanes, const Target& target) {
  const int most_lanes =
      std::min({lanes, target.lanes(address.dtype()), target.lanes(DType::Float32)});
  if (address.dtype() == DType::Bool || !std::has_single_bit(static_cast<unsigned>(lanes)) ||
      !stride.is_constant() || stride.constant() < 2 || stride.constant() > (most_lanes / 2) + 1) {
    return {};
  }
  return pick(address, static_cast<int>(stride.constant()), lanes, most_lanes);
}

}  // namespace firesteel::cpu
