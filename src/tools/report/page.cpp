#include "tools/report/page.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "compiler/details.h"
#include "ir/loop/print.h"
#include "tools/report/inside.h"
#include "tools/report/page_assets.h"
#include "tools/report/plots.h"
#include "tools/report/summary.h"
#include "tools/report/units.h"

namespace firesteel::report {
namespace {

Html tile(std::string_view label, const std::string& value, const std::string& remark) {
  return html(R"(<div class="tile"><span>{}</span><b>{}</b><span>{}</span></div>)", label, value,
              remark);
}

Html draw_tiles(const Report& report) {
  const Subject& subject = report.subject;
  Html tiles = tile("Call", describe_seconds(report.call_seconds),
                    text("kernels add up to {}",
                         describe_share(share(report.total.seconds, report.call_seconds))));
  tiles += tile("Of the machine's limit", describe_share(report.total.share_of_limit()),
                text("{} GFLOP/s", describe_number(report.total.gigaflops())));
  tiles +=
      tile("Operators to kernels", text("{} → {}", report.operator_count, report.kernel_count()),
           text("{} distinct", report.distinct_count()));
  tiles += tile("Vectorised", describe_share(report.vectorised_share()), "of the kernels' time");
  tiles += tile("Graphs", std::to_string(subject.graph_count),
                text("{}, {}", describe_count(std::ssize(subject.breaks), "break"),
                     describe_count(std::ssize(subject.fallbacks), "fallback")));
  tiles += tile("Arena", describe_bytes(report.arena_bytes), "for intermediate values");
  return html(R"(<div class="tiles">{}</div>)", tiles);
}

Html list_notices(const Report& report) {
  const Subject& subject = report.subject;
  Html items;
  const auto add = [&](std::string_view label, std::span<const Notice> notices) {
    for (const auto& [what, source] : notices) {
      items += html(R"(<li><b>{}</b> {} <span class="source">{}</span></li>)", label, what, source);
    }
  };
  for (const std::string& note : subject.notes) add("Note", std::array{Notice{note, ""}});
  for (const std::string& event : report.course) add("Control", std::array{Notice{event, ""}});
  add("Graph break", subject.breaks);
  add("Fallback", subject.fallbacks);
  return items.markup.empty() ? items : html(R"(<ul class="notices">{}</ul>)", items);
}

Html bar(std::string_view kind, double part) {
  return html(R"(<span class="bar {}"><i style="width:{:.1f}%"></i></span>)", kind,
              100 * std::min(part, 1.0));
}

Html labelled_bar(std::string_view label, std::string_view kind, double seconds, double whole) {
  return html("<span>{}</span>{}<span>{}</span>", label, bar(kind, share(seconds, whole)),
              describe_seconds(seconds));
}

Html draw_bars(const Report& report) {
  std::map<std::string_view, double> by_kind;
  for (const Kernel& kernel : report.kernels)
    by_kind[kind_of(report, kernel)] += kernel.usage.seconds;
  const double whole = std::max(report.call_seconds, report.total.seconds);
  Html kinds;
  for (const std::string_view kind :
       {"product", "attention", "reduction", "map", "sort", "routine", "control"}) {
    if (by_kind.contains(kind)) kinds += labelled_bar(kind, kind, by_kind[kind], whole);
  }
  if (whole > report.total.seconds) {
    kinds += labelled_bar("outside kernels", "plain", whole - report.total.seconds, whole);
  }
  Html stages;
  for (const auto& [stage, seconds] : main_stages(report)) {
    stages += labelled_bar(stage, "plain", seconds, report.compile_seconds());
  }
  return html(R"(<h2>The call, by kind of kernel</h2><div class="bars">{}</div>)"
              R"(<h2>Compiling <small>{}</small></h2><div class="bars">{}</div>)",
              kinds, describe_seconds(report.compile_seconds()), stages);
}

class KernelTable {
 public:
  explicit KernelTable(const Report& report) : report_(report) {}

  Html draw() && {
    Html rows;
    for (const Group& group : report_.groups) rows += draw_group(group);
    Html subroutines;
    for (const auto& [program, symbol] : subroutines_) {
      subroutines += draw_assembly(program, symbol, details_of(program).code->disassemble(symbol));
    }
    Html heads;
    for (const std::string_view head :
         {"Kernel", "Runs", "Time", "Share", "GFLOP/s", "GB/s", "Of limit"}) {
      heads += html(R"(<button type="button">{}</button>)", head);
    }
    Html table =
        html(R"(<div class="scroll"><div class="row head">{}</div><div id="groups">{}</div></div>)",
             heads, rows);
    if (!subroutines_.empty()) {
      table += html("<h2>Subroutines <small>the register tiles that kernels share</small></h2>{}",
                    subroutines);
    }
    return table;
  }

 private:
  const Details& details_of(int program) const {
    return *report_.subject.programs[program].details;
  }

  static Html cell(double key, const Html& content) {
    return html(R"(<span data-key="{:g}">{}</span>)", key, content);
  }
  static Html cell(double key, const std::string& content) {
    return cell(key, html("{}", content));
  }

