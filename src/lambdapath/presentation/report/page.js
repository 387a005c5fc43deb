// The reader's choices are kept in `state`, and `render` draws the whole page from them.
const FIRST_CARDS = 9;
const MAX_CARDS = 24;
const PRINT_WIDTH = 680; // This is the width of an A4 page between its margins, in pixels.
const PRINTED_EVENTS = 40;
const DRAG_DISTANCE = 6; // A finger must move this many pixels sideways before λ follows it.

const state = {
  step: data.steps.find((step) => step.lambda === data.start.lambda && step.gamma === data.start.gamma),
  output: 0,
  cards: FIRST_CARDS,
  printing: false,
};
let chart = null;
let chartKey = "";

const stepsAt = (gamma) => data.steps.filter((step) => step.gamma === gamma);
const blendAt = (gamma) => data.blends.find((blend) => blend.gamma === gamma);
const stepOf = (rule) => stepsAt(rule.gamma).find((step) => step.point === rule.point);

const topOf = (node) => node.getBoundingClientRect().top;

// Return the part of the page that the reader is looking at.
function partInView() {
  const parts = [...document.querySelectorAll("#explore, #explore section")];
  const starting = parts.find((part) => topOf(part) >= 0 && topOf(part) < innerHeight / 2);
  return starting ?? parts.findLast((part) => topOf(part) < 0) ?? parts[0];
}

// Whatever is above the `anchor` may change in height. Scrolling by as much keeps the anchor still.
function change(choices, anchor = partInView()) {
  const before = topOf(anchor);
  Object.assign(state, choices);
  render();
  scrollBy(0, topOf(anchor) - before);
}

function render() {
  const { step, output, printing } = state;
  const query = byId("search").value.trim();
  const lowerQuery = query.toLowerCase();
  const view = { query, printing, matches: (text) => text.toLowerCase().includes(lowerQuery) };
  const shown = printing ? [...data.outputs.keys()] : [output];
  const listed = byId("every").checked ? [...data.outputs.keys()] : shown;
  document.body.classList.toggle("all-outputs", listed.length > 1);
  byId("findings").innerHTML = data.shared[step.findings]; // Python has escaped the names in it.
  renderControls();
  renderChart();
  renderGenome();
  renderWords(shown, listed);
  renderCards(shown, view);
  renderTables(listed, view);
}

function renderTables(outputs, view) {
  const { step, printing } = state;
  const models = outputs.map((output) => modelAt(step.id, output));
  const rowsOf = (make) => models.flatMap((model, k) => make(model, data.outputs[outputs[k]], view));
  const coefficients = rowsOf(coefficientRows);
  effectsTable.show(rowsOf(effectRows), view);
  byId("effects-part").classList.toggle("screen", !models.some((model) => model.entries.length));
  if (printing) {
    const nonzero = coefficients.filter((row) => !row.zero);
    const zeros = coefficients.length - nonzero.length;
    coefficientsTable.show(nonzero, view, zeros ? `Coefficients of 0, which are not listed: ${formatCount(zeros)}.` : "");
    const events = eventRows.filter((event) => event.lambda >= step.lambda).slice(0, PRINTED_EVENTS);
    const later = eventRows.length - events.length;
    eventsTable.show(events, view, later ? `Later entries and exits, which are not listed: ${formatCount(later)}.` : "");
  } else {
    coefficientsTable.show(coefficients, view);
    eventsTable.show(eventRows, view);
  }
  byId("search-cue").textContent = view.query ? describeAbsent(models, view) : "";
}

// Name the variables that match the search but have no effect in these models.
function describeAbsent(models, view) {
  const used = new Set(models.flatMap((model) => allEntries(model).map((entry) => entry.name)));
  const matching = new Set(columns.names.flatMap((name, j) => (view.matches(name) ? [termName(j)] : [])));
  const absent = [...matching].filter((name) => !used.has(name));
  if (!absent.length) return "";
  const more = absent.length > MAX_NAMED ? ` and ${formatCount(absent.length - MAX_NAMED)} more` : "";
  const subject = hasSeveralOutputs && models.length === 1 ? `, for ${data.outputs[state.output]}` : "";
  return `Not in the model at this λ${subject}: ${absent.slice(0, MAX_NAMED).join(", ")}${more}.`;
}

