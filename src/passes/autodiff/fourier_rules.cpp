#include "passes/autodiff/routine_rules.h"

namespace firesteel::autodiff {

bool fourier_rule(const Step& /*step*/, Upstreams /*upstreams*/) { return false; }

}  // namespace firesteel::autodiff
