"""Files that only accompany a picture: its segmentation mask, or the RAW file that it came from.

Names propose a kind of file, such as `*_gt.png` or the PNG beside each JPEG. A few of them are
then decoded, and the kind is a mask if they are flatter than the pictures that they go with.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from lookalike.data.files import File, Tree, suffix_of
from lookalike.data.images.decode import RAW_SUFFIXES, decode
from lookalike.errors import Unreadable

SAMPLE = 5  # files of a kind
MOST_SCOUTED = 1_000  # names, in which to look for a sign of pairs
MOST_KINDS = 20
FEW_COLOURS = 32
PHOTO, FLAT, BLACK_AND_WHITE = range(3)

_WORDS = r"mask|seg|segmentation|gt|gtfine|ground.?truth|annotation|label|trimap|lesion"
_MASK_WORD = re.compile(rf"(?<![a-z])({_WORDS})s?(?![a-z])")
_SEPARATOR = re.compile(r"[ ._-]")


def find_companions(pictures: Tree) -> dict[str, str]:
    """Their names, each with the reason to leave it out."""
    names = list(pictures)
    bare = [name[: name.rfind(".")].lower() for name in names]
    by_bare = dict(zip(bare, names, strict=True))
    scouts = random.Random(0).sample(bare, min(len(bare), MOST_SCOUTED))
    paired: dict[tuple[str, str], list[File]] = defaultdict(list)
    for each in scouts:
        for affix in (affix for other, affix in _without_affix(each) if other in by_bare):
            sign = max(re.split(r"\d+", affix), key=len)
            paired[sign, suffix_of(by_bare[each])].append(pictures[by_bare[each]])
    commonest = sorted(paired, key=lambda kind: -len(paired[kind]))[:MOST_KINDS]
    signs = {kind[0] for kind in commonest if _flatness(paired[kind]) != PHOTO}
    signs |= set(_MASK_WORD.findall("\n".join(scouts)))
    twins: dict[str, list[str]] = {}
    for key, name in zip(bare, names, strict=True) if len(by_bare) < len(bare) else ():
        if by_bare[key] != name:
            twins.setdefault(key, [by_bare[key]]).append(name)
    if not signs and not twins:
        return {}

    found, has_sign = {}, re.compile("|".join(map(re.escape, signs)) or "^$").search
    kinds: dict[tuple[str, str], dict[str, str | None]] = defaultdict(dict)  # each with its partner
    for key, name in zip(bare, names, strict=True):
        if key not in twins and not has_sign(key):
            continue
        suffix = suffix_of(name)
        others = [
            other for other in twins.get(key, ()) if suffix_of(other) not in (suffix, *RAW_SUFFIXES)
        ]
        if others and suffix in RAW_SUFFIXES:
            found[name] = "the RAW file of another picture"
            continue
        partner, affix = next(
            ((by_bare[other], affix) for other, affix in _without_affix(key) if other in by_bare),
            (others[0], "") if others else (None, ""),
        )
        words = " ".join(_MASK_WORD.findall(key))
        if partner or words:
            kinds[words or re.sub(r"\d+", "", affix), suffix][name] = partner
    for kind in sorted(kinds, key=lambda kind: -len(kinds[kind]))[:MOST_KINDS]:
        if _are_masks(kinds[kind], bool(_MASK_WORD.search(kind[0])), pictures):
            found |= dict.fromkeys(kinds[kind], "a mask of another picture")
    return found


def _without_affix(bare: str) -> Iterator[tuple[str, str]]:
    """The names that this one may be made from, each with what was added: words, or a subfolder."""
    folder, slash, stem = bare.rpartition("/")
    cuts = [match.start() for match in _SEPARATOR.finditer(stem)]
    shorter = [(stem[:cut], stem[cut:]) for cut in cuts[:-4:-1]]
    shorter += [(stem[cut + 1 :], stem[: cut + 1]) for cut in cuts[:1]]
    for core, affix in shorter:
        if affix.strip(" ._-0123456789"):
            yield folder + slash + core, affix
    if slash:
        above, slash, own = folder.rpartition("/")
        for core in (stem, *(core for core, _ in shorter)):
            yield above + slash + core, own


def _are_masks(partners: dict[str, str | None], is_called_so: bool, pictures: Tree) -> bool:
    own = _flatness([pictures[name] for name in partners])
    if own == PHOTO:
        return False
    others = [name for name in partners.values() if name]
    if is_called_so and len(others) > len(partners) / 2:
        return True
    others = others or [name for name in pictures if name not in partners]
    if is_called_so and len(others) < len(partners) / 2:
        return False  # the word is in the name of the data set, or of its main class
    return own > _flatness([pictures[name] for name in others])


def _flatness(files: Sequence[File]) -> int:
    levels = []
    for file in files[:: max(1, len(files) // SAMPLE)][:SAMPLE]:
        try:
            pixels = decode(file, at_least=1).pixels
        except Unreadable:
            continue
        pixels = pixels[:: 1 + len(pixels) // 64, :: 1 + pixels.shape[1] // 64, :3]
        shades = pixels.reshape(-1, pixels.shape[2]).astype(float)
        colours = len(np.unique(shades @ [1, 2**16, 2**32][: shades.shape[1]]))
        if np.mean((shades < 16) | (shades > 239)) > 0.9 and (pixels.itemsize == 1 or colours < 3):
            levels.append(BLACK_AND_WHITE)
        else:
            levels.append(FLAT if colours <= min(FEW_COLOURS, len(shades) / 4) else PHOTO)
    return sorted(levels)[len(levels) // 2] if levels else PHOTO
