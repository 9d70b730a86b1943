// The server, and what it last said of the whole set.
import { find } from "./common.js";

export const state = { classes: [], training: {} };
const STOPPED = "lookalike has stopped, so nothing more can be saved. All that was shown as saved is safe. " +
  "Run the same command again to go on.";
let edits = Promise.resolve();

export function warn(message) {
  Object.assign(find("#alert"), { textContent: message || "", hidden: !message });
}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => { throw new Error(STOPPED); });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(typeof body.detail === "string" ? body.detail : "lookalike could not do that.");
  if (find("#alert").textContent === STOPPED) warn();
  return body;
}

// A question waits for the edits before it, and edits reach the disk in the order of the keys.
export const get = (name, query = {}) => edits.then(() => request(`api/${name}?${new URLSearchParams(query)}`));

export function post(name, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const answer = edits.then(() => request(`api/${name}`, options));
  edits = answer.catch(() => {});
  return answer;
}

export const pictureOf = (path, side) => `picture?${new URLSearchParams({ path, side, of: state.instance })}`;
export const classNames = () => state.classes.map(([name]) => name);

// Give an element its class's colour. Steps of the golden angle keep neighbours apart.
export function coloured(made, name) {
  made.classList.add("class");
  made.style.setProperty("--hue", 255 + 137.5 * Math.max(0, classNames().indexOf(name)));
  return made;
}
