#include "tools/report/plots.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/details.h"
#include "tools/report/units.h"

namespace firesteel::report {
namespace {

// The roofline's canvas, and the plot within it.
constexpr double kWidth = 680;
constexpr double kHeight = 340;
constexpr double kLeft = 52;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 40;
// A browser is slow with many more marks than this.
constexpr std::size_t kMostSpans = 10'000;

struct LogAxis {
  double low;
  double high;
  double first_pixel;
  double last_pixel;

  double operator()(double value) const {
    const double part = std::log(std::clamp(value, low, high) / low) / std::log(high / low);
    return first_pixel + (part * (last_pixel - first_pixel));
  }

  std::vector<double> ticks() const {
    std::vector<double> powers;
    for (int power = static_cast<int>(std::ceil(std::log10(low) - 1e-9));
         std::pow(10, power) <= high; ++power) {
      powers.push_back(std::pow(10, power));
    }
    return powers;
  }
};

std::string describe(const Kernel& kernel, const Usage& usage) {
  return text("{}\n{}\n{}, {} GFLOP/s, {} GB/s, {} of the {} limit", kernel.name, kernel.source,
              describe_seconds(usage.seconds), describe_number(usage.gigaflops()),
              describe_number(usage.gigabytes_per_second()), describe_share(usage.share_of_limit()),
              name_of(usage.bound()));
}

bool has_a_point(const Group& group) {
  return group.usage.gigaflops() > 0 && group.usage.bytes > 0;
}

Html draw_grid(const LogAxis& x, const LogAxis& y) {
  Html grid;
  for (const double tick : x.ticks()) {
    grid += html(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)",
        x(tick), kTop, kBottom, kBottom + 15, tick);
  }
  for (const double tick : y.ticks()) {
    grid += html(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        kLeft, y(tick), kRight, kLeft - 6, tick);
  }
  grid += html(R"(<text x="{}" y="{}" text-anchor="middle">operations for each byte</text>)",
               (kLeft + kRight) / 2, kHeight - 4);
  grid += html(
      R"svg(<text transform="translate(11 {}) rotate(-90)" text-anchor="middle">GFLOP/s</text>)svg",
      (kTop + kBottom) / 2);
  return grid;
}

// The line on which data moves at this rate, up to where it meets the peak.
Html draw_slope(const LogAxis& x, const LogAxis& y, double gigabytes, double peak,
                std::string_view name) {
  const double from = std::max(x.low, y.low / gigabytes);
  const double to = peak / gigabytes;
  if (from >= to) return {};
  const double run = x(to) - x(from);
  const double rise = y(peak) - y(from * gigabytes);
  return html(
      R"svg(<path class="roof {0}" d="M{1:.1f} {2:.1f}l{3:.1f} {4:.1f}H{5}"/>)svg"
      R"svg(<text class="label" transform="translate({1:.1f} {2:.1f}) rotate({6:.1f})" x="12" y="-6">)svg"
      "{0} {7} GB/s</text>",
      name, x(from), y(from * gigabytes), run, rise, kRight,
      std::atan2(rise, run) * 180 / std::numbers::pi, describe_number(gigabytes));
}

// 1, 2 or 5 times a power of ten, for at most ten ticks.
double tick_interval(double length) {
  const double power = std::pow(10, std::floor(std::log10(length)) - 1);
  for (const double factor : {1, 2, 5}) {
    if (length <= 10 * factor * power) return factor * power;
  }
  return 10 * power;
}

}  // namespace

std::string_view kind_of(const Report& report, const Kernel& kernel) {
  const loop::Kernel& loops =
      report.subject.programs[kernel.program].details->loops.kernels[kernel.step];
  if (std::holds_alternative<loop::Product>(loops.form)) return "product";
  if (std::holds_alternative<loop::Attention>(loops.form)) return "attention";
  if (std::holds_alternative<loop::Sort>(loops.form)) return "sort";
  if (std::holds_alternative<loop::Routine>(loops.form)) return "routine";
  if (std::holds_alternative<loop::Control>(loops.form)) return "control";
  return loops.passes[0].loops.empty() ? "map" : "reduction";
}

