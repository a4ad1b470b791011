#include "backends/cuda/nest/team.h"

#include <algorithm>

#include "backends/cuda/device.h"
#include "backends/cuda/emit/arithmetic.h"

namespace firesteel::cuda {

Team::Team(Emitter& emitter, int size, bool are_members_neighbours)
    : emitter_(emitter), size_(size), step_(are_members_neighbours ? 1 : emitter.threads() / size) {
  const int fast = are_members_neighbours ? size : step_;
  const Register thread = emitter.index(emitter.thread());
  member_ = emitter.name(thread & (fast - 1), fast);
  number_ = emitter.name(emitter.index(emitter.thread() / fast), emitter.threads() / fast);
  if (!are_members_neighbours) std::swap(member_, number_);
}

void Team::meet() const {
  if (size_ > 1) ptx::barrier(emitter_.builder());
}

std::vector<Pack> Team::from_each_warp(const Pack& values, const Size& position) const {
  const int stride = std::max(step_, kWarp);
  const int span = step_ * size_;
  if (size_ == 1 || span <= stride) return {values};
  const DType dtype = values[0].dtype();
  const int lanes = static_cast<int>(values.size());
  const int bytes = lanes * byte_size(dtype);
  const int room = emitter_.reserve_shared(emitter_.threads() * bytes);
  ptx::store(emitter_.shared(room + emitter_.thread() * bytes), values);
  meet();
  const Size first = emitter_.thread() / span * span + position;
  std::vector<Pack> parts;
  for (int offset = 0; offset < span; offset += stride) {
    parts.push_back(ptx::load(emitter_.shared(room + (first + offset) * bytes), dtype, lanes));
  }
  meet();
  emitter_.release_shared(room);
  return parts;
}

Pack Team::reduce(Primitive combiner, Pack values) const {
  for (int bit = step_; bit < std::min(step_ * size_, kWarp); bit *= 2) {
    for (Register& value : values) value = combine(combiner, value, ptx::exchange(value, bit));
  }
  std::vector<Pack> parts = from_each_warp(values, step_ == 1 ? 0 : number_);
  for (std::size_t half = parts.size() / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) {
      for (std::size_t lane = 0; lane < values.size(); ++lane) {
        parts[i][lane] = combine(combiner, parts[i][lane], parts[i + half][lane]);
      }
    }
  }
  return parts[0];
}

Team::Scanned Team::scan(Primitive combiner, Register value) const {
  const int width = std::min(size_, kWarp);
  const Register thread = emitter_.index(emitter_.thread()) & (kWarp - 1);
  for (int distance = 1; distance < width; distance *= 2) {
    const Register earlier = ptx::read_from_thread(value, (thread - distance) & (kWarp - 1));
    value = select((thread & (width - 1)) < distance, value, combine(combiner, earlier, value));
  }
  if (size_ <= kWarp) {
    return {value, size_ == 1 ? value : ptx::read_from_thread(value, thread | (width - 1))};
  }
  const std::vector<Pack> totals = from_each_warp({value}, kWarp - 1);
  Scanned scanned{value, totals[0][0]};
  for (int warp = 1; warp < std::ssize(totals); ++warp) {
    scanned.up_to_here = select(equal(emitter_.index(member_ / kWarp), warp),
                                combine(combiner, scanned.total, value), scanned.up_to_here);
    scanned.total = combine(combiner, scanned.total, totals[warp][0]);
  }
  return scanned;
}

}  // namespace firesteel::cuda
