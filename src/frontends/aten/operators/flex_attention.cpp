#include "frontends/aten/families.h"

namespace firesteel::aten {

void add_flex_attention(Table& /*table*/) {}

}  // namespace firesteel::aten
