// A library is the model's kernels, the runtime and a description that ties them together, linked
// into one object file in which only the C interface is global.

#include <algorithm>
#include <cctype>
#include <deque>
#include <filesystem>
#include <functional>
#include <set>

#include "backends/llvm/codegen.h"
#include "formats/output_file.h"
#include "frontends/exported/exported_model.h"
#include "runtime/c_api/cpu.h"
#include "runtime/c_api/package.h"
#include "runtime/c_api/weights_file.h"
#include "runtime/executable/context.h"
#include "runtime/tensor/tensors.h"
#include "support/text.h"
#include "tools/build_library/c_sources.h"
#include "tools/build_library/embedded.h"
#include "tools/build_library/toolchain.h"
#include "tools/cli/commands.h"
#include "tools/cli/open_model.h"

namespace firesteel::cli {
namespace {

using io::Json;
using Words = std::vector<std::string>;

// Such as "x86_64".
std::string architecture_in(const std::string& triple) {
  return triple.substr(0, triple.find('-'));
}

std::string architecture_of(std::string_view cpu) {
  return architecture_in(named_target(cpu).triple);
}

// Code with dot products of bytes is left out of a model without any, unless it is named.
bool stands_for(bool has_bytes, const std::string& word, std::string_view cpu) {
  const auto helps = [&](std::string_view name) {
    return has_bytes || !named_target(name).has_byte_dots;
  };
  if (word == cpu || !helps(cpu)) return word == cpu;
  if (word == "native") {
    return cpu == *std::ranges::find_if(runtime::kCpuNames, [&](std::string_view name) {
             return helps(name) && runtime::can_run(name);
           });
  }
  if (word == "x86-64") return architecture_of(cpu) == "x86_64";
  return (word == "arm64" ? "aarch64" : word) == architecture_of(cpu);
}

bool may_multiply_bytes(const exported::ExportedModel& exported) {
  return exported.quantized().products > 0 ||
         std::ranges::count(exported.description().signature.weights, DType::Int8,
                            &runtime::Weight::dtype) > 0;
}

// The fastest first.
Words choose_cpus(Words given, bool has_bytes) {
  if (given.empty()) given = {architecture_in(host_target().triple)};
  for (const std::string& word : given) {
    if (std::ranges::none_of(runtime::kCpuNames, std::bind_front(stands_for, has_bytes, word))) {
      throw UsageError(
          text("--cpu {} is unknown; choose from sse2, avx2, avx512, x86-64, aarch64 and native, "
               "or for int8 avxvnni, avx512vnni and neondot",
               word));
    }
  }
  Words cpus;
  for (const std::string_view cpu : runtime::kCpuNames) {
    if (std::ranges::any_of(
            given, [&](const std::string& word) { return stands_for(has_bytes, word, cpu); })) {
      cpus.emplace_back(cpu);
    }
  }
  if (architecture_of(cpus.front()) != architecture_of(cpus.back())) {
    throw UsageError("--cpu names two architectures; build a library for each");
  }
  return cpus;
}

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

// The object files of the kernels, and of what describes them.
Words compile_model(const exported::ExportedModel& exported, const Request& request,
                    const Words& cpus, const Toolchain& toolchain) {
  runtime::Package package{exported.description().signature, {}, request.single_threaded};
  Words objects;
  Words step_functions;
  for (const std::string& cpu : cpus) {
    show_progress(text("compiling for {}", cpu));
    const Target target = named_target(cpu);
    const GeneratedGraph generated =
        generate_graph(exported.graph(), {.target = target}, cpu + "_");
    for (const std::string& object : codegen::compile_objects(
             generated.functions, target, runtime::thread_count(request.threads))) {
      objects.push_back(toolchain.write(text("kernels_{}.o", objects.size()), object));
    }
    runtime::Code code{generated.main.plan, generated.prepare.plan};
    for (const PreparedValue& value : generated.prepared)
      code.prepared_bytes.push_back(value.bytes);
    package.variants.push_back({cpu, std::move(code)});
    for (const UnlinkedPlan* part : {&generated.main, &generated.prepare}) {
      for (const int i : part->functions) step_functions.push_back(generated.functions[i].name);
    }
  }
  const std::string source =
      toolchain.write("model.c", c_definitions(encode(package), step_functions));
  objects.push_back(toolchain.path_of("model.o"));
  toolchain.run_driver({"-c", "-fPIC", "-x", "c", source, "-o", objects.back()});
  return objects;
}

std::string runtime_for(const std::string& architecture, const Toolchain& toolchain) {
  if (architecture == architecture_in(host_target().triple)) {
    return toolchain.write("runtime.o", runtime_object());
  }
  show_progress(text("compiling the runtime for {}", architecture));
  for (const auto& [path, contents] : runtime_sources()) {
    toolchain.write(text("runtime/{}", path), contents);
  }
  Words arguments = {"-c",
                     "-std=c++20",
                     "-O1",
                     "-fPIC",
                     "-w",
                     "-fvisibility=hidden",
                     "-ffunction-sections",
                     "-fdata-sections",
                     "-I",
                     toolchain.path_of("runtime"),
                     toolchain.path_of("runtime/runtime.cpp"),
                     "-o",
                     toolchain.path_of("runtime.o")};
  if (toolchain.run_driver({"--version"}).find("clang") == std::string::npos) {
    arguments.emplace_back("-fno-gnu-unique");
  }
  toolchain.run_driver(arguments);
  return toolchain.path_of("runtime.o");
}

// Gives the name of the file.
std::string link_library(Words objects, const std::string& name, const std::string& kind,
                         const Toolchain& toolchain) {
  show_progress("linking");
  const std::string object = toolchain.path_of("library.o");
  // Groups are dissolved: a later link would merge them with another model's, whose symbols are
  // local.
  Words merging = std::move(objects);
  merging.insert(merging.end(), {"-r", "--force-group-allocation", "--gc-sections", "-z",
                                 "noexecstack", "-o", object});
  Words renaming = {"--strip-debug", object};
  for (const std::string& suffix : function_suffixes()) {
    merging.push_back(text("--undefined={}{}", kPlaceholder, suffix));
    renaming.push_back(text("--redefine-sym={}{}={}{}", kPlaceholder, suffix, name, suffix));
    renaming.push_back(text("--keep-global-symbol={}{}", name, suffix));
  }
  toolchain.run_tool("ld", merging);
  toolchain.run_tool("objcopy", renaming);

  const std::string library = toolchain.path_of("library");
  if (kind == "object") {
    std::filesystem::rename(object, library);
    return name + ".o";
  }
  if (kind == "static") {
    toolchain.run_tool("ar", {"rcsD", library, object});
    return text("lib{}.a", name);
  }

  toolchain.run_driver({"-shared", "-s", object, "-o", library, text("-Wl,-soname,lib{}.so", name),
                        "-Wl,--no-undefined,--as-needed", "-l:libstdc++.so.6", "-lm", "-ldl",
                        "-pthread", "-shared-libgcc"});
  return text("lib{}.so", name);
}

// No file is replaced until all are written.
Report write_files(exported::ExportedModel& exported, const std::string& folder,
                   const std::string& name, const std::string& library_name,
                   std::string_view library) {
  show_progress("writing the weights");
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem) fail(ErrorKind::Invalid, "cannot make the folder {}: {}", folder, problem.message());

