// PyTorch's private interfaces, by their names in firesteel/_torch.py.
#pragma once

#include "bindings.h"

namespace firesteel::python {

inline nb::object private_torch(const char* name) {
  return nb::module_::import_("firesteel._torch").attr(name);
}

}  // namespace firesteel::python
