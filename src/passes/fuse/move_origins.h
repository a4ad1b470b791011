// Has each kernel count from the first element that it touches in a buffer. The steps of an
// unrolled loop and the pieces of a concatenation then come out equal, and share their code.
//
//   y[i] = x[i + 640]   ->   y[i] = x[i], where x starts at 640
#pragma once

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// An origin is a multiple of `alignment` bytes.
Program move_origins(Program program, int alignment);

}  // namespace firesteel::loop
