// What fills the middle of the page. A view gives its content, its footer and what Enter does.
import { classNames, coloured, get, state } from "./api.js";
import { counted, element, thousands } from "./common.js";
import { keyOf } from "./sidebar.js";
import { select, takesDrops, tile, tileList } from "./tiles.js";

const message = (title, text) => element("div.wide.empty", {}, element("h2", {}, title), element("p.faint", {}, text));
const hint = (text) => element("p", {}, text);
const button = (text, onclick, properties = {}) => element("button", { onclick, ...properties }, text);
const primary = (text, onclick) => element("button.primary", { onclick }, text, element("kbd", {}, "Enter"));

function group(heading, remark, tiles, kind = "") {
  const title = element("h2", {}, heading, element("span.faint", {}, remark));
  return element(`section.group${kind}`, {}, title, tileList(tiles));
}

export function classGroup(name, tiles) {
  const made = coloured(group([keyOf(name), element("bdi", {}, name)], "", tiles), name);
  return takesDrops(Object.assign(made, { label: name }), name);
}

export async function label(act) {
  const photos = await get("suggest");
  if (!photos.length) {
    return { content: [message("Every photo is done", "Review the labels, or train a model.")], enter: () => act.show(finish) };
  }
  const tilesOf = (test) => photos.filter(test).map((photo) => tile(photo));
  const hasGuesses = photos.some((photo) => photo.guess);
  const guessed = [...new Set(photos.map((photo) => photo.guess).filter(Boolean))]
    .sort((a, b) => classNames().indexOf(a) - classNames().indexOf(b));
  const drawn = hasGuesses ? tilesOf((photo) => photo.drawn) : [];
  const blank = tilesOf((photo) => !photo.guess && !(hasGuesses && photo.drawn));
  const start = state.classes.length ? "Press a class's key for each photo. Guesses begin with the second class."
    : "Press N to name the first photo's class.";
  return {
    content: [
      drawn.length && group("Your call", "drawn at random, to measure the guesses", drawn),
      blank.length && group("What are these?", "", blank, hasGuesses ? "" : ".wide"),
      ...guessed.map((name) => classGroup(name, tilesOf((photo) => photo.guess === name))),
    ],
    footer: [
      hint(hasGuesses ? "These are the hardest photos. Give a wrong guess its class's key, or click it and then its class." : start),
      primary(hasGuesses ? "The rest are right" : "Next photos", act.confirm),
    ],
    enter: act.confirm,
    regroups: true,
  };
}

export async function similar(act, photo) {
  const tiles = (await get("similar", { path: photo.path })).map((each) => tile(each, true));
  return {
    content: [group("This photo", "", [tile(photo, true)]), group("More like it", "unlabelled, nearest first", tiles, ".wide")],
    footer: [hint("Select those that belong, and give them a class."), primary("Back", act.back)],
    enter: act.back,
  };
}

export async function family(act, photo) {
  const tiles = (await get("family", { path: photo.path })).map((each) => tile({ ...each, guess: null }));
  select(tiles);
  return {
    content: [group("One object", counted(tiles.length, "photo"), tiles, ".wide")],
    footer: [hint("A class's key labels all that are selected. Click one to leave it out."), primary("Back", act.back)],
    enter: act.back,
    like: photo.path,
  };
}

export async function review(act) {
  const cards = (await get("review")).map(({ photos, suggested, neighbors }) => {
    const tiles = photos.map((photo) => tile(photo)), given = [...new Set(photos.map((photo) => photo.label))];
    const named = (name) => element("b", {}, element("bdi", {}, name));
    const mend = (text, name, className = "") => button(text, async () => {
      if (!(await act.assign(name, tiles))) return;
      const next = card.nextElementSibling ?? card.previousElementSibling;
      card.remove();
      if (next) next.querySelector(".tile").focus();
      else act.show(review);
    }, { className });
    const verdict = photos.length > 1
      ? [element("p", {}, "One picture under different labels."), given.map((name) => mend(`All are ${name}`, name, name === suggested ? "primary" : ""))]
      : [element("p", {}, "Labelled ", named(given[0]), ", but it looks like ", named(suggested), "."),
        mend(`Change to ${suggested}`, suggested, "primary"), mend(`Keep ${given[0]}`, given[0])];
    const near = element("div.near", {}, element("p.faint", {}, "The nearest labelled photos"), tileList(neighbors.map((photo) => tile(photo))));
    const card = element("section.panel.wide.doubt", {}, tileList(tiles), element("div.verdict", {}, verdict.flat()), near);
    return card;
  });
  return {
    content: cards.length ? cards : [message("Nothing looks wrong", "Labels that the others contradict, and copies under two labels, will show up here.")],
    footer: cards.length ? [hint("Enter takes the suggestion for the photo in focus. Tab reaches the other buttons.")] : [],
    enter: () => document.activeElement.closest(".doubt")?.querySelector(".primary")?.click(),
  };
}

export async function browse(act, query = { kind: state.labelled ? "labelled" : "guessed", label: "", surest: false, page: 0 }) {
  const { count, size, photos } = await get("browse", query), first = query.page * size;
  const turn = (page) => () => act.show(browse, { ...query, page });
  const menu = (name, ariaLabel, options) => element("select", {
    ariaLabel, id: `by-${name}`, onchange: (event) => act.show(browse, { ...query, page: 0, [name]: event.target.value }),
  }, options.map(([value, text]) => element("option", { value, selected: value === String(query[name]) }, text)));
  const hasClasses = ["labelled", "guessed"].includes(query.kind);
  const filters = element("div.wide.filters", {},
    menu("kind", "Which photos", [["labelled", "Labelled"], ["guessed", "Not labelled yet"], ["aside", "Skipped or not usable"], ["unreadable", "Unreadable"]]),
    hasClasses && menu("label", "Class", [["", "Every class"], ...classNames().map((name) => [name, name])]),
    hasClasses && menu("surest", "Order", [["false", "Least sure first"], ["true", "Surest first"]]));
  const range = `${thousands(first + 1)} to ${thousands(first + photos.length)} of ${thousands(count)}`;
  const hasMore = first + size < count;
  return {
    content: [filters, photos.length ? group("Photos", range, photos.map((photo) => tile(photo, true)), ".wide") : message("No such photos", "")],
    footer: [hint("A class's key relabels a photo."), button("Previous", turn(query.page - 1), { disabled: !query.page }), button("Next", turn(query.page + 1), { disabled: !hasMore })],
    enter: hasMore && turn(query.page + 1),
  };
}

export const finish = async () => ({ content: [] });
