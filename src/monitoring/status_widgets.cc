#include "src/monitoring/status_widgets.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace embank::widgets {

std::string Rounded(double number) {
  if (number < 10 && number != static_cast<int>(number)) return absl::StrFormat("%.1f", number);
  for (const char* unit : {"", " k", " M", " G"}) {
    if (number < 999.5) return absl::StrFormat("%.3g%s", number, unit);
    number /= 1000;
  }
  return absl::StrFormat("%.3g T", number);
}

std::string Grouped(uint64_t number) {
  std::string digits = absl::StrCat(number);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, ",");
  return digits;
}

std::string Counted(uint64_t number, absl::string_view noun) {
  return absl::StrCat(Grouped(number), " ", noun, number == 1 ? "" : "s");
}

std::string Span(absl::Duration time) {
  const int64_t minutes = absl::ToInt64Minutes(time);
  const int64_t hours = minutes / 60;
  if (hours >= 24) return absl::StrFormat("%d d %d h", hours / 24, hours % 24);
  if (hours > 0) return absl::StrFormat("%d h %d min", hours, minutes % 60);
  if (minutes > 0) return absl::StrFormat("%d min", minutes);
  return absl::StrFormat("%d s", std::max<int64_t>(absl::ToInt64Seconds(time), 0));
}

Html Section(absl::string_view id, absl::string_view title, absl::string_view note,
             const Html& body) {
  return Html("<section id='$0'><h2>$1 <small>$2</small></h2>\n$3</section>\n", id, title, note,
              body);
}

Html Tile(absl::string_view tone, absl::string_view title, absl::string_view figure,
          const Html& below) {
  return Html("<div class='card $0'>$1<p class='figure'>$2</p>$3</div>\n", tone, Note(title),
              figure, below);
}

Html Note(absl::string_view text) {
  return text.empty() ? Html() : Html("<small>$0</small>", text);
}

Html Badge(absl::string_view tone, absl::string_view text) {
  return Html("<span class='state $0'>$1</span>", tone, text);
}

Html Bar(absl::string_view tone, uint64_t part, uint64_t whole) {
  const double share =
      static_cast<double>(part) / static_cast<double>(std::max<uint64_t>(whole, 1));
  return Html("<svg class='bar $0' aria-hidden='true'><rect width='$1%' height='100%'/></svg>",
              tone, absl::StrFormat("%.1f", 100 * std::min(share, 1.0)));
}

Html Chart(std::span<const double> values) {
  if (values.size() < 2) return Html("<svg class='chart' aria-hidden='true'></svg>");
  const double top = std::max(std::ranges::max(values), 1.0);
  std::string points;
  for (size_t x = 0; x < values.size(); ++x)
    absl::StrAppendFormat(&points, "%d,%.0f ", x, 100 * (1 - values[x] / top));
  return Html(
      "<svg class='chart' aria-hidden='true' viewBox='0 0 $0 100' preserveAspectRatio='none'>"
      "<polygon points='0,100 $1 $0,100'/><polyline points='$1'/></svg>",
      values.size() - 1, points);
}

}  // namespace embank::widgets
