// The labelling page: what each key and button does.
import { classNames, get, post, state, warn } from "./api.js";
import { bar, counted, element, find, takePhotos } from "./common.js";
import { KEYS, drawClasses, drawProgress, pickClass } from "./sidebar.js";
import { allTiles, current, enlarge, focusOn, on, repaint, select, selected, step, targets, wasSeen } from "./tiles.js";
import * as views from "./views.js";

const TABS = { l: "label", r: "review", b: "browse", t: "finish" };
const history = []; // this tab's changes, each with the view that it was made in
let shown = { content: [] }, behind = null, turn = 0, isBusy = false;

// Run something, and put its failure on the page.
const carefully = (work) => async (...given) => {
  try {
    return await work(...given);
  } catch (error) {
    warn(error.message);
  }
};

const show = carefully(async (make, argument) => {
  const own = ++turn, view = { ...(await make(act, argument)), make, argument };
  if (own !== turn) return;
  const isDetour = make === views.similar || make === views.family;
  behind = isDetour ? behind ?? shown : null;
  view.tab = isDetour ? behind.tab : Object.values(TABS).find((name) => views[name] === make);
  display(view);
});

function display(view) {
  const menu = document.activeElement.matches("select") && document.activeElement.id;
  shown.content = [...find("#view").children];
  shown = view;
  find("#view").replaceChildren(...view.content.filter(Boolean));
  find("#actions").replaceChildren(...(view.footer ?? []));
  find("#finish").hidden = !(find("#view").hidden = view.tab === "finish");
  fit(view.regroups);
  find("#view").scrollTop = 0;
  document.querySelectorAll("nav button").forEach((tab) => (tab.ariaCurrent = tab.dataset.view === view.tab));
  allTiles().forEach(wasSeen);
  (menu ? find(`#${menu}`) : view.tab === "finish" ? find("#train") : current())?.focus();
}

// A batch of questions takes the largest tiles at which it needs no scrolling.
function fit(isBatch) {
  const view = find("#view");
  view.style.removeProperty("--side");
  for (let side = 220; isBatch && side >= 108; side -= 8) {
    view.style.setProperty("--side", `${side}px`);
    if (view.scrollHeight <= view.clientHeight) break;
  }
}

// Show what the server has on disk for these photos.
function mark(photos) {
  const byPath = new Map(photos.map((photo) => [photo.path, photo]));
  for (const each of allTiles()) {
    const now = byPath.get(each.photo.path);
    if (!now || (now.label === each.photo.label && now.status === each.photo.status)) continue;
    Object.assign(each.photo, now);
    each.home ??= each.closest(".group");
    if (shown.regroups && each.photo.guess) regroup(each, now.label);
    repaint(each);
  }
}

// A corrected guess moves to its class's group.
function regroup(each, label) {
  const from = each.closest(".group"), hadFocus = document.activeElement === each;
  const existing = [...find("#view").children].find((group) => group.label === label);
  const to = label ? existing ?? find("#view").appendChild(views.classGroup(label, [])) : each.home;
  if (to === from) return;
  to.hidden = false;
  to.lastChild.append(each);
  from.hidden = !from.querySelector(".tile");
  if (hadFocus) each.focus();
}

async function save(name, body) {
  const view = shown;
  find("#saved").textContent = "Saving…";
  try {
    const { change, photos } = await post(name, body);
    if (change !== undefined) history.push({ change, view });
    find("#undo").disabled = !history.length;
    find("#saved").textContent = `Saved in ${state.table}`;
    warn();
    mark(photos);
    if (!isBusy) refresh(); // the next batch comes first
    return true;
  } catch (error) {
    find("#saved").textContent = "Not saved";
    warn(error.message);
    return false;
  }
}

// The focus moves on at once, so that the next key needn't wait for the disk.
function moveOn(tiles) {
  const every = allTiles();
  select(tiles, false);
  focusOn(every.slice(every.indexOf(tiles.at(-1)) + 1).find((each) => !each.photo.label || !shown.regroups) ?? tiles.at(-1));
  return tiles.map((each) => each.photo.path);
}

function assign(name, tiles = targets()) {
  const labels = Object.fromEntries(moveOn(tiles).map((path) => [path, name]));
  return tiles.length > 0 && save("assign", { labels, like: shown.like ?? "" });
}

const skip = (usable, tiles = targets()) => tiles.length && save("skip", { paths: moveOn(tiles), usable });
const sync = carefully(async () => mark((await post("marks", { paths: allTiles().map((each) => each.photo.path) })).photos));

async function confirm() {
  if (isBusy) return; // a second Enter must not confirm photos that nobody has seen
  const unseen = allTiles().filter((each) => each.photo.guess && !each.photo.label && !each.photo.status && !wasSeen(each));
  if (unseen.length) { // nor may one that was never on the screen be confirmed
    unseen[0].scrollIntoView({ block: "start" });
    return unseen[0].focus();
  }
  isBusy = true;
  await sync();
  const guessed = allTiles().map((each) => each.photo).filter((photo) => photo.guess && !photo.label && !photo.status);
  const labels = Object.fromEntries(guessed.map((photo) => [photo.path, photo.guess]));
  if (!guessed.length || (await save("assign", { labels, overwrite: false }))) await show(views.label);
  isBusy = false;
  refresh();
}

