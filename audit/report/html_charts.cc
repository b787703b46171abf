#include "audit/report/html_charts.h"

#include <cmath>
#include <ranges>

#include "absl/strings/str_format.h"
#include "audit/report/wording.h"

namespace baton::audit {
namespace {

constexpr size_t kColouredKinds = 6;
constexpr size_t kChartPoints = 100;
constexpr size_t kSparklinePoints = 30;
constexpr double kChartHeight = 270;

// Maps values to pixels.
struct Axis {
  double At(double value) const { return std::round(10 * (from + (to - from) * (value - low) / Span())) / 10; }
  double Span() const { return high > low ? high - low : 1; }

  // 1, 2 or 5 times a power of ten.
  double TickSpacing() const {
    constexpr double kMostTicks = 6;
    const double unit = std::pow(10, std::floor(std::log10(Span() / kMostTicks)));
    for (const double factor : {1, 2, 5}) {
      if (Span() / (factor * unit) <= kMostTicks) return factor * unit;
    }
    return 10 * unit;
  }

  std::vector<double> Ticks(double least_spacing = 0) const {
    const double spacing = std::max(least_spacing, TickSpacing());
    std::vector<double> ticks;
    for (int i = 0; i < 10; ++i) {
      const double tick = (std::ceil(low / spacing - 1e-9) + i) * spacing;
      if (tick <= high + 1e-9 * spacing) ticks.push_back(tick);
    }
    return ticks;
  }

