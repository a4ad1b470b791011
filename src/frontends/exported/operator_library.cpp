#include "frontends/exported/operator_library.h"

#include <dlfcn.h>

#include "support/message.h"

namespace firesteel::exported {

runtime::OperatorTable load_operator_library(const std::string& path) {
  // Without a slash, the loader would search the system's folders and not this one.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) io::refuse("cannot load custom operators: ", dlerror());
  const auto list =
      reinterpret_cast<const firesteel_definition* (*)()>(dlsym(library, "firesteel_operators"));
  if (list == nullptr) {
    io::refuse(path, " does not export the function firesteel_operators. In C++, it needs ",
               "extern \"C\"");
  }
  runtime::OperatorTable table;
  for (const auto* entry = list(); entry != nullptr && entry->name != nullptr; ++entry) {
    if (entry->function == nullptr) io::refuse(path, " has no function for ", entry->name);
    table[runtime::operator_name(entry->name)] =
        runtime::from_c_operator(entry->function, entry->user_data);
  }
  return table;
}

}  // namespace firesteel::exported
