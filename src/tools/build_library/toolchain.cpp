#include "tools/build_library/toolchain.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

#include "formats/output_file.h"
#include "formats/source.h"
#include "support/text.h"

namespace firesteel::cli {
namespace {

std::string first_line(const std::string& lines) { return lines.substr(0, lines.find('\n')); }

}  // namespace

Toolchain::Toolchain(std::string driver, std::string remedy)
    : driver_(std::move(driver)), remedy_(std::move(remedy)) {
  const char* const chosen = std::getenv("TMPDIR");
  const std::string parent = chosen != nullptr && chosen[0] == '/' ? chosen : "/tmp";
  folder_ = parent + "/firesteel-XXXXXX";
  if (mkdtemp(folder_.data()) == nullptr) {
    fail(ErrorKind::Invalid, "cannot make a folder in {}: {}. Set TMPDIR to another", parent,
         std::strerror(errno));
  }
}

Toolchain::~Toolchain() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Toolchain::machine() const { return first_line(run_driver({"-dumpmachine"})); }

std::string Toolchain::path_of(std::string_view name) const { return text("{}/{}", folder_, name); }

std::string Toolchain::write(std::string_view name, std::string_view contents) const {
  std::string path = path_of(name);
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  io::OutputFile file(path);
  file.write(contents);
  file.commit();
  return path;
}

std::string Toolchain::run_driver(std::vector<std::string> arguments) const {
  return run(driver_, std::move(arguments));
}

std::string Toolchain::run_tool(const std::string& tool, std::vector<std::string> arguments) const {
  return run(first_line(run_driver({"-print-prog-name=" + tool})), std::move(arguments));
}

std::string Toolchain::run(const std::string& program, std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), program);
  std::vector<char*> words;
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);

  const std::string log = path_of("log");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    fail(ErrorKind::Invalid, "cannot run {}, which links the library: {}. {}", program,
         std::strerror(problem), remedy_);
  }
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  std::string printed(io::Source::open(log).bytes());
  if (status != 0) {
    fail(ErrorKind::Invalid, "{} failed:\n{}\n{}", program, printed.substr(0, 4000), remedy_);
  }
  return printed;
}

}  // namespace firesteel::cli
