// All of the C++ interface but firesteel/dlpack.h. Needs C++17.
#pragma once

// IWYU pragma: begin_exports
#include "firesteel/compile.h"
#include "firesteel/grad.h"
#include "firesteel/operators.h"
#include "firesteel/optim.h"
#include "firesteel/program.h"
#include "firesteel/safetensors.h"
#include "firesteel/tensor.h"
// IWYU pragma: end_exports
