#include <algorithm>
#include <deque>
#include <memory>

#include "formats/files.h"
#include "formats/json.h"
#include "frontends/exported/convert.h"
#include "frontends/exported/runner.h"
#include "support/message.h"
#include "support/number.h"
#include "support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/open_model.h"

namespace firesteel::cli {
namespace {

using Json = io::OrderedJson;

struct Destination {
  std::string path;
  io::Format format;
  std::vector<int> ports;
};

// A .npy file without a name takes the next output that no other has taken.
std::vector<Destination> plan_destinations(std::span<const std::string> arguments,
                                           std::span<const runtime::Port> ports) {
  std::vector<FileArgument> files;
  for (const std::string& argument : arguments) {
    files.push_back(split_file_argument(argument, ports, "output"));
  }
  std::vector<Destination> destinations;
  int next = 0;
  for (const FileArgument& file : files) {
    const io::Format format = *io::format_of_path(file.path);
    std::vector<int> chosen;
    if (file.port) {
      chosen = {*file.port};
    } else if (format != io::Format::Npy) {
      for (int port = 0; port < std::ssize(ports); ++port) chosen.push_back(port);
    } else {
      while (std::ranges::count(files, std::optional(next), &FileArgument::port) > 0) ++next;
      if (next >= std::ssize(ports)) {
        fail(ErrorKind::Invalid, "no output is left for {}: the model gives {}", file.path,
             runtime::to_string(ports));
      }
      chosen = {next++};
    }
    const auto same = std::ranges::find(destinations, file.path, &Destination::path);
    if (same == destinations.end()) {
      destinations.push_back({file.path, format, chosen});
    } else if (format != io::Format::Npy && file.port &&
               std::ranges::count(same->ports, *file.port) == 0) {
      same->ports.push_back(*file.port);
    } else {
      throw UsageError(text("{} is given twice to --output", file.path));
    }
  }
  return destinations;
}

// No file is replaced until all are written.
void write_outputs(std::span<const Destination> destinations, std::span<const runtime::Port> ports,
                   std::span<const Tensor> outputs) {
  std::deque<io::OutputFile> files;
  for (const Destination& destination : destinations) {
    std::vector<io::NamedTensor> named;
    for (const int port : destination.ports) {
      auto& [name, tensor] = named.emplace_back(io::NamedTensor{ports[port].name, outputs[port]});
      if (tensor.dtype() == DType::BFloat16 && destination.format != io::Format::Safetensors) {
        print_message("note", text("'{}' is written as float32, as NumPy has no bfloat16", name));
        tensor = exported::with_dtype(tensor, DType::Float32);
      }
      if (tensor.dtype() == DType::Complex128 && destination.format == io::Format::Safetensors) {
        print_message("note",
                      text("safetensors has no complex128, so only Firesteel can read '{}' from {}",
                           name, destination.path));
      }
    }
    io::write_tensors(files.emplace_back(destination.path), destination.format, named);
  }
  io::OutputFile::commit_all(files);
}

std::string preview(const Tensor& tensor) {
  constexpr std::int64_t kShown = 6;
  std::string values;
  for (std::int64_t i = 0; i < std::min(kShown, tensor.element_count()); ++i) {
    const char* const element = io::bytes_of(tensor).data() + (i * byte_size(tensor.dtype()));
    const DType part = part_type(tensor.dtype());
    const Number number = load_number(element, part);
    values += is_float(part) ? text(" {:.6g}", as_double(number))
                             : text(" {}", std::get<std::int64_t>(number));
    if (is_complex(tensor.dtype())) {
      values += text("{:+.6g}j", as_double(load_number(element + byte_size(part), part)));
    }
  }
  return tensor.element_count() > kShown ? values + " ..." : values;
}

Report describe_outputs(std::span<const Destination> destinations,
                        std::span<const runtime::Port> ports, std::span<const Tensor> outputs) {
  Report report;
  Json described = Json::array();
  std::vector<std::string> unwritten;
  for (int port = 0; port < std::ssize(ports); ++port) {
    const Tensor& tensor = outputs[port];
    const auto written = std::ranges::find_if(destinations, [&](const Destination& destination) {
      return std::ranges::count(destination.ports, port) > 0;
    });
    const bool is_written = written != destinations.end();
    if (!is_written) unwritten.push_back(ports[port].name);
    report.lines +=
        io::concatenate(ports[port].name, ": ", tensor.dtype(), tensor.shape(),
                        is_written ? " -> " + written->path : " =" + preview(tensor), "\n");
    described.push_back({{"name", ports[port].name},
                         {"dtype", name_of(tensor.dtype())},
                         {"shape", tensor.shape()},
                         {"file", is_written ? Json(written->path) : Json()}});
  }
  if (!destinations.empty() && !unwritten.empty()) {
    print_message("note", text("not written: {}. An .npz or .safetensors file takes every output",
                               join(unwritten, std::identity())));
  }
  report.json = io::dump(Json{{"outputs", described}});
  return report;
}

}  // namespace

Report run(const Request& request) {
  for (const std::string& output : request.outputs) {
    if (!io::format_of_path(output)) {
      throw UsageError(text("--output {} must end in .npy, .npz or .safetensors", output));
    }
  }
  // Whatever can be refused is refused before compiling.
  const auto exported = open_model(request);
  const runtime::OperatorTable operators = open_operators(request, *exported);
  const runtime::Signature& signature = exported->description().signature;
  const std::vector<Tensor> inputs = read_inputs(request.inputs, exported->description());
  const std::vector<Destination> destinations =
      plan_destinations(request.outputs, signature.outputs);
  for (const Destination& destination : destinations) io::OutputFile::check(destination.path);

  exported::Runner runner(exported, request.threads, operators);
  show_progress("running");
  const std::vector<Tensor> outputs = runner.context().run(inputs);
  write_outputs(destinations, signature.outputs, outputs);
  return describe_outputs(destinations, signature.outputs, outputs);
}

}  // namespace firesteel::cli
