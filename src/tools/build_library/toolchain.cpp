#include "tools/build_library/toolchain.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

#include "formats/output_file.h"
#include "formats/source.h"
#include "support/text.h"

namespace firesteel::library {
namespace {

std::string first_line(const std::string& lines) { return lines.substr(0, lines.find('\n')); }

// The child of a compiler that was just killed may still make a file.
void remove_folder(const std::string& folder) {
  constexpr int kMostAttempts = 10;
  std::error_code problem;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    std::filesystem::remove_all(folder, problem);
    if (!problem) return;
  }
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Gives an error number. The child leads a process group, so that its own children can be ended
// with it, and their temporary files go to `folder`.
int spawn(pid_t& child, std::vector<std::string> command, const std::string& folder,
          const std::string& log) {
  std::vector<std::string> variables = {"TMPDIR=" + folder};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) variables.emplace_back(*variable);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  const int problem = posix_spawnp(&child, command[0].c_str(), &actions, &attributes,
                                   pointers_to(command).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return problem;
}

}  // namespace

Toolchain::Toolchain(std::string driver, std::string remedy)
    : driver_(std::move(driver)), remedy_(std::move(remedy)) {
  const char* const chosen = std::getenv("TMPDIR");
  const std::string parent = chosen != nullptr && chosen[0] == '/' ? chosen : "/tmp";
  folder_ = parent + "/firesteel-XXXXXX";
  const auto deferred = defer_signals();
  if (mkdtemp(folder_.data()) == nullptr) {
    fail(ErrorKind::Invalid, "cannot make a folder in {}: {}. Set TMPDIR to another", parent,
         std::strerror(errno));
  }
  removal_.emplace([this] { remove_folder(folder_); });
}

std::string Toolchain::machine() const { return first_line(run_driver({"-dumpmachine"})); }

std::string Toolchain::path_of(std::string_view name) const { return text("{}/{}", folder_, name); }

std::string Toolchain::write(std::string_view name, std::string_view contents) const {
  std::string path = path_of(name);
  const auto deferred = defer_signals();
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
  const std::string log = path_of("log");
  pid_t child = 0;
  std::optional<Cleanup> ending;
  {
    const auto deferred = defer_signals();
    if (const int problem = spawn(child, std::move(arguments), folder_, log)) {
      fail(ErrorKind::Invalid, "cannot run {}, which links the library: {}. {}", program,
           std::strerror(problem), remedy_);
    }
    ending.emplace([child] { kill(-child, SIGKILL); });
  }
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  ending->cancel();
  std::string printed(io::Source::open(log).bytes());
  if (status != 0) {
    fail(ErrorKind::Invalid, "{} failed:\n{}\n{}", program, printed.substr(0, 4000), remedy_);
  }
  return printed;
}

}  // namespace firesteel::library
