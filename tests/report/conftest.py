import warnings
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.report import render_report

ODD_NAMES = ["<script>", "=1+1", "[red]", "猫", "$x$", "a&amp;\"'"]


class Markup(HTMLParser):
    """A page's tags and its visible text, as the standard library reads them."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.pieces = html, [], []
        self.feed(html)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self.pieces.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def report_of(result):
    return Markup(render_report(result, Workers(2)))


def train(data, labels=None, **options):
    with warnings.catch_warnings(action="ignore", category=lk.LookalikeWarning):
        return lk.train(data, labels, save=False, **options)


def noisy_images(n_classes, each, side=12, noise=150):
    """Each class is one pattern under so much noise that some images are mistaken."""
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(n_classes), each)
    patterns = random.uniform(90, 165, (n_classes, side, side, 3))
    images = patterns[labels] + random.normal(0, noise, (len(labels), side, side, 3))
    return images.clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="session")
def odd_folder(tmp_path_factory):
    """Given splits, with odd names, two leaks and an unreadable file."""
    root = tmp_path_factory.mktemp("private") / "<b>photos"
    images, labels = noisy_images(len(ODD_NAMES), 20)

    def save(split, number):
        name = ODD_NAMES[labels[number]]
        (root / split / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number]).save(root / split / name / f"{name}{number}.png")

    for number in range(len(images)):
        save("train" if number % 4 else "test", number)
    save("test", 1)
    save("test", 21)
    (root / "train" / "猫" / "<i>broken.jpg").write_bytes(b"not an image")
    return root


@pytest.fixture(scope="session")
def odd_result(odd_folder):
    return train(odd_folder, features="pixels", classifier="knn,softmax", metric="l2")
