// After fusion, drops the stores that nothing reads, and shrinks a temporary that only passes of
// one kernel share to a single row.
#pragma once

#include "ir/loop/kernel.h"

namespace firesteel::loop {

Program contract_buffers(Program program);

}  // namespace firesteel::loop
