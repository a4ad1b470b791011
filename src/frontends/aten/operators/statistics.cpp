#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_statistics(Table& /*table*/) {}

}  // namespace firesteel::aten
