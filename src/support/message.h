// Messages for code that ships in built libraries, which carry no formatting library.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/dtype.h"
#include "support/error.h"

namespace firesteel::io {

inline void append(std::string& message, std::string_view part) { message += part; }
inline void append(std::string& message, DType part) { message += name_of(part); }
inline void append(std::string& message, std::integral auto part) {
  message += std::to_string(part);
}
inline void append(std::string& message, std::span<const std::int64_t> shape) {
  message += '[';
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) message += ", ";
    append(message, shape[axis]);
  }
  message += ']';
}

template <typename... Parts>
std::string concatenate(const Parts&... parts) {
  std::string message;
  (append(message, parts), ...);
  return message;
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(ErrorKind::Invalid, concatenate(parts...));
}

// Calls `action`, and puts the name of the file before the message of any Error.
template <typename Action>
auto about_file(std::string_view path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(error.kind(), concatenate(path, ": ", error.what()));
  }
}

}  // namespace firesteel::io