function renderControls() {
  const { step } = state;
  const steps = stepsAt(step.gamma);
  const slider = byId("slider");
  slider.max = steps.length - 1;
  slider.value = steps.indexOf(step);
  const rules = data.rules.filter((rule) => stepOf(rule) === step).map((rule) => rule.name);
  const warning = blendAt(step.gamma).curve?.eligible[step.point] === false ? ["could not be selected"] : [];
  slider.setAttribute("aria-valuetext", [step.description, ...rules, ...warning].join(", "));
  byId("place").textContent = `λ = ${formatNumber(step.lambda)}`;
  byId("gamma").value = step.gamma;
  byId("output").value = state.output;
  for (const button of byId("rules").children) button.setAttribute("aria-pressed", rules.includes(button.textContent));
}

const widthFor = (id) => (state.printing ? PRINT_WIDTH : byId(id).clientWidth);
const outputHeading = (output) => (hasSeveralOutputs && state.printing ? [html("h3", {}, capitalized(data.outputs[output]))] : []);

function renderChart() {
  const { step, output, printing } = state;
  const blend = blendAt(step.gamma);
  const total = data.lambdas.length;
  // The whole path stays once it has been shown, or the axis would change under the pointer.
  const isBeyond = step.lambda < data.lambdas[blend.shownPoints - 1];
  Object.assign(byId("tail"), { checked: isBeyond || byId("tail").checked, disabled: isBeyond });
  const points = byId("tail").checked ? total : blend.shownPoints;
  const width = widthFor("chart");
  const key = [step.gamma, output, points, width, printing].join();
  if (width && key !== chartKey) {
    chartKey = key;
    chart = new PathChart(stepsAt(step.gamma), output, blend, points, width);
    byId("chart").replaceChildren(...outputHeading(output), chart.svg, chart.legend);
    const notes = ["The upright yellow bar is the model that this page describes.", ...chart.notes];
    if (columns.adjusting.size) notes.push("The unpenalized covariates are counted, but not drawn.");
    if (points < total)
      notes.push(`The path goes on to λ = ${formatNumber(data.lambdas.at(-1))}, without beating the best score.`);
    byId("chart-notes").textContent = notes.join(" ");
    byId("tail-choice").hidden = blend.shownPoints === total;
  }
  chart?.mark(step);
  const others = [...data.outputs.keys()].filter((other) => printing && other !== output);
  const small = others.map((other) => {
    const drawn = new PathChart(stepsAt(step.gamma), other, { curve: null, isPlain: true }, points, PRINT_WIDTH / 2);
    drawn.mark(step);
    return html("figure", {}, ...outputHeading(other), drawn.svg, drawn.legend);
  });
  byId("other-charts").replaceChildren(...small);
}

function renderGenome() {
  const width = byId("genome") && widthFor("genome");
  if (!width) return;
  const outputs = state.printing ? [...data.outputs.keys()] : [state.output];
  const draw = (output) => html("figure", {}, ...outputHeading(output), genomeChart(modelAt(state.step.id, output), width));
  byId("genome").replaceChildren(...outputs.map(draw));
}

function renderWords(shown, listed) {
  const { step } = state;
  const [choice, counts, ...remarks] = step.paragraphs.map((id) => data.shared[id]);
  const subject = (output) => (hasSeveralOutputs ? `${capitalized(data.outputs[output])}. ` : "");
  const own = shown.map((output) => subject(output) + data.shared[step.outputs[output].words]);
  byId("explanation").replaceChildren(...[counts, ...own, choice, ...remarks].map((words) => html("p", {}, words)));
  for (const node of document.querySelectorAll(".at")) node.textContent = step.description;
  for (const node of document.querySelectorAll(".of-output")) {
    const outputs = node.closest("#tables") ? listed : shown;
    node.textContent = hasSeveralOutputs && outputs.length === 1 ? `, for ${data.outputs[state.output]}` : "";
  }
}

const moreCards = html("button", { type: "button" });
const cardsCue = html("span");

