// A list of photos, a page at a time, with the keys and buttons that decide their labels.

import { $, count, fill, h, key, name, number, percent } from "./dom.js";
import { pickClass } from "./picker.js";
import { decide, decision, inWords, labelOf, same, store } from "./store.js";
import { showLarge, viewer } from "./viewer.js";

const PAGE = 60;
const FILTERS = {
  All: () => true,
  Undecided: (photo) => !decision(photo),
  Decided: (photo) => decision(photo),
};

export class Grid {
  photos = [];
  cursor = 0;
  selected = new Set();
  #all = [];
  #filter = "All";

  // `empty` says why there are no photos at all.
  constructor(section, { empty, keeps = true }) {
    this.empty = empty;
    const action = (text, shortcut) =>
      h("button", { onclick: () => (this.focus(), this.keys[shortcut]()) }, text, key(shortcut));
    const turn = (label, text, shortcut) =>
      h("button", { ariaLabel: label, onclick: () => this.keys[shortcut]() }, text);
    this.filters = Object.keys(FILTERS).map((one) =>
      h("button", { onclick: () => ((this.#filter = one), this.show(this.#all)) }, one),
    );
    this.classes = h("select", { ariaLabel: "Class", onchange: () => this.show(this.#all) });
    this.chosen = h("output", { className: "chosen" });
    this.range = h("output");
    this.cards = h("div", { className: "cards", role: "list" });
    const toolbar = h(
      "div",
      { className: "toolbar" },
      h("div", { className: "segments" }, this.filters),
      this.classes,
      this.chosen,
      [action("Accept", "A"), keeps && action("Keep", "K"), action("Other class", "C")],
      this.range,
      [turn("Previous page", "‹", "PageUp"), turn("Next page", "›", "PageDown")],
    );
    section.append(toolbar, this.cards);
  }

  // Photos keep their places when they are decided, until the list is shown again.
  show(photos) {
    const classOf = (photo) => labelOf(photo) ?? photo.suggested;
    const wanted = this.classes.value;
    const offered = store.status.classes.map((one) => new Option(one, one, false, one === wanted));
    fill(this.classes, new Option("Every class", ""), offered);
    const only = this.classes.value;
    this.#all = photos;
    this.photos = photos
      .filter(FILTERS[this.#filter])
      .filter((photo) => !only || classOf(photo).includes(only));
    this.cursor = 0;
    this.selected.clear();
    for (const one of this.filters) one.ariaPressed = one.textContent === this.#filter;
    if (this.cards.checkVisibility()) viewer.close();
    this.#drawPage();
  }

  get #start() {
    return this.cursor - (this.cursor % PAGE);
  }

  get #page() {
    return this.photos.slice(this.#start, this.#start + PAGE);
  }

  get #card() {
    return this.photos.length ? this.cards.children[this.cursor % PAGE] : null;
  }

  #drawPage() {
    const cards = this.#page.map((photo, index) => this.#newCard(photo, this.#start + index));
    const why = this.#all.length ? "No photo matches." : this.empty();
    fill(this.cards, cards.length ? cards : h("p", { className: "empty" }, why));
    const span = `${number(this.#start + 1)}–${number(this.#start + cards.length)}`;
    this.range.value = cards.length ? `${span} of ${number(this.photos.length)}` : "";
    this.redraw();
  }

  #newCard(photo, index) {
    const point = (event) => this.#move(index, event.shiftKey);
    const open = (event) => {
      point(event);
      if (event.ctrlKey || event.metaKey) this.#toggle();
      else if (!event.shiftKey) this.#open();
    };
    const tick = (event) => (point(event), event.shiftKey || this.#toggle());
    return h(
      "div",
      { className: "card", role: "listitem", ariaLabel: photo.name },
      h("img", { src: `photos/${photo.id}/small`, alt: "", title: photo.name, loading: "lazy", onclick: open }),
      h("button", { className: "tick", role: "checkbox", ariaLabel: "Select", tabIndex: -1, onclick: tick }),
      h("span", { className: "score" }, `${percent(photo.score)} ${photo.measure}`),
      h("div", { className: "choices" }),
    );
  }

  #choices(photo, index) {
    const decided = decision(photo);
    const choice = (kind, label, act) => {
      const onclick = () => (this.#move(index), act());
      const pressed = same(decided, label);
      const properties = { className: kind.toLowerCase(), tabIndex: -1, ariaPressed: pressed, onclick };
      return h("button", properties, h("small", {}, kind), label && name(inWords(label)));
    };
    const take = (label) => () => decide([photo], () => (same(decision(photo), label) ? null : label));
    const own = decided && !same(decided, photo.given) && !same(decided, photo.suggested);
    return [
      photo.given && choice("Given", photo.given, take(photo.given)),
      !same(photo.given, photo.suggested) && choice("Suggested", photo.suggested, take(photo.suggested)),
      choice("Other", own ? decided : null, () => this.#pick([photo])),
    ];
  }

  redraw() {
    this.#page.forEach((photo, row) => {
      const [card, decided] = [this.cards.children[row], JSON.stringify(decision(photo) ?? null)];
      card.tabIndex = card === this.#card ? 0 : -1;
      $(".tick", card).ariaChecked = this.selected.has(photo);
      if (card.dataset.decided === decided) return;
      card.dataset.decided = decided;
      fill($(".choices", card), this.#choices(photo, this.#start + row));
    });
    this.chosen.value = this.selected.size ? `${count(this.selected.size, "photo")} selected` : "";
    if (viewer.open && this.#card?.checkVisibility()) {
      showLarge(this.photos[this.cursor]);
      fill($("#viewer-choices"), this.#choices(this.photos[this.cursor], this.cursor));
    }
  }

  focus() {
    if (viewer.open) viewer.focus();
    else this.#card?.focus();
  }

  #move(to, selecting = false) {
    const [from, start] = [this.cursor, this.#start];
    this.cursor = Math.max(0, Math.min(to, this.photos.length - 1));
    const passed = this.photos.slice(Math.min(from, this.cursor), Math.max(from, this.cursor) + 1);
    if (selecting && !viewer.open) passed.forEach((photo) => this.selected.add(photo));
    if (start === this.#start) this.redraw();
    else this.#drawPage();
    this.focus();
  }

  #toggle() {
    const photo = this.photos[this.cursor];
    if (!this.selected.delete(photo)) this.selected.add(photo);
    this.redraw();
  }

  #open() {
    $("#previous").onclick = () => this.#move(this.cursor - 1);
    $("#next").onclick = () => this.#move(this.cursor + 1);
    viewer.onclose = () => this.focus();
    showLarge(this.photos[this.cursor]);
    this.redraw();
  }

  get #targets() {
    const several = this.selected.size && !viewer.open;
    return several ? [...this.selected] : this.photos.slice(this.cursor, this.cursor + 1);
  }

  #decide(photos, choose, advance = true) {
    if (!photos.length) return;
    decide(photos, choose);
    photos.forEach((photo) => this.selected.delete(photo));
    this.#move(this.cursor + (advance && photos.includes(this.photos[this.cursor])));
  }

  // On a multi-label task, a class is added, or taken off if all the photos have it.
  #pick(photos) {
    if (!photos.length) return;
    const labels = (photo) => labelOf(photo) ?? [];
    const shared = labels(photos[0]).filter((one) => photos.every((p) => labels(p).includes(one)));
    pickClass(shared, (picked) => {
      if (!store.status.multi_label) return this.#decide(photos, () => [picked]);
      const others = (photo) => labels(photo).filter((one) => one !== picked);
      const toggled = (photo) => (shared.includes(picked) ? others(photo) : [...others(photo), picked]);
      this.#decide(photos, picked === null ? () => [] : toggled, false);
    });
  }

  get #columns() {
    return viewer.open ? 1 : getComputedStyle(this.cards).gridTemplateColumns.split(" ").length;
  }

  keys = {
    ArrowLeft: (shift) => this.#move(this.cursor - 1, shift),
    ArrowRight: (shift) => this.#move(this.cursor + 1, shift),
    ArrowUp: (shift) => this.#move(this.cursor - this.#columns, shift),
    ArrowDown: (shift) => this.#move(this.cursor + this.#columns, shift),
    PageUp: () => this.#move(this.#start - PAGE),
    PageDown: () => this.#move(this.#start + PAGE),
    Home: (shift) => this.#move(0, shift),
    End: (shift) => this.#move(Infinity, shift),
    " ": () => this.#toggle(),
    "Ctrl+A": () => (this.#page.forEach((photo) => this.selected.add(photo)), this.redraw()),
    Escape: () => (viewer.open ? viewer.close() : (this.selected.clear(), this.redraw())),
    Enter: () => (viewer.open ? viewer.close() : this.#open()),
    A: () => this.#decide(this.#targets, (photo) => photo.suggested),
    K: () => this.#decide(this.#targets.filter((photo) => photo.given), (photo) => photo.given),
    C: () => this.#pick(this.#targets),
    Backspace: () => this.#decide(this.#targets, () => null, false),
  };
}
