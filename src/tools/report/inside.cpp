#include "tools/report/inside.h"

#include <algorithm>

#include "ir/loop/lineage.h"
#include "tools/report/units.h"

namespace firesteel::report {
namespace {

std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string digits;
  unsigned bits = 0;
  int count = 0;
  for (const unsigned char byte : bytes) {
    bits = (bits << 8U) | byte;
    for (count += 8; count >= 6; count -= 6) digits += kDigits[(bits >> (count - 6)) & 63U];
  }
  if (count > 0) digits += kDigits[(bits << (6 - count)) & 63U];
  digits.append((4 - (digits.size() % 4)) % 4, '=');
  return digits;
}

std::string as_json(const auto& numbers) {
  return "[" + join(numbers, [](auto number) { return std::to_string(number); }, ",") + "]";
}

std::string as_json(const Division& division) {
  const Tiling& tiling = division.tiling;
  std::vector<std::string> blocks;
  for (const auto& [task, turn, batch, rows, columns, depth] : tiling.blocks) {
    if (batch >= kMostMatrices) continue;
    blocks.push_back(as_json(std::array{task, turn, batch, rows[0], rows[1], columns[0], columns[1],
                                        depth[0], depth[1]}));
  }
  return text(R"({{"rowEdges":{},"columnEdges":{},"firstStep":{},"tasks":{},"threads":{},)"
              R"("blocks":[{}]}})",
              as_json(tiling.row_edges), as_json(tiling.column_edges), division.first_step,
              tiling.tasks, division.threads, join(blocks, std::identity{}, ","));
}

// Only numbers. Names reach the script as the text of elements.
std::string as_json(const Probe& probe, int position) {
  const Cube& cube = probe.cubes[position];
  const auto [batch, rows, columns, depth] = cube.extents;
  const auto sampled = [](std::int64_t length) { return std::min(length, kMostSamples); };
  return text(
      R"({{"program":{},"position":{},"step":{},"role":{},"choices":{},"producers":{},"batch":{},)"
      R"("matrices":{},"sizes":{},"samples":{},"tiling":{},"faces":[{}]}})",
      probe.program, position, cube.step, static_cast<int>(cube.role), as_json(cube.choices),
      as_json(cube.producers), batch, std::min(batch, kMostMatrices),
      as_json(std::array{rows, columns, depth}),
      as_json(std::array{sampled(rows), sampled(columns), sampled(depth)}),
      cube.division ? as_json(*cube.division) : "null",
      join(
          std::span(probe.faces).subspan(3 * static_cast<std::size_t>(position), 3),
          [](const std::string& face) { return '"' + base64(face) + '"'; }, ","));
}

Html describe_kernel(const Report& report, const Probe& probe, const Cube& cube) {
  const auto kernel = std::ranges::find_if(report.kernels, [&](const Kernel& own) {
    return own.program == probe.program && own.step == cube.step;
  });
  if (kernel == report.kernels.end()) return html("It has no product kernel of its own.");
  return html(R"(<a href="#kernel{}"><code>{}</code></a> <span class="source">{}</span>)",
              kernel - report.kernels.begin(), kernel->name,
              cube.division ? text("{} on {}", describe_count(cube.division->tiling.tasks, "task"),
                                   describe_count(cube.division->threads, "thread"))
                            : "Its tiles cannot be laid over these matrices.");
}

}  // namespace

Html draw_inside(const Report& report) {
  const Subject& subject = report.subject;
  if (subject.choices.empty()) return {};
  Html choices;
  for (const std::string& choice : subject.choices) choices += html("<option>{}</option>", choice);
  Html cubes;
  for (const Probe& probe : subject.probes) {
    for (int position = 0; position < std::ssize(probe.cubes); ++position) {
      const Cube& cube = probe.cubes[position];
      const auto [name, place] = loop::split_source(cube.source);
      cubes += html(R"(<li data-cube="{}"><button type="button">{}</button> {}</li>)",
                    as_json(probe, position), place.empty() ? name : place,
                    describe_kernel(report, probe, cube));
    }
  }
  return html(R"page(<style>{}</style><section id="inside">
<h2>Inside products <small>drag to turn, scroll to zoom, drag with Shift to move, and point at a value</small></h2>
<div class="controls"><select id="choice" aria-label="Products">{}</select>
<select id="matrix" aria-label="Head, or matrix of the batch"></select>
<button id="play" type="button">Play</button>
<input id="time" type="range" min="0" max="1" step="0.0005" value="1" aria-label="Time">
<label>Speed <input id="speed" type="range" min="-4" max="2" step="0.5" value="0"></label>
<label><input id="proportions" type="checkbox"> True proportions</label>
<button id="whole" type="button">Show all</button></div>
<canvas id="cubes" tabindex="0" role="img"
 aria-label="The products as cubes. Arrow keys turn them, and plus and minus zoom."></canvas>
<div class="controls"><span id="legend"></span><output id="reading"></output></div>
<ol id="products">{}</ol><script>{}</script></section>
)page",
              inside_style(), choices, cubes, inside_script());
}

}  // namespace firesteel::report
