// Taking cases, and keeping the page in step with them and with the server.

import { Case } from "./case.js";
import { Costs } from "./costs.js";
import { casesTable, download } from "./csv.js";
import { byId, element, percent } from "./dom.js";
import { dropped } from "./dropped.js";
import { focusForm, nameOf, showForm, takesForms } from "./form.js";
import { Line } from "./line.js";
import { List } from "./list.js";

const TROUBLES = {
  away: "The server does not answer. No case is lost: the page keeps trying, and goes on when it is back.",
  hung: "The server has answered no case for a minute. If it has hung, restart it, and the page goes on.",
  locked: "That is not the token.",
};

let about, costs, added = 0, isSigningIn = false;
const unseen = new Set(); // The cards that came since the line was last empty.
const refusedJobs = []; // Another model may take them.
const list = new List(), line = new Line({ model, trouble, answered, refused, changed: show });

function model(now, before) {
  about = now;
  byId("work").hidden = false;
  byId("model-name").textContent = about.name;
  byId("limit").textContent = about.most_bytes / 1e6;
  byId("guide").replaceChildren(...guide().map((text) => element("li", text)));
  showForm(about, (form) => take([{ form, name: nameOf(form) }]));
  const earlier = [...list.cases.map((each) => ({ ...each.job, name: each.name })), ...refusedJobs.splice(0)];
  byId("refusals").replaceChildren();
  list.cases.forEach((each) => list.remove(each));
  const edits = costs?.isEdited ? " Your edits of the costs are dropped." : "";
  costs = new Costs(about, () => {
    list.cases.forEach((each) => each.decide(costs));
    show();
  });
  if (before) note(`The server now has another model or other settings: ${about.name}, with the costs “${about.cost_name}”. Every case is predicted again.${edits}`);
  line.add(earlier);
  show();
}

function trouble(kind) {
  const wasLocked = !byId("sign-in").hidden, locked = kind === "locked";
  if (kind !== "away") byId("sign-in").hidden = !locked;
  let text = TROUBLES[kind] ?? "";
  if (locked && !isSigningIn) text = about ? "The server has a new token. Give it, and the page goes on with its cases." : "";
  if (byId("problem").textContent !== text) byId("problem").textContent = text;
  byId("problem").hidden = !text;
  if (locked && !wasLocked) byId("token").focus();
  if (!kind && wasLocked) focusInput();
  isSigningIn &&= locked;
}

function answered(job, answer) {
  const texts = [...job.form].filter(([, value]) => !(value instanceof File));
  const content = JSON.stringify([answer.sha256, texts, answer.images.map((image) => image.modality)]);
  const twin = list.twinOf(content);
  if (twin) return note(element("b", job.path ?? job.name), ` is here already${twin.name === job.name ? "" : `, as ${twin.name}`}, so it stays one case.`);
  const name = list.freeName(job.name);
  if (name !== job.name) note(element("b", job.path ?? job.name), ` has the name of another case, so it is called ${name}.`);
  const made = new Case(name, job, content, answer, about);
  made.decide(costs);
  made.part("remove").onclick = () => {
    const next = made.card.nextElementSibling ?? made.card.previousElementSibling;
    list.remove(made);
    if (next) next.querySelector(".remove").focus();
    else focusInput();
    show();
  };
  list.add(made);
  unseen.add(made);
}

function refused(job, cause) {
  refusedJobs.push(job);
  byId("refusals").append(element("li", element("b", job.path ?? job.name), ` was refused. ${cause}`));
}

const note = (...parts) => byId("notes").append(element("li", ...parts));

const focusInput = () => (takesForms(about) ? focusForm() : byId("files").focus());

function guide() {
  const mix = about.prevalence?.map((share, at) => `${about.classes[at]} ${percent(share)}`).join(", ");
  const otherRisk = mix ? "the expected cost of the decision" : "the share of the score that other classes have";
  return [
    "The heat map is brightest where the networks found the most evidence for the class under it. It is only a hint. Darkened margins were not looked at.",
    `Risk is ${about.malignant.length ? `the summed probability of ${about.malignant.join(", ")}` : otherRisk}.`,
    mix
      ? `The probabilities assume this prevalence: ${mix}. The decision is often not the likeliest class.`
      : "This model's scores are not calibrated, so it decides by the largest and takes no costs.",
    `For about ${Number((100 * about.coverage).toFixed(1))}% of each class's ${about.per}s, the prediction set holds that class.`,
    ...about.notes,
  ];
}

function alone([file, path]) {
  const form = new FormData();
  form.append("image", file, file.name);
  return { form, name: file.name, path };
}

function take(jobs) {
  line.add(jobs.map((job) => ({ ...job, number: ++added })));
  show();
}

function show() {
  if (!line.length) {
    const isBeingRead = list.isBeingRead;
    if (!isBeingRead && !list.inOrder) list.sort();
    // On a phone the form fills the screen, and would hide the answer.
    if (!isBeingRead && matchMedia("(max-width: 52rem)").matches) list.cases.find((each) => unseen.has(each))?.card.scrollIntoView();
    unseen.clear();
  }
  const counts = {
    cases: list.cases.length,
    unfamiliar: list.cases.filter((each) => each.answer.warning).length,
    refused: byId("refusals").children.length,
    waiting: line.length,
  };
  const said = Object.entries(counts).filter(([, count]) => count).map(([name, count]) => `${name}: ${count}`);
  byId("status").textContent = said.join(", ").replace(/^./, (letter) => letter.toUpperCase());
  byId("sort").disabled = list.inOrder;
  byId("download").disabled = !list.cases.length;
  byId("clear").disabled = !said.length && !byId("notes").children.length;
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  line.token = byId("token").value.trim().replace(/[^!-~]/g, "?"); // A header can't hold other characters.
  isSigningIn = true;
  line.check();
};
byId("files").onchange = ({ target }) => {
  take([...target.files].map((file) => alone([file, file.name])));
  target.value = "";
};
byId("order").onchange = byId("sort").onclick = () => {
  list.sort();
  show();
};
byId("download").onclick = () => {
  if (line.length && !confirm(`${line.length} cases are still waiting. Download the others?`)) return;
  download("cases.csv", casesTable(list.sorted(), about));
};
byId("clear").onclick = () => {
  const count = list.cases.length + line.length;
  if (count && !confirm(`Remove all ${count} cases? They are kept nowhere else.`)) return;
  line.clear();
  refusedJobs.length = 0;
  list.cases.forEach((each) => list.remove(each));
  byId("refusals").replaceChildren();
  byId("notes").replaceChildren();
  show();
  focusInput();
};
window.onbeforeunload = (event) => {
  if (list.cases.length + line.length) event.preventDefault();
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = async (event) => {
  document.body.classList.remove("dragging");
  if (event.target.closest?.("#fields [type=file]")) return; // That field takes them itself.
  event.preventDefault();
  if (!about) return;
  if (takesForms(about)) return void (byId("form-problem").hidden = false);
  try {
    const { files, others } = await dropped(event.dataTransfer);
    if (others.length) note(`${others.length} files were ignored, as no pictures or as unreadable: ${others.slice(0, 3).join(", ")}.`);
    else if (!files.length) note("What was dropped holds no pictures.");
    take(files.map(alone));
  } catch {
    note("That folder can't be read, so none of it was taken. Choose its files with the button.");
  }
};
line.watch();
