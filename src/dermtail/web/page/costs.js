// The cost table, which the reader may edit, and the decisions that follow from it.

import { download } from "./csv.js";
import { byId, element } from "./dom.js";

const NUMBER = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i;
const MAYBE_THOUSANDS = /^[-+]?[1-9]\d{0,2}[.,]\d{3}$/;
const LARGEST = 1e15;

export class Costs {
  constructor(about, changed) {
    this.about = about;
    this.changed = changed;
    byId("reset").onclick = () => {
      this.restore();
      changed();
    };
    byId("save-costs").onclick = () =>
      download("costs.csv", [["true", ...about.choices], ...about.classes.map((name, row) => [name, ...this.values[row].map(plain)])]);
    byId("costs").hidden = !about.prevalence;
    this.restore();
  }

  get isEdited() {
    return JSON.stringify(this.values) !== JSON.stringify(this.about.costs);
  }

  restore() {
    const { classes, choices, costs } = this.about;
    this.values = costs.map((row) => [...row]);
    const top = element("tr", ...["True ↓ Decided →", ...choices].map((name) => element("th", name)));
    const rows = classes.map((name, row) => element("tr", element("th", name), ...choices.map((_, column) => this.cell(row, column))));
    byId("cost-table").replaceChildren(element("thead", top), element("tbody", ...rows));
    this.describe();
  }

  describe() {
    byId("cost-name").textContent = this.about.cost_name + (this.isEdited ? ", edited" : "");
    byId("cost-problem").hidden = !byId("cost-table").querySelector("[aria-invalid=true]");
  }

  // An entry applies once it is finished, by Enter or by leaving it. While it differs, the value in force stands under it.
  cell(row, column) {
    const input = element("input"), inForce = element("small");
    const shown = () => plain(Number(this.values[row][column].toPrecision(6)));
    const compare = () => (inForce.textContent = input.value === shown() ? "" : `in force: ${shown()}`);
    input.value = shown();
    input.ariaLabel = `Cost of deciding ${this.about.choices[column]} for ${this.about.classes[row]}`;
    input.oninput = compare;
    input.onchange = () => {
      const value = parsed(input.value);
      input.ariaInvalid = String(Number.isNaN(value));
      if (!Number.isNaN(value) && input.value !== shown()) {
        this.values[row][column] = value;
        input.value = shown();
        this.changed();
      }
      compare();
      this.describe();
    };
    return element("td", input, inForce);
  }

  // The server's decision or, under edited costs, the first of the least.
  decide(answer) {
    const { classes, choices } = this.about;
    const expected = choices.map((_, column) =>
      classes.reduce((sum, name, row) => sum + answer.probabilities[name] * this.values[row][column], 0),
    );
    const at = this.isEdited ? expected.indexOf(Math.min(...expected)) : choices.indexOf(answer.decision);
    return { expected, cost: expected[at], decision: choices[at] };
  }
}

// A comma is a decimal point. 1,000 and 1.000 could each be one or a thousand, and are refused.
function parsed(text) {
  const written = text.trim().replace("−", "-"), value = Number(written.replace(",", "."));
  return NUMBER.test(written) && !MAYBE_THOUSANDS.test(written) && Math.abs(value) <= LARGEST ? value : NaN;
}

// A number that would look like thousands gets another zero.
const plain = (value) => (MAYBE_THOUSANDS.test(String(value)) ? `${value}0` : String(value));
