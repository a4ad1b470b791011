#include <algorithm>
#include <cctype>
#include <filesystem>
#include <functional>

#include "formats/json.h"
#include "runtime/executable/context.h"
#include "support/text.h"
#include "tools/build_library/build_library.h"
#include "tools/build_library/cpus.h"
#include "tools/build_library/write_ptx.h"
#include "tools/cli/commands.h"
#include "tools/cli/open_model.h"

namespace firesteel::cli {
namespace {

using Json = io::OrderedJson;

std::string choose_name(const Request& request) {
  std::string name = request.name;
  if (name.empty()) name = std::filesystem::path(request.model).stem();
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0)
    name = "model_" + name;
  if (!request.name.empty() && name != request.name) {
    throw UsageError(
        text("--name {} must be a C identifier that starts with a letter", request.name));
  }
  return name;
}

void check_cpus(const Request& request) {
  try {
    library::choose_cpus(request.cpus, {});
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

void check_device(const Request& request) {
  const bool is_for_gpu = request.options.device == "cuda";
  if (is_for_gpu && request.emit != "ptx") {
    throw UsageError("a library runs only on CPUs; --device cuda needs --emit ptx");
  }
  if (!is_for_gpu && (request.emit == "ptx" || !request.gpu.empty())) {
    throw UsageError("--emit ptx and --gpu need --device cuda");
  }
  if (is_for_gpu && !request.cpus.empty()) throw UsageError("--cpu cannot go with --device cuda");
}

Report build_ptx(const Request& request, const std::string& name) {
  const std::string gpu = request.gpu.empty() ? "sm_90" : request.gpu;
  const int capability = std::stoi(gpu.substr(gpu.find('_') + 1));
  Report report;
  Json files = Json::array();
  for (const auto& [role, path, bytes] :
       library::write_ptx(*open_model(request), capability,
                          {.folder = request.folder,
                           .name = name,
                           .compile_threads = runtime::thread_count(request.threads),
                           .progress = show_progress})) {
    report.lines += text("{} ({})\n", path, describe_bytes(bytes));
    files.push_back({{"path", path}, {"bytes", bytes}});
  }
  report.lines += text("Kernels for {} and later; their names start with {}_.\n", gpu, name);
  report.json = io::dump(Json{{"ptx", files}, {"name", name}, {"gpu", gpu}});
  return report;
}

}  // namespace

Report build(const Request& request) {
  const std::string name = choose_name(request);
  check_device(request);
  if (request.emit == "ptx") return build_ptx(request, name);
  check_cpus(request);
  const auto exported = open_model(request);
  const auto [files, cpus] =
      library::build_library(*exported, {.folder = request.folder,
                                         .name = name,
                                         .kind = request.emit,
                                         .cpus = request.cpus,
                                         .linker = request.linker,
                                         .single_threaded = request.single_threaded,
                                         .compile_threads = runtime::thread_count(request.threads),
                                         .progress = show_progress});
  Report report;
  Json json;
  for (const auto& [role, path, bytes] : files) {
    report.lines += text("{} ({})\n", path, describe_bytes(bytes));
    json[role] = {{"path", path}, {"bytes", bytes}};
  }
  report.lines +=
      text("Code for {}; the functions start with {}_.\n", join(cpus, std::identity()), name);
  std::vector<std::string> operators;
  for (const auto& entry : exported->custom_operators()) operators.push_back(entry.first);
  if (!operators.empty()) {
    report.lines += text("Each context needs {} from {}_context_define_operator.\n",
                         join(operators, std::identity()), name);
  }
  json["custom_operators"] = operators;
  json["name"] = name;
  json["cpus"] = cpus;
  report.json = io::dump(json);
  return report;
}

}  // namespace firesteel::cli
