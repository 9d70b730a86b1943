"""The labelling page in Chromium, and its server's guard."""

import http.server
import shutil
import signal
import subprocess
import threading
import urllib.request
from contextlib import ExitStack
from functools import partial

import pytest
from PIL import Image

from lookalike.labelling import heap
from lookalike.web.labelling import labelling_app
from tests.data.files import write
from tests.features.support import photo
from tests.labelling.conftest import CLASSES, answer, open_heap, running, write_heap
from tests.support import command, fetch

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


@pytest.fixture
def serve(browser):
    """Open a labeller's page. It must raise no error, and ask for nothing from elsewhere."""
    with ExitStack() as stack:
        errors, elsewhere = [], []

        def open_page(labeller, size=(1440, 900)):
            url, stop = stack.enter_context(running(labelling_app(labeller)))
            context = stack.enter_context(
                browser.new_context(viewport={"width": size[0], "height": size[1]})
            )
            page = context.new_page()
            page.on("pageerror", errors.append)
            page.on("dialog", errors.append)
            page.on(
                "request",
                lambda r: r.url.startswith((url, "blob:", "data:")) or elsewhere.append(r.url),
            )
            page.goto(url)
            expect(page.locator("#view > *").first).to_be_visible()
            page.stop_server = stop
            return page

        yield open_page
    assert errors == elsewhere == []


def focused(page):
    return page.evaluate("document.activeElement.photo.path")


def tile(page, path):
    return page.get_by_title(path, exact=True).first


def shown(page):
    return page.eval_on_selector_all(".tile", "tiles => tiles.map(tile => tile.photo)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, name):
    for _ in range(40):
        if (
            page.evaluate(
                "(document.activeElement.ariaLabel ?? document.activeElement.textContent)"
            )
            == name
        ):
            return
        press(page, "Tab")
    raise AssertionError(f"Tab never reaches {name}")


def test_labelling_by_keyboard_alone(serve, photos, truth):
    page, named = serve(labeller := open_heap(photos)), []
    for _ in range(20):
        if (label := truth[path := focused(page)]) in named:
            press(page, str(named.index(label) + 1))
        else:
            named.append(label)
            press(page, "n", *label, "Enter")
        expect(tile(page, path)).to_contain_text(f"✓{label}")
        assert f"{path},{label},person" in (photos / "labels.csv").read_text()
    press(page, "Enter")
    expect(page.get_by_text("Your call")).to_be_visible()
    batch = shown(page)
    assert [each["guess"] for each in batch[:4]] == [None] * 4
    assert all(each["guess"] == truth[each["path"]] for each in batch[4:])

    press(page, "s", "x", "ArrowDown")
    moved = focused(page)
    press(page, str(named.index(other := next(c for c in named if c != truth[moved])) + 1))
    expect(page.locator(".group", has=tile(page, moved)).locator("h2")).to_contain_text(other)
    assert [labeller.marks[each["path"]].status for each in batch[:2]] == ["skipped", "not usable"]
    press(page, "u")
    expect(tile(page, moved)).not_to_contain_text("✓")
    press(page, " ")
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 24)
    press(page, " ")
    expect(page.locator(".tile:focus")).to_be_visible()
    press(page, "Enter")
    expect(page.locator("#progress")).to_contain_text("36 of 90")
    assert labeller.labels.items() <= truth.items()
    expect(tile(page, moved)).to_have_count(0)
    press(page, "Control+z")
    expect(page.locator("#progress")).to_contain_text("20 of 90")
    expect(tile(page, moved)).to_be_visible()


def test_labelling_with_a_mouse_and_changing_classes(serve, photos, truth):
    labeller = open_heap(photos, classes=CLASSES)
    page = serve(labeller, (820, 1100))
    paths = [each["path"] for each in shown(page)]
    tile(page, paths[0]).click()
    tile(page, paths[2]).click(modifiers=["Shift"])
    page.get_by_title("ant", exact=True).click()
    tile(page, paths[3]).drag_to(page.get_by_title("bee", exact=True))
    expect(page.locator("#progress")).to_contain_text("4 of 90")
    assert labeller.classes == {"ant": 3, "bee": 1, "cow": 0}
    for old, new, classes in (
        ("ant", "emmet", ["emmet", "bee", "cow"]),
        ("emmet", "bee", ["bee", "cow"]),
    ):
        tab_to(page, f"Rename, merge or remove {old}")
        press(page, "Enter", *new, "Enter")
        expect(page.locator("#classes bdi")).to_have_text(classes)
    assert labeller.classes["bee"] == 4
    page.get_by_label("Rename, merge or remove bee").click()
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(page.locator("#progress")).to_contain_text("0 of 90")
    assert page.evaluate("document.documentElement.scrollWidth") == 820


