#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_complex(Table& /*table*/) {}

}  // namespace firesteel::aten
