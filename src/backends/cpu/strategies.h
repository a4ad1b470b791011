// The CPU's strategies. Each has a header with four things: a struct of its settings, the function
// that chooses them, `neighbours` and `emit`.
#pragma once

#include <variant>
#include <vector>

#include "backends/cpu/attention/attention_schedule.h"
#include "backends/cpu/depthwise/stencil.h"
#include "backends/cpu/nest/interleave.h"
#include "backends/cpu/nest/nest.h"
#include "backends/cpu/nest/routine.h"
#include "backends/cpu/nest/sort.h"
#include "backends/cpu/nest/transposed.h"
#include "backends/cpu/product/product.h"
#include "backends/schedule.h"

namespace firesteel::cpu {

using TypedSchedule =
    std::variant<RowsSchedule, ColumnsSchedule, TransposedSchedule, InterleavedSchedule,
                 DepthwiseSchedule, ProductSchedule, AttentionSchedule, SingleQuerySchedule,
                 AttentionGradientSchedule, SortSchedule, RoutineSchedule>;

// Settings that are off, zero or for a whole loop are left out.
Schedule describe(TypedSchedule typed);
TypedSchedule interpret(const Schedule& schedule);

}  // namespace firesteel::cpu
