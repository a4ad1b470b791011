#include "tools/build_library/build_library.h"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "backends/backend.h"
#include "compiler/details.h"
#include "compiler/round_weights.h"
#include "formats/output_file.h"
#include "passes/rewrite/store_rounded.h"
#include "runtime/c_api/package.h"
#include "runtime/c_api/weights_file.h"
#include "runtime/tensor/tensors.h"
#include "support/text.h"
#include "tools/build_library/c_sources.h"
#include "tools/build_library/cpus.h"
#include "tools/build_library/old_glibc.h"
#include "tools/build_library/runtime_objects.h"
#include "tools/build_library/toolchain.h"

namespace firesteel::library {
namespace {

using Words = std::vector<std::string>;

bool has_dtype(const Graph& graph, DType dtype) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.type.dtype == dtype ||
           std::ranges::any_of(subgraphs_in(node.attributes),
                               [&](const Subgraph& inner) { return has_dtype(*inner, dtype); });
  });
}

NarrowNumbers narrow_numbers_in(const exported::ExportedModel& exported) {
  const auto has = [&](DType dtype) { return has_dtype(exported.graph(), dtype); };
  return {.bytes = exported.quantized().products > 0 || has(DType::Int8),
          .bfloat16 = exported.options().rounding != Rounding::Exact || has(DType::BFloat16)};
}

Toolchain find_toolchain(const std::string& architecture, const std::string& linker) {
  const bool is_cross = architecture != host_architecture();
  std::string package = is_cross ? text("g++-{}-linux-gnu", architecture) : "g++";
  std::ranges::replace(package, '_', '-');
  const std::string usual = is_cross ? text("{}-linux-gnu-gcc", architecture) : "cc";
  return {linker.empty() ? usual : linker,
          text("Install {} (on Debian and Ubuntu), or name a GCC or Clang for {} with --linker",
               package, architecture)};
}

// Puts the rounded tensors before the weights that the package has.
void add_rounded(runtime::Package& package, const rewrite::StoredWeights& stored, int bits) {
  if (stored.parts.empty()) return;
  std::vector<runtime::Weight>& weights = package.signature.weights;
  weights = weights_with_parts(weights, describe_parts(stored));
  const auto count = static_cast<int>(stored.parts.size());
  package.quantization = {text("int{}", bits), count};
  for (const int input : stored.replaced) package.quantization.replaced.push_back(count + input);
}

struct CompiledModel {
  runtime::Package package;
  rewrite::StoredWeights stored;
  Words objects;  // The files of the kernels, and of what describes them.
};

CompiledModel compile_model(const exported::ExportedModel& exported, const BuildOptions& options,
                            const Words& cpus, const Toolchain& toolchain) {
  runtime::Package package{exported.description().signature, {}, options.single_threaded};
  rewrite::StoredWeights stored;
  Words objects;
  Words step_functions;
  const auto add_code = [&](const GeneratedGraph& generated) {
    for (const std::string& object : generated.code->compile(options.compile_threads)) {
      objects.push_back(toolchain.write(text("kernels_{}.o", objects.size()), object));
    }
    for (const UnlinkedPlan* part : {&generated.main, &generated.prepare}) {
      std::ranges::copy(part->symbols, std::back_inserter(step_functions));
    }
  };
  for (const std::string& cpu : cpus) {
    options.progress(text("compiling for {}", cpu));
    Options for_cpu = exported.options();
    for_cpu.backend = backend_for(named_target(cpu));
    const std::vector<rewrite::StoredPart> parts_of_others = stored.parts;
    Details details;
    const GeneratedGraph generated =
        generate_graph(exported.graph(), for_cpu, cpu + "_", &details, &stored);
    if (cpu != cpus.front() && stored.parts != parts_of_others) {
      fail(ErrorKind::Internal, "the code for {} needs other weights than the rest", cpu);
    }
    add_code(generated);
    package.variants.push_back(
        {cpu, {generated.main.plan, generated.prepare.plan, generated.prepared}});
    runtime::Variant& variant = package.variants.back();
    if (!stored.parts.empty()) {
      const GeneratedGraph rounding =
          generate_rounding(stored.rounding, *for_cpu.backend, cpu + "_");
      add_code(rounding);
      variant.rounding = rounding.main.plan;
    }
    for (const DotUse& use : details.dots) {
      const auto [check, code] =
          generate_check(use, for_cpu.backend, text("{}_check{}_", cpu, variant.checks.size()));
      add_code(code);
      variant.checks.push_back(check);
    }
  }
  add_rounded(package, stored, exported.options().weight_bits);
  const std::string source =
      toolchain.write("model.c", c_definitions(encode(package), step_functions));
  objects.push_back(toolchain.path_of("model.o"));
  toolchain.run_driver({"-c", "-fPIC", "-x", "c", source, "-o", objects.back()});
  return {std::move(package), std::move(stored), std::move(objects)};
}

