// Unpack the JSON written by data.py. The text, charts and tables all read a slider step through `modelAt`.
const data = JSON.parse(byId("data").textContent);

const unpacked = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

const columns = {
  names: data.columns.names,
  deviations: unpacked(data.columns.deviations, Float64Array),
  entered: data.columns.entered.map(([indices, lambdas]) => {
    const entries = unpacked(lambdas, Float32Array);
    return new Map(Array.from(unpacked(indices, Int32Array), (j, k) => [j, entries[k]]));
  }),
  rows: data.columns.rows && unpacked(data.columns.rows, Float64Array),
  termOf: unpacked(data.columns.termOf, Int32Array),
  curved: new Set(data.columns.curved),
  unpenalized: new Set(data.columns.unpenalized),
  adjusting: new Set(data.columns.adjusting), // These are the terms of the unpenalized covariates.
  terms: data.columns.terms,
  codedNames: data.columns.codedNames,
};

function memoized(make) {
  const known = new Map();
  return (...keys) => {
    const key = keys.join();
    if (!known.has(key)) known.set(key, make(...keys));
    return known.get(key);
  };
}

const integers = memoized((id) => unpacked(data.shared[id], Int32Array));
data.steps.forEach((step, id) => Object.assign(step, { id }));

function entryOf([term, size, labels, packedValues]) {
  const values = unpacked(packedValues, Float32Array);
  const items = Array.from(integers(labels), (id, k) => {
    const [label, per, rows, isBase] = data.shared[id];
    return { label, per, rows, isBase, value: values[k] };
  });
  return { ...data.variables[term], term, size, items };
}

// The packed numbers are the values of each series, and then the effect of a missing value if the panel has one.
function panelOf([layout, packedValues]) {
  const panel = JSON.parse(data.shared[layout]);
  const numbers = [...unpacked(packedValues, Float32Array)];
  const x = panel.x && [...unpacked(panel.x, Float64Array)];
  const values = Array.from({ length: panel.series.length || 1 }, () => numbers.splice(0, (x ?? panel.labels).length));
  return { ...panel, x, values, missing: numbers[0] };
}

const modelAt = memoized((stepId, output) => {
  const record = data.steps[stepId].outputs[output];
  return {
    ...record,
    entered: columns.entered[output],
    entries: record.entries.map(entryOf),
    panels: record.panels.map(panelOf),
    nonzero: integers(record.columns),
    standardized: unpacked(record.standardized, Float32Array),
  };
});

const termName = (j) => columns.codedNames[columns.termOf[j]] ?? columns.names[j];

// Return the entries of the coded terms, plus one for each plain numeric variable.
function allEntries(model) {
  const coded = new Set(model.entries.map((entry) => entry.term));
  const entries = [...model.entries];
  model.nonzero.forEach((j, k) => {
    if (coded.has(columns.termOf[j])) return;
    const per = data.genome?.alleles[j] ? `per copy of ${data.genome.alleles[j]}` : "per unit";
    const item = { label: "", per, value: model.standardized[k] / columns.deviations[j] };
    entries.push({
      name: columns.names[j],
      unpenalized: columns.unpenalized.has(j),
      size: Math.abs(model.standardized[k]),
      items: [item],
    });
  });
  return entries;
}

// Return a curve of each column's standardized coefficient. A term with several columns is one curve, of its size.
function coefCurvesAlong(steps, output) {
  const coefCurves = new Map();
  function coefCurve(key, name, bundled) {
    if (!coefCurves.has(key)) coefCurves.set(key, { name, bundled, values: new Float32Array(steps.length) });
    return coefCurves.get(key).values;
  }
  steps.forEach((step, at) => {
    const record = step.outputs[output];
    const standardized = unpacked(record.standardized, Float32Array);
    integers(record.columns).forEach((j, k) => {
      const [name, bundled] = columns.terms[columns.termOf[j]] ?? [columns.names[j], false];
      if (!bundled && !columns.adjusting.has(columns.termOf[j])) coefCurve(j, name, false)[at] = standardized[k];
    });
    for (const [term, size] of record.entries) {
      const [name, bundled] = columns.terms[term] ?? [];
      if (bundled && !columns.adjusting.has(term)) coefCurve(`term ${term}`, name, true)[at] = size;
    }
  });
  return [...coefCurves.values()];
}
