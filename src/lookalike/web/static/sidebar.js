// The classes, the progress, and the dialogs that make and change classes.
import { classNames, coloured, state } from "./api.js";
import { bar, counted, element, find, percent, thousands } from "./common.js";
import { takesDrops } from "./tiles.js";

export const KEYS = "1234567890";
export const keyOf = (name) => coloured(element("kbd", {}, KEYS[classNames().indexOf(name)] ?? "·"), name);

export function drawClasses(assign, rename) {
  const list = find("#classes"), drawn = JSON.stringify(classNames());
  if (list.drawn !== drawn) { // otherwise the focus must stay where it is
    list.drawn = drawn;
    list.replaceChildren(...classNames().map((name) => element("li", {},
      takesDrops(element("button.row", { title: name, onclick: () => assign(name) }, keyOf(name), element("bdi", {}, name), element("span")), name),
      element("button.edit", { ariaLabel: `Rename, merge or remove ${name}`, title: "Rename, merge or remove", onclick: () => edit(name, rename) }, "⋯"),
    )));
  }
  list.querySelectorAll(".row span").forEach((count, at) => (count.textContent = thousands(state.classes[at][1])));
}

export function drawProgress(showUnreadable) {
  const { total, embedded, unreadable, labelled, estimate } = state, photos = total - unreadable;
  const drawn = JSON.stringify([photos, embedded, labelled, estimate]), section = find("#progress");
  if (section.drawn === drawn) return;
  section.drawn = drawn;
  const guesses = estimate
    ? [
      element("p", {}, element("b", {}, `${Math.floor(100 * estimate.interval[0])}% to ${Math.ceil(100 * estimate.interval[1])}%`), " right"),
      bar(estimate.interval[1], estimate.interval[0]),
      element("p.faint", {}, `About ${percent(estimate.accuracy)} of the other ${thousands(estimate.remaining)}, going by ${estimate.drawn} random questions.`),
    ]
    : element("p.faint", {}, "Answer a few more random questions to learn how good they are.");
  section.replaceChildren(...[
    embedded < photos && element("div", {}, element("h2", {}, "Looking at the photos"), bar(embedded / photos),
      element("p.faint", {}, `${thousands(embedded)} of ${thousands(photos)}. No need to wait.`)),
    element("div", {}, element("h2", {}, "Labelled"), element("p", {}, element("b", {}, thousands(labelled)), ` of ${thousands(photos)}`), bar(labelled / photos),
      unreadable > 0 && element("button", { onclick: showUnreadable }, `${counted(unreadable, "file")} can't be read`)),
    labelled + state.aside < photos && element("div", { id: "estimate" }, element("h2", {}, "The guesses"), guesses),
  ].filter(Boolean));
}

// Resolves to the name that was typed or picked, or to nothing.
export function pickClass(title) {
  const dialog = find("#picker"), input = dialog.querySelector("input"), list = dialog.querySelector("ul");
  dialog.querySelector("h2").textContent = title;
  input.oninput = () => {
    const typed = input.value.trim(), lower = typed.toLowerCase();
    const exact = classNames().filter((name) => name.toLowerCase() === lower);
    const others = classNames().filter((name) => !exact.includes(name) && name.toLowerCase().includes(lower));
    const row = (name, ...content) => element("li", {}, element("button.row", { value: name }, content));
    const rows = [...exact, ...others].slice(0, 8).map((name) => row(name, keyOf(name), element("bdi", {}, name)));
    if (typed && !exact.length) rows.push(row(typed, element("kbd", {}, "+"), element("bdi", {}, `New class: ${typed}`)));
    list.replaceChildren(...rows);
  };
  dialog.onkeydown = (event) => {
    const stops = [input, ...list.querySelectorAll("button")], move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) stops[stops.indexOf(document.activeElement) + move]?.focus();
    if (event.key === "Enter" && event.target === input && !input.value.trim()) event.preventDefault();
  };
  input.value = "";
  input.oninput();
  return asked(dialog);
}

async function edit(name, rename) {
  const dialog = find("#editor"), input = dialog.querySelector("input");
  dialog.querySelector("h2").textContent = `Change ${name}`;
  find("#names").replaceChildren(...classNames().map((value) => element("option", { value })));
  input.value = name;
  const closed = asked(dialog);
  input.select();
  const choice = await closed;
  if (choice) rename(name, choice === "remove" ? null : input.value);
}

function asked(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}
