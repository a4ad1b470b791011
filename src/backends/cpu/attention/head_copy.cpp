#include "backends/cpu/attention/head_copy.h"

#include <utility>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/emit/transpose.h"
#include "backends/cpu/product/register_tile.h"
#include "ir/loop/layout.h"

namespace firesteel::cpu {

Size HeadCopy::pitch_for(const Size& columns, DType dtype, const Target& target) {
  const std::int64_t in_a_line = target.cache_line_bytes / byte_size(dtype);
  if (provably_at_most(columns, in_a_line)) return columns;
  return (ceil_divide(columns, in_a_line) / 2 * 2 + 1) * in_a_line;
}

bool HeadCopy::brings_rows_closer(const loop::TermRef& original, const loop::Loop& row,
                                  const loop::Loop& column, const Target& target) {
  return runs_along(original, column.counter) &&
         typical_step(*original, row.counter) >
             pitch_for(column.extent, original->dtype, target).hint();
}

HeadCopy::HeadCopy(Emitter& emitter, loop::TermRef original, loop::Loop row, loop::Loop column,
                   bool copies)
    : emitter_(emitter),
      original_(std::move(original)),
      row_(std::move(row)),
      column_(std::move(column)) {
  if (!copies) return;
  const DType dtype = original_->dtype;
  const Size pitch = pitch_for(column_.extent, dtype, emitter.target());
  copy_ = loop::load_term(dtype, emitter.new_scratch_buffer(dtype, row_.extent * pitch),
                          row_.counter * pitch + column_.counter);
}

void HeadCopy::refresh() const {
  if (!copy_) return;
  const int lanes = product_lanes(copy_->dtype, emitter_.target());
  for_each(emitter_, {&row_, 1}, [&] {
    for_each_strip(emitter_, whole(emitter_, column_), {lanes, 2 * lanes},
                   [&] { emitter_.write(*copy_, emitter_.value(original_)); });
  });
}

}  // namespace firesteel::cpu
