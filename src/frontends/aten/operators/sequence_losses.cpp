#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_sequence_losses(Table& /*table*/) {}

}  // namespace firesteel::aten
