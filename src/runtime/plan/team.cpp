#include "runtime/plan/team.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace firesteel::runtime {
namespace {

// GNU's entry points, which LLVM's and Intel's runtimes provide too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* context, unsigned threads, unsigned flags);
  int (*member)();
  int (*team_size)();
  int (*in_parallel)();
};

std::optional<OpenMp> bind(void* library) {
  OpenMp found{};
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  if (find(found.parallel, "GOMP_parallel") && find(found.member, "omp_get_thread_num") &&
      find(found.team_size, "omp_get_num_threads") && find(found.in_parallel, "omp_in_parallel")) {
    return found;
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

// The one that other libraries bind to, else one that was loaded privately, else the system's.
std::optional<OpenMp> find_openmp() {
  if (const std::optional<OpenMp> global = bind(RTLD_DEFAULT)) return global;
  std::vector<std::string> paths;
  dl_iterate_phdr(note_if_openmp, &paths);
  paths.insert(paths.end(), {"libgomp.so.1", "libomp.so.5", "libomp.so"});
  for (const std::string& path : paths) {
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) continue;
    if (const std::optional<OpenMp> found = bind(library)) return found;
    dlclose(library);
  }
  return std::nullopt;
}

// A child process has none of its parent's threads, and GNU's runtime would wait for them forever.
// The parent's team may be PyTorch's, so forks are watched from the moment this code is loaded.
std::atomic<bool> is_forked = false;
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

}  // namespace

void run_team(int threads, TeamBody body, void* context) {
  if (threads > 1 && !is_forked) {
    static const std::optional<OpenMp> openmp = find_openmp();
    if (openmp && openmp->in_parallel() == 0) {
      std::pair call(body, context);
      const auto enter = [](void* given) {
        const auto [member_body, member_context] = *static_cast<decltype(call)*>(given);
        member_body(member_context, openmp->member(), openmp->team_size());
      };
      openmp->parallel(enter, &call, threads, 0);
      return;
    }
  }
  body(context, 0, 1);
}

}  // namespace firesteel::runtime
