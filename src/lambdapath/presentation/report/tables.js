// The searchable, sortable tables. A table that is cut short says so, in print too.
const FIRST_ROWS = 20;
const MAX_NAMED = 3; // A row of equal levels names at most this many.
const MORE_ROWS = 500; // A click shows this many more rows, and a printout at most this many.

class Table {
  // Each field has a `key` and a `title`, and a numeric one has a `write` function that formats it. With `bySize` it
  // sorts by absolute value, and with `once` it is shown only in the first of a variable's rows.
  // `order` is the initial sort, and `empty` is the text shown if there are no rows.
  constructor(id, fields, order, empty) {
    Object.assign(this, { id, fields, order, empty, limit: FIRST_ROWS, rows: [] });
    this.headers = fields.map((field) => {
      const button = html("button", { type: "button" }, field.title);
      button.onclick = () => this.sortBy(field);
      const className = field.write ? "number" : (field.className ?? "");
      // Chromium does not repeat a button at the top of each printed page, so print has the title as plain text.
      const printed = html("span", { class: "print" }, field.title);
      return html("th", { scope: "col", role: "columnheader", class: className }, button, printed);
    });
    // The ARIA roles are explicit, because on a narrow page CSS does not display these as table parts.
    this.body = html("tbody", { role: "rowgroup" });
    byId(id).setAttribute("role", "table");
    byId(id).append(html("thead", { role: "rowgroup" }, html("tr", { role: "row" }, ...this.headers)), this.body);
    this.more = html("button", { type: "button" });
    this.more.onclick = () => {
      this.limit = this.limit < this.rows.length ? this.limit + MORE_ROWS : FIRST_ROWS;
      this.draw();
    };
    this.cue = html("span");
    byId(`${id}-cue`).append(this.cue, this.more);
  }

  sortBy(field) {
    const descending = this.order.key === field.key ? !this.order.descending : Boolean(field.write);
    this.order = { key: field.key, descending };
    this.draw();
  }

  // `omitted` is a sentence on the rows that were not passed.
  show(rows, view, omitted = "") {
    this.omitted = omitted;
    this.total = rows.length;
    this.rows = rows.filter((row) => view.matches(row.name) || view.matches(row.label ?? ""));
    this.view = view;
    this.draw();
  }

  sorted() {
    const { key, descending } = this.order;
    const field = this.fields.find((other) => other.key === key);
    const collator = new Intl.Collator("en", { numeric: true });
    const valueOf = (row) => (field.bySize ? Math.abs(row[key]) : row[key]);
    const compare = field.write ? (a, b) => valueOf(a) - valueOf(b) || 0 : (a, b) => collator.compare(a[key], b[key]);
    const isBlank = (row) => field.write && !isKnown(row[key]);
    const others = this.rows.filter((row) => !row.pinned);
    const known = others.filter((row) => !isBlank(row)).sort(descending ? (a, b) => compare(b, a) : compare);
    return [...this.rows.filter((row) => row.pinned), ...known, ...others.filter(isBlank)];
  }

  draw() {
    const { printing, query } = this.view;
    const shown = this.sorted().slice(0, printing ? Math.max(this.limit, MORE_ROWS) : this.limit);
    const lastLabel = this.fields.findLastIndex((field) => !field.write && !field.className);
    const lines = shown.map((row, at) => {
      const continued = shown[at - 1]?.name === row.name && shown[at - 1].output === row.output;
      const cells = this.fields.map((field, k) => {
        const value = continued && field.once ? null : row[field.key];
        if (field.write) {
          const text = isKnown(value) ? field.write(value, row) : "";
          return html("td", { role: "cell", class: "number", "data-title": field.title }, text);
        }
        const attributes = { class: `${field.className ?? ""} ${k === lastLabel ? "last-label" : ""}` };
        return k
          ? html("td", { role: "cell", ...attributes }, value ?? "")
          : html("th", { scope: "row", role: "rowheader", ...attributes }, value);
      });
      const line = html("tr", { role: "row" }, ...cells);
      line.classList.toggle("zero", Boolean(row.zero));
      line.classList.toggle("continued", continued);
      return line;
    });
    this.body.replaceChildren(...lines);
    this.fields.forEach((field, k) => {
      if (field.key === this.order.key)
        this.headers[k].setAttribute("aria-sort", this.order.descending ? "descending" : "ascending");
      else this.headers[k].removeAttribute("aria-sort");
    });

    const hidden = this.rows.length - shown.length;
    const sentences = [this.omitted || (this.total ? "" : this.empty)];
    if (query && this.total)
      sentences.push(`Rows that match “${query}”: ${formatCount(this.rows.length)} of ${formatCount(this.total)}.`);
    if (hidden)
      sentences.push(`The first ${formatCount(shown.length)} of ${formatCount(this.rows.length)} rows are shown.`);
    this.cue.textContent = sentences.join(" ").trim();
    this.more.hidden = this.rows.length <= FIRST_ROWS;
    this.more.textContent = hidden ? `Show ${formatCount(Math.min(hidden, MORE_ROWS))} more` : "Show fewer";
    byId(this.id).hidden = !this.rows.length;
  }
}