function renderCards(outputs, view) {
  const width = Math.min(CARD.width, widthFor("cards") - CARD.padding);
  // Classes have one scale, but each response has its own units.
  const common = data.outputNoun === "class" ? extent(state.step.outputs.flatMap(({ range }) => range)) : null;
  const groups = outputs.map((output) => {
    const model = modelAt(state.step.id, output);
    const found = new Set(model.entries.filter((entry) => entry.items.some((item) => view.matches(item.label))).map((entry) => entry.name));
    const matching = model.panels.filter((panel) => found.has(panel.title) || [panel.title, ...panel.labels].some(view.matches));
    const shown = matching.slice(0, view.printing ? MAX_CARDS : state.cards);
    const subject = outputs.length > 1 ? `, for ${data.outputs[output]}` : "";
    return { model, matching, shown, cards: shown.map((panel) => card(panel, subject, common ?? model.range, width)) };
  });
  byId("cards").replaceChildren(...groups.flatMap((group) => group.cards));
  const shown = groups.flatMap((group) => group.shown);
  const charted = shown.reduce((sum, panel) => sum + (panel.ranges.length || 1), 0);
  const total = groups.reduce((sum, group) => sum + group.model.nEffects, 0);
  const sentences = total ? [] : ["No variable has an effect."];
  if (groups.some((group) => group.shown.length > 1))
    sentences.push(`The charts${outputs.length > 1 && !common ? " of each response" : ""} share one scale.`);
  if (shown.some((panel) => panel.histogram || panel.shares))
    sentences.push(`Grey bars and percentages are shares of the ${data.weightName}.`);
  if (charted < total) sentences.push(`Effects with a chart: ${charted} of ${formatCount(total)}.`);
  cardsCue.textContent = sentences.join(" ");
  moreCards.hidden = groups[0].matching.length <= FIRST_CARDS;
  moreCards.textContent = state.cards > FIRST_CARDS ? "Fewer charts" : "More charts";
}

function setUpControls() {
  for (const rule of [...data.rules].sort((a, b) => a.point - b.point)) {
    const button = html("button", { type: "button" }, rule.name);
    button.onclick = () => change({ step: stepOf(rule) });
    byId("rules").append(button);
  }
  byId("gamma").append(...data.blends.map(({ gamma }) => new Option(`γ = ${gamma}`, gamma)));
  byId("output").append(...data.outputs.map((title, k) => new Option(title, k)));
  byId("gamma").hidden = data.blends.length === 1;
  byId("output").hidden = !hasSeveralOutputs;
  byId("every-choice").hidden = !hasSeveralOutputs;
  byId("scale").textContent = data.scale;
  byId("cards-cue").append(cardsCue, moreCards);

  byId("slider").oninput = ({ target }) => change({ step: stepsAt(state.step.gamma)[target.value] });
  byId("output").onchange = ({ target }) => change({ output: Number(target.value) });
  byId("gamma").onchange = ({ target }) => {
    const steps = stepsAt(Number(target.value));
    change({ step: steps.findLast((step) => step.lambda >= state.step.lambda) ?? steps[0] });
  };
  moreCards.onclick = () => change({ cards: state.cards > FIRST_CARDS ? FIRST_CARDS : MAX_CARDS });
  for (const id of ["search", "tail", "every"]) byId(id).oninput = () => change({});
  byId("controls").onsubmit = (event) => event.preventDefault();
}

// A mouse moves λ from the moment that it is pressed. A finger may be about to scroll, so it must tap or go sideways.
function setUpPointer() {
  const area = byId("chart");
  const tip = byId("tip");
  let press = null;

  function follow(event) {
    const step = chart.nearestStep(event);
    if (step !== state.step) change({ step }, area);
  }
  area.onpointerdown = (event) => {
    if (event.button) return;
    press = { x: event.clientX, y: event.clientY, dragging: event.pointerType === "mouse" };
    area.setPointerCapture(event.pointerId);
    if (press.dragging) follow(event);
  };
  area.onpointermove = (event) => {
    if (press) {
      press.dragging ||= Math.abs(event.clientX - press.x) > Math.max(DRAG_DISTANCE, Math.abs(event.clientY - press.y));
      if (press.dragging) follow(event);
    }
    const name = event.pointerType === "mouse" && chart.highlightCurveAt(event);
    Object.assign(tip, { hidden: !name, textContent: name || "" });
    Object.assign(tip.style, { left: `${event.clientX + 12}px`, top: `${event.clientY + 12}px` });
  };
  area.onpointerup = (event) => {
    const isTap = press && Math.hypot(event.clientX - press.x, event.clientY - press.y) <= DRAG_DISTANCE;
    if (isTap || press?.dragging) follow(event);
    press = null;
  };
  area.onpointercancel = () => (press = null);
  area.onpointerleave = () => {
    tip.hidden = true;
    chart.highlight.setAttribute("d", "");
  };
}

byId("explore").hidden = false;
setUpControls();
setUpPointer();
render();
let pageWidth = innerWidth; // A phone also resizes the page when its address bar hides, but only in height.
addEventListener("resize", () => {
  if (pageWidth !== innerWidth) render();
  pageWidth = innerWidth;
});
addEventListener("pageshow", ({ persisted }) => persisted && render());
addEventListener("beforeprint", () => change({ printing: true }));
addEventListener("afterprint", () => change({ printing: false }));
