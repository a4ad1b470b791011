#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_grouped_products(Table& /*table*/) {}

}  // namespace firesteel::aten
