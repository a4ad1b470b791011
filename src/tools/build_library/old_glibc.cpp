#include "tools/build_library/old_glibc.h"

#include <array>
#include <string_view>

#include "support/text.h"
#include "tools/build_library/cpus.h"

namespace firesteel::library {
namespace {

// Until 2.34 these were outside libc.so.6, and an old loader insists on the file of a version.
struct Moved {
  std::string_view library;
  std::string_view function;
  std::string_view version_on_x86 = "2.2.5";
};

constexpr std::array<std::string_view, 2> kEmptiedLibraries = {"libdl.so.2", "libpthread.so.0"};
constexpr std::array kMoved = {
    Moved{"libdl.so.2", "dlclose"},
    Moved{"libdl.so.2", "dlopen"},
    Moved{"libdl.so.2", "dlsym"},
    // Code that was compiled with old headers tells by this one whether there are threads.
    Moved{"libpthread.so.0", "__pthread_key_create"},
    Moved{"libpthread.so.0", "pthread_create"},
    Moved{"libpthread.so.0", "pthread_join"},
    Moved{"libpthread.so.0", "pthread_setaffinity_np", "2.3.4"},
    Moved{"libpthread.so.0", "sem_init"},
    Moved{"libpthread.so.0", "sem_post"},
    Moved{"libpthread.so.0", "sem_trywait"},
    Moved{"libpthread.so.0", "sem_wait"},
};

// These are still in libm.so.6, but newer releases may have newer versions too. So may their forms
// for float.
constexpr std::array kRenewed = {"acos",  "acosh", "asin",      "atan2", "atanh",  "cosh",  "exp",
                                 "exp10", "exp2",  "fmod",      "hypot", "lgamma", "log",   "log10",
                                 "log2",  "pow",   "remainder", "sinh",  "sqrt",   "tgamma"};

std::string version_on(const std::string& architecture, std::string_view on_x86 = "2.2.5") {
  return text("GLIBC_{}", architecture == "x86_64" ? on_x86 : "2.17");
}

// A library of empty functions, which has only the name and the versions of the real one.
std::string link_stand_in(std::string_view library, const std::string& architecture,
                          const Toolchain& toolchain) {
  std::string source;
  std::string script;
  for (const auto& [home, function, on_x86] : kMoved) {
    if (home != library) continue;
    const std::string version = version_on(architecture, on_x86);
    source += text("void {}(void) {{}}\n", function);
    const std::string opening = version + " {";
    if (script.find(opening) == std::string::npos) script += opening + "};\n";
    script.insert(script.find(opening) + opening.size(), text("{};", function));
  }
  const std::string path = toolchain.path_of(library);
  toolchain.run_driver({"-shared", "-nostdlib", "-fno-builtin", toolchain.write("empty.c", source),
                        "-Xlinker", "--version-script=" + toolchain.write("versions", script),
                        text("-Wl,-soname,{}", library), "-o", path});
  return path;
}

}  // namespace

std::vector<std::string> bind_to_old_glibc(const std::string& object, const Toolchain& toolchain) {
  const std::string machine = toolchain.machine();
  if (machine.find("musl") != std::string::npos) return {};
  const std::string architecture = architecture_in(machine);

  std::vector<std::string> renaming = {object};
  for (const char* const function : kRenewed) {
    for (const char* const suffix : {"", "f"}) {
      renaming.push_back(
          text("--redefine-sym={0}{1}={0}{1}@{2}", function, suffix, version_on(architecture)));
    }
  }
  toolchain.run_tool("objcopy", renaming);

  std::vector<std::string> stand_ins;
  for (const std::string_view library : kEmptiedLibraries) {
    stand_ins.push_back(link_stand_in(library, architecture, toolchain));
  }
  return stand_ins;
}

}  // namespace firesteel::library
