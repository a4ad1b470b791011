// NVIDIA's libraries are opened at run time, so a machine without them loses nothing.
#pragma once

#include <initializer_list>
#include <string>

namespace firesteel::gpu {

// It stays loaded for the life of the process.
class SharedLibrary {
 public:
  // Takes the copy that the process has already, such as PyTorch's, if that defines `symbol` for
  // all to see. Otherwise opens the first of `files` that there is.
  SharedLibrary(const char* symbol, std::initializer_list<const char*> files);

  // Null if it is not there, which `problem` then says.
  void* find(const char* symbol);
  // Empty if the library is open and has had all that was asked for.
  const std::string& problem() const { return problem_; }

 private:
  void* handle_ = nullptr;
  bool is_open_ = false;
  std::string problem_;
};

// A function of a library, which gives a status. All of them give 0 for success. Handles and
// addresses on a device are void*, and enumerations are int.
template <typename... Parameters>
class Function {
 public:
  Function(SharedLibrary& library, const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Parameters...)>(library.find(name))) {}

  [[nodiscard]] int operator()(Parameters... arguments) const { return address_(arguments...); }
  const char* name() const { return name_; }

 private:
  const char* name_;
  int (*address_)(Parameters...);
};

}  // namespace firesteel::gpu
