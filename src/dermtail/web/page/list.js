// The cases that have been answered, each under an id of its own.

import { byId } from "./dom.js";

const ORDERS = {
  risk: (a, b) => b.risk - a.risk,
  name: (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }),
  added: () => 0,
};
const EXTENSION = /(\.(jpe?g|jfif|png|bmp|tiff?|webp|hei[cf]|hif|avif|dcm|dicom))*$/i;

export class List {
  cases = [];

  twinOf(content) {
    return this.cases.find((each) => each.content === content);
  }

  // As in `evaluate`, names are alike whatever their case and extension.
  freeName(name) {
    const key = (text) => text.replace(EXTENSION, "").normalize().trim().toLowerCase();
    const taken = new Set(this.cases.map((each) => key(each.name)));
    let free = name;
    for (let number = 2; taken.has(key(free)); number++) free = name.replace(EXTENSION, ` (${number})$&`);
    return free;
  }

  // A new card goes last, so that none moves as it is read.
  add(made) {
    this.cases.push(made);
    byId("cases").append(made.card);
  }

  remove(gone) {
    this.cases = this.cases.filter((each) => each !== gone);
    gone.card.remove();
  }

  sorted() {
    return this.cases.toSorted((a, b) => ORDERS[byId("order").value](a, b) || a.job.number - b.job.number);
  }

  get inOrder() {
    return this.sorted().every((each, at) => each === this.cases[at]);
  }

  sort() {
    this.cases = this.sorted();
    byId("cases").replaceChildren(...this.cases.map((each) => each.card));
  }

  // Whether the reader has scrolled down to the cards, or is in one.
  get isBeingRead() {
    const list = byId("cases");
    const isPointedAt = matchMedia("(hover: hover)").matches && list.matches(":hover");
    return isPointedAt || list.contains(document.activeElement) || (scrollY > 0 && list.getBoundingClientRect().top < innerHeight / 2);
  }
}
