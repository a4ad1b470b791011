#pragma once

#include "firesteel/error.h"
#include "firesteel/export.h"

namespace firesteel {

// What a call throws when it has been asked to stop.
class FIRESTEEL_EXPORT Interrupted : public Error {
 public:
  Interrupted() : Error(ErrorKind::Runtime, "the call was interrupted") {}
};

}  // namespace firesteel