def test_guesses_below_the_fold_are_shown_before_they_are_confirmed(serve, photos, truth):
    answer(labeller := open_heap(photos), truth)
    page = serve(labeller, (1000, 420))
    press(page, "Enter")
    assert page.evaluate("view.scrollTop") > 0 and len(labeller.labels) == 20


def test_the_viewer_labels_only_its_photo_and_many_classes_hide_no_button(serve, photos, truth):
    labeller = open_heap(photos, classes=[f"class {number}" for number in range(40)])
    for size in ((1366, 680), (768, 1024)):
        page = serve(labeller, size)
        expect(page.locator("#undo")).to_be_in_viewport(ratio=1)
    path = focused(page)
    press(page, "a", " ", "2")
    expect(page.locator(".tile .tag.class")).to_have_count(1)
    assert labeller.labels == {path: "class 1"}
    press(page, "u")
    expect(page.locator(".tile .tag.class")).to_have_count(0)


def test_more_like_this_and_a_family(serve, photos):
    photos.mkdir()
    for number in range(120):
        Image.fromarray(photo(64, 64, number // 3)).rotate(2 * (number % 3)).save(
            photos / f"p{number // 3}_{number % 3}.png"
        )
    page = serve(labeller := open_heap(photos, classes=["a"]))
    part = focused(page).partition("_")[0]
    press(page, "m")
    expect(page.get_by_text("More like it")).to_be_visible()
    assert {each["path"].partition("_")[0] for each in shown(page)[:3]} == {part}
    press(page, "f")
    expect(page.get_by_text("One object")).to_be_visible()
    press(page, "1", "Enter")
    expect(page.get_by_text("What are these?")).to_be_visible()
    expect(page.locator(".tile .tag.class").first).to_be_visible()
    assert sorted(labeller.labels) == [f"{part}_{view}.png" for view in range(3)]


def test_the_page_works_while_the_photos_are_embedded(serve, photos, truth, monkeypatch):
    go, fill = threading.Event(), heap.Heap.fill
    monkeypatch.setattr(
        heap.Heap, "fill", lambda *given, **named: go.wait() and fill(*given, **named)
    )
    page = serve(open_heap(photos, classes=CLASSES, wait=False))
    expect(page.locator("#progress")).to_contain_text("No need to wait")
    press(page, "1")
    expect(page.locator("#saved")).to_have_text("Saved in labels.csv")
    go.set()
    expect(page.locator("#progress")).not_to_contain_text("No need to wait")


def test_review_browse_and_the_estimate(serve, photos):
    truth = write_heap(photos, 150)
    shutil.copy(photos / "1.png", photos / "copy.png")
    answer(labeller := open_heap(photos), truth | {"copy.png": "bee"}, 5)
    labeller.assign({"0.png": None, "1.png": "bee", "copy.png": "cow"})
    labeller.assign({"0.png": "bee"})
    page = serve(labeller)
    expect(page.locator("#estimate")).to_contain_text("to 100% right")
    press(page, "r")
    expect(page.locator(".doubt")).to_have_count(2)
    expect(page.locator(".doubt").last.locator(".near .tag")).to_have_text(["✓ant"] * 4)
    page.get_by_role("button", name="All are bee").click()
    expect(page.locator(".doubt")).to_have_count(1)
    press(page, "Enter")
    expect(page.get_by_text("Nothing looks wrong")).to_be_visible()
    assert (labeller.labels["0.png"], labeller.labels["copy.png"]) == ("ant", "bee")

    press(page, "b")
    page.get_by_label("Which photos").select_option("guessed")
    expect(page.locator(".tile .tag.class")).to_have_count(0)
    page.get_by_label("Class", exact=True).first.select_option("cow")
    expect(page.locator(".tile .tag", has_text="ant")).to_have_count(0)
    found = shown(page)
    assert {truth[each["path"]] for each in found} == {"cow"}
    assert (confidence := [each["confidence"] for each in found]) == sorted(confidence)


def test_finishing(serve, photos, truth, tmp_path):
    answer(labeller := open_heap(photos), truth, 2)
    page = serve(labeller)
    press(page, "t")
    page.set_input_files("input[type=file]", photos / "1.png")
    expect(page.locator(".answer p").first).to_contain_text("bee")
    press(page, "Enter")
    expect(page.frame_locator("iframe").locator("h1")).to_contain_text("100.0%")
    assert (tmp_path / "runs/photos/model.safetensors").exists()
    page.set_input_files("input[type=file]", [photos / "2.png", photos / "labels.csv"])
    expect(page.locator(".answer p").first).to_contain_text("cow")
    expect(page.locator("#try")).to_contain_text("labels.csv: not in an image format")


def test_a_reload_two_tabs_and_a_stopped_server(serve, photos, truth):
    answer(labeller := open_heap(photos), truth)
    page = serve(labeller)
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.get_by_text("Your call")).to_be_visible()
    path = next(each["path"] for each in shown(page) if each["guess"] == "ant")
    tile(page, path).focus()
    press(page, "2")
    expect(tile(page, path)).to_contain_text("✓bee")
    press(other, "Enter")
    expect(other.locator("#progress")).to_contain_text("36 of 90")
    page.reload()
    expect(page.locator("#progress")).to_contain_text("36 of 90")
    assert labeller.labels[path] == "bee"
    expect(page.locator(".tile:focus")).to_be_visible()
    page.stop_server()
    press(page, "1")
    expect(page.get_by_role("alert")).to_contain_text("lookalike has stopped")
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator(".tile .tag.class")).to_have_count(0)


