// The cost table, which the reader may edit, and the decisions that follow from it.

import { byId, element } from "./dom.js";

export class Costs {
  constructor(about, changed) {
    this.about = about;
    this.changed = changed;
    byId("reset").onclick = () => {
      this.restore();
      changed();
    };
    byId("costs").hidden = !about.prevalence;
    this.restore();
  }

  restore() {
    const { classes, choices, costs, cost_name } = this.about;
    this.values = costs.map((row) => [...row]);
    const top = element("tr", ...["True ↓ Decided →", ...choices].map((name) => element("th", name)));
    const rows = classes.map((name, row) =>
      element("tr", element("th", name), ...choices.map((_, column) => element("td", this.field(row, column)))),
    );
    byId("cost-table").replaceChildren(element("thead", top), element("tbody", ...rows));
    byId("cost-name").textContent = cost_name;
    byId("cost-problem").hidden = true;
  }

  field(row, column) {
    const input = element("input");
    input.value = Number(this.values[row][column].toPrecision(6));
    input.ariaLabel = `Cost of deciding ${this.about.choices[column]} for ${this.about.classes[row]}`;
    input.oninput = () => {
      const value = parsed(input.value);
      input.ariaInvalid = String(!Number.isFinite(value));
      byId("cost-problem").hidden = !byId("cost-table").querySelector("[aria-invalid=true]");
      if (!Number.isFinite(value)) return;
      this.values[row][column] = value;
      byId("cost-name").textContent = `${this.about.cost_name}, edited`;
      this.changed();
    };
    return input;
  }

  // The first of the least, as on the server.
  decide(answer) {
    const { classes, choices } = this.about;
    const expected = choices.map((_, column) =>
      classes.reduce((sum, name, row) => sum + answer.probabilities[name] * this.values[row][column], 0),
    );
    const cost = Math.min(...expected);
    return { expected, cost, decision: choices[expected.indexOf(cost)] };
  }
}

// A comma is a decimal point, except in 1,000, which could be either and is refused.
function parsed(text) {
  const plain = text.trim().replace("−", "-");
  return !plain || /^[-+]?[1-9]\d{0,2},\d{3}$/.test(plain) ? NaN : Number(plain.replace(",", "."));
}
