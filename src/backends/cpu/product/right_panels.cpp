#include "backends/cpu/product/right_panels.h"

namespace firesteel::cpu {

using vector_ir::Register;

Register panel_address(Emitter& emitter, const ProductPlan& plan, const loop::TermRef& operand,
                       Register outer) {
  const loop::Term& load = stored(operand);
  Size place =
      substitute(load.offset(), plan.column.counter, plan.panel.counter * plan.shape.width());
  for (const loop::Loop& inner : std::span(plan.depth).subspan(1)) {
    place = substitute(place, inner.counter, 0);
  }
  const auto at_outer = emitter.bind(plan.depth[0].counter, outer);
  return offset(emitter.memory_of(load), emitter.index(place));
}

void set_right_scales(Emitter& emitter, const ProductPlan& plan, const TileCaller& tile,
                      Register outer) {
  if (!plan.has_groups()) return;
  tile.set_right_scales(
      panel_address(emitter, plan, plan.right_scale, outer),
      plan.right_sum ? panel_address(emitter, plan, plan.right_sum, outer) : Register{});
}

}  // namespace firesteel::cpu
