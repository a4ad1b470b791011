#include "backends/cpu/product/left_rows.h"

namespace firesteel::cpu {

using vector_ir::Register;

LeftRows::LeftRows(Emitter& emitter, const ProductPlan& plan)
    : emitter_(emitter),
      plan_(plan),
      room_((plan.tiles_in_task + 1) * plan.shape.rows),
      starts_(emitter.scratch(DType::Int64, iterations(plan.run_loops()))),
      rows_(emitter.scratch(DType::Int64,
                            room_ * (plan.is_padded() ? iterations(plan.run_loops()) : 1))),
      zeros_(plan.is_padded() ? make_zeros() : Register{}) {}

Register LeftRows::make_zeros() const {
  vector_ir::Builder& builder = emitter_.builder();
  const DType dtype = plan_.left->dtype;
  if (plan_.fits_shared_zeros(plan_.batch_shift.value_or(0))) return builder.zeros(dtype);
  const Size stride = plan_.left_stride();
  const Size reach = stride * max(plan_.depth.back().extent - 1, 0);
  const Register first =
      offset(emitter_.scratch(dtype, max(reach, -reach) + 1), emitter_.index(max(-reach, 0)));
  builder.loop(0, emitter_.index(plan_.depth.back().extent), 1, [&](Register step) {
    store(offset(first, step * emitter_.index(stride)), builder.constant({dtype}, std::int64_t{0}));
  });
  return first;
}

// A tile with more rows than it needs reads on in the list, so the last row is repeated there.
void LeftRows::list(Register first, Register count) const {
  vector_ir::Builder& builder = emitter_.builder();
  const loop::Term& left = stored(plan_.left);
  const auto address = [&](const Size& position) {
    return offset(emitter_.buffer(left.id),
                  emitter_.index(position - plan_.batch_shift.value_or(0)));
  };
  const int spare = plan_.row.extent.is_constant() ? 0 : plan_.shape.rows;
  builder.loop(0, count + spare, 1, [&](Register i) {
    const auto at_row =
        emitter_.bind(plan_.row.counter, first + (spare == 0 ? i : min(i, count - 1)));
    if (!plan_.is_padded()) {
      store_address(offset(rows_, i), address(plan_.at_depth_zero(left.offset())));
      return;
    }
    const auto at_start = emitter_.bind(plan_.depth.back().counter, builder.index(0));
    for_each(emitter_, plan_.run_loops(), [&] {
      // A guard that never holds has been folded to its zero.
      const bool is_zero = left.kind == loop::Term::Kind::Constant;
      store_address(
          offset(rows_, emitter_.index(plan_.current_run() * room_) + i),
          is_zero ? zeros_
                  : select(emitter_.holds(plan_.left->sizes), address(left.offset()), zeros_));
    });
  });
}

void LeftRows::set_runs(const TileCaller& tile, const Span& depth) const {
  const Register pitch = emitter_.index(plan_.is_padded() ? room_ : 0);
  const Register length = depth.limit - depth.first;
  Size start = plan_.batch_shift.value_or(0);
  if (plan_.depth.size() == 1) {
    store(starts_, emitter_.index(start) + (depth.first * emitter_.index(plan_.left_stride())));
    tile.set_runs(starts_, emitter_.builder().index(1), length, pitch);
    return;
  }
  if (!plan_.is_padded()) {
    const Size& left = plan_.left->offset();
    start = start + substitute(left, plan_.depth.back().counter, 0) - plan_.at_depth_zero(left);
  }
  const loop::Loops loops = plan_.run_loops();
  for_each(emitter_, {&depth, 1}, [&] {
    for_each(emitter_, std::span(loops).subspan(1), [&] {
      store(offset(starts_, emitter_.index(plan_.current_run())), emitter_.index(start));
    });
  });
  const Register inner_runs = emitter_.index(plan_.inner_runs());
  tile.set_runs(offset(starts_, depth.first * inner_runs), length * inner_runs,
                emitter_.index(plan_.depth.back().extent), pitch);
}

Register LeftRows::table(Register position, const Span& depth) const {
  const Size skipped = plan_.is_padded() && plan_.depth.size() > 1 ? plan_.inner_runs() * room_ : 0;
  return offset(rows_, position + (depth.first * emitter_.index(skipped)));
}

}  // namespace firesteel::cpu
