// The OpenMP runtime, found at run time so that there is never a second one.
#pragma once

#include <optional>

namespace firesteel::runtime {

// GNU's entry points, which LLVM's and Intel's runtimes provide too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* context, unsigned threads, unsigned flags);
  int (*member)();
  int (*team_size)();
  int (*in_parallel)();
  // These are null before OpenMP 4.5.
  int (*binding)();
  int (*place_count)();
  int (*place_size)(int place);
  void (*place_cpus)(int place, int* cpus);
};

// The one that other libraries bind to, else one that was loaded privately.
std::optional<OpenMp> loaded_openmp();
// Else loads the system's.
std::optional<OpenMp> load_openmp();

}  // namespace firesteel::runtime