def test_names_stay_text_and_a_damaged_photo_is_named(serve, photos):
    odd = "<img src=x onerror=alert(1)>"
    write_heap(photos, 6, lambda number, label: f"{odd}&#{number}.png")
    write(photos / "bad.jpg", b"")
    page = serve(open_heap(photos, classes=[odd]))
    press(page, "1")
    expect(page.locator(".tile .tag").first).to_have_text(f"✓{odd}")
    expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 24)
    page.get_by_role("button", name="1 file can't be read").click()
    expect(page.get_by_text("bad.jpg can't be read: empty file")).to_be_visible()


def test_another_sites_page_can_read_and_change_nothing(serve, photos, truth, tmp_path):
    page = serve(labeller := open_heap(photos))
    write(tmp_path / "site/index.html", b"<p>another site")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    outcomes = other.evaluate(
        """async (url) => {
            const body = JSON.stringify({labels: {"0.png": "x"}}), picture = new Image();
            picture.src = url + "picture?path=0.png";
            const blind = {method: "POST", mode: "no-cors", body};
            await fetch(url + "api/assign", blind).catch(() => {});
            const tries = [fetch(url + "api/state"), picture.decode()];
            return (await Promise.allSettled(tries)).map(each => each.status);
        }""",
        page.url,
    )
    assert outcomes == ["rejected"] * 2 and labeller.labels == {}


def test_the_command_serves_its_own_pictures_to_its_own_page_alone(photos, truth, tmp_path):
    shutil.copy(photos / "0.png", tmp_path / "outside.png")
    arguments = command("label", photos, "--features", "pixels", "--no-browser", "--port", 0)
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert (
                url.startswith("http://127.0.0.1:") and fetch(f"{url}picture?path=0.png")[0] == 200
            )
            for path in ("../outside.png", tmp_path / "outside.png", "labels.csv"):
                assert fetch(f"{url}picture?path={urllib.request.quote(str(path))}")[0] == 404
            for headers in (
                {"Host": "example.test"},
                {"Origin": "http://example.test"},
                {"Origin": "null"},
            ):
                assert fetch(f"{url}api/state", headers=headers)[0] == 403
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "")
