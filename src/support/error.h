// Errors are part of the public interface.
#pragma once

#include "firesteel/error.h"  // IWYU pragma: export