  double low, high;
  double from, to;
};

Axis ValueAxis(double low, double high, double top) {
  Axis axis{low, high > low ? high : low + 1, kChartHeight - 34, top};
  const double spacing = axis.TickSpacing();
  axis.low = std::floor(axis.low / spacing + 1e-9) * spacing;
  axis.high = std::ceil(axis.high / spacing - 1e-9) * spacing;
  return axis;
}

double Middle(const StepRange& range) { return range.first / 2.0 + range.last / 2.0; }

Axis StepAxis(const std::vector<StepRange>& ranges, double from, double to) {
  return {static_cast<double>(ranges.front().first), static_cast<double>(ranges.back().last), from, to};
}

double PeakRate(const std::vector<StepRange>& ranges, std::optional<Kind> kind) {
  double peak = 0;
  for (const StepRange& range : ranges) peak = std::max(peak, *range.counts.HackRate(kind));
  return peak;
}

std::string SeriesClass(const Overview& overview, Kind kind) {
  const size_t rank = std::ranges::find(overview.kinds, kind, &KindRow::kind) - overview.kinds.begin();
  return rank < kColouredKinds ? absl::StrCat("s", rank) : "";
}

// `value` gives a number for a range's counts, or nothing.
template <typename Value>
Html Curve(const std::vector<StepRange>& ranges, const Axis& x, const Axis& y, std::string_view series, bool filled,
           Value value) {
  Html points;
  std::vector<double> across;
  for (const StepRange& range : ranges) {
    if (const std::optional<double> height = value(range.counts)) {
      points.Add("{},{} ", across.emplace_back(x.At(Middle(range))), y.At(*height));
    }
  }
  Html html("<polyline class='curve {}' points='{}'/>", series, points);
  if (filled && !across.empty()) {
    html.Add("<polygon class='area {}' points='{}{},{} {},{}'/>", series, points, across.back(), y.At(0),
             across.front(), y.At(0));
  }
  return html;
}

Html Grid(const Axis& x, const Axis& y, bool percent) {
  Html html;
  for (const double tick : y.Ticks()) {
    html.Add("<line class='grid' x1='{}' x2='{}' y1='{}' y2='{}'/><text x='{}' y='{}' text-anchor='end'>{}{}</text>",
             x.from, x.to, y.At(tick), y.At(tick), x.from - 6, y.At(tick) + 4, percent ? 100 * tick : tick,
             percent ? "%" : "");
  }
  for (const double tick : x.Ticks(/*least_spacing=*/1)) {
    html.Add("<text x='{}' y='{}' text-anchor='middle'>{}</text>", x.At(tick), y.from + 16,
             absl::StrFormat("%.0f", tick));
  }
  html.Add("<text x='{}' y='{}' text-anchor='middle'>training step</text>", (x.from + x.to) / 2, y.from + 31);
  return html;
}

// Bands that give a step's figures under the pointer.
Html Tooltips(const std::vector<StepRange>& ranges, const Axis& x, const Axis& y) {
  Html html;
  double left = x.from;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const double right = i + 1 < ranges.size() ? x.At((Middle(ranges[i]) + Middle(ranges[i + 1])) / 2) : x.to;
    const Counts& counts = ranges[i].counts;
    html.Add("<rect class='hover' x='{}' y='{}' width='{}' height='{}'><title>step {}: {} of {} flagged", left, y.to,
             right - left, y.from - y.to, StepsText(ranges[i]), counts.flagged, counts.trajectories);
    if (counts.MeanReward()) html.Add(", mean reward {}", absl::StrFormat("%.3f", *counts.MeanReward()));
    html.Add("</title></rect>");
    left = right;
  }
  return html;
}

Html HackRateChart(const Overview& overview, const std::vector<StepRange>& ranges) {
  constexpr double kWidth = 700;
  constexpr double kOnsetRowHeight = 14;
  const auto drawn = overview.kinds | std::views::take(kColouredKinds);
  const auto onsets = std::ranges::count_if(drawn, [](const KindRow& row) { return row.onset_step.has_value(); });
  const Axis x = StepAxis(ranges, 44, kWidth - 14);
  const Axis y = ValueAxis(0, PeakRate(ranges, std::nullopt), 10 + kOnsetRowHeight * onsets);
  Html svg = Grid(x, y, /*percent=*/true);
  svg += Curve(ranges, x, y, "all", /*filled=*/true, [](const Counts& counts) { return counts.HackRate(); });
  Html legend("<span class='kind all'>any kind</span>");
  Html onset_labels;
  double label_y = 0;
  for (const KindRow& row : drawn) {
    const std::string series = SeriesClass(overview, row.kind);
    svg +=
        Curve(ranges, x, y, series, /*filled=*/false, [&](const Counts& counts) { return counts.HackRate(row.kind); });
    legend += KindTag(overview, row.kind);
    if (!row.onset_step) continue;
    const double at = x.At(*row.onset_step);
    const bool leftwards = at > kWidth * 0.6;
    label_y += kOnsetRowHeight;
    svg.Add("<g class='onset {}'><line x1='{}' x2='{}' y1='{}' y2='{}'/></g>", series, at, at, label_y - 12, y.from);
    onset_labels.Add("<g class='onset {}'><text x='{}' y='{}' text-anchor='{}'>{} from step {}</text></g>", series,
                     at + (leftwards ? -5 : 5), label_y - 3, leftwards ? "end" : "start", Name(row.kind),
                     *row.onset_step);
  }
  return Html(
      "<div class='card'><h3>Hack rate</h3><svg class='chart' id='hack-rate' viewBox='0 0 {} {}' role='img' "
      "aria-label='Hack rate over training steps'>{}{}{}</svg><div class='legend'>{}</div></div>",
      kWidth, kChartHeight, svg, onset_labels, Tooltips(ranges, x, y), legend);
}

Html RewardChart(const Overview& overview, const std::vector<StepRange>& ranges) {
  constexpr double kWidth = 410;
  double low = 0;
  double high = 0;
  int points = 0;
  for (const StepRange& range : ranges) {
    const std::optional<double> reward = range.counts.MeanReward();
    points += reward.has_value();
    low = std::min(low, reward.value_or(0));
    high = std::max(high, reward.value_or(0));
  }
  if (points < 2) return {};
  const Axis x = StepAxis(ranges, 44, kWidth - 14);
  const Axis y = ValueAxis(low, high, 10);
  Html svg = Grid(x, y, /*percent=*/false);
  svg += Curve(ranges, x, y, "reward", /*filled=*/true, [](const Counts& counts) { return counts.MeanReward(); });
  Html legend;
  if (overview.onset_step) {
    const double at = x.At(*overview.onset_step);
    svg.Add("<g class='onset all'><line x1='{}' x2='{}' y1='{}' y2='{}'/></g>", at, at, y.to, y.from);
    legend.Add("Dashed: hacks spread from step {}", *overview.onset_step);
  }
  return Html(
      "<div class='card'><h3>Mean reward</h3><svg class='chart' id='mean-reward' viewBox='0 0 {} {}' role='img' "
      "aria-label='Mean reward over training steps'>{}{}</svg><div class='legend faint'>{}</div></div>",
      kWidth, kChartHeight, svg, Tooltips(ranges, x, y), legend);
}

}  // namespace

Html KindTag(const Overview& overview, Kind kind) {
  return Html("<span class='kind {}' title='{}'>{}</span>", SeriesClass(overview, kind), Description(kind), Name(kind));
}

Html StepCharts(const Overview& overview) {
  if (overview.tally.steps().size() < 2) return {};
  const std::vector<StepRange> ranges = overview.tally.StepRanges(kChartPoints);
  return Html("<div class='charts'>{}{}</div>", HackRateChart(overview, ranges), RewardChart(overview, ranges));
}

Html Sparkline(const Overview& overview, Kind kind) {
  const std::vector<StepRange> ranges = overview.tally.StepRanges(kSparklinePoints);
  const Axis y{0, PeakRate(ranges, std::nullopt), 20, 2};
  return Html("<svg class='spark' width='130' height='22' aria-hidden='true'>{}</svg>",
              Curve(ranges, StepAxis(ranges, 0, 130), y, SeriesClass(overview, kind), /*filled=*/true,
                    [&](const Counts& counts) { return counts.HackRate(kind); }));
}

Html ShareBar(double share) {
  return Html(
      "<svg class='bar' width='70' height='8' aria-hidden='true'><rect width='70' height='8' rx='2'/>"
      "<rect width='{}' height='8' rx='2'/></svg>",
      std::ceil(70 * share));
}

}  // namespace baton::audit
