// The status page's style sheet. An element's tone is one of the classes good, warn, bad and idle.

#pragma once

namespace embank {

inline constexpr char kStatusStyle[] = R"css(
:root {
  color-scheme: light dark;
  --page: #f4f5f7; --card: #fff; --line: #dde1e6; --text: #1b2129; --muted: #5b6673;
  --accent: #2563b8; --good: #17753f; --warn: #955c00; --bad: #bd2727;
  --tone: var(--accent);
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #14171c; --card: #1d2229; --line: #333b46; --text: #e6e9ed; --muted: #9ba6b3;
    --accent: #74aaf5; --good: #5cc98a; --warn: #e8b04b; --bad: #f58080;
  }
}
.good { --tone: var(--good) }
.warn { --tone: var(--warn) }
.bad { --tone: var(--bad) }
.idle { --tone: var(--muted) }
* { box-sizing: border-box; margin: 0; --tint: color-mix(in srgb, var(--tone) 11%, var(--card)) }
body {
  max-width: 72rem; margin: auto; padding: 1.5rem; background: var(--page); color: var(--text);
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
  overflow-wrap: anywhere;
}
a { color: var(--accent) }
small, th, footer { color: var(--muted); font-size: .84rem; font-weight: 400 }
header, .head { display: flex; justify-content: space-between; align-items: baseline; gap: .6rem }
header { flex-wrap: wrap; margin-bottom: 1rem }
h1 { font-size: 1.4rem }
h1 small { font-size: 1rem; margin-left: .4rem }
h2 { font-size: 1.05rem; margin: 1.6rem 0 .6rem }
h2 small { margin-left: .4rem }
h3 { font-size: .95rem }
footer { margin-top: 1.6rem }
.card {
  padding: .8rem 1rem; border: 1px solid var(--line); border-radius: 8px; background: var(--card);
}
.card > small { display: block }
.card.warn, .card.bad { border-color: var(--tone) }
.map .card.bad { background: color-mix(in srgb, var(--tone) 5%, var(--card)) }
.grid { display: grid; gap: .75rem; grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)) }
.grid.map { grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)) }
#verdict {
  margin-bottom: .75rem; border: 0; border-left: 5px solid var(--tone); background: var(--tint);
}
#verdict h2 { margin: 0; font-size: 1.25rem; color: var(--tone) }
#verdict ul { margin-top: .5rem; padding-left: 1.1rem; font-size: .9rem }
.figure { font-size: 1.5rem; font-weight: 600 }
.warn > .figure, .bad > .figure { color: var(--tone) }
.state {
  padding: .05rem .6rem; border-radius: 1rem; background: var(--tint); color: var(--tone);
  font-size: .8rem; font-weight: 600; white-space: nowrap;
}
svg { display: block; width: 100% }
.bar {
  height: 6px; margin: .45rem 0 .25rem; border-radius: 3px; background: var(--line);
  fill: var(--tone);
}
.chart { height: 3rem; margin: .3rem 0 .2rem; overflow: visible }
.chart polygon { fill: var(--tint) }
.chart polyline {
  fill: none; stroke: var(--tone); stroke-width: 1.5; vector-effect: non-scaling-stroke;
}
.shards { display: flex; flex-wrap: wrap; gap: .25rem; align-items: center; margin-top: .45rem }
.card > .shards:first-child { margin-top: 0 }
.shards > small { width: 5.5rem }
.shard {
  min-width: 1.8rem; padding: .1rem .45rem; border-radius: 4px; background: var(--tint);
  color: var(--tone); font-size: .84rem; font-weight: 600; text-align: center; white-space: nowrap;
}
.shard small { display: inline-block; min-width: 3.2rem; text-align: right }
.shard.bad { outline: 1px dashed var(--tone) }
.sheet { padding: .2rem 0; overflow-x: auto }
table { width: 100%; border-collapse: collapse }
th, td { padding: .4rem 1rem; text-align: left; white-space: nowrap }
td { border-top: 1px solid var(--line) }
td.name { min-width: 9rem; white-space: normal; font-weight: 600; unicode-bidi: plaintext }
.number { text-align: right }
)css";

}  // namespace embank
