#include "tools/cli/request.h"

#include <CLI/CLI.hpp>

#include "firesteel/program.h"
#include "runtime/executable/context.h"

namespace firesteel::cli {
namespace {

constexpr const char* kOverview = R"(Examples:
  firesteel inspect model.pt2
  firesteel run model.pt2 --input x.npy --output y.npy
  firesteel bench model.pt2 --threads 4
  firesteel explain model.pt2 --html report.html
  firesteel build model.pt2 --output out

A model comes from Python:
  torch.export.save(torch.export.export(model, example_inputs), "model.pt2")

The exit status is 0 for success, 1 for a failure and 2 for a mistake on the command line.)";

constexpr const char* kRunExamples = R"(Examples:
  firesteel run model.pt2 --input x.npy --output y.npy
  firesteel run bert.pt2 -i input_ids=ids.npy -i attention_mask=mask.npy -o all.npz
  firesteel run bert.pt2 -i inputs.safetensors -o pooler_output=pooled.npy)";

constexpr const char* kInspectExamples = R"(Examples:
  firesteel inspect model.pt2
  firesteel inspect model.pt2 --json)";

constexpr const char* kBenchExamples = R"(Examples:
  firesteel bench model.pt2
  firesteel bench bert.pt2 --size s0=8 --size s1=128 --runs 50 --json)";

constexpr const char* kExplainExamples = R"(Examples:
  firesteel explain model.pt2
  firesteel explain bert.pt2 --size s0=8 --html report.html
  firesteel explain bert.pt2 -i inputs.npz --html report.html --inside encoder.layer.0)";

constexpr const char* kBuildExamples = R"(Examples:
  firesteel build resnet50.pt2 --output out     writes libresnet50.so, resnet50.h and
                                                resnet50.safetensors
  firesteel build model.pt2 -o out --name detector --emit static --cpu avx2
  firesteel build model.pt2 -o out --cpu aarch64
  firesteel build model.pt2 -o out --device cuda --emit ptx)";

CLI::App* add_command(CLI::App& app, Request& request, Command command, const char* name,
                      const char* summary, const char* examples) {
  CLI::App* const sub = app.add_subcommand(name, summary)->footer(examples)->fallthrough();
  sub->add_option("model", request.model, "The file that torch.export.save wrote")
      ->type_name("FILE")
      ->required();
  sub->callback([&request, command] { request.command = command; });
  return sub;
}

// An option of compiler/options.h.
void add_compiler_option(CLI::App& command, NamedOptions& named, const std::string& name,
                         const char* form, const char* help) {
  const auto store = [&named, name](const std::string& word) { named[name] = word; };
  command.add_option_function<std::string>("--" + name, store, help)->type_name(form);
}

void add_common_options(CLI::App& app, Request& request) {
  app.add_option("-t,--threads", request.threads,
                 "How many threads to use (default: OMP_NUM_THREADS, else one for each core)")
      ->check(CLI::Range(1, runtime::kMostContextThreads).description(""));
  app.add_flag("--json", request.json, "Print the result as JSON");
}

CLI::Option* add_repeated(CLI::App& app, const char* flags, std::vector<std::string>& values,
                          const char* form, const char* help) {
  return app.add_option(flags, values, help)->type_name(form)->allow_extra_args(false);
}

void add_timing_options(CLI::App& command, Request& request) {
  CLI::Option* const given = add_repeated(command, "-i,--input", request.inputs, "[NAME=]FILE",
                                          "Inputs as for run, in place of generated ones");
  add_repeated(command, "--size", request.sizes, "NAME=N",
               "A dynamic size, such as s0 or input_ids.1 (default: as in the export's example)")
      ->excludes(given);
  command.add_option("--runs", request.runs, "How many calls to time (default: for about 2 s)")
      ->check(CLI::Range(1, 100'000'000).description(""));
}

