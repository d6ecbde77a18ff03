// Saving tables. That of the cases has the columns of `dermtail predict`, which `dermtail evaluate` reads.

import { hasActions } from "./case.js";
import { element } from "./dom.js";

export function casesTable(cases, about) {
  const actions = hasActions(about);
  const own = (name, spare) => (about.classes.some((each) => each.toLowerCase() === name) ? spare : name);
  const rule = about.referral && Object.entries(about.referral).map((pair) => pair.join("=")).join("|");
  const gaps = about.modalities.length > 1 || about.metadata.length > 0;
  const header = [
    about.per === "lesion" ? "lesion_id" : "image",
    ...about.classes,
    "decision",
    ...(actions ? ["diagnosis"] : []),
    ...(about.malignant.length ? [own("risk", "cancer_risk")] : []),
    ...(rule ? [own("refer", "refer_case")] : []),
    "set",
    ...(gaps ? ["lacks"] : []),
    "seen",
    own("warning", "image_warning"),
    ...(rule ? ["refer_rule"] : []),
    ...(about.malignant.length ? ["malignant_classes"] : []),
  ];
  const rows = cases.map(({ name, answer, decision }) => [
    name,
    ...about.classes.map((each) => answer.probabilities[each]),
    decision,
    ...(actions ? [answer.diagnosis] : []),
    ...(about.malignant.length ? [answer.risk] : []),
    ...(rule ? [answer.refer ? "yes" : "no"] : []),
    answer.set.join("|"),
    ...(gaps ? [answer.lacks.join("|")] : []),
    answer.seen,
    answer.warning,
    ...(rule ? [rule] : []),
    ...(about.malignant.length ? [about.malignant.join("|")] : []),
  ]);
  return [header, ...rows];
}

export function download(name, rows) {
  // The byte-order mark tells Excel that this is UTF-8.
  const text = `\ufeff${rows.map((row) => `${row.map(cell).join(",")}\n`).join("")}`;
  const link = element("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}

// An apostrophe keeps a spreadsheet from running text as a formula.
function cell(value) {
  if (typeof value === "number" || /^-\d+(\.\d+)?(e[-+]\d+)?$/.test(value)) return value;
  return `"${(/^'*[=+\-@\t\r]/.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
}
