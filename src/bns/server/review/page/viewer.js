// One photo, large, beside its heat map.

import { $, fill } from "./dom.js";
import { request } from "./store.js";

const PAUSE_MS = 150; // A photo that is only stepped over costs no run of the network.

export const viewer = $("#viewer");
let shown;

export async function showLarge(photo) {
  if (photo === shown && viewer.open) return;
  shown = photo;
  if (!viewer.open) viewer.showModal();
  viewer.focus();
  const [heat, caption] = [$("#heat"), $("#heat-caption")];
  $("#large").src = `photos/${photo.id}/large`;
  $("#large-name").textContent = photo.name;
  URL.revokeObjectURL(heat.src);
  heat.removeAttribute("src");
  fill(caption, "Drawing the heat map…");
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (photo !== shown) return;
  try {
    const query = new URLSearchParams(photo.suggested.slice(0, 1).map((one) => ["label", one]));
    const response = await request(`photos/${photo.id}/heat?${query}`);
    const picture = await response.blob();
    if (photo !== shown) return;
    heat.src = URL.createObjectURL(picture);
    fill(caption, `Where the evidence for “${decodeURIComponent(response.headers.get("Label"))}” lies`);
  } catch (error) {
    if (photo === shown) fill(caption, error.message);
  }
}

$("#close").onclick = () => viewer.close();