  Html draw_group(const Group& group) {
    const Kernel& first = report_.kernels[group.kernels[0]];
    const Usage& usage = group.usage;
    const std::string_view kind = kind_of(report_, first);
    const double part = share(usage.seconds, report_.total.seconds);
    // Sorting by the first column gives the order in which kernels run.
    Html cells = cell(-group.kernels[0],
                      html(R"(<i class="dot {}"></i><code>{}</code><span class="source">{}</span>)",
                           kind, first.name, first.source));
    cells += cell(static_cast<double>(usage.runs), std::to_string(usage.runs));
    cells += cell(usage.seconds, describe_seconds(usage.seconds));
    cells += cell(part, html("{}<em>{}</em>",
                             bar(kind, share(usage.seconds, report_.groups[0].usage.seconds)),
                             describe_share(part)));
    cells += cell(usage.gigaflops(), describe_number(usage.gigaflops()));
    cells += cell(usage.gigabytes_per_second(), describe_number(usage.gigabytes_per_second()));
    cells += cell(usage.share_of_limit(),
                  html("{} <small>{}</small>", describe_share(usage.share_of_limit()),
                       name_of(usage.bound())));
    Html uses;
    for (const int position : group.kernels)
      uses += draw_kernel(position, position == group.kernels[0]);
    const loop::Program& loops = details_of(first.program).loops;
    Html code;
    if (first.is_generated) {
      const Listing listing = details_of(first.program).code->disassemble(group.symbol);
      code = html("<h3>Schedule</h3><p><code>{}</code></p><h3>Assembly</h3>{}{}", first.schedule,
                  draw_assembly(first.program, group.symbol, listing),
                  link_subroutines(first.program, listing));
    }
    return html(
        R"(<details class="group" id="group{0}"><summary class="row" data-group="{0}">{1}</summary>)"
        R"(<div class="body"><div class="uses">{2}</div><div><h3>Loop nest</h3><pre>{3}</pre>)"
        "{4}</div></div></details>\n",
        first.group, cells, uses, to_string(loops.kernels[first.step], loops), code);
  }

  Html draw_kernel(int position, bool is_open) const {
    const Kernel& kernel = report_.kernels[position];
    Html operators;
    for (const auto& [name, source] : kernel.operators) {
      operators += html(R"(<li><code>{}</code> <span class="source">{}</span></li>)", name, source);
    }
    std::set<std::string_view> views;
    for (const Operator& view : kernel.views) views.insert(view.name);
    if (!views.empty()) {
      operators += html(R"(<li class="source">{} {}</li>)",
                        kernel.operators.empty() ? "A copy of" : "Reads through",
                        join(views, std::identity{}));
    }
    Html stops;
    for (const auto& [reader, reason] : kernel.stops) {
      stops += reader < 0 ? html("<li>At the end: {}.</li>", reason)
                          : html(R"(<li>Before <a href="#kernel{}"><code>{}</code></a>: {}.</li>)",
                                 reader, report_.kernels[reader].name, reason);
    }
    if (kernel.stops.empty()) {
      stops = kernel.is_control ? html("<li>It is a step between kernels.</li>")
                                : html("<li>Nothing reads it: it runs for its checks.</li>");
    }
    return html(
        R"(<details id="kernel{0}"{1}><summary>Kernel {0} <span class="source">{2}</span></summary>)"
        R"(<p class="source">{3}, {4}, {5} moved{6}</p>)"
        "<h3>Operators</h3><ul>{7}</ul><h3>Why fusion stopped</h3><ul>{8}</ul></details>",
        position, is_open ? " open" : "", kernel.source, describe_seconds(kernel.usage.seconds),
        describe_count(kernel.tasks, "task"),
        describe_bytes(static_cast<std::int64_t>(kernel.usage.bytes)),
        kernel.is_vectorised || !kernel.is_generated ? "" : ", not vectorised", operators, stops);
  }

  static Html draw_assembly(int program, const std::string& symbol, const Listing& listing) {
    return html(
        R"(<details id="code{0}-{1}"><summary><code>{1}</code> <span class="source">{2}</span></summary>)"
        "<pre>{3}</pre></details>",
        program, symbol, describe_count(std::ranges::count(listing.assembly, '\n'), "line"),
        listing.assembly);
  }

  Html link_subroutines(int program, const Listing& caller) {
    Html links;
    for (const std::string& callee : caller.callees) {
      subroutines_.emplace(program, callee);
      links += html(R"( <a href="#code{0}-{1}"><code>{1}</code></a>)", program, callee);
    }
    return links.markup.empty() ? links : html("<p>It calls{}</p>", links);
  }

  const Report& report_;
  std::set<std::pair<int, std::string>> subroutines_;  // Program and symbol.
};

}  // namespace

std::string render_page(const Report& report) {
  const Html page =
      html(R"page(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0} · Firesteel</title><style>{1}</style></head><body>
<header><h1>{0}</h1><p class="source">{2}; the median of {3}</p></header>
{4}{5}{11}
<div class="pair">
<section><h2>Roofline <small>a disc's area is its kernel's time</small></h2>{6}</section>
<section>{7}</section></div>
<section><h2>Timeline <small>a bar is filled to its share of the limit; gaps lie outside kernels</small>
<label>Zoom <input id="zoom" type="range" min="0" max="7" step="0.1" value="0"></label></h2>{8}</section>
<section><h2>Kernels <small>those with equal code share a row; click one for its details</small>
<input id="filter" type="search" placeholder="Operator, module or file" aria-label="Filter"></h2>
{9}</section>
<script>{10}</script></body></html>
)page",
           report.subject.title, page_style(), describe_setting(report),
           describe_count(report.rounds, "call"), draw_tiles(report), list_notices(report),
           draw_roofline(report), draw_bars(report), draw_timeline(report),
           KernelTable(report).draw(), page_script(), draw_inside(report));
  return page.markup;
}

}  // namespace firesteel::report
