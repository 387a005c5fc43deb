// The main chart: the coefficient path above its cross-validation curve, redrawn for the available width.
const MAX_CURVES = 300;
const PHONE_WIDTH = 520; // A chart with fewer pixels than this gets the phone layout.
const PATH_HEIGHT = { narrow: 220, wide: 290 };
const MIN_NAMED = 7; // If the model has fewer curves than this, others are named too.
const SCORE_HEIGHT = 115;
const NAMES_SHARE = 0.26; // The curves' names take at most this fraction of the width.
const ZERO_SPACING = 0.08; // This fraction of the λ axis lies between the smallest positive λ and 0.
const POINTING_DISTANCE = 8; // A curve is highlighted when the pointer is within this many pixels of it.
const MARKER_COLOUR = "#f0b400";
const TERM_DASHES = "6 2";
const RULE_DASHES = { lambda_1se: "5 3", lambda_min: "1.5 2.5" };

function lambdaScale(lambdas, left, right) {
  const [low, high] = extent(lambdas.filter((lambda) => lambda > 0).map(Math.log10));
  const end = lambdas.includes(0) ? right - ZERO_SPACING * (right - left) : right;
  const ofLog = high > low ? linear([high, low], left, end) : () => (left + end) / 2;
  const x = (lambda) => (lambda > 0 ? ofLog(Math.log10(lambda)) : right);
  let values = high > low ? roundValues([low, high], 1).reverse() : lambdas.slice(0, 1);
  if (lambdas.includes(0)) values = [...values.filter(Boolean), 0];
  return { x, labels: values.map((value) => [x(value), formatNumber(value)]) };
}

function scoreScale([low, high], bottom, top) {
  if (low <= 0 || high <= data.logScaleRatio * low) {
    const range = padded([low, high]);
    return { y: linear(range, bottom, top), values: ticks(range, 3) };
  }
  const range = padded([low, high].map(Math.log10));
  const ofLog = linear(range, bottom, top);
  const values = roundValues(range, 0);
  const stride = Math.ceil((values.length * LINE_HEIGHT) / (bottom - top));
  return {
    y: (score) => (score > 0 ? ofLog(Math.log10(score)) : bottom),
    values: values.filter((_, k) => k % stride === 0),
  };
}

// Sort curves by their relative size along the path and at its end.
function ranked(coefCurves) {
  const count = coefCurves[0]?.values.length ?? 0;
  const largest = Array.from(
    { length: count },
    (_, k) => extent(coefCurves.map(({ values }) => Math.abs(values[k])))[1] || 1,
  );
  const weights = largest.map((size, k) => (1 / count + Number(k === count - 1)) / size);
  const prominence = ({ values }) => weights.reduce((sum, weight, k) => sum + weight * Math.abs(values[k]), 0);
  return coefCurves
    .map((coefCurve) => ({ ...coefCurve, prominence: prominence(coefCurve) }))
    .sort((a, b) => b.prominence - a.prominence)
    .map((coefCurve, k) => ({ ...coefCurve, colour: data.colours[k % data.colours.length] }));
}

const dashesOf = (coefCurve) => ({ "stroke-dasharray": coefCurve.bundled ? TERM_DASHES : "none" });

// Move sorted label heights apart until each has a line to itself.
function spreadOut(wanted, top, bottom) {
  const heights = [...wanted];
  heights.forEach((y, k) => (heights[k] = Math.max(y, k ? heights[k - 1] + LINE_HEIGHT : top)));
  for (let k = heights.length - 1; k >= 0; k--)
    heights[k] = Math.min(heights[k], (heights[k + 1] ?? bottom + LINE_HEIGHT) - LINE_HEIGHT);
  return heights;
}

function cross(x, y) {
  return shape("path", {
    class: "unselectable",
    d: `M${x - 3} ${y - 3}l6 6m0 -6l-6 6`,
    stroke: data.colours[1],
    "stroke-width": 1.3,
  });
}

class PathChart {
  // `blend` has one γ and its cross-validation curve. Only the first `points` grid points are shown.
  // If `blend.isPlain` is set, the rules' choices are not marked.
  constructor(steps, output, blend, points, width) {
    this.lambdas = data.lambdas.slice(0, points);
    this.steps = points < data.lambdas.length ? steps.filter((step) => step.lambda >= this.lambdas.at(-1)) : steps;
    this.curve = blend.curve;
    this.width = width;
    this.notes = [];
    this.coefCurves = ranked(coefCurvesAlong(this.steps, output));
    this.layOut();

    const description = `The standardized coefficients along λ${this.curve ? `, above the ${this.curve.label.replace(/^./, (first) => first.toLowerCase())}` : ""}. The tables below give their values.`;
    this.svg = canvas(width, this.bottom + 42, description);
    this.drawCoefCurves();
    this.names = this.svg.appendChild(shape("g"));
    this.legend = html("p", { class: "note" });
    this.drawCounts(output);
    if (this.curve) this.drawScores();
    if (!blend.isPlain) this.drawRules(blend.gamma);
    this.highlight = polyline([], "#000", 2.2, { class: "highlight" });
    this.marker = shape("path", { class: "marker", stroke: MARKER_COLOUR, "stroke-width": 6, opacity: 0.5 });
    const { left, right, bottom } = this;
    const caption = label((left + right) / 2, bottom + 33, "← stronger      λ      weaker →", "middle", SOFT_INK);
    this.svg.append(...bottomAxis(this.lambdaLabels, left, right, bottom, width), caption, this.highlight, this.marker);
  }

