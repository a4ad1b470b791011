#include "driver/optimize.h"

#include "cpu/register_tile.h"
#include "rewrite/expand.h"
#include "rewrite/fold_scales.h"
#include "rewrite/fuse_dequantization.h"
#include "rewrite/orient_products.h"
#include "rewrite/pack_weights.h"
#include "rewrite/quantize.h"
#include "rewrite/recognize_attention.h"
#include "rewrite/simplify.h"
#include "rewrite/unroll_reductions.h"
#include "rewrite/winograd.h"

namespace firesteel {
namespace {

Packing exact_packing(const Target& target) {
  if (!target.has_byte_dots) return Packing::Pairs;
  return target.has_unsigned_bytes ? Packing::UnsignedQuads : Packing::SignedQuads;
}

}  // namespace

Graph optimize(const Graph& graph, const Target& target) {
  const auto panel_width = [&](const Size& columns, DType dtype) {
    return cpu::choose_tile(columns, dtype, target).width();
  };
  Graph result = rewrite::simplify(graph);
  result = rewrite::fuse_dequantization(result, exact_packing(target));
  result = rewrite::fold_scales(result);
  result = rewrite::recognize_attention(result);
  result = rewrite::unroll_reductions(result);
  result = rewrite::expand_composites(result);
  result = rewrite::quantize_marked(result, target.has_unsigned_bytes);
  result = rewrite::use_winograd(result);
  result = rewrite::orient_products(result);
  result = rewrite::pack_weights(result, panel_width);
  return rewrite::simplify(result);
}

}  // namespace firesteel
