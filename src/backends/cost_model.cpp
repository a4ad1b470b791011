#include "backends/cost_model.h"

namespace firesteel {

CostModel::~CostModel() = default;

}  // namespace firesteel