const hasSeveralOutputs = data.outputs.length > 1;
const outputField = hasSeveralOutputs ? [{ key: "output", title: "For", className: "output" }] : [];
const plainNumber = (value) => formatNumber(value);
// The base is not a ratio to anything, but the value that the ratios multiply.
const ratioText = (effect, row) => (row.pinned ? formatNumber(Math.exp(effect)) : formatExp(effect));
const ratioField = data.ratioName ? [{ key: "logRatio", title: capitalized(data.ratioName), write: ratioText }] : [];
const rowsField = { key: "rows", title: "Rows", write: formatCount };
const withPenaltyNote = (name, isUnpenalized) => (isUnpenalized ? `${name} (unpenalized)` : name);

const effectsTable = new Table(
  "effects",
  [
    { key: "name", title: "Variable" },
    ...outputField,
    { key: "label", title: "Level, band or unit" },
    { key: "effect", title: "Effect", write: (value) => formatSigned(value) },
    ...ratioField,
    rowsField,
    { key: "size", title: "Spread", write: plainNumber, once: true },
  ],
  { key: "size", descending: true },
  "No variable is in the model.",
);

// A lasso gives many levels the same effect. They share a row, except during a search.
function levelsTogether(items) {
  const groups = new Map();
  for (const item of items) {
    const key = item.isBase ? "base" : item.value;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()].flatMap((group) => {
    if (group.length <= MAX_NAMED) return group;
    const names = group
      .slice(0, MAX_NAMED)
      .map((item) => item.label)
      .join(", ");
    const rows = group[0].rows === null ? null : group.reduce((sum, item) => sum + item.rows, 0);
    return { label: `${names} and ${formatCount(group.length - MAX_NAMED)} more`, value: group[0].value, rows };
  });
}

function listedItems(entry, view) {
  if (!entry.sorted) return entry.items;
  return (view.query ? [...entry.items] : levelsTogether(entry.items)).sort((a, b) => b.value - a.value);
}

function effectRows(model, output, view) {
  const rows = [];
  if (data.hasIntercept)
    rows.push({ name: "(base)", label: "", output, effect: model.base, logRatio: model.base, pinned: true });
  for (const entry of allEntries(model)) {
    const name = withPenaltyNote(entry.name, entry.unpenalized);
    for (const item of listedItems(entry, view)) {
      const label = [item.label, item.per].filter(Boolean).join(", ") + (item.isBase ? " (base)" : "");
      const count = item.per && !item.label ? null : item.rows;
      rows.push({ name, output, label, effect: item.value, logRatio: item.value, rows: count, size: entry.size });
    }
  }
  return rows;
}

const coefficientsTable = new Table(
  "coefficients",
  [
    { key: "name", title: "Column" },
    ...outputField,
    { key: "coef", title: "Coefficient", write: plainNumber },
    { key: "standardized", title: "Standardized", write: plainNumber, bySize: true },
    ...ratioField,
    ...(columns.rows ? [rowsField] : []),
    {
      key: "entered",
      title: "Entered at λ",
      write: (lambda) => (lambda === Infinity ? "the start" : formatNumber(lambda)),
    },
  ],
  { key: "standardized", descending: true },
  "There are no columns.",
);

function coefficientRows(model, output) {
  const standardized = new Float32Array(columns.names.length);
  model.nonzero.forEach((j, k) => (standardized[j] = model.standardized[k]));
  const rows = columns.names.map((column, j) => {
    const name = withPenaltyNote(column, columns.unpenalized.has(j));
    const coef = standardized[j] && standardized[j] / columns.deviations[j];
    const logRatio = columns.curved.has(j) ? null : coef;
    const details = { rows: columns.rows?.[j], entered: model.entered.get(j), zero: !coef };
    return { name, output, coef, standardized: standardized[j], logRatio, ...details };
  });
  const constant = data.hasIntercept ? "(intercept)" : "(centring)";
  if (model.intercept) rows.unshift({ name: constant, output, coef: model.intercept, pinned: true });
  return rows;
}

const SIGNS = { 1: "positive", "-1": "negative", 0: "" };
const eventsTable = new Table(
  "events",
  [
    { key: "name", title: "Column or term" },
    { key: "event", title: "Event" },
    { key: "sign", title: "Sign" },
    ...(hasSeveralOutputs ? [{ key: "output", title: "Largest for" }] : []),
    { key: "lambda", title: "λ", write: plainNumber },
  ],
  { key: "lambda", descending: true },
  "Nothing enters or leaves on this path.",
);
const eventRows = data.events.map((event) => ({
  ...event,
  name: event.feature,
  sign: SIGNS[event.sign],
  output: String(event.output),
}));
