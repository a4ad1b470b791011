#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_linalg(Table& /*table*/) {}

}  // namespace firesteel::aten
