// The button that updates the task, what came of it, and the versions.

import { $, bar, count, fill, h, name, number, percent } from "./dom.js";
import { post, store } from "./store.js";

const row = (...cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));
const drawn = new Map();

// Drawing a part again would take the keyboard's focus from its buttons.
function whenChanged(element, value, content) {
  const text = JSON.stringify(value);
  if (drawn.get(element) !== text) fill(element, content(value));
  drawn.set(element, text);
}

export function draw() {
  const { tally, command, history, outcome, job, notes } = store.status;
  const figure = ([kind, size]) => h("div", {}, h("dt", {}, kind), h("dd", {}, number(size)));
  fill($("#tally"), Object.entries(tally).map(figure));
  whenChanged($("#command"), command, String);
  whenChanged($("#notes ul"), notes, () => notes.map((note) => h("li", {}, note)));
  whenChanged($("#history"), history, () => history.toReversed().map(version));
  whenChanged($("#outcome"), outcome, () => outcome && describe(outcome));
  $("#outcome").hidden = !outcome;
  for (const one of document.querySelectorAll("#update-view button")) one.ariaDisabled = !!job;
}

function start(verb, body) {
  if (!store.status.job) post(verb, () => body);
}

function version(one) {
  const onclick = () => start("rollback", { to: one.version });
  return row(
    one.version,
    new Date(one.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
    one.command,
    number(one.images),
    `${percent(one.held_out_accuracy, 1)} of ${number(one.held_out_images)}`,
    one.current
      ? h("span", { className: "pill good" }, "current")
      : h("button", { onclick }, `Return to version ${one.version}`),
  );
}

function describe(outcome) {
  const { accepted, refused, version, reason, comparison, new_classes } = outcome;
  const taught = `${count(outcome.corrected_labels, "corrected label")} and ${count(outcome.new_images, "new photo")}`;
  const added = new_classes.length ? ` New classes: ${new_classes.join(", ")}.` : "";
  const head = ["Class", "Held out", "Right before", "Right after", "Change"];
  const verdict = accepted ? `Updated to version ${version}` : refused ? "Refused" : "Nothing new";
  return [
    h("h2", { className: accepted ? "good" : refused ? "bad" : "" }, verdict),
    h("p", {}, accepted ? `It learned ${taught}.${added}` : `Version ${version} stays, as ${reason}.`),
    refused && h("button", { onclick: () => start("update", { force: true }) }, "Update all the same"),
    comparison.length > 0 &&
      h(
        "table",
        { className: "list" },
        h("thead", {}, h("tr", {}, head.map((text) => h("th", {}, text)))),
        h("tbody", {}, comparison.map(change)),
      ),
  ];
}

function change({ name: label, held_out_images: images, correct_before: before, correct_after: after }) {
  const share = (right, kind) => (images ? [bar(right / images, kind), percent(right / images)] : "–");
  const gain = after - before;
  const pill = h("span", { className: `pill ${gain > 0 ? "good" : "bad"}` }, gain > 0 ? `+${gain}` : `−${-gain}`);
  return row(name(label), number(images), share(before, "old"), share(after), gain ? pill : "");
}

$("#start-update").onclick = () => start("update", { force: false });
