#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "firesteel/export.h"

namespace firesteel {

enum class ErrorKind : std::uint8_t {
  Invalid,      // The program or its arguments make no sense.
  Unsupported,  // It makes sense, but we cannot compile it. A front end may fall back.
  Index,        // An index was out of range while running.
  Runtime,      // Another fault while running, such as an integer division by zero.
  OutOfMemory,
  Internal,  // A bug of ours.
};

class FIRESTEEL_EXPORT Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace firesteel
