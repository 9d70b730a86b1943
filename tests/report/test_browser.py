"""The pages as a browser shows them."""

import pytest

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.diagnostics.stress import stress
from lookalike.report import render_report, render_stress

from .conftest import ODD_NAMES, noisy_images, train

PHONE = 360
DECODE_IMAGES = """() => Promise.all([...document.images].map(image => {
    image.loading = "eager";
    return image.decode();
})).then(all => all.length)"""


@pytest.fixture
def show(browser, tmp_path):
    """Open a page from a file. It must log nothing, and ask for nothing else."""
    file, page = tmp_path / "page.html", browser.new_page()
    page.set_default_timeout(180_000)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(html, width=1200):
        file.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert not complaints
    assert {url for url in requests if not url.startswith("data:")} == {file.as_uri()}


def test_a_cell_opens_to_exactly_its_images(show, odd_result):
    page = show(render_report(odd_result, Workers()))
    test, names = odd_result.test, odd_result.dataset.names
    answers = test.probabilities.argmax(axis=1)
    first_mistake = (answers != test.labels).argmax()
    true, said = test.labels[first_mistake], answers[first_mistake]
    expected = {names[row] for row in test.rows[(test.labels == true) & (answers == said)]}

    cell = page.locator(".matrix tbody tr").nth(int(true)).locator("td").nth(int(said))
    gallery = page.locator(".gallery:visible")
    assert (cell.inner_text(), gallery.count()) == (str(len(expected)), 0)
    cell.locator("button").click()
    title = gallery.locator("h3").inner_text()
    assert title == f"{test.classes[true]}, taken for {test.classes[said]}"
    assert set(gallery.locator(".file").all_inner_texts()) == expected
    assert gallery.locator("img").count() == len(expected)
    gallery.get_by_label("Close").click()
    assert gallery.count() == 0
    assert page.evaluate(DECODE_IMAGES) > 100


def test_odd_names_are_shown_as_they_are(show, odd_result):
    page = show(render_report(odd_result, Workers()))
    for headings in (".matrix thead th", ".matrix tbody th", ".classes tbody th"):
        assert sorted(page.locator(headings).all_inner_texts()) == sorted(ODD_NAMES)
    assert "<i>broken.jpg" in page.locator("#skipped").inner_text()


@pytest.mark.parametrize("n_classes", [2, 20, 100])
def test_the_page_fits_a_phone(show, n_classes):
    images, labels = noisy_images(n_classes, 6)
    names = [f"a_long_name_without_a_single_space_in_it_{label}" for label in labels]
    result = train(images, names, features="pixels", classifier="knn", metric="l2")
    page = show(render_report(result, Workers()), PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE


def test_the_stress_page(show, odd_result, odd_folder):
    measured = stress(odd_result.model, lk.load_dataset(odd_folder))
    page = show(render_stress(measured, Workers()), PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert page.evaluate(DECODE_IMAGES) == 6 * 4 + len(ODD_NAMES) * 4
    assert sorted(page.locator("#variation h3 bdi").all_inner_texts()) == sorted(ODD_NAMES)
    for number, difficulty in enumerate(measured.difficulties):
        figures = page.locator("#difficulties .panel").nth(number).locator("b").all_inner_texts()
        assert figures == [f"{each:.1%}" for each in (measured.accuracy, *difficulty.accuracies)]
