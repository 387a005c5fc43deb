// The cards: a small chart of each panel that presentation/panels.py made. All have the same `range` of effects.
const CARD = { width: 340, height: 170, padding: 24 };
const CARD_DIGITS = 3;
const LABEL_SHARE = 0.35; // A label beside its bar takes at most this fraction of the width.
const BARS_PER_ROW = 12; // A card takes one row of the grid for each of this many bars.
const ROUNDING = 1e-5;
const BAR_SHARE = 0.3; // The largest bar of a histogram takes this fraction of the chart.

const effectText = (effect) => (data.ratioName ? formatExp(effect) : formatSigned(effect, CARD_DIGITS));

// Return [effect, text] pairs. Ratios are on a log scale, so ×2 lies as far above ×1 as ×0.5 lies below.
function effectTicks(range) {
  if (!data.ratioName) return ticks(range, 3).map((effect) => [effect, tickText(effect)]);
  const decades = range.map((effect) => effect / Math.LN10);
  const ratios =
    decades[1] - decades[0] > 2 ? ticks(decades, 3).map((power) => 10 ** power) : roundValues(decades, 0.7);
  return ratios
    .filter((ratio) => ratio > 0 && ratio < Infinity)
    .map((ratio) => [Math.log(ratio), `×${formatNumber(ratio, TICK_DIGITS)}`]);
}

function card(panel, subject, range, width) {
  let words = panel.caption;
  if (panel.x && isKnown(panel.missing)) words += ` Where it is missing, ${effectText(panel.missing)}.`;
  const keys = (panel.x ? panel.series : []).map((name, k) => html("span", { class: "key", style: `--colour:${data.colours[k]}` }, name));
  return html(
    "figure",
    { class: "card", style: `grid-row:span ${Math.ceil((panel.labels.length * panel.values.length) / BARS_PER_ROW) || 1}` },
    html("h3", {}, panel.title + subject),
    html("p", { class: "note" }, words),
    html("p", { class: "note" }, ...keys),
    panel.x ? curveChart(panel, padded(range), width, words) : barChart(panel, range, width),
  );
}

function curveChart(panel, range, width, words) {
  const bottom = CARD.height - 22;
  const y = linear(range, bottom, 6);
  const labels = effectTicks(range).map(([effect, text]) => [y(effect), text]);
  const left = 8 + Math.max(0, ...labels.map(([, text]) => widthOf(text)));
  const right = width - 4;
  const [low, high, shares] = panel.histogram ?? [];
  const ends = extent([...panel.x, low, high]);
  const x = linear(ends, left, right);
  const svg = canvas(width, CARD.height, `The effect of ${panel.title}. ${words}`);
  svg.append(...leftAxis(labels, left, right));
  shares?.forEach((share, k) => {
    const edge = linear([0, shares.length], x(low), x(high));
    const bar = (BAR_SHARE * bottom * share) / Math.max(...shares);
    svg.append(shape("rect", { x: edge(k), y: bottom - bar, width: edge(k + 1) - edge(k), height: bar, fill: PALE }));
  });
  svg.append(segment(left, y(0), right, y(0), GREY));
  panel.values.forEach((values, k) => {
    const points = values.map((value, at) => [x(panel.x[at]), y(value)]);
    svg.append(polyline(points, data.colours[k], 2, { class: "effect" }));
  });
  const xLabels = ticks(ends, 4).map((value) => [x(value), valueText(value)]);
  svg.append(...bottomAxis(xLabels, left, right, bottom, width));
  return svg;
}

// The bars are HTML, so that no label is cut. A long one gets a line to itself. A bar that runs off the scale fades.
function barChart(panel, [low, high], width) {
  const at = (value) => value / (high - low || 1);
  const cells = panel.labels.flatMap((text, row) => {
    const detail = panel.shares ? `(${percentText(panel.shares[row])})` : (panel.ranges[row] ?? "");
    const isAbove = panel.series.length || widthOf(text) > LABEL_SHARE * width;
    const name = html("span", { style: `grid-column:${isAbove ? "1/-1" : 1}` }, `${text} `, html("small", {}, detail));
    const bars = panel.values.flatMap((values, k) => {
      const value = values[row];
      const colour = panel.series.length ? `;--colour:${data.colours[k]}` : "";
      const shown = Math.min(Math.max(value, low), high);
      const style = `--at:${at(shown)}${colour}`;
      const isBeyond = Math.abs(at(value - shown)) > ROUNDING;
      const bar = html("span", { class: `bar ${value < 0 ? "down" : ""} ${isBeyond ? "beyond" : ""}`, style });
      const series = panel.series.length ? [html("small", { class: "series" }, panel.series[k])] : [];
      return [...series, bar, html("span", { class: "number" }, effectText(value))];
    });
    return [name, ...bars];
  });
  return html("div", { class: "bars", style: `--zero:${at(-low)}` }, ...cells);
}
