#include "tools/build_library/embedded.h"

#include <string>
#include <utility>

#define FIRESTEEL_EMBED(name, path)                                          \
  asm(".pushsection .rodata\n.global " #name "_begin, " #name "_end\n" #name \
      "_begin: .incbin \"" path "\"\n" #name "_end:\n.popsection");          \
  extern "C" const char name##_begin[];                                      \
  extern "C" const char name##_end[]

FIRESTEEL_EMBED(firesteel_runtime_object, FIRESTEEL_SHIPPED "/runtime.o");
FIRESTEEL_EMBED(firesteel_routines_archive, FIRESTEEL_SHIPPED "/routines.a");
FIRESTEEL_EMBED(firesteel_runtime_sources, FIRESTEEL_SHIPPED "/sources");

namespace firesteel::library {

std::string_view runtime_object() {
  return {firesteel_runtime_object_begin, firesteel_runtime_object_end};
}

std::string_view routine_archive() {
  return {firesteel_routines_archive_begin, firesteel_routines_archive_end};
}

// cmake/bundle.cmake wrote each as a line with its path, a line with its length, and its contents.
std::map<std::string_view, std::string_view> runtime_sources() {
  std::string_view rest(firesteel_runtime_sources_begin, firesteel_runtime_sources_end);
  const auto take = [&](std::size_t length, std::size_t skipped) {
    return std::exchange(rest, rest.substr(length + skipped)).substr(0, length);
  };
  std::map<std::string_view, std::string_view> sources;
  while (!rest.empty()) {
    const std::string_view path = take(rest.find('\n'), 1);
    sources[path] = take(std::stoul(std::string(take(rest.find('\n'), 1))), 0);
  }
  return sources;
}

}  // namespace firesteel::library
