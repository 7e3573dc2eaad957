// The frame: which page shows, the figures at the side, and where each key goes.

import { $, count, fill, h, name, number, percent } from "./dom.js";
import { Grid } from "./grid.js";
import * as mistakes from "./mistakes.js";
import { decision, events, post, refresh, same, store } from "./store.js";
import "./trial.js";
import * as update from "./update.js";

const VIEWS = ["doubtful", "unlabelled", "mistakes", "update", "try"];
const WAITING = "The photos appear here once they are ranked.";
const grids = {
  doubtful: new Grid($("#doubtful-view"), { empty: () => WAITING }),
  unlabelled: new Grid($("#unlabelled-view"), {
    keeps: false,
    empty() {
      if (!store.status.unlabelled) return "To label new photos here, give bns review --unlabelled FOLDER.";
      return store.status.rankings.offered ? "No photo is left to label." : WAITING;
    },
  }),
  mistakes: mistakes.grid,
};
let view;
let decisions;

function route() {
  view = VIEWS.find((one) => `#${one}` === location.hash) ?? VIEWS[0];
  for (const one of VIEWS) {
    $(`#${one}-view`).hidden = one !== view;
    $(`nav [href="#${one}"]`).ariaCurrent = one === view ? "page" : null;
  }
  mistakes.draw();
  grids[view]?.redraw();
  const first = { mistakes: "#matrix [tabindex='0']", update: "#start-update", try: "#drop" }[view];
  (first ? $(first) : grids[view])?.focus();
}

function onRanked(kind, show) {
  events.addEventListener(kind, () => {
    show();
    if (document.activeElement === document.body) grids[view]?.focus();
  });
}
onRanked("audited", () => (grids.doubtful.show(store.audited), mistakes.draw({ anew: true })));
onRanked("offered", () => grids.unlabelled.show(store.offered));
onRanked("tested", () => mistakes.draw({ anew: true }));

events.addEventListener("status", () => {
  const problem = store.problem ?? store.status?.problem;
  Object.assign($("#problem"), { hidden: !problem, textContent: problem });
  if (!store.status) return;
  const { task, history, classes, job, manifest, tally, can_undo } = store.status;
  const { version } = history.find((one) => one.current);
  document.title = `${task} · bns review`;
  fill($("#task"), task);
  fill($("#version"), `version ${version} · ${number(classes.length)} classes`);

  $("#job").hidden = !job;
  if (job) {
    fill($("#job span"), h("b", {}, job.title), ` ${job.activity}`, job.done !== null && ` ${percent(job.done)}`);
    if (job.done === null) $("#job progress").removeAttribute("value");
    else $("#job progress").value = job.done;
  }

  const isOpen = (photo) => !decision(photo) && !same(photo.given, photo.suggested);
  const left = (photos) => photos.filter(isOpen).length || "";
  $("#doubtful-count").value = number(left(store.audited));
  $("#unlabelled-count").value = number(left(store.offered));
  const saved = Object.values(tally).reduce((sum, size) => sum + size);
  fill($("#saved"), `${count(saved, "decision")} saved in `, name(manifest));
  $("#undo").ariaDisabled = !can_undo;

  update.draw();
  grids[view]?.redraw();
  const now = JSON.stringify(store.status.decisions);
  if (now !== decisions) mistakes.draw();
  decisions = now;
});

const KEYS = {
  U: () => post("undo"),
  "Ctrl+Z": () => post("undo"),
  "?": () => $("#help").showModal(),
  ...Object.fromEntries(VIEWS.map((one, index) => [index + 1, () => go(one)])),
};

function go(to) {
  $("#viewer").close();
  history.pushState(null, "", `#${to}`);
  route();
}

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.defaultPrevented || event.altKey || target.closest("#picker, #help, select")) return;
  if (target.closest("button, a, summary") && ["Enter", " "].includes(event.key)) return;
  const letter = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const pressed = (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + letter;
  const act = KEYS[pressed] ?? (grids[view]?.photos.length && grids[view].keys[pressed]);
  if (!act) return;
  event.preventDefault();
  act(event.shiftKey);
});

$("#undo").onclick = KEYS.U;
$("#help-button").onclick = KEYS["?"];
addEventListener("hashchange", route);
addEventListener("focus", refresh);
route();
refresh();