// By their positions in the package. They are rounded here, whichever CPUs the library is for.
runtime::ReadWeight weights_to_write(exported::ExportedModel& exported, const CompiledModel& model,
                                     int threads) {
  runtime::ReadWeight read = [&](int position) { return exported.read_weight(position); };
  if (model.stored.parts.empty()) return read;
  Options here = with_environment(exported.options());
  here.compile_threads = threads;
  return runtime::with_rounded(
      std::span(model.package.signature.weights).first(model.stored.parts.size()),
      compile_rounding(model.stored.rounding, here), std::move(read), threads);
}

// Gives the name of the file.
std::string link_library(Words objects, const std::string& name, const std::string& kind,
                         const Toolchain& toolchain) {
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

  Words linking = bind_to_old_glibc(object, toolchain);
  linking.insert(linking.begin(), {"-shared", "-s", "-Wl,--no-undefined,--as-needed", object});
  linking.insert(linking.end(), {"-o", library, text("-Wl,-soname,lib{}.so", name),
                                 "-l:libstdc++.so.6", "-lm", "-ldl", "-pthread", "-shared-libgcc"});
  toolchain.run_driver(linking);
  return text("lib{}.so", name);
}

// A folder with those above it. Those that had to be made go again if they stay empty.
class OutputFolder {
 public:
  explicit OutputFolder(const std::string& folder) {
    const auto deferred = defer_signals();
    std::filesystem::path path;
    for (const std::filesystem::path& part : std::filesystem::path(folder)) {
      std::error_code problem;
      path /= part;
      if (std::filesystem::create_directory(path, problem)) made_.push_front(path);
      if (problem) {
        fail(ErrorKind::Invalid, "cannot make the folder {}: {}", folder, problem.message());
      }
    }
  }

 private:
  std::deque<std::string> made_;
  Cleanup removal_{[this] {
    for (const std::string& path : made_) rmdir(path.c_str());
  }};
};

std::vector<Built::File> write_files(const runtime::Package& package,
                                     const runtime::ReadWeight& read_weight,
                                     const BuildOptions& options, const std::string& library_name,
                                     std::string_view library) {
  const OutputFolder folder(options.folder);
  std::vector<Built::File> written;
  std::deque<io::OutputFile> files;
  const auto add_file = [&](const char* role, const std::string& name, const auto& fill) {
    const std::string path = std::filesystem::path(options.folder) / name;
    io::OutputFile& file = files.emplace_back(path, name.ends_with(".so"));
    written.push_back({role, path});
    fill([&](std::string_view part) {
      file.write(part);
      written.back().bytes += std::ssize(part);
    });
  };
  const std::string& name = options.name;
  const runtime::Signature& signature = package.signature;
  add_file("library", library_name, [&](const auto& write) { write(library); });
  add_file("header", name + ".h", [&](const auto& write) { write(c_header(name, signature)); });
  add_file("weights", name + ".safetensors", [&](const auto& write) {
    const runtime::WeightsLayout layout =
        runtime::lay_out_weights(signature.weights, package.quantization);
    write(layout.header);
    for (const int position : layout.order) write(io::bytes_of(read_weight(position)));
  });
  io::OutputFile::commit_all(files);
  return written;
}

}  // namespace

Built build_library(exported::ExportedModel& exported, const BuildOptions& options) {
  exported.graph();
  const Words cpus = choose_cpus(options.cpus, narrow_numbers_in(exported));
  const std::string architecture = architecture_of(cpus[0]);
  const Toolchain toolchain = find_toolchain(architecture, options.linker);
  if (const std::string machine = toolchain.machine(); architecture_in(machine) != architecture) {
    fail(ErrorKind::Invalid, "the linker is for {}, not {}. Name another with --linker", machine,
         architecture);
  }

  const CompiledModel model = compile_model(exported, options, cpus, toolchain);
  Words objects = model.objects;
  std::ranges::copy(runtime_for(model.objects, architecture, toolchain, options.progress),
                    std::back_inserter(objects));
  options.progress("linking");
  const std::string library_name = link_library(objects, options.name, options.kind, toolchain);
  const io::Source library = io::Source::open(toolchain.path_of("library"));

  options.progress("writing the weights");
  const runtime::ReadWeight read = weights_to_write(exported, model, options.compile_threads);
  return {write_files(model.package, read, options, library_name, library.bytes()), cpus};
}

}  // namespace firesteel::library
