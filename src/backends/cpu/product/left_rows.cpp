#include "backends/cpu/product/left_rows.h"

namespace firesteel::cpu {

using vector_ir::Register;

LeftRows::LeftRows(Emitter& emitter, const ProductPlan& plan, const Size& most_rows)
    : emitter_(emitter),
      plan_(plan),
      room_(most_rows + plan.shape.rows),
      runs_(iterations(plan.run_loops())),
      entries_(room_ * (plan.is_padded() ? runs_ : 1)) {
  for (const loop::TermRef& term : {plan.left, plan.left_scale, plan.left_sum}) {
    if (term) parts_.push_back({.term = term, .zeros = emitter.builder().zeros(term->dtype)});
  }
  if (plan.is_padded()) parts_[0].zeros = make_zeros();
  const Register starts = emitter.scratch(DType::Int64, std::ssize(parts_) * runs_);
  const Register rows = emitter.scratch(DType::Int64, std::ssize(parts_) * entries_);
  for (int i = 0; i < std::ssize(parts_); ++i) {
    parts_[i].rows = offset(rows, emitter.index(i * entries_));
    parts_[i].starts = offset(starts, emitter.index(i * runs_));
  }
}

Register LeftRows::make_zeros() const {
  vector_ir::Builder& builder = emitter_.builder();
  const DType dtype = plan_.left->dtype;
  if (plan_.fits_shared_zeros(plan_.batch_shift.value_or(0))) return builder.zeros(dtype);
  const int length = plan_.dot->length();
  const Size stride = plan_.left_stride();
  const Size reach = stride * max(plan_.depth.back().extent - 1, 0);
  const Register first =
      offset(emitter_.scratch(dtype, max(reach, -reach) + length), emitter_.index(max(-reach, 0)));
  builder.loop(0, emitter_.index(plan_.depth.back().extent), 1, [&](Register step) {
    store(offset(first, step * emitter_.index(stride)),
          builder.constant({dtype, length}, std::int64_t{0}));
  });
  return first;
}

Register LeftRows::address_of(const Part& part, const Size& position) const {
  return offset(emitter_.buffer(stored(part.term).id),
                emitter_.index(position - plan_.batch_shift.value_or(0)));
}

Register LeftRows::address_in_run(const Part& part) const {
  const loop::Term& load = stored(part.term);
  // A guard that never holds has been folded to its zero.
  if (load.kind == loop::Term::Kind::Constant) return part.zeros;
  return select(emitter_.holds(part.term->sizes), address_of(part, load.offset()), part.zeros);
}

// A tile with more rows than it needs reads on in the list, so the last row is repeated there.
void LeftRows::list(Register first, Register count) const {
  vector_ir::Builder& builder = emitter_.builder();
  const int spare = plan_.row.extent.is_constant() ? 0 : plan_.shape.rows;
  builder.loop(0, count + spare, 1, [&](Register i) {
    const auto at_row =
        emitter_.bind(plan_.row.counter, first + (spare == 0 ? i : min(i, count - 1)));
    if (!plan_.is_padded()) {
      for (const Part& part : parts_) {
        store_address(offset(part.rows, i),
                      address_of(part, plan_.at_depth_zero(part.term->offset())));
      }
      return;
    }
    const auto at_start = emitter_.bind(plan_.depth.back().counter, builder.index(0));
    for_each(emitter_, plan_.run_loops(), [&] {
      for (const Part& part : parts_) {
        store_address(offset(part.rows, emitter_.index(plan_.current_run() * room_) + i),
                      address_in_run(part));
      }
    });
  });
}

void LeftRows::set_runs(const TileCaller& tile, const Span& depth) const {
  const Register pitch = emitter_.index(plan_.is_padded() ? room_ : 0);
  const Register length = depth.limit - depth.first;
  const Register starts = parts_[0].starts;
  const Size shift = plan_.batch_shift.value_or(0);
  if (plan_.depth.size() == 1) {
    store(starts, emitter_.index(shift) + (depth.first * emitter_.index(plan_.left_stride())));
    tile.set_runs(starts, emitter_.builder().index(1), length, pitch);
    return;
  }
  const auto start_of = [&](const Part& part) {
    if (plan_.is_padded()) return Size(0);
    const Size& place = part.term->offset();
    return substitute(place, plan_.depth.back().counter, 0) - plan_.at_depth_zero(place);
  };
  const loop::Loops loops = plan_.run_loops();
  for_each(emitter_, {&depth, 1}, [&] {
    for_each(emitter_, std::span(loops).subspan(1), [&] {
      for (const Part& part : parts_) {
        store(offset(part.starts, emitter_.index(plan_.current_run())),
              emitter_.index(shift + start_of(part)));
      }
    });
  });
  const Register inner_runs = emitter_.index(plan_.inner_runs());
  tile.set_runs(offset(starts, depth.first * inner_runs), length * inner_runs,
                emitter_.index(plan_.depth.back().extent), pitch);
  if (plan_.has_groups()) tile.set_left_scales(emitter_.index(entries_), emitter_.index(runs_));
}

Register LeftRows::table(Register position, const Span& depth) const {
  const Size skipped = plan_.is_padded() && plan_.depth.size() > 1 ? plan_.inner_runs() * room_ : 0;
  return offset(parts_[0].rows, position + (depth.first * emitter_.index(skipped)));
}

}  // namespace firesteel::cpu
