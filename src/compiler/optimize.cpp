#include "compiler/optimize.h"

#include "backends/cpu/product/register_tile.h"
#include "passes/rewrite/expand.h"
#include "passes/rewrite/fuse_dequantization.h"
#include "passes/rewrite/orient_products.h"
#include "passes/rewrite/pack_weights.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/recognize_attention.h"
#include "passes/rewrite/simplify.h"
#include "passes/rewrite/unroll_reductions.h"
#include "passes/rewrite/use_bfloat16.h"
#include "passes/rewrite/winograd.h"

namespace firesteel {

Graph optimize(const Graph& graph, const Target& target, bool rounds_to_bfloat16) {
  const auto panel_width = [&](const Size& columns, DType dtype) {
    return cpu::choose_tile(columns, dtype, target).width();
  };
  const auto dot = [&](Factors factors) { return cpu::choose_dot(factors, target); };
  Graph result = rewrite::simplify(graph);
  result = rewrite::fuse_dequantization(result, *dot(Factors::AnyBytes), *dot(Factors::Int16));
  result = rewrite::recognize_attention(result);
  result = rewrite::unroll_reductions(result);
  result = rewrite::expand_composites(result);
  result = rewrite::quantize_marked(result, *dot(Factors::ChosenBytes));
  result = rewrite::orient_products(result);
  result = rewrite::use_bfloat16(result, dot(Factors::BFloat16), rounds_to_bfloat16);
  result = rewrite::use_winograd(result);
  result = rewrite::pack_weights(result, panel_width);
  return rewrite::simplify(result);
}

}  // namespace firesteel
