// Elements are built from nodes and strings, never from markup, so users' names stay text.

export const $ = (selector, within = document) => within.querySelector(selector);

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

export const key = (name) => h("kbd", {}, name);
export const name = (text) => h("bdi", { title: text }, text);
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export function withShare(element, share) {
  element.style.setProperty("--share", share);
  return element;
}

export const bar = (share, kind = "") => withShare(h("span", { className: `bar ${kind}` }), share);
