#include <algorithm>
#include <map>

#include "frontends/exported/exported_model.h"
#include "runtime/tensor/tensors.h"
#include "support/message.h"
#include "support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/open_model.h"

namespace firesteel::cli {
namespace {

using io::Json;

Json bound(std::int64_t value) {
  return value == Range().low || value == Range().high ? Json{} : Json{value};
}

void add_ports(Report& report, const char* heading, std::span<const runtime::Port> ports) {
  report.lines += text("\n{}:\n", heading);
  Json::Array described;
  for (const runtime::Port& port : ports) {
    report.lines += text("  {}{}\n", to_string(port), port.is_written ? ", changed in place" : "");
    Json::Array shape;
    for (const runtime::Dimension& size : port.shape) {
      shape.push_back(size.minimum == size.maximum ? Json{size.minimum} : Json{size.text});
    }
    described.push_back({Json::Object{{"name", {port.name}},
                                      {"dtype", {std::string(name_of(port.dtype))}},
                                      {"shape", {shape}},
                                      {"is_written", {port.is_written}}}});
  }
  report.json.emplace_back(heading, Json{described});
}

void add_sizes(Report& report, const runtime::Signature& signature) {
  if (!signature.symbols.empty()) report.lines += "\nsizes:\n";
  Json::Array symbols;
  for (const runtime::Symbol& symbol : signature.symbols) {
    const std::string name = text("s{}", symbols.size());
    report.lines += text("  {}: {} (exported with {})\n", name,
                         runtime::describe_range(symbol.minimum, symbol.maximum), symbol.example);
    symbols.push_back({Json::Object{{"name", {name}},
                                    {"minimum", bound(symbol.minimum)},
                                    {"maximum", bound(symbol.maximum)},
                                    {"example", {symbol.example}}}});
  }
  Json::Array conditions;
  for (const runtime::Condition& condition : signature.conditions) {
    report.lines += text("  on the condition {}\n", condition.text);
    conditions.push_back({condition.text});
  }
  report.json.emplace_back("sizes", Json{symbols});
  report.json.emplace_back("conditions", Json{conditions});
}

void add_weights(Report& report, std::span<const runtime::Weight> weights, bool list_all) {
  std::map<DType, std::int64_t> elements;
  std::int64_t bytes = 0;
  std::string listed;
  Json::Array described;
  for (const runtime::Weight& weight : weights) {
    const std::int64_t size = io::checked_byte_count(weight.dtype, weight.shape);
    bytes += size;
    elements[weight.dtype] += size / byte_size(weight.dtype);
    if (list_all || weight.is_written) {
      listed += io::concatenate("  ", weight.name, ": ", weight.dtype, weight.shape,
                                weight.is_written ? ", changed by each call\n" : "\n");
    }
    Json::Array shape;
    for (const std::int64_t length : weight.shape) shape.push_back({length});
    described.push_back({Json::Object{{"name", {weight.name}},
                                      {"dtype", {std::string(name_of(weight.dtype))}},
                                      {"shape", {shape}},
                                      {"is_written", {weight.is_written}}}});
  }
  const auto count = [](const auto& entry) {
    return text(", {} {} elements", entry.second, name_of(entry.first));
  };
  report.lines += text("\nweights: {} tensors, {}{}\n{}", weights.size(), describe_bytes(bytes),
                       join(elements, count, ""), listed);
  report.json.emplace_back("weight_bytes", Json{bytes});
  report.json.emplace_back("weights", Json{described});
}

void add_quantized(Report& report, const exported::ExportedModel::Quantized& quantized) {
  report.lines +=
      text("\nin int8: {} products, with {} weights\n", quantized.products, quantized.weights);
  report.json.emplace_back("quantized_products", Json{std::int64_t{quantized.products}});
  report.json.emplace_back("quantized_weights", Json{quantized.weights});
}

void add_lacks(Report& report, const pt2::Lacks& lacks) {
  report.lines += text("\nunsupported operators:{}\n", lacks.empty() ? " none" : "");
  Json::Array described;
  for (const auto& [name, lack] : lacks) {
    report.lines += text("  {}\n", describe_lack(name, lack));
    described.push_back({Json::Object{{"name", {name}},
                                      {"count", {std::int64_t{lack.count}}},
                                      {"source", {lack.source}},
                                      {"reason", {lack.reason}}}});
  }
  report.json.emplace_back("unsupported_operators", Json{described});
}

}  // namespace

Report inspect(const Request& request) {
  const auto opened = open_model(request);
  exported::ExportedModel& exported = *opened;
  const pt2::Description& description = exported.description();
  const runtime::Signature& signature = description.signature;
  show_progress("checking the weights");
  for (int i = 0; i < std::ssize(signature.weights); ++i) exported.read_weight(i);

  Report report{text("{}: exported by PyTorch {}, schema {}\n", request.model,
                     description.torch_version, description.schema_version),
                {{"torch_version", {description.torch_version}},
                 {"schema_version", {description.schema_version}}}};
  add_ports(report, "inputs", signature.inputs);
  add_ports(report, "outputs", signature.outputs);
  add_sizes(report, signature);
  add_weights(report, signature.weights, request.list_weights);
  if (request.options.quantize) add_quantized(report, exported.quantized());
  add_lacks(report, description.lacks);
  return report;
}

}  // namespace firesteel::cli
