#pragma once

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/product/product_schedule.h"

namespace firesteel::cpu {

Workload emit(Emitter& emitter, const Problem& problem, const ProductSchedule& schedule);

}  // namespace firesteel::cpu
