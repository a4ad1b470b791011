#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_polynomials(Table& /*table*/) {}

}  // namespace firesteel::aten
