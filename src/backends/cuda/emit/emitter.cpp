#include "backends/cuda/emit/emitter.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/problem.h"
#include "backends/llvm/ptx.h"

namespace firesteel::cuda {
namespace {

// Beyond the counters of any kernel.
constexpr int kLaneSymbol = 1 << 20;
constexpr std::int64_t kMostBlocks = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t kMostElements = std::int64_t{1} << 48;

}  // namespace

Size lane_symbol(int lanes) { return lanes == 1 ? 0 : Size::counter(kLaneSymbol, lanes); }

Size packs_in(const loop::Loops& loops, int lanes) { return iterations(loops) / lanes; }

Emitter::Emitter(vector_ir::Builder& builder, Pack parameters, std::vector<int> faults,
                 const Size& blocks, int threads)
    : builder_(builder),
      counters_(builder, std::move(parameters)),
      threads_(threads),
      block_(name(ptx::special(builder, "%ctaid.x"),
                  std::clamp<std::int64_t>(blocks.range().high, 1, kMostBlocks))),
      shared_start_(ptx::special(builder, codegen::kSharedMemory)),
      faults_(std::move(faults)) {
  thread_ = name(ptx::special(builder, "%tid.x"), threads);
  if (!faults_.empty()) fault_.emplace(builder.constant({DType::Int32}, std::int64_t{0}));
}

Size Emitter::name(Register value, const Size& extent) {
  if (extent == 1) return 0;
  Size symbol =
      Size::counter(kLaneSymbol + ++symbol_count_,
                    has_counters(extent) ? std::min(extent.range().high, kMostElements) : extent);
  counters_.push(symbol, value, {});
  return symbol;
}

// Sizes that differ by a constant share all but the comparison.
Register Emitter::is_nonnegative(const Size& size) {
  if (provably_nonnegative(size)) return {};
  if (provably_less(size, 0)) return builder_.constant({DType::Bool}, std::int64_t{0});
  const Size varying = size - size.constant();
  const bool is_narrow = std::in_range<std::int32_t>(-size.constant());
  return (is_narrow ? index(varying) : wide_index(varying)) >= -size.constant();
}

void Emitter::repeat(const Size& count, const std::function<void(const Size&)>& body) {
  if (count == 1) {
    body(0);
    return;
  }
  builder_.loop(0, index(count), 1, [&](Register counter) { body(name(counter, count)); });
}

void Emitter::when(Register guard, const std::function<void()>& body) {
  if (guard) {
    builder_.branch(guard, body);
  } else {
    body();
  }
}

// A name keeps the formulas short, and its range lets them be computed in int32.
Size Emitter::named_if_divided(const Size& size, const Size& extent) {
  bool divides = false;
  for_each_atom(size, [&](const Atom& atom) {
    divides = divides || (atom.kind == Atom::Kind::FloorDivide && atom.counters != 0);
  });
  return divides ? name(index(size), extent) : size;
}

Coordinates Emitter::locate(Coordinates outer, const loop::Loops& loops, const Size& position,
                            int lanes) {
  Shape extents;
  for (const loop::Loop& loop : loops) extents.push_back(outer.resolve(loop.extent));
  if (lanes > 1) {
    extents.back() = extents.back() / lanes;
    outer.lanes = lanes;
  }
  outer.is_inside = both(outer.is_inside, is_below(position, product(extents)));
  Size rest = position;
  for (std::size_t i = loops.size(); i-- > 0;) {
    Size value = rest;
    if (i > 0) {
      rest = named_if_divided(value / extents[i], product(std::span(extents).first(i)));
      value = value - rest * extents[i];
      // Without a name, the difference would seem to range over both terms.
      if (!provably_nonnegative(value) || !provably_less(value, extents[i])) {
        value = name(index(value), extents[i]);
      }
    }
    if (i + 1 == loops.size()) value = value * lanes + lane_symbol(lanes);
    outer.values.emplace_back(loops[i].counter, value);
  }
  return outer;
}

void Emitter::place_buffer(int id, Register start, const Size& origin) {
  buffers_[id] = {start, origin};
}

Address Emitter::displaced(Register start, const Size& elements, int element_bytes) const {
  const Register steps = convert(index(elements - elements.constant()), start.dtype());
  return {start + (steps * element_bytes), elements.constant() * element_bytes,
          power_of_two_in(elements * element_bytes, kWidestAccess)};
}

Address Emitter::address(int buffer, DType dtype, const Size& element) const {
  const auto& [start, origin] = buffers_.at(buffer);
  return displaced(start, origin / byte_size(dtype) + element, byte_size(dtype));
}

int Emitter::reserve_shared(int bytes) {
  const int start = shared_in_use_;
  shared_in_use_ += static_cast<int>(divide_up(bytes, kWidestAccess)) * kWidestAccess;
  shared_bytes_ = std::max(shared_bytes_, shared_in_use_);
  return start;
}

void Emitter::raise_if(Register failed, int fault) {
  const auto position = std::ranges::find(faults_, fault) - faults_.begin();
  if (fault_) fault_->set(select(failed, position + 1, fault_->get()));
}

}  // namespace firesteel::cuda
