#include "backends/cuda/cost_model.h"

#include <algorithm>

#include "backends/cuda/nest/nest.h"
#include "backends/cuda/product/choice.h"
#include "ir/loop/layout.h"

namespace firesteel::cuda {
namespace {

using loop::Kernel;
using loop::Term;
using loop::TermRef;

// Elements further apart than this are each in a sector of their own.
constexpr double kJump = 4;

const Term& before_cast(const Term& term) {
  return term.is(Primitive::Cast) ? *term.operands[0] : term;
}

// Whether a library's product can end with this: a cast, and for matrices an addend.
bool suits_library(const Kernel& host, const loop::Store& store) {
  const Term& sums = *host.passes[0].stores[0].place;
  const auto is_sum = [&](const Term& term) {
    return term.kind == Term::Kind::Result || (term.is_direct_load() && term.id == sums.id);
  };
  if (!store.place || !store.place->is_direct_load() || store.place->offset() != sums.offset())
    return false;
  const Term& term = before_cast(*store.value);
  if (!term.is(Primitive::Add) || std::get<loop::Product>(host.form).convolution)
    return is_sum(term);
  const int sum = is_sum(*term.operands[0]) ? 0 : 1;
  return is_sum(*term.operands[sum]) && before_cast(*term.operands[1 - sum]).is_direct_load();
}

// A library gives its result in the dtype of its operands, so it has no claim on unrounded sums.
bool takes_from_library(const Kernel& host, const loop::Store& store, const Device& device) {
  if (!prefers_library(host, device)) return false;
  const std::vector<loop::Store>& stores = host.passes[0].stores;
  if (stores.size() > 1) return stores.size() == 2 && suits_library(host, stores[1]);
  const DType operands = before_widening(std::get<loop::Product>(host.form).left)->dtype;
  return !is_half(operands) && !suits_library(host, store);
}

}  // namespace

// Products read floats of 16 bits as they are, and widen integers as they fill their tiles.
std::optional<Dot> CostModel::dot_for(Factors factors) const {
  if (factors == Factors::BFloat16) return std::nullopt;
  if (factors == Factors::Int16) return Dot{"widened_int16", DType::Int16, DType::Int16, 2};
  return Dot{"widened_int8", DType::Int8, DType::Int8, 4};
}

// A byte that the forward pass would not store anyway costs a write as well as a read.
std::int64_t CostModel::price_of_saving(std::int64_t bytes, bool is_stored) const {
  return bytes * (is_stored ? 2 : 4);
}

bool CostModel::is_worth_reducing_again(std::int64_t elements, std::int64_t results) const {
  return 2 * results > elements;
}

bool CostModel::is_worth_recomputing(const Recomputation& work) const {
  // A multiprocessor does this many instructions while a half is written and read again.
  constexpr int kCostOfStoring = 32;
  constexpr int kTrivialCost = 4;
  return work.cost <= (work.is_repeated ? kTrivialCost : kCostOfStoring) && work.streams <= 1;
}

bool CostModel::is_worth_selecting_halves(const Size& length) const {
  return length.is_constant() && length.constant() % (kWidestAccess / 2) == 0;
}

Axes CostModel::order_of_results(Primitive primitive, int rank) const {
  if (primitive == Primitive::Convolution) return loop::with_fastest(rank, 1);
  Axes order = loop::row_major(rank);
  // Heads usually lie side by side for each query, before attention and after it.
  const bool has_heads =
      primitive == Primitive::Attention || primitive == Primitive::AttentionGradient;
  if (has_heads && rank >= 4) std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
  return order;
}

bool CostModel::wants_contiguous_channels(const Size& channels_in_a_group,
                                          bool is_depthwise) const {
  return is_depthwise || channels_in_a_group.hint() >= kWidestAccess / 2;
}

bool CostModel::wants_contiguous_table(const Size& table_elements,
                                       const Size& result_elements) const {
  // Read across, each element takes a sector of eight.
  return result_elements.hint() >= table_elements.hint();
}

bool CostModel::reduces_along_rows(double run, double across, double elements) const {
  // In a reduction this small, what counts is that rows fuse with their neighbours.
  constexpr double kTinyReduction = 1 << 16;
  return run > kJump || run > across || (run > 1 && elements <= kTinyReduction);
}

std::int64_t CostModel::pieces_of_reduction(const Kernel& reduction) const {
  return cuda::pieces_of_reduction(reduction, device_);
}

Objection CostModel::object_to_merge(const Kernel& host, const loop::Loops& inner,
                                     const loop::Store& store) const {
  constexpr std::size_t kMostStores = 16;
  constexpr std::int64_t kLongPass = 1 << 16;
  if (takes_from_library(host, store, device_)) {
    return "this product is large, so a library runs it, which takes no such epilogue";
  }
  std::size_t stores = 0;
  for (const loop::Pass& pass : host.passes) stores += pass.stores.size();
  if (stores >= kMostStores) return "this kernel has as many results as registers allow";
  if (typical(host.loops) < device_.multiprocessors && typical(inner) >= kLongPass) {
    return "the reader's long pass would get too few rows to fill the device";
  }
  // A product's epilogue follows its first result, and a map can take patches.
  const auto* nest = std::get_if<loop::Nest>(&host.form);
  if (nest == nullptr || !nest->along_rows || inner.empty()) return {};
  // Beside a launch, a few thousand sectors count for nothing.
  constexpr std::int64_t kFewElements = 1 << 16;
  const auto jumps = [&](const TermRef& access) {
    return access->is_direct_load() && typical_step(*access, inner.back().counter) > kJump;
  };
  if (typical(host.loops) * typical(inner) > kFewElements &&
      std::ranges::any_of(accesses_of({&store, 1}), jumps)) {
    return "the reader would jump through memory in this kernel's order";
  }
  return {};
}

bool CostModel::is_worth_cutting_into_rows(const Kernel& rows) const {
  const loop::Loops& inner = rows.passes[0].loops;
  const auto jumps = [&](const TermRef& load) {
    return typical_step(*load, inner.back().counter) > kJump;
  };
  return std::ranges::none_of(accesses_of(rows.passes[0].stores), jumps);
}

}  // namespace firesteel::cuda
