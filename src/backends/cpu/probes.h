#pragma once

#include "backends/backend.h"
#include "backends/target/target.h"

namespace firesteel::cpu {

Probes write_probes(const Target& target);

}  // namespace firesteel::cpu