  layOut() {
    const { curve, lambdas, width } = this;
    this.top = 3 * LINE_HEIGHT;
    this.pathBottom = this.top + PATH_HEIGHT[width < PHONE_WIDTH ? "narrow" : "wide"];
    this.scoreTop = this.pathBottom + (3 + data.rules.length / 2) * LINE_HEIGHT;
    this.bottom = curve ? this.scoreTop + SCORE_HEIGHT : this.pathBottom;
    const range = padded(extent([0, ...this.coefCurves.flatMap(({ values }) => extent(values))]));
    this.y = linear(range, this.pathBottom, this.top);
    this.valueLabels = ticks(range, 5).map((value) => [this.y(value), tickText(value)]);
    this.scoreLabels = [];
    if (curve) {
      const ends = lambdas.flatMap((_, k) =>
        curve.eligible[k] ? [curve.mean[k] - curve.se[k], curve.mean[k] + curve.se[k]] : [],
      );
      const [low, high] = extent([...ends, curve.threshold]);
      const shown = [Math.max(low, curve.limits[0] ?? low), Math.min(high, curve.limits[1] ?? high)];
      const scale = scoreScale(shown, this.bottom, this.scoreTop);
      this.scoreY = scale.y;
      this.scoreLabels = scale.values.map((value) => [scale.y(value), tickText(value)]);
    }
    this.left = 8 + Math.max(...[...this.valueLabels, ...this.scoreLabels].map(([, text]) => widthOf(text)));
    const widths = this.coefCurves.slice(0, MAX_CURVES).map(({ name }) => widthOf(name));
    this.nameWidth = Math.min(NAMES_SHARE * width, Math.max(0, ...widths));
    this.right = width - this.nameWidth - 18;
    const scale = lambdaScale([...lambdas, ...this.steps.map((step) => step.lambda)], this.left + 4, this.right);
    this.x = scale.x;
    this.lambdaLabels = scale.labels;
    this.xs = this.steps.map((step) => this.x(step.lambda));
  }

  pointsOf(values) {
    const points = this.xs.map((x, k) => [x, this.y(values[k])]);
    return points.length > 1 ? points : [-4, 4].map((shift) => [points[0][0] + shift, points[0][1]]);
  }

  drawCoefCurves() {
    const { svg, left, right } = this;
    svg.append(
      label(0, 8, "Standardized coefficients; nonzero curves", "start", SOFT_INK),
      ...leftAxis(this.valueLabels, left, right),
    );
    const faint = this.coefCurves.slice(MAX_CURVES);
    if (faint.length) {
      const ends = this.steps.map((_, k) => extent(faint.map(({ values }) => values[k])));
      const [below, above] = [0, 1].map((side) => this.pointsOf(ends.map((end) => end[side])));
      svg.append(shape("path", { d: `${svgPath([...below, ...above.reverse()])}Z`, fill: PALE }));
      this.notes.push(`A band covers ${formatCount(faint.length)} less prominent curves.`);
    }
    for (const coefCurve of this.coefCurves.slice(0, MAX_CURVES))
      svg.append(polyline(this.pointsOf(coefCurve.values), GREY, 0.7, dashesOf(coefCurve)));
    svg.append(segment(left, this.y(0), right, this.y(0), INK, { "stroke-width": 0.6 }));
    if (this.coefCurves.some((coefCurve) => coefCurve.bundled))
      this.notes.push("A dashed curve is a whole term: the standard deviation of its effect, which has no sign.");
    const unconverged = data.unconverged.filter((k) => k < this.lambdas.length);
    svg.append(...unconverged.map((k) => cross(this.x(data.lambdas[k]), this.pathBottom - 5)));
    if (unconverged.length) this.notes.push("A cross under the path marks a λ that did not converge.");
  }

  // Colour and name the curves of the model at one step, the largest first. A name that is too long gets a footnote.
  nameCurves(at) {
    const size = ({ values }) => Math.abs(values[at]);
    const inModel = this.coefCurves.filter(size).sort((a, b) => size(b) - size(a));
    const others = this.coefCurves.filter((coefCurve) => !size(coefCurve)).slice(0, Math.max(MIN_NAMED - inModel.length, 0));
    const ends = [...inModel, ...others]
      .slice(0, Math.floor((this.pathBottom - this.top) / LINE_HEIGHT))
      .map((coefCurve) => ({ ...coefCurve, y: this.y(coefCurve.values.at(-1)) }))
      .sort((a, b) => a.y - b.y);
    const wanted = ends.map((end) => end.y);
    const heights = spreadOut(wanted, this.top + 4, this.pathBottom - 4);
    const footnotes = [];
    const marks = ends.flatMap((end, k) => {
      let text = end.name;
      if (widthOf(text) > this.nameWidth) {
        const number = `[${footnotes.length + 1}] `;
        footnotes.push(`${number}${text}.`);
        text = number + truncated(text, this.nameWidth - widthOf(number));
      }
      return [
        polyline(this.pointsOf(end.values), end.colour, 1.8, { ...dashesOf(end), class: "named" }),
        segment(this.xs.at(-1) + 2, end.y, this.right + 13, heights[k], end.colour, { "stroke-width": 0.5 }),
        label(this.right + 16, heights[k], text, "start", end.colour),
      ];
    });
    this.names.replaceChildren(...marks);
    if (ends.length < inModel.length)
      footnotes.push(`The ${ends.length} largest of this model's ${formatCount(inModel.length)} curves are named.`);
    this.legend.textContent = footnotes.join(" ");
  }

