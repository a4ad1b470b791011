#include "compiler/optimize.h"

#include "passes/rewrite/expand.h"
#include "passes/rewrite/fuse_dequantization.h"
#include "passes/rewrite/optimize_subgraphs.h"
#include "passes/rewrite/orient_products.h"
#include "passes/rewrite/pack_weights.h"
#include "passes/rewrite/pair_products.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/recognize_attention.h"
#include "passes/rewrite/simplify.h"
#include "passes/rewrite/unroll_reductions.h"
#include "passes/rewrite/use_bfloat16.h"
#include "passes/rewrite/winograd.h"

namespace firesteel {

Graph optimize(const Graph& graph, const CostModel& costs, Rounding rounding,
               rewrite::StoredWeights* stored) {
  Graph result = rewrite::simplify(graph);
  result = rewrite::fuse_dequantization(result, *costs.dot_for(Factors::AnyBytes),
                                        *costs.dot_for(Factors::Int16));
  result = rewrite::recognize_attention(result);
  result = rewrite::unroll_reductions(result);
  result = rewrite::expand_composites(result);
  const Dot of_bytes = *costs.dot_for(Factors::ChosenBytes);
  const Dot of_nibbles = *costs.dot_for(Factors::Nibbles);
  result = stored == nullptr ? rewrite::quantize_marked(result, of_bytes, of_nibbles)
                             : rewrite::quantize_for_storage(result, of_bytes, of_nibbles, *stored);
  result = rewrite::orient_products(result);
  result = rewrite::use_bfloat16(result, costs.dot_for(Factors::BFloat16), rounding);
  result = rewrite::use_winograd(result, costs);
  result = rewrite::pair_products(result, costs);
  result = rewrite::pack_weights(result, costs);
  result = rewrite::optimize_subgraphs(
      std::move(result), [&](const Graph& inner) { return optimize(inner, costs, rounding); });
  return rewrite::simplify(result);
}

}  // namespace firesteel
