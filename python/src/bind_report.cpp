#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "formats/output_file.h"
#include "tools/report/page.h"
#include "tools/report/summary.h"

namespace firesteel::python {
namespace {

using RunTuple = std::tuple<int, std::vector<std::int64_t>, double, std::vector<double>>;

report::Profile profile(const nb::callable& plain, const nb::callable& timed, int rounds) {
  const auto time_steps = [&] {
    std::vector<report::Run> runs;
    for (auto& [program, parameters, start, seconds] : nb::cast<std::vector<RunTuple>>(timed())) {
      runs.push_back({program, std::move(parameters), start, std::move(seconds)});
    }
    return runs;
  };
  return report::profile({[&] { return nb::cast<double>(plain()); }, time_steps}, rounds);
}

// From a list of pairs.
template <typename Record, typename Second>
std::vector<Record> records_of(nb::handle pairs) {
  std::vector<Record> records;
  for (auto& [first, second] : nb::cast<std::vector<std::pair<std::string, Second>>>(pairs)) {
    records.push_back({std::move(first), std::move(second)});
  }
  return records;
}

report::Report make_report(nb::handle given, const report::Profile& measured) {
  report::Subject subject{
      .title = nb::cast<std::string>(given.attr("title")),
      .inputs = nb::cast<std::vector<std::string>>(given.attr("inputs")),
      .threads = nb::cast<int>(given.attr("threads")),
      .graph_count = nb::cast<int>(given.attr("graph_count")),
      .breaks = records_of<report::Notice, std::string>(given.attr("breaks")),
      .fallbacks = records_of<report::Notice, std::string>(given.attr("fallbacks")),
      .notes = nb::cast<std::vector<std::string>>(given.attr("notes")),
      .compile_times = records_of<StageTime, double>(given.attr("compile_times")),
      .programs = nb::cast<std::vector<CompiledGraph>>(given.attr("programs")),
      .choices = nb::cast<std::vector<std::string>>(given.attr("choices")),
      .probes = nb::cast<std::vector<report::Probe>>(given.attr("probes"))};
  const nb::gil_scoped_release unlocked;
  report::Limits limits = report::limits_for(subject);
  return report::make_report(std::move(subject), measured, std::move(limits));
}

report::Probe make_probe(int program, const Graph& graph, const CompiledGraph& compiled,
                         const std::vector<std::int64_t>& parameters, int threads,
                         const std::vector<std::string>& choices) {
  report::Probe probe = report::make_probe(graph, compiled, parameters, threads, choices);
  probe.program = program;
  return probe;
}

void check_choices(const std::vector<report::Probe>& probes,
                   const std::vector<std::string>& choices) {
  report::check_choices(probes, choices);
}

void replace_file(const nb::bytes& path, const std::string& contents) {
  try {
    io::OutputFile file(std::string(path.c_str(), path.size()));
    file.write(contents);
    file.commit();
  } catch (const Error& error) {
    PyErr_Format(PyExc_OSError, "%s", error.what());
    throw nb::python_error();
  }
}

std::pair<double, double> measure_limits(int threads, double seconds, std::int64_t bytes) {
  const report::Limits limits = report::measure_limits(threads, seconds, bytes);
  return {limits.flops_per_second, limits.memory_bandwidth()};
}

}  // namespace

void bind_report(nb::module_& module) {
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<report::Profile>(module, "Profile")
      .def_ro("call_seconds", &report::Profile::call_seconds);
  nb::class_<report::Report>(module, "Report")
      .def("summary", report::summarize)
      .def("page", report::render_page, unlocked)
      .def("json", report::to_json);
  module.def("profile", profile);
  module.def("make_report", make_report);
  module.def("measure_limits", measure_limits, unlocked);
  module.def("replace_file", replace_file);

  nb::module_ inside = module.def_submodule("inside");
  nb::class_<report::Probe>(inside, "Probe")
      .def_ro("graph", &report::Probe::graph)
      .def("add_face", [](report::Probe& probe, const nb::bytes& face) {
        probe.faces.emplace_back(face.c_str(), face.size());
      });
  inside.def("make_probe", raising_value_error(make_probe));
  inside.def("check_choices", raising_value_error(check_choices));
}

}  // namespace firesteel::python
