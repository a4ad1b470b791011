#include "tools/build_library/runtime_objects.h"

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <sstream>

#include "support/routine_call.h"
#include "support/text.h"
#include "tools/build_library/cpus.h"
#include "tools/build_library/embedded.h"

namespace firesteel::library {
namespace {

using Words = std::vector<std::string>;

// A cross compiler does not search the host's headers. Eigen's are the same for every target.
constexpr std::array kEigenFolders = {"/usr/include/eigen3", "/usr/local/include/eigen3"};

struct Symbols {
  std::map<std::string, std::string> homes;  // The member of an archive that defines each.
  std::map<std::string, Words> needs;        // By member, and under "" for plain objects.
};

// Each line of nm is such as "folder/routines.a[svd.cpp.o]: symbol T 0 40".
Symbols read_symbols(Words files, const Toolchain& toolchain) {
  files.insert(files.begin(), {"--print-file-name", "--portability", "--extern-only"});
  std::istringstream lines(toolchain.run_tool("nm", files));
  Symbols symbols;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t end = line.rfind(": ");
    if (end == std::string::npos) continue;
    const std::size_t start = line[end - 1] == ']' ? line.rfind('[', end) + 1 : end;
    const std::string member = start < end ? line.substr(start, end - start - 1) : "";
    std::string symbol;
    char type = 0;
    std::istringstream(line.substr(end + 1)) >> symbol >> type;
    if (type == 'U') symbols.needs[member].push_back(symbol);
    // An explicit instantiation of a template is weak.
    if (std::string_view("TDRBWV").find(type) != std::string_view::npos) {
      symbols.homes.emplace(symbol, member);
    }
  }
  return symbols;
}

// The members that a linker would take from the host's archive, such as "svd.cpp.o".
std::set<std::string> members_for(std::span<const std::string> kernels, const std::string& archive,
                                  const Toolchain& toolchain) {
  Words wanted = read_symbols({kernels.begin(), kernels.end()}, toolchain).needs[""];
  std::erase_if(wanted,
                [](const std::string& symbol) { return !symbol.starts_with(kRoutinePrefix); });
  if (wanted.empty()) return {};
  Symbols symbols = read_symbols({archive}, toolchain);
  for (const std::string& routine : wanted) {
    if (symbols.homes.contains(routine)) continue;
    fail(ErrorKind::Invalid,
         "the linker's nm does not find {} among the routines. Name another with --linker",
         routine);
  }
  std::set<std::string> members;
  while (!wanted.empty()) {
    const auto home = symbols.homes.find(wanted.back());
    wanted.pop_back();
    if (home == symbols.homes.end() || !members.insert(home->second).second) continue;
    const Words& more = symbols.needs[home->second];
    wanted.insert(wanted.end(), more.begin(), more.end());
  }
  return members;
}

Words routine_flags() {
  Words flags = {"-O2"};
  std::istringstream definitions{std::string(runtime_sources().at("routine_definitions"))};
  for (std::string line; std::getline(definitions, line);) flags.push_back("-D" + line);
  for (const char* const folder : kEigenFolders) flags.insert(flags.end(), {"-idirafter", folder});
  return flags;
}

class CrossCompiler {
 public:
  explicit CrossCompiler(const Toolchain& toolchain) : toolchain_(toolchain) {
    for (const auto& [path, contents] : runtime_sources()) {
      toolchain.write(text("runtime/{}", path), contents);
    }
    if (toolchain.run_driver({"--version"}).find("clang") == std::string::npos) {
      flags_.emplace_back("-fno-gnu-unique");
    }
  }

  // Gives the path of the object.
  std::string compile(std::string_view path, const Words& further) const {
    const std::string source = toolchain_.path_of(text("runtime/{}", path));
    Words arguments = flags_;
    arguments.insert(arguments.end(), further.begin(), further.end());
    arguments.insert(arguments.end(),
                     {"-I", toolchain_.path_of("runtime"), source, "-o", source + ".o"});
    toolchain_.run_driver(arguments);
    return source + ".o";
  }

  void require_headers_of(std::string_view routine) const {
    // This lists the headers without needing them. One that is missing keeps its bare name.
    Words listing = routine_flags();
    listing.insert(listing.end(), {"-std=c++20", "-M", "-MG", "-I", toolchain_.path_of("runtime"),
                                   toolchain_.path_of(text("runtime/{}", routine))});
    if (toolchain_.run_driver(listing).find(" Eigen/") == std::string::npos) return;
    fail(ErrorKind::Invalid,
         "the model's linear algebra is compiled from source for another architecture, which "
         "needs Eigen 3.4. Install libeigen3-dev (on Debian and Ubuntu), or add the folder that "
         "holds Eigen/ to CPLUS_INCLUDE_PATH");
  }

 private:
  const Toolchain& toolchain_;
  Words flags_ = {"-c",
                  "-std=c++20",
                  "-fPIC",
                  "-w",
                  "-fvisibility=hidden",
                  "-ffunction-sections",
                  "-fdata-sections"};
};

}  // namespace

Words runtime_for(std::span<const std::string> kernels, const std::string& architecture,
                  const Toolchain& toolchain, const exported::Progress& progress) {
  const std::string archive = toolchain.write("routines.a", routine_archive());
  if (architecture == host_architecture()) {
    return {toolchain.write("runtime.o", runtime_object()), archive};
  }
  const CrossCompiler compiler(toolchain);
  const std::set<std::string> members = members_for(kernels, archive, toolchain);
  std::vector<std::string_view> routines;
  for (const auto& [path, contents] : runtime_sources()) {
    const std::string member = text("{}.o", std::filesystem::path(path).filename().string());
    if (!path.starts_with("routines/") || !members.contains(member)) continue;
    compiler.require_headers_of(routines.emplace_back(path));
  }
  progress(text("compiling the runtime for {}", architecture));
  Words objects = {compiler.compile("runtime.cpp", {"-O1"})};
  for (const std::string_view path : routines) {
    progress(text("compiling {} for {}", path, architecture));
    objects.push_back(compiler.compile(path, routine_flags()));
  }
  return objects;
}

}  // namespace firesteel::library
