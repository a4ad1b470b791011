#include "runtime/plan/openmp.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include <string>
#include <string_view>
#include <vector>

namespace firesteel::runtime {
namespace {

std::optional<OpenMp> bind_openmp(void* library) {
  OpenMp found{};
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  if (!find(found.parallel, "GOMP_parallel") || !find(found.member, "omp_get_thread_num") ||
      !find(found.team_size, "omp_get_num_threads") ||
      !find(found.in_parallel, "omp_in_parallel")) {
    return std::nullopt;
  }
  if (find(found.place_count, "omp_get_num_places") &&
      find(found.place_size, "omp_get_place_num_procs") &&
      find(found.place_cpus, "omp_get_place_proc_ids")) {
    find(found.binding, "omp_get_proc_bind");
  }
  return found;
}

std::optional<OpenMp> open_first(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) continue;
    if (const std::optional<OpenMp> found = bind_openmp(library)) return found;
    dlclose(library);
  }
  return std::nullopt;
}

int note_if_openmp(dl_phdr_info* library, std::size_t /*size*/, void* paths) {
  const std::string_view path = library->dlpi_name;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
    static_cast<std::vector<std::string>*>(paths)->emplace_back(path);
  }
  return 0;
}

}  // namespace

std::optional<OpenMp> loaded_openmp() {
  if (const std::optional<OpenMp> global = bind_openmp(RTLD_DEFAULT)) return global;
  std::vector<std::string> paths;
  dl_iterate_phdr(note_if_openmp, &paths);
  return open_first(paths);
}

std::optional<OpenMp> load_openmp() {
  if (const std::optional<OpenMp> loaded = loaded_openmp()) return loaded;
  // A static program has no dynamic linker. Its dlopen brings in a second C library, in which
  // starting a thread crashes.
  if (getauxval(AT_BASE) == 0) return std::nullopt;
  return open_first({"libgomp.so.1", "libomp.so.5", "libomp.so"});
}

}  // namespace firesteel::runtime
