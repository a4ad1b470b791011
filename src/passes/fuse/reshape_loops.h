// Splits loops so that divisions vanish from the indices, and merges neighbours that every index
// treats as one.
//
//   i < 12: y[i] = x[i / 4]            ->   a < 3, b < 4: y[4 a + b] = x[a]
//   a < 3, b < 4: y[4 a + b] = 0       ->   i < 12: y[i] = 0
#pragma once

#include "ir/loop/kernel.h"

namespace firesteel::loop {

Program reshape_loops(Program program);

}  // namespace firesteel::loop
