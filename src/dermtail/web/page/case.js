// One case's card.

import { amount, byId, element, percent } from "./dom.js";

const SEEN = {
  content: "The model was made with an image of this case, so it says little about new ones.",
  id: "The model was made with an image or a lesion of this name.",
};

export const hasActions = (about) => JSON.stringify(about.choices) !== JSON.stringify(about.classes);

export class Case {
  // `job` is what was sent, and `content` is equal for equal cases.
  constructor(name, job, content, answer, about) {
    Object.assign(this, { name, job, content, answer, about });
    this.card = byId("case").content.firstElementChild.cloneNode(true);
    this.part("name").textContent = this.card.ariaLabel = name;
    this.part("path").textContent = job.path?.includes("/") ? job.path : "";
    this.part("remove").ariaLabel = `Remove ${name}`;
    if (about.referral) {
      const threshold = percent(about.referral.threshold);
      const text = answer.refer ? `Refer: the risk reaches ${threshold}` : `Not referred: the risk is below ${threshold}`;
      Object.assign(this.part("referral"), { hidden: false, textContent: text }).classList.toggle("refer", answer.refer);
    }
    this.part("unfamiliar").hidden = !answer.warning;
    this.part("seen").hidden = !answer.seen;
    this.part("seen").textContent = SEEN[answer.seen] ?? "";
    this.part("lacks").hidden = !answer.lacks.length;
    this.part("lacks").textContent = `Predicted without: ${answer.lacks.join(", ")}.`;
    this.part("notes").hidden = !answer.notes.length;
    this.part("notes").textContent = answer.notes.join(" ");
    const images = answer.images.length ? answer.images : [answer];
    this.part("pictures").append(...images.flatMap((image) => figures(image, answer.diagnosis, about)));
    this.part("called").hidden = !hasActions(about);
    this.part("diagnosis").textContent = answer.diagnosis;
    this.part("set").textContent = answer.set.join(", ") || "empty: no class is likely enough";
    this.part("kind").textContent = about.prevalence ? "Probability" : "Score";
    this.part("expected").hidden = !about.prevalence;
    const likeliest = about.classes.map((each) => [each, answer.probabilities[each]]).sort((a, b) => b[1] - a[1]);
    this.part("probabilities").tBodies[0].append(...likeliest.map(([each, share]) => probabilityRow(each, share)));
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

function figures(image, diagnosis, about) {
  const figure = (src, alt, caption) => element("figure", Object.assign(element("img"), { src, alt }), element("figcaption", caption));
  const caption = about.modalities.length ? `${image.modality}: ${image.name}` : (image.name ?? "The image");
  if (!image.heat_map) return [];
  return [figure(image.picture, "The image", caption), figure(image.heat_map, "Its heat map", `Evidence for ${diagnosis}`)];
}

function probabilityRow(name, share) {
  const bar = element("span");
  bar.className = "bar";
  bar.style.width = `${100 * share}%`;
  return element("tr", element("th", name), element("td", percent(share)), element("td", bar));
}
