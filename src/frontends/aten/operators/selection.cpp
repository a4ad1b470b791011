#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_selection(Table& /*table*/) {}

}  // namespace firesteel::aten