void add_build_options(CLI::App& build, Request& request) {
  build.add_option("-o,--output", request.folder, "The folder to write to")
      ->type_name("DIR")
      ->required();
  build.add_option("--name", request.name,
                   "Names the files and prefixes the symbols (default: the model's file name)");
  build
      .add_option("--emit", request.emit,
                  "The kind of library (default: shared), or ptx for the kernels of --device cuda")
      ->check(CLI::IsMember({"shared", "static", "object", "ptx"}));
  build.add_option("--gpu", request.gpu, "The GPUs that the PTX is for (default: sm_90)")
      ->check(CLI::IsMember({"sm_80", "sm_86", "sm_89", "sm_90"}));
  add_repeated(
      build, "--cpu", request.cpus, "NAME,...",
      "sse2, avx2, avx512, x86-64 (those three), aarch64 or native; for narrow numbers "
      "also avxvnni, avx512vnni, avx512bf16, amx, neondot or neonmmla (default: all that help on "
      "this architecture, chosen at load)")
      ->delimiter(',');
  build.add_flag("--single-threaded", request.single_threaded, "Never use OpenMP");
  build
      .add_option("--linker", request.linker,
                  "The GCC or Clang that links (default: cc, or the target's cross gcc)")
      ->type_name("PROGRAM");
}

}  // namespace

std::optional<Request> parse_command_line(int count, const char* const* words) {
  Request request;
  CLI::App app("Runs torch.export programs, and builds libraries of them, without Python.",
               "firesteel");
  app.footer(kOverview)->require_subcommand(0, 1);
  app.set_version_flag("--version", std::string("firesteel ") + version());

  CLI::App* const run = add_command(app, request, Command::Run, "run",
                                    "Run a model on files of tensors", kRunExamples);
  CLI::App* const inspect =
      add_command(app, request, Command::Inspect, "inspect",
                  "Show inputs, outputs, weights and unsupported operators", kInspectExamples);
  CLI::App* const bench = add_command(app, request, Command::Bench, "bench",
                                      "Measure compile time, latency and memory", kBenchExamples);
  CLI::App* const explain = add_command(
      app, request, Command::Explain, "explain",
      "Show the kernels that a model becomes, and where its time goes", kExplainExamples);
  CLI::App* const build =
      add_command(app, request, Command::Build, "build",
                  "Write a library, its C header and its weights", kBuildExamples);

  NamedOptions named;
  for (CLI::App* const command : {run, inspect, bench, explain, build}) {
    add_compiler_option(*command, named, "quantize", "SCHEME",
                        "int8 or int4: multiply by the weights in so many bits");
    add_compiler_option(*command, named, "precision", "DTYPE",
                        "bfloat16: round what a float32 model multiplies, where that is quicker");
  }
  for (CLI::App* const command : {run, bench, explain, build}) {
    add_compiler_option(*command, named, "device", "NAME",
                        "cpu, or cuda for the first of NVIDIA's GPUs (default: cpu)");
  }
  add_repeated(*run, "-i,--input", request.inputs, "[NAME=]FILE",
               "A .npy, .npz or .safetensors file; repeat it, in order or by name");
  add_repeated(*run, "-o,--output", request.outputs, "[NAME=]FILE",
               "A .npy file for each output, or an .npz or .safetensors file for all");
  for (CLI::App* const command : {run, bench, explain}) {
    add_repeated(*command, "--operators", request.operator_libraries, "FILE",
                 "A shared library that defines custom operators of the model");
  }
  inspect->add_flag("--weights", request.list_weights, "List every weight");
  add_timing_options(*bench, request);
  add_timing_options(*explain, request);
  explain
      ->add_option("--html", request.html,
                   "Also write a page with a roofline, a timeline and every kernel's code")
      ->type_name("FILE")
      ->check([](const std::string& path) { return path.empty() ? "it needs a file name" : ""; });
  add_repeated(
      *explain, "--inside", request.inside, "NAMES",
      "Show these products on the page, with their values: modules, lines, kernels or all");
  add_build_options(*build, request);
  for (CLI::App* const level : {&app, run, inspect, bench, explain, build}) {
    add_common_options(*level, request);
  }

  try {
    app.parse(count, words);
    request.options = read_options(named);
  } catch (const Error& error) {
    throw UsageError(error.what());
  } catch (const CLI::Success& finished) {
    app.exit(finished);
    return std::nullopt;
  } catch (const CLI::ExtrasError& error) {
    if (!app.get_subcommands().empty()) throw UsageError(error.what());
  } catch (const CLI::Error& error) {
    throw UsageError(error.what());
  }
  if (app.get_subcommands().empty()) {
    throw UsageError((count > 1 ? "'" + std::string(words[1]) + "' is not a command; " : "") +
                     "give one of the commands run, inspect, bench, explain and build");
  }
  return request;
}

}  // namespace firesteel::cli
