import { card, html, svg } from "./dom.js";
import { SPAN_MS } from "./history.js";

const CHARTS = [
  { title: "Throughput", unit: "requests/s", series: ["succeeded", "failed"] },
  { title: "Mean latency", unit: "ms", series: ["total", "queue"] },
  { title: "Mean batch size", unit: "rows", series: ["batch"] },
];
const LEFT = 38, RIGHT = 296, TOP = 8, BOTTOM = 88;

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
export const brief = (value) => (value === null || value === undefined ? "–" : digits.format(value));

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

/** Each run of known values starts with a line of no length, so that a lone one shows as a dot. */
function trace(points, name, ceiling) {
  return points.map((point, i) => {
    if (point[name] === null) return "";
    const x = RIGHT - ((RIGHT - LEFT) * point.age) / SPAN_MS;
    const y = BOTTOM - ((BOTTOM - TOP) * point[name]) / ceiling;
    return i && points[i - 1][name] !== null ? `L${x} ${y}` : `M${x} ${y}h0`;
  }).join("");
}

function plot({ title, series }, points) {
  const ceiling = roundUp(Math.max(0, ...points.flatMap((p) => series.map((s) => p[s]))) || 1);
  const label = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const grid = [0, 0.5, 1].flatMap((share) => {
    const y = BOTTOM - (BOTTOM - TOP) * share;
    return [
      svg("line", { x1: LEFT, x2: RIGHT, y1: y, y2: y }),
      label(LEFT - 6, y + 3, "end", brief(ceiling * share)),
    ];
  });
  const lines = series.map((name) => svg("path", { class: name, d: trace(points, name, ceiling) }));
  return svg("svg", { viewBox: "0 0 300 104", role: "img", "aria-label": `${title}, last minute` },
    grid, lines.reverse(),
    label(LEFT, 102, "start", `${SPAN_MS / 1000} s ago`), label(RIGHT, 102, "end", "now"));
}

export const charts = (points) => CHARTS.map((chart) => {
  const now = points.at(-1) ?? {};
  const [first, second] = chart.series;
  return card(chart.title,
    html("p", { class: "figure" },
      html("strong", { class: first }, brief(now[first])), ` ${chart.unit}`,
      second && html("span", { class: second }, `${second} ${brief(now[second])}`)),
    plot(chart, points));
});
