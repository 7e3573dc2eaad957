// The dialog in which a class is found, or a new one named.

import { $, fill, h, name } from "./dom.js";
import { store } from "./store.js";

const dialog = $("#picker");
const input = $("input", dialog);
const list = $("#classes");
let options = [];
let active = 0;
let ticked = [];
let onPick;

// `picked` receives a class, or null for no label at all. `has` are the classes to show a tick.
export function pickClass(has, picked) {
  [ticked, onPick, input.value] = [has, picked, ""];
  dialog.showModal();
  search();
}

function search() {
  const text = input.value.trim();
  const typed = text.toLowerCase();
  const { classes, multi_label } = store.status;
  const place = (one) => (one === text ? -1 : one.toLowerCase().indexOf(typed) + one.length / 1e3);
  const found = classes.filter((one) => one.toLowerCase().includes(typed));
  if (typed) found.sort((a, b) => place(a) - place(b));
  options = found.map((one) => [one, name(one), ticked.includes(one) && "✓"]);
  if (typed && !found.some((one) => one.toLowerCase() === typed)) {
    options.push([text, h("b", {}, "Add the class “", name(text), "”")]);
  }
  if (multi_label && !typed) options.push([null, h("b", {}, "No label")]);
  fill(
    list,
    options.map(([, ...content], index) =>
      h("li", { id: `class-${index}`, role: "option", onclick: () => pick(index) }, content),
    ),
  );
  activate(0);
}

function activate(index) {
  $("[aria-selected]", list)?.removeAttribute("aria-selected");
  active = (index + options.length) % options.length;
  list.children[active].ariaSelected = "true";
  list.children[active].scrollIntoView({ block: "nearest" });
  input.setAttribute("aria-activedescendant", list.children[active].id);
}

function pick(index) {
  dialog.close();
  onPick(options[index][0]);
}

input.oninput = search;
input.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Enter") pick(active);
  else if (event.key === "ArrowDown") activate(active + 1);
  else if (event.key === "ArrowUp") activate(active - 1);
  else return;
  event.preventDefault();
};
