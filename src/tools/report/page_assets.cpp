#include "tools/report/page_assets.h"

namespace firesteel::report {

// The kinds' colours are Okabe and Ito's, which people with colour blindness can tell apart.
Html page_style() {
  return {R"css(
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --ink: #1c2128; --faint: #5d6672;
  --rule: #e0e3e8; --mark: #fff3d6; --link: #0b62b0; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171b; --card: #1d2127; --ink: #e4e7eb; --faint: #9aa4b0; --rule: #333a43;
    --mark: #3a3421; --link: #6cb6ff; } }
.product { --kind: #0072b2; } .attention { --kind: #d55e00; } .reduction { --kind: #009e73; }
.map { --kind: #e69f00; } .sort { --kind: #cc79a7; } .plain { --kind: #8a94a0; }
.routine { --kind: #d55e00; } .control { --kind: #7a68b5; }

* { box-sizing: border-box; }
body { max-width: 1200px; margin: 0 auto; padding: 18px 20px; background: var(--page);
  color: var(--ink); font: 14px/1.4 system-ui, "Liberation Sans", sans-serif;
  font-variant-numeric: tabular-nums; overflow-wrap: anywhere; }
code, pre { font: 12.5px/1.45 ui-monospace, "DejaVu Sans Mono", monospace; }
pre { margin: 4px 0; padding: 8px 10px; max-height: 420px; overflow: auto; border-radius: 6px;
  background: var(--page); font-size: 11.5px; white-space: pre-wrap; }
a { color: var(--link); }
h1 { margin: 0; font-size: 22px; }
h2 { display: flex; flex-wrap: wrap; align-items: baseline; gap: 2px 10px; margin: 0 0 8px;
  font-size: 15px; }
* + h2 { margin-top: 18px; }
h2 label, h2 > input { margin-left: auto; font: inherit; font-size: 13px; font-weight: normal; }
h2 label input { vertical-align: middle; }
h2 > input { width: 220px; padding: 3px 8px; border: 1px solid var(--rule); border-radius: 6px; }
h3 { margin: 10px 0 2px; font-size: 13px; }
p, ul { margin: 2px 0; }
ul { padding-left: 18px; }
small, .source, .hint, .tile span { color: var(--faint); font-size: 12.5px; font-weight: normal; }
summary { cursor: pointer; }
section, .tile, .notices { min-width: 0; margin-top: 12px; padding: 12px 14px;
  background: var(--card); border: 1px solid var(--rule); border-radius: 8px; }
.notices { max-height: 220px; overflow: auto; list-style: none; border-left: 4px solid #e69f00; }
.scroll { overflow-x: auto; }

.tiles { display: grid; grid-template-columns: repeat(6, 1fr); gap: 0 12px; }
.tile { display: grid; padding-block: 9px; }
.tile b { font-size: 22px; }
.pair { display: grid; grid-template-columns: 5fr 3fr; gap: 0 12px; }
.bars { display: grid; grid-template-columns: 110px 1fr 64px; gap: 3px 10px; align-items: center; }
.bars > :nth-child(3n) { text-align: right; }
.bar { display: block; flex: 1; height: 9px; border-radius: 3px; background: var(--page); }
.bar i { display: block; min-width: 1px; height: 100%; border-radius: 3px; background: var(--kind); }
.dot { float: left; width: 9px; height: 9px; margin: 5px 0 0 -16px; border-radius: 50%;
  background: var(--kind); }

svg { display: block; }
svg text { fill: var(--faint); font-size: 11.5px; }
svg .label { fill: var(--ink); }
.grid { stroke: var(--rule); }
.roof { fill: none; stroke: var(--ink); stroke-width: 1.5; }
.roof.cache { stroke-width: 1; stroke-dasharray: 4 3; }
circle { fill: var(--kind); fill-opacity: .6; stroke: var(--card); }
rect { fill: var(--kind); }
rect.whole { fill-opacity: .22; }
#timeline rect { stroke: var(--card); stroke-width: .25; }
.lit circle { fill-opacity: 1; stroke: var(--ink); stroke-width: 2; }
#timeline .lit { --kind: var(--ink); }

.row { display: grid; grid-template-columns: minmax(300px, 1fr) 44px 72px 140px 68px 56px 116px;
  gap: 10px; align-items: center; min-width: 860px; padding: 4px 6px; text-align: right; }
.row > :first-child { padding-left: 16px; text-align: left; }
.row > :first-child .source { display: block; }
.row > span:nth-child(4) { display: flex; align-items: center; padding-left: 10px; }
.row em { width: 42px; font-style: normal; }
.row > [data-key]:not(:first-child) { white-space: nowrap; }
.row small { display: inline-block; width: 58px; text-align: left; }
.head button { padding-right: 0; border: 0; background: none; color: var(--faint); cursor: pointer;
  font: inherit; font-size: 12.5px; text-align: inherit; }
.head .sorted { color: var(--ink); font-weight: bold; }
.group { border-top: 1px solid var(--rule); }
.group > summary::-webkit-details-marker { display: none; }
.group[open] > summary { border-radius: 6px; background: var(--page); }
.group > summary.lit { background: var(--mark); }
.body { display: grid; grid-template-columns: 1fr 1fr; gap: 20px; padding: 4px 6px 14px 22px; }
.body > div { min-width: 0; }
.uses { max-height: 360px; overflow: auto; }
.uses > details { padding: 3px 0; }
.uses > details[open] { padding-bottom: 10px; }
@media (max-width: 1040px) { .tiles { grid-template-columns: repeat(3, 1fr); } }
@media (max-width: 800px) { .pair, .body { grid-template-columns: minmax(0, 1fr); } }
)css"};
}

Html page_script() {
  return {R"js(
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// Opens what a link points to. In a notebook's frame, following it would leave the page.
function reveal(target) {
  for (let node = target; node; node = node.parentElement) {
    if (node.tagName === "DETAILS") Object.assign(node, {open: true, hidden: false});
  }
  target?.scrollIntoView({block: "center"});
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  reveal(byId(link.getAttribute("href").slice(1)));
});
if (location.hash) reveal(byId(location.hash.slice(1)));

// A kernel lights up in both plots and in the table at once.
document.addEventListener("mouseover", (event) => {
  const group = event.target.closest("[data-group]")?.dataset.group;
  for (const node of all(".lit")) node.classList.remove("lit");
  for (const node of all(`[data-group="${group}"]`)) node.classList.add("lit");
});

byId("zoom").addEventListener("input", (event) => {
  const timeline = byId("timeline");
  if (!timeline) return;
  const frame = timeline.parentElement;
  const middle = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
  timeline.style.width = `${100 * 2 ** event.target.value}%`;
  frame.scrollLeft = middle * frame.scrollWidth - frame.clientWidth / 2;
});

byId("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const group of all(".group")) {
    const texts = all(":scope > summary code, .uses summary, .uses ul:first-of-type", group);
    group.hidden = !texts.some((node) => node.textContent.toLowerCase().includes(wanted));
  }
});

let order = {column: 2, sign: -1};
all(".head button").forEach((button, column, buttons) => {
  button.classList.toggle("sorted", column === order.column);
  button.addEventListener("click", () => {
    order = {column, sign: column === order.column ? -order.sign : -1};
    const key = (group) => Number(group.firstElementChild.children[column].dataset.key);
    byId("groups").append(...all(".group").sort((a, b) => order.sign * (key(a) - key(b))));
    for (const other of buttons) other.classList.toggle("sorted", other === button);
  });
});
)js"};
}

}  // namespace firesteel::report
