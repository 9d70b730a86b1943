// Photos on the page: drawing them, selecting them, and moving among them.
import { coloured, pictureOf } from "./api.js";
import { element, find, percent } from "./common.js";

export const on = {}; // what a tile's buttons and a drop do
export const allTiles = () => [...document.querySelectorAll("#view .tile")];
let last = null; // the tile that had the focus before a button took it

export const current = () => (last?.isConnected ? last : allTiles()[0]);
export const selected = () => allTiles().filter((each) => each.ariaSelected === "true");
export const targets = () => (selected().length && !find("#viewer").open ? selected() : [current()].filter(Boolean));
export const select = (tiles, wanted = true) => tiles.forEach((each) => (each.ariaSelected = wanted));

export function tile(photo, showsGuess = false) {
  const made = element("div.tile", { role: "option", tabIndex: -1, draggable: true, title: photo.path, photo, showsGuess });
  const unreadable = (why) => element("p", {}, `${photo.path} can't be read: ${why}`);
  const picture = element("img", { src: pictureOf(photo.path, 320), alt: "", loading: "lazy", draggable: false });
  picture.onerror = () => picture.replaceWith(unreadable("it is damaged or gone, or lookalike has stopped"));
  const tool = (kind, text, title, act) => element(`button.${kind}`, {
    tabIndex: -1, title, ariaLabel: title, onclick: (event) => { event.stopPropagation(); made.focus(); act(photo); },
  }, text);
  made.append(
    photo.error ? unreadable(photo.error) : picture,
    element("div.tools", {},
      tool("zoom", "⤢", "Full size (Space)", enlarge),
      tool("more", "≈", "More like this (M)", on.similar),
      photo.family > 1 && tool("family", `×${photo.family}`, "The photos of the same object (F)", on.family)),
    element("div.tag"),
  );
  made.onfocus = () => {
    if (last) last.tabIndex = -1;
    (last = made).tabIndex = 0;
    if (find("#viewer").open) enlarge(photo);
  };
  made.onmousedown = (event) => { made.anchor = event.shiftKey && last; };
  made.onclick = () => {
    const every = allTiles(), ends = [every.indexOf(made.anchor), every.indexOf(made)].sort((a, b) => a - b);
    if (ends[0] >= 0) select(every.slice(ends[0], ends[1] + 1));
    else select([made], made.ariaSelected !== "true");
  };
  made.ondblclick = () => enlarge(photo);
  made.ondragstart = () => {
    if (made.ariaSelected !== "true") select(selected(), false);
    made.focus();
  };
  return repaint(made);
}

export function repaint(made) {
  const { path, label, status, guess, confidence } = made.photo, tag = element("div.tag");
  if (label) coloured(tag, label).append("✓", element("bdi", {}, label));
  else if (status) tag.append(status);
  else if (guess) tag.append(made.showsGuess ? element("bdi", {}, `${guess}?`) : "", percent(confidence));
  tag.hidden = !tag.textContent;
  made.lastChild.replaceWith(tag);
  made.classList.toggle("aside", Boolean(status));
  made.ariaLabel = `${path}: ${label || status || (guess ? `perhaps ${guess}` : "no label")}`;
  return made;
}

export const tileList = (tiles) => element("div.tiles", { role: "listbox", ariaMultiSelectable: true, ariaLabel: "Photos" }, tiles);

// Let photos be dragged to `target`, to give them that class.
export function takesDrops(target, name) {
  target.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    target.classList.add("over");
  };
  target.ondragleave = () => target.classList.remove("over");
  target.ondrop = (event) => { event.preventDefault(); target.ondragleave(); on.drop(name); };
  return target;
}

export function wasSeen(made) {
  const own = made.getBoundingClientRect(), view = find("#view").getBoundingClientRect(), middle = (own.top + own.bottom) / 2;
  return (made.seen ||= view.top < middle && middle < view.bottom);
}

export function focusOn(made) {
  if (!made) return;
  if (find("#viewer").open) made.onfocus(); // the page behind it is inert
  else made.focus();
}

// The next tile in an arrow's direction. Up and down go to the nearest one in the next row.
export function step(key, isSelecting) {
  const every = allTiles(), from = current();
  if (!from) return;
  let to = every[every.indexOf(from) + (key === "ArrowLeft" ? -1 : 1)];
  if (key === "ArrowUp" || key === "ArrowDown") {
    const own = from.getBoundingClientRect(), sign = key === "ArrowUp" ? -1 : 1;
    const cost = (box) => (sign * (box.top - own.top) > 40 ? 4 * Math.abs(box.top - own.top) + Math.abs(box.left - own.left) : Infinity);
    const costs = every.map((each) => cost(each.getBoundingClientRect())), least = Math.min(...costs);
    to = least < Infinity && every[costs.indexOf(least)];
  }
  if (isSelecting) select([from, to].filter(Boolean));
  focusOn(to || from);
}

export function enlarge(photo) {
  const viewer = find("#viewer");
  viewer.querySelector("img").src = pictureOf(photo.path, 4096);
  viewer.querySelector("p").textContent = `${photo.path}  ·  arrows move, a class's key labels, Space closes`;
  viewer.onclick = () => viewer.close();
  viewer.onclose = () => current()?.focus();
  if (!viewer.open) viewer.showModal();
}
