// Names from the user only ever become text nodes or attributes.
export function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = Object.assign(document.createElement(name), properties);
  made.classList.add(...classes);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const find = (selector) => document.querySelector(selector);
export const thousands = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${thousands(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${share === 1 ? 100 : Math.min(99, Math.round(100 * share))}%`;

export function bar(end, start = 0) {
  const filled = element("i");
  filled.style.left = `${100 * start}%`;
  filled.style.width = `${100 * (end - start)}%`;
  return element("div.bar", {}, filled);
}

// Make `box` take photos, by a drop or from the file picker, and show what the server says of them.
export function takePhotos(box) {
  const picker = element("input", { type: "file", multiple: true, onchange: () => ask(picker.files) });
  const target = element("label.drop", {}, picker, "Drop a photo here, or choose one");
  const answers = element("div", { role: "status" });
  box.append(target, answers);
  target.ondragover = (event) => { event.preventDefault(); target.classList.add("over"); };
  target.ondragleave = () => target.classList.remove("over");
  target.ondrop = (event) => { event.preventDefault(); target.ondragleave(); ask(event.dataTransfer.files); };

  async function ask(list) {
    const files = [...list], form = new FormData();
    if (!files.length) return;
    files.forEach((file) => form.append("files", file));
    picker.value = "";
    answers.replaceChildren(element("p.faint", {}, "Looking…"));
    const rows = await fetch("predict", { method: "POST", body: form })
      .then((response) => response.json())
      .catch(() => ({ detail: "lookalike does not answer. Is it still running?" }));
    answers.replaceChildren(
      ...(rows.detail ? [element("p.wrong", {}, rows.detail)] : rows.map((row, at) => show(row, files[at]))),
    );
  }

  function show(row, file) {
    if (row.error) return element("p.wrong", {}, `${row.path}: ${row.error}`);
    const picture = element("img", { src: URL.createObjectURL(file), alt: "" });
    picture.onload = () => URL.revokeObjectURL(picture.src);
    const ranked = Object.entries(row.probabilities)
      .sort((a, b) => (b[0] === row.label) - (a[0] === row.label) || b[1] - a[1]).slice(0, 3);
    const lines = ranked.flatMap(([label, p]) => [element("p", {}, element("bdi", {}, label), percent(p)), bar(p)]);
    const remark = row.unknown ? "Unlike the training photos." : row.accepted === false && "Left for a person to decide.";
    return element("div.answer", {}, picture, element("div", {}, lines, remark && element("p.faint", {}, remark)));
  }
}
