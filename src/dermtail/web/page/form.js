// The form for a model whose cases have more than one image, a modality or metadata.

import { byId, element } from "./dom.js";

export const takesForms = (about) => about.per === "lesion" || about.modalities.length + about.metadata.length > 0;

export const nameOf = (form) => form.get("lesion_id") || filesOf(form)[0].name;

export const filesOf = (form) => [...form.values()].filter((value) => value instanceof File);

// `add` gets each case that is submitted, as the fields that were filled in.
export function showForm(about, add) {
  byId("drop").hidden = takesForms(about);
  byId("case-form").hidden = !takesForms(about);
  if (!takesForms(about)) return;
  const fields = (about.modalities.length ? about.modalities : ["image"]).map((name) => photographs(name, about));
  if (about.tells_modalities) fields.push(photographs("image", about, "of any kind"));
  if (about.per === "lesion") fields.unshift(labelled("Lesion's id", "lesion_id", element("input")));
  byId("fields").replaceChildren(...fields, ...about.metadata.map(metadata));
  byId("case-form").onsubmit = (event) => {
    event.preventDefault();
    const form = new FormData();
    for (const [name, value] of new FormData(event.target)) {
      if (value instanceof File ? value.name : value.trim()) form.append(name, value);
    }
    byId("form-problem").hidden = filesOf(form).length > 0;
    if (!filesOf(form).length) return;
    add(form);
    event.target.reset();
    focusForm();
  };
}

export const focusForm = () => byId("fields").querySelector("input").focus();

function photographs(name, about, text = name) {
  const input = Object.assign(element("input"), { type: "file", accept: byId("files").accept });
  input.multiple = about.most_images > 1;
  return labelled(text, name, input);
}

function metadata({ name, categories }) {
  if (!categories.length) return labelled(name, name, Object.assign(element("input"), { inputMode: "decimal" }));
  return labelled(name, name, element("select", new Option("not known", ""), ...categories.map((each) => new Option(each, each))));
}

function labelled(text, name, control) {
  control.name = name;
  return element("label", element("span", text), control);
}
