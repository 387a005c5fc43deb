"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const svg = element("chart").querySelector("svg");
const frames = [...data.panels, ...data.scorePanels];
const shown = (value, digits = 4) => (value === null ? "not available" : String(Number(value.toPrecision(digits))));

function overlay(className, colour, width) {
  const path = document.createElementNS(svg.namespaceURI, "path");
  path.setAttribute("class", className);
  path.setAttribute("style", `fill: none; stroke: ${colour}; stroke-width: ${width}; pointer-events: none`);
  return svg.appendChild(path);
}
const marker = overlay("marker", "#E69F00", 1.6);
const highlight = overlay("highlight", "#000", 2.2);

function heightOf(series, k) {
  const { top, bottom, range } = data.panels[series.panel];
  return bottom + ((series.values[k] * series.deviation - range[0]) / (range[1] - range[0])) * (top - bottom);
}

function moveTo(k) {
  element("slider").value = k;
  marker.setAttribute("d", frames.map((frame) => `M${frame.x[k]} ${frame.top}V${frame.bottom}`).join(""));

  const facts = [`λ = ${shown(data.lambdas[k])}`, `${data.nonzero[k]} nonzero`];
  facts.push(`${(100 * data.explained[k]).toFixed(1)}% of the training deviance explained`);
  if (data.curve) facts.push(`cross-validated ${data.curve.label} ${shown(data.curve.mean[k])} ± ${shown(data.curve.se[k], 2)}`);
  facts.push(`KKT violation ${data.kkt[k]?.toExponential(1) ?? "infinite"}${data.converged[k] ? "" : " (NOT converged)"}`);
  element("facts").textContent = facts.join(" · ");

  const size = (series) => Math.abs(series.values[k] * series.deviation);
  const active = data.series.filter(size).sort((a, b) => size(b) - size(a));
  const rows = active.map((s) => [s.name, s.panel, shown(s.values[k] * s.deviation), shown(s.values[k])]);
  data.intercepts[k].forEach((value, output) => value && rows.push(["(intercept)", output, "", shown(value)]));
  const body = element("coefficients").tBodies[0];
  body.replaceChildren();
  for (const [name, output, ...numbers] of rows) {
    const row = body.insertRow();
    for (const text of [name, ...(data.outputs.length > 1 ? [data.outputs[output]] : []), ...numbers]) {
      row.insertCell().textContent = text;
    }
  }
  const unlisted = data.nonzero[k] - active.length;
  element("unlisted").textContent = unlisted ? `${unlisted} smaller coefficients are not listed.` : "";
}

// The panel under the pointer, the grid points on either side of it, and how far it is from the first to the second.
function locate(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  const frame = frames.find((f) => y >= f.top && y <= f.bottom && x >= f.x[0] - 8 && x <= f.x.at(-1) + 8);
  if (!frame) return null;
  const before = Math.max(frame.x.findLastIndex((at) => at <= x), 0);
  const after = Math.min(before + 1, frame.x.length - 1);
  const share = after > before ? Math.max((x - frame.x[before]) / (frame.x[after] - frame.x[before]), 0) : 0;
  return { frame, y, before, after, share };
}

function point(event) {
  const place = locate(event);
  if (place && event.buttons) moveTo(place.share < 0.5 ? place.before : place.after);
  let nearest = null;
  let least = 6;
  for (const series of place ? data.series : []) {
    const { frame, y, before, after, share } = place;
    if (!series.drawn || data.panels[series.panel] !== frame || !(series.values[before] || series.values[after])) continue;
    const distance = Math.abs((1 - share) * heightOf(series, before) + share * heightOf(series, after) - y);
    if (distance < least) [nearest, least] = [series, distance];
  }
  highlight.setAttribute("d", nearest ? "M" + place.frame.x.map((x, k) => `${x} ${heightOf(nearest, k)}`).join("L") : "");
  Object.assign(element("tip"), { hidden: !nearest, textContent: nearest?.name ?? "" });
  Object.assign(element("tip").style, { left: `${event.clientX + 12}px`, top: `${event.clientY + 12}px` });
}

for (const type of ["pointermove", "pointerdown", "pointerleave"]) svg.addEventListener(type, point);
element("slider").addEventListener("input", (event) => moveTo(Number(event.target.value)));
for (const [rule, k] of Object.entries(data.curve?.chosen ?? {})) {
  const button = Object.assign(document.createElement("button"), { textContent: `lambda_${rule}`, onclick: () => moveTo(k) });
  element("rules").append(button, " ");
}
moveTo(data.start);
