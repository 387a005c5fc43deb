// The weights of a model of genotypes along the chromosomes. Points that fall on the same pixel are drawn once.
const GENOME_HEIGHT = { narrow: 170, wide: 230 };
const GENOME_COLOURS = [data.colours[0], "#8a8a8a"];
const MANY_WEIGHTS = 2000; // With more weights than this, the points are smaller.
const NAMED_WEIGHTS = 10;

// A column that is not a variant has NaN for its place.
const genomePlaces = data.genome && unpacked(data.genome.places, Float32Array);

function genomeChart(model, width) {
  const weights = Array.from(model.nonzero, (j, k) => ({ j, value: model.standardized[k] }))
    .filter(({ j }) => isKnown(genomePlaces[j]))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  const { names, starts, ends } = data.genome;
  const bottom = GENOME_HEIGHT[width < PHONE_WIDTH ? "narrow" : "wide"];
  const range = padded(padded(extent([0, ...weights.map(({ value }) => value)])));
  const y = linear(range, bottom, 6);
  const labels = ticks(range, 4).map((value) => [y(value), tickText(value)]);
  const left = 8 + Math.max(...labels.map(([, text]) => widthOf(text)));
  const x = linear([0, 1], left + 2, width - 4);

  const svg = canvas(width, bottom + 24, "The standardized weight of each variant, along the chromosomes.");
  svg.append(...leftAxis(labels, left, width), segment(left, y(0), width, y(0), INK, { "stroke-width": 0.6 }));
  const dots = [new Set(), new Set()];
  for (const { j, value } of weights) {
    const chromosome = starts.findLastIndex((start) => start <= genomePlaces[j]);
    dots[Math.max(chromosome, 0) % 2].add(`M${x(genomePlaces[j]).toFixed(0)} ${y(value).toFixed(0)}h0`);
  }
  const style = { class: "weights", "stroke-linecap": "round", "stroke-width": weights.length > MANY_WEIGHTS ? 3 : 5 };
  svg.append(...dots.map((set, k) => shape("path", { d: [...set].join(""), stroke: GENOME_COLOURS[k], ...style })));
  const middles = names.map((name, k) => [x((starts[k] + ends[k]) / 2), name]);
  svg.append(...bottomAxis(middles, left, width, bottom, width));

  const boxes = [];
  for (const { j, value } of weights.slice(0, NAMED_WEIGHTS)) {
    const name = truncated(columns.names[j], width / 2);
    const half = widthOf(name) / 2 + 2;
    const centre = Math.min(Math.max(x(genomePlaces[j]), left + half), width - half);
    const level = y(value) - Math.sign(value) * 0.7 * LINE_HEIGHT;
    const covers = (box) => Math.abs(box.centre - centre) < box.half + half && Math.abs(box.level - level) < LINE_HEIGHT;
    if (boxes.some(covers)) continue;
    boxes.push({ centre, half, level });
    svg.append(label(centre, level, name));
  }
  return svg;
}
