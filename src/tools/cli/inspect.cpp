#include <algorithm>
#include <map>

#include "formats/json.h"
#include "frontends/exported/exported_model.h"
#include "runtime/tensor/tensors.h"
#include "support/message.h"
#include "support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/open_model.h"

namespace firesteel::cli {
namespace {

using Json = io::OrderedJson;

struct Findings {
  std::string lines;
  Json json;
};

Json bound(std::int64_t value) {
  return value == Range().low || value == Range().high ? Json() : Json(value);
}

void add_ports(Findings& findings, const char* heading, std::span<const runtime::Port> ports,
               const runtime::Formulas& formulas) {
  std::vector<bool> found(formulas.list.size());
  for (const std::vector<int>& dependents : formulas.dependents()) {
    for (const int formula : dependents) found[formula] = true;
  }
  findings.lines += text("\n{}:\n", heading);
  Json described = Json::array();
  for (const runtime::Port& port : ports) {
    const bool is_found = std::ranges::any_of(
        port.shape, [&](const runtime::Dimension& size) { return found[size.formula]; });
    findings.lines +=
        text("  {}{}{}\n", to_string(port), port.is_written ? ", changed in place" : "",
             is_found ? ", sized by the data" : "");
    Json shape = Json::array();
    for (const runtime::Dimension& size : port.shape) {
      shape.push_back(size.minimum == size.maximum ? Json(size.minimum) : Json(size.text));
    }
    described.push_back({{"name", port.name},
                         {"dtype", name_of(port.dtype)},
                         {"shape", shape},
                         {"is_written", port.is_written},
                         {"is_sized_by_data", is_found}});
  }
  findings.json[heading] = described;
}

void add_sizes(Findings& findings, const runtime::Signature& signature) {
  if (!signature.symbols.empty()) findings.lines += "\nsizes:\n";
  Json symbols = Json::array();
  for (const runtime::Symbol& symbol : signature.symbols) {
    const std::string name = text("s{}", symbols.size());
    findings.lines += text("  {}: {} (exported with {})\n", name,
                           runtime::describe_range(symbol.minimum, symbol.maximum), symbol.example);
    symbols.push_back({{"name", name},
                       {"minimum", bound(symbol.minimum)},
                       {"maximum", bound(symbol.maximum)},
                       {"example", symbol.example}});
  }
  Json conditions = Json::array();
  for (const runtime::Condition& condition : signature.conditions) {
    findings.lines += text("  on the condition {}\n", condition.text);
    conditions.push_back(condition.text);
  }
  findings.json["sizes"] = symbols;
  findings.json["conditions"] = conditions;
}

void add_weights(Findings& findings, std::span<const runtime::Weight> weights, bool list_all) {
  std::map<DType, std::int64_t> elements;
  std::int64_t bytes = 0;
  std::string listed;
  Json described = Json::array();
  for (const runtime::Weight& weight : weights) {
    const std::int64_t size = io::checked_byte_count(weight.dtype, weight.shape);
    bytes += size;
    elements[weight.dtype] += size / byte_size(weight.dtype);
    if (list_all || weight.is_written) {
      listed += io::concatenate("  ", weight.name, ": ", weight.dtype, weight.shape,
                                weight.is_written ? ", changed by each call\n" : "\n");
    }
    described.push_back({{"name", weight.name},
                         {"dtype", name_of(weight.dtype)},
                         {"shape", weight.shape},
                         {"is_written", weight.is_written}});
  }
  const auto count = [](const auto& entry) {
    return text(", {} {} elements", entry.second, name_of(entry.first));
  };
  findings.lines += text("\nweights: {} tensors, {}{}\n{}", weights.size(), describe_bytes(bytes),
                         join(elements, count, ""), listed);
  findings.json["weight_bytes"] = bytes;
  findings.json["weights"] = described;
}

void add_quantized(Findings& findings, const exported::ExportedModel::Quantized& quantized) {
  findings.lines +=
      text("\nin int8: {} products, with {} weights\n", quantized.products, quantized.weights);
  findings.json["quantized_products"] = quantized.products;
  findings.json["quantized_weights"] = quantized.weights;
}

void add_custom_operators(Findings& findings, const std::map<std::string, std::string>& operators) {
  if (!operators.empty()) findings.lines += "\ncustom operators, which its user must define:\n";
  Json described = Json::array();
  for (const auto& [name, place] : operators) {
    findings.lines += text("  {}{}{}\n", name, place.empty() ? "" : " at ", place);
    described.push_back({{"name", name}, {"source", place}});
  }
  findings.json["custom_operators"] = described;
}

void add_lacks(Findings& findings, const pt2::Lacks& lacks) {
  findings.lines += text("\nunsupported operators:{}\n", lacks.empty() ? " none" : "");
  Json described = Json::array();
  for (const auto& [name, lack] : lacks) {
    findings.lines += text("  {}\n", describe_lack(name, lack));
    described.push_back(
        {{"name", name}, {"count", lack.count}, {"source", lack.source}, {"reason", lack.reason}});
  }
  findings.json["unsupported_operators"] = described;
}

}  // namespace

Report inspect(const Request& request) {
  const auto opened = open_model(request);
  exported::ExportedModel& exported = *opened;
  const pt2::Description& description = exported.description();
  const runtime::Signature& signature = description.signature;
  show_progress("checking the weights");
  for (int i = 0; i < std::ssize(signature.weights); ++i) exported.read_weight(i);

  Findings findings{text("{}: exported by PyTorch {}, schema {}\n", request.model,
                         description.torch_version, description.schema_version),
                    {{"torch_version", description.torch_version},
                     {"schema_version", description.schema_version}}};
  add_ports(findings, "inputs", signature.inputs, signature.formulas);
  add_ports(findings, "outputs", signature.outputs, signature.formulas);
  add_sizes(findings, signature);
  add_weights(findings, signature.weights, request.list_weights);
  if (request.options.quantize) add_quantized(findings, exported.quantized());
  add_custom_operators(findings, exported.custom_operators());
  add_lacks(findings, description.lacks);
  return {findings.lines, io::dump(findings.json)};
}

}  // namespace firesteel::cli
