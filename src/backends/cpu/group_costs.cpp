// The part of the cost model that is about barriers and caches. Times are in cycles of one core.
#include <algorithm>
#include <cmath>

#include "backends/chain_facts.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/emit/pass.h"
#include "backends/cpu/product/product_plan.h"

namespace firesteel::cpu {
namespace {

// With the wait for the last task.
constexpr double kBarrier = 2500;
// To enter a kernel, list its rows and fill its pipeline.
constexpr double kEntry = 400;
constexpr double kInstructionsInACycle = 2;
// What it adds to write a byte beyond the second-level cache and to read it back.
constexpr double kTripOfAByte = 0.1;
// Weights are prefetched, so less of their way shows.
constexpr double kFetchOfAByte = 0.04;
// Cores differ in speed, so the last band keeps the others waiting for about this much of it.
constexpr double kWaitForABand = 0.1;
// A product with few rows cannot fill its tiles. It is as if it had so many more.
constexpr double kRowsLost = 1;
constexpr double kRowsLostToPacking = 12;
// A barrier is then less than a fiftieth of the kernel.
constexpr double kShortKernel = 200000;

double cycles_of(const loop::Kernel& kernel, const Target& target) {
  if (const auto* routine = std::get_if<loop::Routine>(&kernel.form)) {
    return static_cast<double>(routine->attributes.work.hint()) / kInstructionsInACycle;
  }
  double instructions = 0;
  for (const loop::Pass& pass : kernel.passes) {
    instructions += loop::typical_iterations(pass.loops) * cost_of(pass);
  }
  if (const auto* product = std::get_if<loop::Product>(&kernel.form)) {
    instructions += loop::typical_iterations(product->depth);
  }
  return loop::typical_iterations(kernel.loops) * instructions / target.lanes(DType::Float32) /
         kInstructionsInACycle;
}

// Of a product, those that share its right operand.
double rows_of(const loop::Kernel& kernel, const loop::Product& product) {
  double rows = 1;
  for (const loop::Loop& loop : kernel.loops) {
    if ((product.right->counters & loop::counters_of(loop.counter)) != 0) continue;
    rows *= static_cast<double>(loop.extent.hint());
  }
  return rows;
}

}  // namespace

double CostModel::gain_of_chain(const ChainFacts& chain) const {
  // A smaller batch than the hint must not leave cores idle.
  if (chain.fewest_bands < std::min<std::int64_t>(chain.bands, target_.cores)) return 0;
  const auto cores = static_cast<double>(target_.cores);
  const auto bands = static_cast<double>(chain.bands);
  const auto cache = static_cast<double>(target_.level2_bytes);
  double apart = 0;
  double band = 0;
  double weights = 0;
  double live_bytes = 0;
  double last_bytes = 0;
  for (const auto& [kernel, share, shared_bytes, kept_bytes] : chain.stages) {
    const double cycles = cycles_of(*kernel, target_);
    // What fits a quarter of the caches stays there, and only partly changes cores.
    const double spilled = std::clamp(kept_bytes / (cores * cache / 2), 0.25, 1.0);
    // One thread goes through small kernels without a barrier.
    apart += std::min(cycles, kBarrier + (cycles / cores)) +
             (kept_bytes * spilled * kTripOfAByte / cores);
    band += kEntry + (cycles * share);
    if (const auto* product = std::get_if<loop::Product>(&kernel->form)) {
      // A right operand that does not lie in panels is packed anew for each band.
      const bool is_packed =
          !stride_along(stored(product->right).offset(), kernel->loops.back().counter);
      const double lost = is_packed || shared_bytes <= static_cast<double>(target_.level1_bytes)
                              ? kRowsLost
                              : kRowsLostToPacking;
      band += cycles * lost / rows_of(*kernel, *product);
    }
    weights += shared_bytes;
    const double own_bytes = kept_bytes * share;
    live_bytes = std::max(live_bytes, own_bytes + last_bytes);
    last_bytes = own_bytes;
  }
  if (live_bytes > cache / 2) return 0;
  // Every core reads all the weights, and again for each band unless they stay in its cache.
  const double turns = std::ceil(bands / cores);
  const double fetches = weights + live_bytes <= cache * 3 / 4 ? 1 : turns;
  const double fetching = weights * kFetchOfAByte * (fetches - (1 / cores));
  return apart - (kBarrier + (band * (turns + (cores > 1 ? kWaitForABand : 0))) + fetching);
}

bool CostModel::is_worth_running_beside(const loop::Kernel& kernel) const {
  return target_.cores > 1 && cycles_of(kernel, target_) <= kShortKernel * target_.cores;
}

}  // namespace firesteel::cpu
