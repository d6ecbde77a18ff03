// Signing in, taking cases, and keeping the list of cases in order.

import { call } from "./api.js";
import { Case } from "./case.js";
import { Costs } from "./costs.js";
import { download } from "./csv.js";
import { byId, element, percent } from "./dom.js";
import { filesOf, focusForm, nameOf, showForm, takesForms } from "./form.js";

const AT_ONCE = 6;
const ORDERS = {
  risk: (a, b) => b.risk - a.risk,
  name: (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }),
  added: () => 0,
};

let about, costs;
let token = "", cases = [], waiting = [], sending = 0, added = 0, clearedAt = 0;

async function start() {
  try {
    about = await call("model", token);
  } catch (error) {
    const locked = error.status === 401;
    byId("sign-in").hidden = !locked && !token;
    byId("problem").hidden = locked && !token;
    byId("problem").textContent = locked ? "That is not the token." : error.message;
    return byId("token").focus();
  }
  byId("sign-in").hidden = byId("problem").hidden = true;
  byId("work").hidden = false;
  byId("model-name").textContent = about.name;
  byId("limit").textContent = about.most_bytes / 1e6;
  byId("guide").append(...guide().map((text) => element("li", text)));
  costs = new Costs(about, () => {
    cases.forEach((each) => each.decide(costs));
    show();
  });
  if (takesForms(about)) showForm(about, (form) => take([form]));
  if (token) focusInput();
}

const focusInput = () => (takesForms(about) ? focusForm() : byId("files").focus());

function guide() {
  const mix = about.prevalence?.map((share, at) => `${about.classes[at]} ${percent(share)}`).join(", ");
  const otherRisk = mix ? "the expected cost of the decision" : "the share of the score that other classes have";
  return [
    `Risk is ${about.malignant.length ? `the summed probability of ${about.malignant.join(", ")}` : otherRisk}.`,
    mix
      ? `The probabilities assume this class mix: ${mix}. The decision is often not the likeliest class.`
      : "This model's scores are not calibrated, so it decides by the largest and takes no costs.",
    `For about ${Number((100 * about.coverage).toFixed(1))}% of each class's ${about.per}s, the prediction set holds that class.`,
    ...about.notes,
  ];
}

function alone(file) {
  const form = new FormData();
  form.append("image", file);
  return form;
}

function take(forms) {
  waiting.push(...forms.map((form) => [form, ++added]));
  while (waiting.length && sending < AT_ONCE) send();
  show();
}

async function send() {
  const [form, number] = waiting.shift();
  sending++;
  try {
    const size = filesOf(form).reduce((sum, file) => sum + file.size, 0);
    if (size > about.most_bytes) throw new Error(`It is over the limit of ${about.most_bytes / 1e6} MB.`);
    const made = new Case(nameOf(form), number, await call("predict?explain=true", token, form), about);
    made.decide(costs);
    if (number > clearedAt) cases.push(made);
  } catch (error) {
    if (number > clearedAt) byId("refusals").append(element("li", element("b", nameOf(form)), ` was refused. ${error.message}`));
  }
  sending--;
  setTimeout(take, 0, []);
}

function show() {
  cases.sort((a, b) => ORDERS[byId("order").value](a, b) || a.number - b.number);
  byId("cases").replaceChildren(...cases.map((each) => each.card));
  const counts = {
    cases: cases.length,
    unfamiliar: cases.filter((each) => each.answer.warning).length,
    refused: byId("refusals").children.length,
    waiting: waiting.length + sending,
  };
  const said = Object.entries(counts).filter(([, count]) => count).map(([name, count]) => `${name}: ${count}`);
  byId("status").textContent = said.join(", ").replace(/^./, (letter) => letter.toUpperCase());
  byId("download").disabled = !cases.length;
  byId("clear").disabled = !said.length;
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  start();
};
byId("files").onchange = ({ target }) => {
  take([...target.files].map(alone));
  target.value = "";
};
byId("order").onchange = show;
byId("download").onclick = () => download(cases, about);
byId("clear").onclick = () => {
  [cases, waiting, clearedAt] = [[], [], added];
  byId("refusals").replaceChildren();
  show();
  focusInput();
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  document.body.classList.remove("dragging");
  if (event.target.closest?.("#fields [type=file]")) return; // That field takes them itself.
  event.preventDefault();
  if (!about) return;
  if (takesForms(about)) byId("form-problem").hidden = false;
  else take([...event.dataTransfer.files].map(alone));
};
start();