  Report report;
  std::deque<io::OutputFile> files;
  const auto add_file = [&](const char* role, const std::string& file_name, const auto& fill) {
    const std::string path = std::filesystem::path(folder) / file_name;
    io::OutputFile& file = files.emplace_back(path, file_name.ends_with(".so"));
    std::int64_t bytes = 0;
    fill([&](std::string_view part) {
      file.write(part);
      bytes += std::ssize(part);
    });
    report.lines += text("{} ({})\n", path, describe_bytes(bytes));
    report.json.emplace_back(role, Json{Json::Object{{"path", {path}}, {"bytes", {bytes}}}});
  };
  const runtime::Signature& signature = exported.description().signature;
  add_file("library", library_name, [&](const auto& write) { write(library); });
  add_file("header", name + ".h", [&](const auto& write) { write(c_header(name, signature)); });
  add_file("weights", name + ".safetensors", [&](const auto& write) {
    const runtime::WeightsLayout layout = runtime::lay_out_weights(signature.weights);
    write(layout.header);
    for (const int position : layout.order) write(io::bytes_of(exported.read_weight(position)));
  });
  for (io::OutputFile& file : files) file.commit();
  return report;
}

}  // namespace

Report build(const Request& request) {
  const std::string name = choose_name(request);
  Words cpus = choose_cpus(request.cpus, false);
  const auto opened = open_model(request);
  exported::ExportedModel& exported = *opened;
  exported.graph();
  if (may_multiply_bytes(exported)) cpus = choose_cpus(request.cpus, true);

  const std::string architecture = architecture_of(cpus[0]);
  const bool is_cross = architecture != architecture_in(host_target().triple);
  std::string package = is_cross ? text("g++-{}-linux-gnu", architecture) : "g++";
  std::ranges::replace(package, '_', '-');
  const std::string usual = is_cross ? text("{}-linux-gnu-gcc", architecture) : "cc";
  const Toolchain toolchain(
      request.linker.empty() ? usual : request.linker,
      text("Install {} (on Debian and Ubuntu), or name a GCC or Clang for {} with --linker",
           package, architecture));
  if (const std::string machine = toolchain.machine(); architecture_in(machine) != architecture) {
    fail(ErrorKind::Invalid, "the linker is for {}, not {}. Name another with --linker", machine,
         architecture);
  }

  Words objects = compile_model(exported, request, cpus, toolchain);
  objects.push_back(runtime_for(architecture, toolchain));
  const std::string library_name = link_library(objects, name, request.emit, toolchain);
  Report report = write_files(exported, request.folder, name, library_name,
                              io::Source::open(toolchain.path_of("library")).bytes());
  report.lines +=
      text("Code for {}; the functions start with {}_.\n", join(cpus, std::identity()), name);
  Json::Array listed;
  for (const std::string& cpu : cpus) listed.push_back({cpu});
  report.json.insert(report.json.end(), {{"name", {name}}, {"cpus", {listed}}});
  return report;
}

}  // namespace firesteel::cli