Html draw_roofline(const Report& report) {
  const double peak = report.limits.flops_per_second / 1e9;
  const double memory = report.limits.memory_bandwidth() / 1e9;
  const double cache = report.limits.bandwidths.front().bytes_per_second / 1e9;
  // Kernels that take next to no time do not stretch the axes. They lie on the edge.
  constexpr double kTellingShare = 0.002;
  LogAxis x{std::min(0.1, peak / cache / 4), std::max(100.0, 4 * peak / memory), kLeft, kRight};
  LogAxis y{peak / 100, 2 * peak, kBottom, kTop};
  for (const Group& group : report.groups) {
    if (!has_a_point(group) || group.usage.seconds < kTellingShare * report.total.seconds) continue;
    const double intensity = group.usage.flops / group.usage.bytes;
    x.low = std::min(x.low, intensity / 1.5);
    x.high = std::max(x.high, intensity * 1.5);
    y.low = std::min(y.low, group.usage.gigaflops() / 1.5);
    y.high = std::max(y.high, group.usage.gigaflops() * 1.5);
  }

  Html marks = draw_grid(x, y);
  marks += draw_slope(x, y, cache, peak, "cache");
  marks += draw_slope(x, y, memory, peak, "memory");
  marks += html(R"(<text class="label" x="{:.1f}" y="{:.1f}">peak {} GFLOP/s</text>)",
                x(peak / cache) + 16, y(peak) - 7, describe_number(peak));
  // The costliest come first, so the small lie on top of the large.
  for (const Group& group : report.groups) {
    if (!has_a_point(group)) continue;
    const Kernel& kernel = report.kernels[group.kernels[0]];
    const double radius =
        std::max(2.5, 26 * std::sqrt(share(group.usage.seconds, report.total.seconds)));
    marks += html(
        R"(<a href="#group{0}" data-group="{0}"><circle class="{1}" cx="{2:.1f}" cy="{3:.1f}" r="{4:.1f}">)"
        "<title>{5}</title></circle></a>",
        kernel.group, kind_of(report, kernel), x(group.usage.flops / group.usage.bytes),
        y(group.usage.gigaflops()), radius, describe(kernel, group.usage));
  }
  return html(R"(<svg id="roofline" viewBox="0 0 {} {}" aria-label="Roofline plot">{}</svg>)",
              kWidth, kHeight, marks);
}

Html draw_timeline(const Report& report) {
  constexpr double kBarHeight = 64;
  if (report.timeline.empty()) return {};
  const auto spans = std::span(report.timeline).first(std::min(report.timeline.size(), kMostSpans));
  const bool is_whole = spans.size() == report.timeline.size();
  const double length = std::max(
      {spans.back().start + spans.back().seconds, is_whole ? report.call_seconds : 0, 1e-9});

  Html marks;
  const double interval = tick_interval(length);
  for (int tick = 0; tick * interval < 0.96 * length; ++tick) {
    marks += html(
        R"(<line class="grid" x1="{0:.3f}%" x2="{0:.3f}%" y2="{1}"/><text x="{0:.3f}%" dx="4" y="{1}" dy="-3">{2}</text>)",
        100 * tick * interval / length, kBarHeight + 18,
        tick == 0 ? "0" : describe_seconds(tick * interval));
  }
  for (const auto& [position, start, seconds] : spans) {
    const Kernel& kernel = report.kernels[position];
    const double filled = kBarHeight * std::min(kernel.usage.share_of_limit(), 1.0);
    marks +=
        html(R"(<a href="#kernel{0}" data-group="{1}" class="{2}"><title>{3}</title>)"
             R"(<rect class="whole" x="{4:.4f}%" width="{5:.4f}%" height="{6}"/>)"
             R"(<rect x="{4:.4f}%" width="{5:.4f}%" y="{7:.1f}" height="{8:.1f}"/></a>)",
             position, kernel.group, kind_of(report, kernel), describe(kernel, kernel.usage),
             100 * start / length, 100 * seconds / length, kBarHeight, kBarHeight - filled, filled);
  }
  Html timeline = html(
      R"(<div class="scroll"><svg id="timeline" width="100%" height="{}" aria-label="Timeline">{}</svg></div>)",
      kBarHeight + 20, marks);
  if (!is_whole) {
    timeline += html(R"(<p class="hint">These are the first {} of {} runs of kernels.</p>)",
                     spans.size(), report.timeline.size());
  }
  return timeline;
}

}  // namespace firesteel::report
