import json
import sys

import pytest

from lookalike.data import Skipped, load_dataset, load_inputs
from lookalike.errors import LookalikeError
from tests.data.files import encoded, labels_of, lay_out, picture_for, pixels_of, rows_of, write

FILES = ["img/0007.jpg", "img/0008.jpg", "img/0009.jpg"]
LABELS = ["café", "tea", "tea"]
CLEAN = "file,label\nimg/0007.jpg,café\nimg/0008.jpg,tea\nimg/0009.jpg,tea\n"
BODY = CLEAN.partition("\n")[2]
SAVED = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "empty columns": "," + CLEAN.replace("\n", ",,\n,"),
    "title": "Drinks, by image\nMade on Monday,\n\n" + CLEAN,
    "title that names a column": "Image,list\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# file,label\n" + CLEAN + "# the end\n",
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "no header": BODY,
    "header twice": CLEAN.replace("img/0009", "file,label\nimg/0009"),
    "File and Label": "File,Label\n" + BODY,
    "filename and class": "filename,class\n" + BODY,
    "image": " Image , CLASS \n" + BODY,
    "id": "id,label\n" + BODY,
    "unknown names": "Bild,Getränk\n" + BODY,
    "an index": "id,file,label\n" + "".join(f"{i},{r}\n" for i, r in enumerate(BODY.split())),
    "backslashes": CLEAN.replace("/", "\\"),
    "dot": CLEAN.replace("img", "./img"),
    "space after the comma": CLEAN.replace(",", ", "),
    "quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "no extension": CLEAN.replace(".jpg", ""),
    "bare ids": CLEAN.replace(".jpg", "").replace("img/", ""),
    "ids without their zeros": CLEAN.replace(".jpg", "").replace("img/000", ""),
    "other letter case": CLEAN.replace("jpg", "JPG").replace("img", "Img"),
    "from another computer": CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
    "from the folder above": CLEAN.replace("img/", "drinks/img/"),
}


@pytest.fixture
def folder(tmp_path):
    return lay_out(tmp_path / "drinks", FILES)


def load(folder, text, **options):
    data = text.encode() if isinstance(text, str) else text
    return load_dataset(write(folder / "labels.csv", data), **options)


@pytest.mark.parametrize("way", SAVED)
def test_a_manifest_however_it_was_saved(folder, way):
    dataset = load(folder, SAVED[way])
    assert (list(dataset.names), labels_of(dataset), dataset.skipped) == (FILES, LABELS, [])
    assert (pixels_of(dataset) == [picture_for(name) for name in FILES]).all()


def test_absolute_paths_give_relative_names(folder):
    assert list(load(folder, CLEAN.replace("img", f"{folder}/img")).names) == FILES


@pytest.mark.parametrize("label", ["猫", "=1+1", "Кошка", "None", "<script>", "07", "a'b", "🙂"])
def test_labels_stay_text(folder, label):
    assert labels_of(load(folder, CLEAN.replace("café", label)))[0] == label


def test_whole_numbers_are_one_label_however_they_are_written(folder):
    text = "file,label\nimg/0007.jpg,10.0\nimg/0008.jpg,2\nimg/0009.jpg,2.0"
    assert load(folder, text).classes == ["2", "10"]
    assert load(folder, text.replace("10.0", "2.000")).classes == ["2", "2.0", "2.000"]


def test_a_row_of_totals_is_no_class(folder):
    dataset = load(folder, CLEAN + "Total,3")
    assert labels_of(dataset) == LABELS
    assert dataset.skipped == [Skipped("labels.csv, line 5", "names no image")]


def test_splits_and_groups(folder):
    lay_out(folder, ["a.png", "b.png"])
    text = (
        "file,label,Split,group\n0007,a,Train,p\n0008,b,train,p\n0009,a,val,q\na,b,test,\nb,b,test,"
    )
    dataset = load(folder, text)
    assert dataset.splits.tolist() == [0, 0, 1, 2, 2]
    assert dataset.groups.tolist() == [0, 0, 1, 2, 3]
    assert dataset.take([4, 0]).groups.tolist() == [3, 0]


def test_flags_name_the_columns(folder):
    text = "a,b,c,d,e\n0007,x,u,train,1\n0008,x,v,test,1\n"
    with pytest.raises(LookalikeError, match="--label-column one of a, b, c, d, e"):
        load(folder, text)
    dataset = load(
        folder, text, image_column="a", label_column="C", split_column="d", group_column="e"
    )
    assert rows_of(dataset) == {FILES[0]: ("u", "train"), FILES[1]: ("v", "test")}
    assert dataset.groups.tolist() == [0, 0]
    with pytest.raises(LookalikeError, match="no column 'f'"):
        load(folder, text, image_column="a", label_column="f")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label,class\nimg/0007.jpg,a,b\n", "--label-column"),
        ("file,caption\nimg/0007.jpg,a\nimg/0008.jpg,b\n", "--label-column"),
        ("file,label\nimg/0007.jpg,black, strong\n", "Line 2 .* 3 cells"),
        ("file,label,split\nimg/0007.jpg,a,train\nimg/0008.jpg,a,later\n", "Line 3 .* 'later'"),
        ("file,label,split\nimg/0007.jpg,a,train\nimg/0008.jpg,a,\n", "Line 3 .* split ''"),
        ("file,label\nimg/0007.jpg,Tea\nimg/0008.jpg,tea\n", "'Tea' and 'tea'"),
        ('file,label\nimg/0007.jpg,"a\nimg/0008.jpg,b\n', "quote"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("file,label\n", "lists no images"),
        ("", "lists no images"),
        ("file,label\nx.jpg,a\ny.jpg,b\n", "no such file"),
    ],
)
def test_an_unclear_manifest_is_refused_with_its_cause(folder, text, message):
    with pytest.raises(LookalikeError, match=message):
        load(folder, text)