  drawCounts(output) {
    const counts = this.steps.map((step, k) => [this.xs[k], formatCount(step.outputs[output].nCurves)]);
    let free = -Infinity;
    for (const [x, text] of counts) {
      if (x < free) continue;
      this.svg.append(label(x, this.top - 13, text), segment(x, this.top - 5, x, this.top, INK));
      free = x + widthOf(text) + 2 * LINE_HEIGHT;
    }
  }

  drawScores() {
    const { svg, curve, left, right, scoreY, scoreTop, bottom } = this;
    const clipped = (score) => Math.min(Math.max(scoreY(score), scoreTop), bottom);
    svg.append(
      label(0, scoreTop - 12, curve.label, "start", SOFT_INK),
      ...leftAxis(this.scoreLabels, left, right),
    );
    this.lambdas.forEach((lambda, k) => {
      const x = this.x(lambda);
      if (!curve.eligible[k]) return svg.append(cross(x, bottom - 5));
      const y = scoreY(curve.mean[k]);
      svg.append(segment(x, clipped(curve.mean[k] - curve.se[k]), x, clipped(curve.mean[k] + curve.se[k]), GREY));
      if (y >= scoreTop && y <= bottom) svg.append(shape("circle", { cx: x, cy: y, r: 1.9, fill: data.colours[0] }));
    });
    svg.append(segment(left, scoreY(curve.threshold), right, scoreY(curve.threshold), data.colours[2]));
    this.notes.push("Each score has a bar of one standard error either way, and the green line is one from the best.");
    if (this.lambdas.some((_, k) => !curve.eligible[k])) {
      this.notes.push(
        "A cross under the scores marks a point that could not be selected: some fit there did not converge, or has no finite score.",
      );
    }
  }

  // Each rule's label gets a separate row between the panels.
  drawRules(gamma) {
    data.rules.forEach((rule, row) => {
      if (rule.point >= this.lambdas.length) return;
      const x = this.x(data.lambdas[rule.point]);
      const y = this.curve ? this.pathBottom + (row + 0.7) * LINE_HEIGHT : this.top + LINE_HEIGHT;
      const text = rule.gamma === gamma ? rule.name : `${rule.name} (γ = ${rule.gamma})`;
      const dashes = { "stroke-dasharray": RULE_DASHES[rule.name] ?? "8 3 2 3" };
      this.svg.append(segment(x, this.top, x, this.curve ? y + 5 : this.bottom, INK, dashes));
      if (this.curve) this.svg.append(segment(x, this.scoreTop, x, this.bottom, INK, dashes));
      const others = data.rules.filter((other) => other !== rule);
      const leftward =
        x + widthOf(text) + 4 > this.width ||
        (others.some((other) => other.point > rule.point) && x > widthOf(text) + 4);
      this.svg.append(label(leftward ? x - 4 : x + 4, y, text, leftward ? "end" : "start"));
    });
  }

  mark(step) {
    this.nameCurves(this.steps.indexOf(step));
    const x = this.x(step.lambda);
    const below = this.curve ? `M${x} ${this.scoreTop}V${this.bottom}` : "";
    this.marker.setAttribute("d", `M${x} ${this.top}V${this.pathBottom}${below}`);
  }

  locate(event) {
    return new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  nearestStep(event) {
    const { x } = this.locate(event);
    const distances = this.xs.map((at) => Math.abs(at - x));
    return this.steps[distances.indexOf(Math.min(...distances))];
  }

  // Highlight the curve under the pointer, and return its name.
  highlightCurveAt(event) {
    const { x, y } = this.locate(event);
    const after = this.xs.findIndex((at) => at >= x);
    let nearest = null;
    let minDistance = POINTING_DISTANCE;
    for (const coefCurve of after > 0 ? this.coefCurves.slice(0, MAX_CURVES) : []) {
      const value = linear(this.xs.slice(after - 1), coefCurve.values[after - 1], coefCurve.values[after])(x);
      const distance = Math.abs(this.y(value) - y);
      if (value && distance < minDistance) {
        nearest = coefCurve;
        minDistance = distance;
      }
    }
    this.highlight.setAttribute("d", nearest ? svgPath(this.pointsOf(nearest.values)) : "");
    return nearest?.name;
  }
}
