#include "tools/cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "support/text.h"

namespace firesteel::cli {
namespace {

// Names come from files, and must not send commands to the terminal.
void put(std::FILE* stream, std::string_view words) {
  std::string plain(words);
  std::ranges::replace_if(
      plain, [](unsigned char byte) { return (byte < ' ' && byte != '\n') || byte == 0x7f; }, '?');
  std::fputs(plain.c_str(), stream);
}

}  // namespace

void show_progress(std::string_view activity) {
  const char* const terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) {
    return;
  }
  std::fputs("\r\033[K", stderr);
  if (!activity.empty()) put(stderr, text("firesteel: {}...", activity));
}

void print_message(std::string_view kind, std::string_view message) {
  show_progress("");
  put(stderr, text("firesteel: {}: {}\n", kind, message));
}

void print_result(std::string_view result) {
  show_progress("");
  put(stdout, result);
  std::fflush(stdout);
}

}  // namespace firesteel::cli
