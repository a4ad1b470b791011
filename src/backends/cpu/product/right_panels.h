// Tells register tiles where a product's right operand is, if they read it where it lies.
#pragma once

#include "backends/cpu/product/product_plan.h"

namespace firesteel::cpu {

// Where the current panel of `operand` starts, with the first depth loop at `outer`.
vector_ir::Register panel_address(Emitter& emitter, const ProductPlan& plan,
                                  const loop::TermRef& operand, vector_ir::Register outer);

// Gives the tile the scales from there on, if the product has groups.
void set_right_scales(Emitter& emitter, const ProductPlan& plan, const TileCaller& tile,
                      vector_ir::Register outer);

}  // namespace firesteel::cpu