def test_a_name_that_fits_two_files_is_refused(folder):
    with pytest.raises(LookalikeError, match=r"could be img/0007\.jpg or old/0007\.png"):
        load(lay_out(folder, ["old/0007.png"]), SAVED["bare ids"])


def test_rows_that_cannot_be_used_are_named(folder):
    dataset = load(lay_out(folder, ["a.png"]), CLEAN + "other/0007.jpg,tea\na.png,\n,tea\n")
    assert dataset.skipped == [
        Skipped("labels.csv, line 7", "names no image"),
        Skipped("other/0007.jpg", "no such file"),
        Skipped("a.png", "has no label"),
    ]


def test_a_class_whose_files_are_all_missing_is_an_error(folder):
    with pytest.raises(LookalikeError, match="class milk"):
        load(folder, CLEAN + "img/0010.jpg,milk\n")


def test_a_folder_is_read_through_its_manifest(folder):
    load(folder, CLEAN)
    assert labels_of(load_dataset(folder)) == LABELS
    assert len(load_inputs(folder / "labels.csv").strict()) == 3


def test_a_manifest_for_each_split(tmp_path):
    lay_out(tmp_path, ["train/1.png", "train/2.png", "test/1.png"])
    write(tmp_path / "train.csv", b"id,label\n1,a\n2,b")
    write(tmp_path / "test.csv", b"id,label\n1,b")
    write(tmp_path / "sample_submission.csv", b"id,label\n1,a")
    assert rows_of(load_dataset(tmp_path)) == {
        "train/1.png": ("a", "train"),
        "train/2.png": ("b", "train"),
        "test/1.png": ("b", "test"),
    }
    assert list(load_dataset(tmp_path / "test.csv").names) == ["test/1.png"]


def test_folders_and_a_manifest_must_agree(tmp_path):
    lay_out(tmp_path, ["a/1.png", "b/2.png"])
    write(tmp_path / "labels.csv", b"file,label,group\na/1.png,a,p\nb/2.png,b,p")
    assert load_dataset(tmp_path).groups.tolist() == [0, 0]
    write(tmp_path / "labels.csv", b"file,label\na/1.png,b\nb/2.png,a")
    with pytest.raises(LookalikeError, match="say different things"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, exclude="labels.csv").classes == ["a", "b"]
    assert labels_of(load_dataset(tmp_path, label_column="label")) == ["b", "a"]


def write_parquet(path, columns, names=None):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {"info": {"features": {"fine_label": {"names": names, "_type": "ClassLabel"}}}}
    path.parent.mkdir(exist_ok=True)
    metadata = {"huggingface": json.dumps(features)} if names else None
    parquet.write_table(arrow.table(columns, metadata=metadata), path)
    return path


def test_parquet_as_hugging_face_writes_it(tmp_path):
    cells = [{"bytes": encoded(picture_for(name)), "path": name} for name in FILES]
    for split, labels in {"train": [1, 0, 0], "test": [0, 1, -1]}.items():
        columns = {"img": cells, "fine_label": labels, "coarse_label": [0, 0, 0]}
        write_parquet(tmp_path / f"data/{split}-00000-of-00001.parquet", columns, ["tea", "café"])
    dataset = load_dataset(tmp_path)
    assert labels_of(dataset) == [*LABELS, "tea", "café"]
    assert dataset.splits.tolist() == [0, 0, 0, 2, 2]
    assert (pixels_of(dataset)[:3] == [picture_for(name) for name in FILES]).all()
    assert dataset.skipped == [
        Skipped("data/test-00000-of-00001.parquet[2]/0009.jpg", "has no label")
    ]
    assert load_dataset(tmp_path, label_column="coarse_label").classes == [0]


def test_parquet_of_paths(folder):
    columns = {"path": FILES, "label": LABELS, "group": [5, 5, None]}
    dataset = load_dataset(write_parquet(folder / "all.parquet", columns))
    assert (list(dataset.names), labels_of(dataset)) == (FILES, LABELS)
    assert dataset.groups.tolist() == [0, 0, 1]


def test_parquet_needs_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(LookalikeError, match=r"\[parquet\]"):
        load_dataset(write(tmp_path / "a.parquet", b"PAR1"))
