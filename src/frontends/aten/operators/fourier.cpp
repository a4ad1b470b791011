#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_fourier(Table& /*table*/) {}

}  // namespace firesteel::aten