async function undo() {
  find("#viewer").close();
  await sync(); // after the edits that are on their way
  const last = history.pop();
  if (!last) return;
  if (!(await save("undo", { change: last.change }))) return history.push(last);
  if (last.view.tab === "review" || last.view.isStale) return show(last.view.make, last.view.argument);
  if (last.view !== shown) display(last.view);
  await sync();
}

async function rename(old, name) {
  shown.isStale = true; // its guesses name the old class
  if (!(await save("rename", { old, new: name }))) return;
  await refresh();
  show(shown.make, shown.make === views.browse ? undefined : shown.argument);
}

const pick = carefully(async () => {
  const tiles = targets(), typed = await pickClass(tiles.length ? `The class of ${tiles.length > 1 ? counted(tiles.length, "photo") : "this photo"}` : "A new class");
  if (!typed) return current()?.focus();
  const { name } = await post("class", { name: typed });
  await refresh();
  assign(name, tiles);
});

function back() {
  const view = behind ?? shown;
  behind = null;
  if (view.isStale) return show(view.make, view.argument);
  display(view);
  sync();
}

const act = { show, assign, confirm, back };
Object.assign(on, {
  similar: (photo) => show(views.similar, photo),
  family: (photo) => show(views.family, photo),
  drop: (name) => assign(name),
});

const refresh = carefully(async () => {
  const instance = state.instance;
  Object.assign(state, await get("state"));
  if (instance && instance !== state.instance) return location.reload();
  document.title = `${(find("#name").textContent = state.name)} · lookalike`;
  drawClasses((name) => assign(name), rename);
  drawProgress(() => show(views.browse, { kind: "unreadable", page: 0 }));
  drawTraining();
  if (state.failure) warn(`No more photos can be looked at: ${state.failure}`);
});

function drawTraining() {
  const { step: doing, share, error, folder } = state.training, status = find("#training");
  const classes = state.classes.filter(([, count]) => count).length;
  find("#plan").textContent = classes < 2 ? "Label photos of two classes first."
    : `lookalike will tune a classifier on your ${counted(state.labelled, "label")}, and test it once.`;
  find("#train").disabled = classes < 2;
  if (status.drawn === (status.drawn = JSON.stringify(state.training))) return;
  status.replaceChildren(...[
    doing && element("p", {}, `${doing}…`), share !== undefined && bar(share),
    error && element("p.wrong", {}, error),
    folder && element("p", {}, `Saved in ${folder}. `, element("a", { href: "report", target: "_blank" }, "Open the report in a new tab")),
  ].filter(Boolean));
  find("#report").replaceChildren(...(folder ? [element("iframe", { src: "report", title: "The report" })] : []));
}

document.onkeydown = (event) => {
  const viewer = find("#viewer"), photo = current()?.photo;
  const key = /^Digit/.test(event.code) && !"?/".includes(event.key) ? event.code.at(-1) : event.key.length > 1 ? event.key : event.key.toLowerCase();
  const isUndo = (event.ctrlKey || event.metaKey) && key === "z";
  if (find("dialog[open]:not(#viewer)") || event.target.matches("select") || event.altKey) return;
  if (((event.ctrlKey || event.metaKey) && !isUndo) || (event.repeat && !key.startsWith("Arrow"))) return;
  if (["Enter", " "].includes(key) && event.target.matches("button, a, input")) return;
  const name = classNames()[KEYS.indexOf(key)];
  const action = (name && (() => assign(name))) || (key.startsWith("Arrow") && (() => step(key, event.shiftKey))) || {
    " ": () => (viewer.open ? viewer.close() : photo && enlarge(photo)),
    s: () => skip(true),
    x: () => skip(false),
    n: pick,
    u: undo,
    z: isUndo && undo,
    ...(viewer.open ? {} : {
      Enter: shown.enter,
      Escape: () => (selected().length ? select(selected(), false) : behind && back()),
      a: () => select([...(current()?.parentElement.children ?? [])]),
      m: () => photo && on.similar(photo),
      f: () => photo && on.family(photo),
      "?": () => find("#keys").showModal(),
      [key in TABS && key]: () => show(views[TABS[key]]),
    }),
  }[key];
  if (!action) return;
  event.preventDefault();
  action();
};

document.querySelectorAll("nav button").forEach((tab) => (tab.onclick = () => show(views[tab.dataset.view])));
find("#pick").onclick = pick;
find("#skip").onclick = () => skip(true);
find("#unusable").onclick = () => skip(false);
find("#undo").onclick = undo;
find("#help").onclick = () => find("#keys").showModal();
find("#train").onclick = carefully(async () => { await post("train"); refresh(); });
takePhotos(find("#try"));
find("#view").onscroll = () => allTiles().forEach(wasSeen);
window.onresize = () => fit(shown.regroups);

await refresh();
await show(views.label);
for (;;) { // another tab, or a spreadsheet, may change the labels too
  await new Promise((resolve) => setTimeout(resolve, state.training.step ? 400 : 1500));
  if (!document.hidden) await Promise.all([refresh(), sync()]);
}
