import numpy as np
import pytest
from PIL import Image

from lookalike import LookalikeError
from lookalike.model import Neighbor
from lookalike.report import neighbors_picture, save_neighbors_picture


def drawn(tmp_path, label="cat", path="cat/1.jpg", colours=("lime",)):
    neighbors = [Neighbor(path, label, 0.5, row) for row in range(len(colours))]
    pictures = [colour and Image.new("RGB", (300, 200), colour) for colour in colours]
    save_neighbors_picture(tmp_path / "a.png", Image.new("L", (8, 8), 7), neighbors, pictures)
    with Image.open(tmp_path / "a.png") as sheet:
        return np.asarray(sheet)


def test_the_query_comes_first_and_the_neighbours_in_order(tmp_path):
    colours = [(255, 0, 0), (0, 255, 0), None, None, None, (255, 0, 255)]
    sheet = drawn(tmp_path, colours=colours)
    query, first, second, sixth = (
        np.argwhere((sheet == colour).all(axis=2)).mean(axis=0)
        for colour in ((7, 7, 7), *filter(None, colours))
    )
    assert query[1] < first[1] == sixth[1] < second[1]
    assert query[0] == first[0] == second[0] < sixth[0]


@pytest.mark.parametrize("fonts", [neighbors_picture.FONTS, ()])
def test_names_can_be_told_apart_with_or_without_fonts(tmp_path, monkeypatch, fonts):
    monkeypatch.setattr(neighbors_picture, "FONTS", fonts)
    assert (drawn(tmp_path, "猫") != drawn(tmp_path, "犬")).any()


def test_a_long_name_keeps_its_end_and_stays_in_its_tile(tmp_path):
    first, second = (drawn(tmp_path, path="folder/" * 99 + name) for name in ("1.jpg", "2.jpg"))
    assert (first != second).any()
    assert (first[:, -neighbors_picture.GAP + 2 :] == 255).all()


def test_too_many_neighbours_are_refused(tmp_path):
    with pytest.raises(LookalikeError, match="smaller --k"):
        drawn(tmp_path, colours=[None] * 201)
