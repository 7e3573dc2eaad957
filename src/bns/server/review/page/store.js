// What the server knows. A decision shows on the page only once it is on the disk.

const POLL_MS = 400;

// A label is a list of classes, which has one entry unless the task is multi-label.
export const store = { status: null, audited: [], tested: [], offered: [], problem: null };
export const events = new EventTarget();

export const decision = (photo) => store.status.decisions[photo.id];
export const labelOf = (photo) => decision(photo) ?? photo.given;
export const same = (a, b) => !!a && !!b && a.length === b.length && a.every((c) => b.includes(c));
export const inWords = (label) => label.join(", ") || "no label";

export async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("bns review is not running. Start it again: your decisions so far are saved.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ detail: "See the terminal for the error." }));
  throw new Error(refusal.detail);
}

let queue = Promise.resolve();
let timer;

// One at a time, so that quick keys take effect in their order.
function exchange(path, options) {
  queue = queue.then(async () => {
    try {
      const status = await (await request(path, options?.())).json();
      const isFresh = (kind) => status.rankings[kind] !== store.status?.rankings[kind];
      const fresh = Object.keys(status.rankings).filter(isFresh);
      for (const kind of fresh) store[kind] = await (await request(`api/photos/${kind}`)).json();
      store.status = status;
      if (options) store.problem = null;
      for (const kind of fresh) events.dispatchEvent(new Event(kind));
    } catch (error) {
      store.problem = error.message;
    }
    clearTimeout(timer);
    if (store.status?.job) timer = setTimeout(refresh, POLL_MS);
    events.dispatchEvent(new Event("status"));
  });
  return queue;
}

export const refresh = () => exchange("api/status");

// `body` is called when its turn comes, and so sees every earlier decision.
export const post = (verb, body = () => ({})) =>
  exchange(`api/${verb}`, () => ({
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body()),
  }));

// `choose` gives a photo's label, or null to take its decision back.
export const decide = (photos, choose) =>
  post("decisions", () => Object.fromEntries(photos.map((photo) => [photo.id, choose(photo)])));
