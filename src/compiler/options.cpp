#include "compiler/options.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "gpu/driver.h"
#include "runtime/c_api/cpu.h"
#include "support/message.h"
#include "support/text.h"

namespace firesteel {
namespace {

// PyTorch's modes, so that switching backends changes one word.
constexpr std::array<std::string_view, 5> kModes = {"default", "reduce-overhead", "max-autotune",
                                                    "max-autotune-no-cudagraphs", "lite"};
constexpr std::array<std::string_view, 2> kAutodiffs = {"firesteel", "torch"};
constexpr std::array<std::string_view, 2> kDevices = {"cpu", "cuda"};
constexpr std::array<std::string_view, 2> kSchemes = {"int8", "int4"};
constexpr std::array<std::string_view, 2> kPrecisions = {"float32", "bfloat16"};

std::string in_quotes(std::string_view word) { return text("'{}'", word); }

// What the user gave for one option.
struct Given {
  std::string_view name;
  const OptionValue& value;

  bool is_none() const { return std::holds_alternative<std::monostate>(value); }

  bool is_among(std::span<const std::string_view> words) const {
    const auto* const word = std::get_if<std::string>(&value);
    return word != nullptr && std::ranges::count(words, *word) != 0;
  }

  std::string spelled() const {
    if (const auto* const word = std::get_if<std::string>(&value)) return in_quotes(*word);
    if (is_none()) return "None";
    return std::get<bool>(value) ? "True" : "False";
  }

  [[noreturn]] void refuse(std::string_view valid) const {
    fail(ErrorKind::Invalid, "the option '{}' must be {}, not {}", name, valid, spelled());
  }

  bool flag() const {
    if (!std::holds_alternative<bool>(value)) refuse("True or False");
    return std::get<bool>(value);
  }

  const std::string& one_of(std::span<const std::string_view> words) const {
    if (!is_among(words)) refuse(join(words, in_quotes, " or "));
    return std::get<std::string>(value);
  }
};

void read_mode(Options& options, Given given) {
  if (given.is_none()) return;
  if (!given.is_among(kModes)) {
    fail(ErrorKind::Invalid, "unknown mode {}; Firesteel's modes are {}", given.spelled(),
         join(kModes, std::identity()));
  }
  options.autotune = given.one_of(kModes).starts_with("max-autotune");
}

struct Reader {
  std::string_view name;
  void (*read)(Options& options, Given given);
};

constexpr auto kReaders = std::to_array<Reader>({
    {"autodiff", [](Options& to, Given given) { to.autodiff = given.one_of(kAutodiffs); }},
    {"check", [](Options& to, Given given) { to.check = given.flag(); }},
    {"device", [](Options& to, Given given) { to.device = given.one_of(kDevices); }},
    {"fallback", [](Options& to, Given given) { to.fallback = given.flag(); }},
    {"freeze", [](Options& to, Given given) { to.freeze = given.flag(); }},
    {"mode", read_mode},
    {"precision",
     [](Options& to, Given given) {
       if (given.one_of(kPrecisions) == "bfloat16") to.rounding = Rounding::All;
     }},
    {"quantize",
     [](Options& to, Given given) {
       to.quantize = !given.is_none();
       if (to.quantize) to.weight_bits = given.one_of(kSchemes) == "int4" ? 4 : 8;
     }},
});

// Of the user who runs this process if `user` is empty. Empty if it is not known.
std::string home_of(const std::string& user) {
  const char* const home = std::getenv("HOME");
  if (user.empty() && home != nullptr) return home;
  constexpr std::size_t kEntryBytes = 16 << 10;
  std::string buffer(kEntryBytes, '\0');
  passwd entry{};
  passwd* found = nullptr;
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  return found != nullptr ? found->pw_dir : "";
}

// No shell has expanded a ~ that comes from quotes, a Dockerfile or a service's unit.
std::string with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string home = home_of(path.substr(1, end - 1));
  return home.empty() ? path : home + path.substr(end);
}

std::string cache_directory() {
  if (const char* const chosen = std::getenv("FIRESTEEL_CACHE_DIR")) {
    std::error_code ignored;  // The path is then empty, as it is for an empty variable.
    return *chosen == '\0' ? "" : std::filesystem::absolute(with_home(chosen), ignored).string();
  }
  // The XDG specification has relative paths ignored.
  const char* const base = std::getenv("XDG_CACHE_HOME");
  const std::string folder = base != nullptr && base[0] == '/' ? base : with_home("~/.cache");
  return folder.starts_with('/') ? folder + "/firesteel" : "";
}

}  // namespace

Options read_options(const NamedOptions& named) {
  Options options;
  for (const auto& [name, value] : named) {
    const auto* const reader = std::ranges::find(kReaders, name, &Reader::name);
    if (reader == kReaders.end()) {
      fail(ErrorKind::Invalid, "unknown option '{}'; Firesteel's options are {}", name,
           join(kReaders, std::mem_fn(&Reader::name)));
    }
    reader->read(options, {name, value});
  }
  if (options.check && options.rounding == Rounding::All) {
    io::refuse("the option 'check' cannot go with precision 'bfloat16', which changes the results");
  }
  if (!options.quantize) return options;
  if (options.device != "cpu") io::refuse("the option 'quantize' is only for the device 'cpu'");
  if (named.contains("freeze") && !options.freeze) {
    io::refuse("the option 'quantize' needs frozen weights, so 'freeze' cannot be False");
  }
  if (options.check) {
    io::refuse("the option 'check' cannot go with 'quantize', which changes the results");
  }
  options.freeze = true;
  return options;
}

Options with_environment(Options options) {
  options.cache_directory = cache_directory();
  if (options.device == "cuda") gpu::driver();  // It throws if this machine has no GPU.
  if (const std::string_view cpu = runtime::chosen_cpu(); !cpu.empty()) {
    options.backend =
        backend_for(io::about_file("FIRESTEEL_CPU", [&] { return named_target(cpu); }));
    if (!runtime::can_run(cpu)) {
      fail(ErrorKind::Invalid, "FIRESTEEL_CPU={} cannot run on this machine; unset it", cpu);
    }
  }
  return options;
}

}  // namespace firesteel
