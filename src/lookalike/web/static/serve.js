// A box to try the model in, and its OpenAPI document as text.
import { counted, element, find, takePhotos } from "./common.js";

takePhotos(find("#try"));
const [health, api] = await Promise.all(["health", "openapi.json"].map(async (url) => (await fetch(url)).json()));
const classes = health.classes.slice(0, 30).join(", ") + (health.classes.length > 30 ? ", …" : "");
find("#about").textContent = `This model tells ${counted(health.classes.length, "kind")} of photo apart: ${classes}. ${health.rule ?? ""}`;
const url = new URL("predict", location.href);
find("#example").textContent = `curl --data-binary @photo.jpg ${url}\ncurl -F files=@a.jpg -F files=@b.jpg ${url}`;

const described = (things) => element("dl", {}, Object.entries(things).flatMap(([name, { description }]) => [
  element("dt", {}, name), element("dd", {}, description),
]));
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, { description, responses }] of Object.entries(methods)) {
    find("#docs").append(element("h3", {}, `${method.toUpperCase()} ${path}`), element("p", {}, description), described(responses));
  }
}
find("#docs").append(element("h3", {}, "Each answer"), described(api.components.schemas.Answer.properties));
