// One case's card. The server draws it, and this adds what changes in the page.

import { amount, element, percent } from "./dom.js";

export const hasActions = (about) => JSON.stringify(about.choices) !== JSON.stringify(about.classes);

export class Case {
  // `job` is what was sent, and `content` is equal for equal cases.
  constructor(name, job, content, answer, about) {
    Object.assign(this, { name, job, content, answer, about });
    this.card = new DOMParser().parseFromString(answer.card, "text/html").body.firstElementChild;
    this.part("name").textContent = this.card.ariaLabel = name;
    this.part("path").textContent = job.path?.includes("/") ? job.path : "";
    const remove = { className: "remove", type: "button", ariaLabel: `Remove ${name}` };
    this.card.firstElementChild.append(Object.assign(element("button", "Remove"), remove));
    const head = element("thead", element("tr", element("th", "If one decides"), element("th", "Expected cost")));
    const expected = { className: "expected", hidden: !about.prevalence };
    this.part("tables").append(Object.assign(element("table", head, element("tbody")), expected));
  }

  part(name) {
    return this.card.querySelector(`.${name}`);
  }

  decide(costs) {
    const { expected, cost, decision } = costs.decide(this.answer);
    this.decision = this.part("decision").textContent = decision;
    this.risk = this.answer.risk ?? (this.about.prevalence ? cost : 1 + cost);
    this.part("risk").textContent = `Risk: ${this.answer.risk === null ? amount(this.risk) : percent(this.risk)}`;
    const rows = this.about.choices.map((choice, at) => {
      const row = element("tr", element("th", choice), element("td", amount(expected[at])));
      row.classList.toggle("chosen", choice === decision);
      return [row, expected[at]];
    });
    this.part("expected").tBodies[0].replaceChildren(...rows.sort((a, b) => a[1] - b[1]).map(([row]) => row));
  }
}
