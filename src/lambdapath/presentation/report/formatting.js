// Number formats and SVG helpers for the other scripts. Numbers are written as in presentation/formatting.py.
const DIGITS = 4;
const RATIO_DIGITS = 3;
const TICK_DIGITS = 10;
const EXACT_DIGITS = 15;
const PLAIN_NOTATION = [1e-4, 1e12];
const MIN_GROUPED_VALUE = 10000;
const PLAIN_EXPONENTS = [1e-8, 200];
const PLAIN_RATIOS = [0.1, 10];

const isKnown = (value) => typeof value === "number" && !Number.isNaN(value);

function formatNumber(value, digits = DIGITS) {
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  const rounded = Number(value.toPrecision(digits));
  if (rounded === 0) return "0";
  if (Math.abs(rounded) >= PLAIN_NOTATION[0] && Math.abs(rounded) < PLAIN_NOTATION[1]) {
    return rounded.toLocaleString("en-US", { maximumSignificantDigits: digits });
  }
  return rounded.toExponential().replace(/e([-+])(\d)$/, "e$10$2");
}

const formatCount = (value) => value.toLocaleString("en-US");
const formatSigned = (value, digits = DIGITS) => (value > 0 ? "+" : "") + formatNumber(value, digits);

function formatRatio(ratio) {
  if (ratio === 1 || !(ratio >= PLAIN_RATIOS[0] && ratio < PLAIN_RATIOS[1]))
    return `×${formatNumber(ratio, RATIO_DIGITS)}`;
  const decimals = 1 - Math.floor(Math.log10(Math.abs(ratio - 1)));
  return `×${ratio.toFixed(Math.min(Math.max(decimals, RATIO_DIGITS - 1), EXACT_DIGITS))}`;
}

function formatExp(effect) {
  const isPlain = Math.abs(effect) >= PLAIN_EXPONENTS[0] && Math.abs(effect) <= PLAIN_EXPONENTS[1];
  return isPlain || !effect ? formatRatio(Math.exp(effect)) : `×exp(${formatNumber(effect)})`;
}

const capitalized = (phrase) => phrase[0].toUpperCase() + phrase.slice(1);

// Return the range of the finite values. Spreading a long list into Math.min would overflow the stack.
function extent(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

// The rest builds elements, scales and axes. Text always enters the page as text nodes, never as HTML.
const INK = "#333";
const SOFT_INK = "#595959";
const GREY = "#bbb";
const PALE = "#e4e4e4";
const LINE_HEIGHT = 15; // This is the height of chart text in pixels.
const DENSE_DECADES = 2.5; // A log axis with more decades than this has ticks only at powers of ten.
const MARGIN_SHARE = 0.06; // This fraction of a range is left free at each end.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const canvas = (width, height, description) =>
  shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description });
const label = (x, y, text, anchor = "middle", fill = INK) =>
  shape("text", { x, y, fill, "text-anchor": anchor, "dominant-baseline": "central" }, text);
const segment = (x1, y1, x2, y2, stroke, more = {}) => shape("line", { x1, y1, x2, y2, stroke, ...more });
const svgPath = (points) => points.map(([x, y], k) => `${k ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");
const polyline = (points, stroke, width, more = {}) =>
  shape("path", { d: svgPath(points), fill: "none", stroke, "stroke-width": width, ...more });

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif";
const widthOf = (text) => ruler.measureText(text).width;

function truncated(text, maxWidth) {
  const letters = [...text];
  let shown = text;
  for (let half = Math.min(letters.length >> 1, maxWidth >> 2); half > 0 && widthOf(shown) > maxWidth; half--) {
    shown = `${letters.slice(0, half).join("")}…${letters.slice(-half).join("")}`;
  }
  return shown;
}

const percentText = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

function padded([low, high]) {
  const margin = MARGIN_SHARE * (high - low) || 1;
  return [low - margin, high + margin];
}

// Return the function that maps the range [low, high] linearly onto [start, end].
const linear =
  ([low, high], start, end) =>
  (value) =>
    start + ((value - low) / (high - low)) * (end - start);

// Return about `wanted` round values in a range.
function ticks([low, high], wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((multiple) => multiple * power >= 0.8 * rough);
  const first = Math.ceil(low / stride);
  return Array.from({ length: Math.floor(high / stride) - first + 1 }, (_, k) => (first + k) * stride);
}

// Return round values for a log axis from 10^low to 10^high. Up to `evenDecades` decades, they are evenly spaced.
function roundValues([low, high], evenDecades) {
  if (high - low <= evenDecades) return ticks([10 ** low, 10 ** high], 4);
  const powers = Array.from({ length: Math.floor(high) - Math.floor(low) + 1 }, (_, k) => 10 ** (Math.floor(low) + k));
  const values = powers.flatMap((power) => (high - low > DENSE_DECADES ? [power] : [power, 2 * power, 5 * power]));
  return values.filter((value) => value >= 10 ** low && value <= 10 ** high);
}

const tickText = (value) => formatNumber(value, TICK_DIGITS).replace(/^-/, "−");
const valueText = (value) => (Math.abs(value) < MIN_GROUPED_VALUE ? tickText(value).replace(",", "") : tickText(value));

// Keep the [x, text] labels that do not overlap the previous one.
function uncrowded(labels, width) {
  let free = 0;
  return labels.filter(([x, text]) => {
    const half = widthOf(text) / 2;
    if (x - half < free || x + half > width) return false;
    free = x + half + 10;
    return true;
  });
}

function bottomAxis(labels, left, right, y, width) {
  const marks = uncrowded(labels, width).flatMap(([x, text]) => [segment(x, y, x, y + 4, INK), label(x, y + 13, text)]);
  return [segment(left, y, right, y, INK), ...marks];
}

const leftAxis = (labels, left, right) =>
  labels.flatMap(([y, text]) => [segment(left, y, right, y, "#f0f0f0"), label(left - 5, y, text, "end")]);
