#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_vision(Table& /*table*/) {}

}  // namespace firesteel::aten
