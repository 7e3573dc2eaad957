// A photo that is dropped, pasted or chosen, and every task's answer to it.

import { $, bar, fill, h, name, percent } from "./dom.js";
import { request } from "./store.js";

const [answers, preview, input] = [$("#answers"), $("#drop img"), $("#file")];
let latest;

async function ask(file) {
  if (!file) return;
  latest = file;
  location.hash = "try";
  URL.revokeObjectURL(preview.src);
  preview.src = URL.createObjectURL(file);
  fill(answers, h("p", { className: "quiet" }, "Asking every task…"));
  const content = await request("api/answers", { method: "POST", body: file })
    .then(async (response) => (await response.json()).map(answer))
    .catch((error) => h("p", { className: "banner bad" }, error.message));
  if (file === latest) fill(answers, content);
}

function answer({ task, label, top, error, unfamiliar }) {
  const guess = (one) => h("p", { className: "guess" }, name(one.label), bar(one.probability), percent(one.probability));
  return h(
    "div",
    { className: "panel" },
    h(
      "h2",
      {},
      h("span", {}, name(task), !error && [": ", h("em", {}, name(label || "no label"))]),
      unfamiliar && h("span", { className: "pill warn" }, "unlike its photos"),
    ),
    error ? h("p", { className: "bad" }, `The photo cannot be read: ${error}.`) : top.map(guess),
  );
}

// A browser cannot show every format that bns reads.
preview.onload = preview.onerror = (event) => (preview.hidden = event.type === "error");
$("#drop").onclick = () => input.click();
input.onchange = () => (ask(input.files[0]), (input.value = ""));
document.addEventListener("paste", (event) => ask(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => (event.preventDefault(), ask(event.dataTransfer.files[0])));
