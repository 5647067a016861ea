// The small parts that the status page is made of.

#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "src/monitoring/html.h"

namespace embank::widgets {

// Classes of the style sheet. A colour always comes with words that say the same.
inline constexpr absl::string_view kPlain;
inline constexpr absl::string_view kGood = "good";
inline constexpr absl::string_view kWarn = "warn";
inline constexpr absl::string_view kBad = "bad";
inline constexpr absl::string_view kIdle = "idle";

// Such as "1.42 M".
std::string Rounded(double number);
// Such as "1,420,117".
std::string Grouped(uint64_t number);
// Such as "1 drive" and "2 drives".
std::string Counted(uint64_t number, absl::string_view noun);
// Such as "3 h 20 min".
std::string Span(absl::Duration time);

Html Section(absl::string_view id, absl::string_view title, absl::string_view note,
             const Html& body);
// A card with one large figure.
Html Tile(absl::string_view tone, absl::string_view title, absl::string_view figure,
          const Html& below);
Html Note(absl::string_view text);
Html Badge(absl::string_view tone, absl::string_view text);
Html Bar(absl::string_view tone, uint64_t part, uint64_t whole);
// A line through `values`, which are not negative, from edge to edge and scaled to the highest.
Html Chart(std::span<const double> values);

}  // namespace embank::widgets
