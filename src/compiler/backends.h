// The back ends that there are. Its source is the only one outside them that names any.
#pragma once

#include <memory>

#include "backends/target/target.h"

namespace firesteel {

class Backend;

std::shared_ptr<const Backend> backend_for(const Target& target);

// For the machine that runs this process.
Target host_target();
std::shared_ptr<const Backend> host_backend();

}  // namespace firesteel
