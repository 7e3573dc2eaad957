// The confusion matrix. It follows the decisions, so a corrected label is no mistake any more.

import { $, count, fill, h, name, number, percent, withShare } from "./dom.js";
import { Grid } from "./grid.js";
import { labelOf, same, store } from "./store.js";

const COMMONEST = 8;
const [MANY, MOST] = [25, 100]; // Classes.
const NONE = ""; // No class has this name. It stands for a label that was missed, or made up.

const matrix = $("#matrix");
export const grid = new Grid($("#mistakes-view"), { empty: () => "There are no mistakes to show." });
let openCell = null;
let stale = true;

const title = (one) => (one === NONE ? "no label" : one);
const inWords = (label, answer) => [name(title(label)), " taken for ", name(title(answer))];

function cellsOf(photo) {
  const [label, answer] = [labelOf(photo), photo.suggested];
  if (!store.status.multi_label) return [[label[0], answer[0]]];
  return [
    ...label.map((one) => [one, answer.includes(one) ? one : NONE]),
    ...answer.filter((one) => !label.includes(one)).map((one) => [NONE, one]),
  ];
}

function open(label, answer, photos) {
  openCell = [label, answer];
  const heading = label === answer ? [name(label), " answered rightly"] : inWords(label, answer);
  fill($("#cell"), heading);
  grid.show(photos);
}

export function draw({ anew = false } = {}) {
  stale ||= anew;
  if ($("#mistakes-view").hidden || !store.status) return;
  const photos = store.tested.length ? store.tested : store.audited;
  const classes = [...store.status.classes, ...(store.status.multi_label ? [NONE] : [])];
  const rows = new Map(classes.map((one) => [one, new Map()]));
  for (const photo of photos) {
    for (const [label, answer] of cellsOf(photo)) {
      const row = rows.get(label);
      if (row?.has(answer)) row.get(answer).push(photo);
      else row?.set(answer, [photo]);
    }
  }
  const wrong = [...rows]
    .flatMap(([label, row]) => [...row].map(([answer, its]) => [label, answer, its]))
    .filter(([label, answer]) => label !== answer)
    .sort((a, b) => b[2].length - a[2].length);
  // Among many classes, most cells would be empty.
  const confused = [...new Set(wrong.flatMap(([label, answer]) => [label, answer]))].slice(0, MOST);
  const shown = classes.filter((one) => classes.length < MANY || confused.includes(one));
  const hadFocus = document.activeElement.closest(".confusions");
  const button = (label, answer, ...content) => {
    const onclick = () => (open(label, answer, rows.get(label).get(answer)), mark(), grid.focus());
    return h("button", { onclick, cell: [label, answer] }, ...content);
  };

  const line = (label) => {
    const row = rows.get(label);
    const total = [...row.values()].reduce((sum, its) => sum + its.length, 0);
    const cell = (answer) => {
      const size = row.get(answer)?.length;
      if (!size) return document.createElement("td");
      const one = button(label, answer, number(size));
      one.title = `${title(label)} taken for ${title(answer)}: ${count(size, "photo")}`;
      Object.assign(one, { className: label === answer ? "right" : "wrong", tabIndex: -1 });
      return h("td", {}, withShare(one, Math.sqrt(size / total)));
    };
    return h("tr", {}, h("th", { scope: "row" }, name(title(label))), shown.map(cell));
  };
  const head = shown.map((one) => h("th", { scope: "col" }, name(title(one))));
  fill(matrix, h("thead", {}, h("tr", {}, h("td"), head)), h("tbody", {}, shown.map(line)));
  matrix.style.setProperty("--classes", shown.length);
  matrix.classList.toggle("dense", shown.length >= MANY);
  fill($("#omitted"), shown.length < classes.length && `, for the ${shown.length} most confused classes`);

  const entry = ([label, answer, its]) =>
    button(label, answer, h("span", {}, inWords(label, answer)), h("b", {}, number(its.length)));
  fill($("#commonest"), wrong.slice(0, COMMONEST).map(entry));

  const right = photos.filter((photo) => same(labelOf(photo), photo.suggested)).length;
  fill(
    $("#agreement"),
    photos.length
      ? `The task is right on ${percent(right / photos.length, 1)} of ${count(photos.length, "photo")}` +
          (store.tested.length ? " in the test part. " : ", each answered as if it were new. ") +
          "Choose a cell to see its photos, and open one to see its heat map."
      : "The photos have not been ranked yet.",
  );
  if (stale && wrong.length) open(...wrong[0]);
  else if (stale) (fill($("#cell")), grid.show([]));
  stale = false;
  mark();
  if (hadFocus) $("[tabindex='0']", matrix)?.focus();
}

// The matrix is one stop for Tab, and the arrows move within it.
function mark() {
  for (const one of document.querySelectorAll(".confusions button")) {
    one.ariaPressed = one.cell.every((part, index) => part === openCell?.[index]);
    if (matrix.contains(one)) one.tabIndex = -1;
  }
  ($("[aria-pressed=true]", matrix) ?? $("button", matrix))?.setAttribute("tabindex", 0);
}

matrix.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  const column = event.target.parentElement.cellIndex + 1;
  const vertical = ["ArrowUp", "ArrowDown"].includes(event.key);
  const line = [...matrix.querySelectorAll(vertical ? `td:nth-child(${column}) button` : "button")];
  line[line.indexOf(event.target) + step]?.focus();
  event.preventDefault();
};
