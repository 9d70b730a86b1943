"""What several tables say together. Two of them may not contradict each other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lookalike.data import marks
from lookalike.data.dataset import Skipped
from lookalike.data.files import MISSING, Tree, excluding
from lookalike.data.labels import TRAIN, split_mentioned
from lookalike.data.layout.columns import BLANKS
from lookalike.data.layout.manifest import ONE_LABEL, Manifest, labels_in, named, one_spelling
from lookalike.errors import LookalikeError, Way, listed

FEW_IN_TWO_SPLITS = 0.1  # such pictures are leaks, which the test reports; more are another plan


@dataclass
class Claims:
    """By the pictures' names."""

    manifests: list[Manifest]
    files: Tree = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)
    blanks: dict[str, str] = field(default_factory=dict)  # why a listed picture has no label
    splits: dict[str, list[int | None]] = field(default_factory=dict)
    final: dict[str, str] = field(default_factory=dict)  # how a person was asked, in `label`
    skipped: list[Skipped] = field(default_factory=list)
    unused: list[Skipped] = field(default_factory=list)
    lists_training: bool = False  # whether a picture that no table gives a split is in none

    @property
    def sources(self) -> list[str]:
        return [f"{each.name} ({each.label_source})" for each in self.manifests if each.labels]

    @cached_property
    def is_marked(self) -> bool:
        """Whether `label` wrote one of the tables, so that unlabelled pictures are as expected."""
        return any(manifest.is_marked for manifest in self.manifests)

    def forget_missing(self) -> None:
        """For class folders that hold only a part of what the tables list."""
        for name in [name for name, file in self.files.items() if file is MISSING]:
            self.unused.append(Skipped(name, "listed in a table, but there is no such file"))
            del self.files[name]

    def about(self, names: Sequence[str]) -> tuple[list[Any] | None, dict[str, list[Any]]]:
        """These pictures' groups, if any table has some, and the tables' other columns."""
        columns: dict[str | None, dict[str, Any]] = {}
        for manifest in self.manifests:
            table, chosen = manifest.table, manifest.columns
            offered: dict[str | None, int] = {table.header[i]: i for i in chosen.others}
            offered |= {None: chosen.roles["group"]} if "group" in chosen.roles else {}
            for key, cells in ((key, table.column(i)) for key, i in offered.items()):
                columns.setdefault(key, {}).update(
                    (entry.name, cell)
                    for entry in manifest.entries
                    if isinstance(cell := cells[entry.row], str | int | float)
                    and cell not in BLANKS
                )
        values = {key: list(map(cells.get, names)) for key, cells in columns.items() if cells}
        return values.pop(None, None), {str(key): cells for key, cells in values.items()}


def labelled_by(manifests: list[Manifest], column_name: str) -> list[Manifest]:
    """The manifests, with that column as the labels of each that has it."""

    def relabelled(manifest: Manifest) -> Manifest:
        index, old = manifest.table.header.index(column_name), manifest.columns
        others = [i for i in old.others if i != index]
        columns = replace(old, roles=old.roles | {"label": index}, others=others)
        return replace(manifest, columns=columns, labels=labels_in(manifest.table, columns))

    return [relabelled(each) if column_name in each.table.header else each for each in manifests]


def merge(manifests: list[Manifest]) -> Claims:
    claims = Claims(manifests := sorted(manifests, key=lambda each: not each.is_marked))
    distinct = [set(each.labels or ()) - {None} for each in manifests]
    in_use = [{each.labels[e.row] for e in each.entries} for each in manifests if each.labels]
    names = listed([each.name for each in manifests if each.labels])
    spelled = one_spelling(
        sorted(set().union(*in_use) - {None}, key=str), names, not claims.is_marked
    )
    said_by: dict[str, Manifest] = {}
    for manifest, own in zip(manifests, distinct, strict=True):
        if len(own) == 1 and max(map(len, distinct)) > 1 and _is_sample(manifest):
            claims.unused.append(Skipped(manifest.name, "gives every test picture one label"))
            continue
        claims.skipped += manifest.skipped if manifest.labels else []
        by, asked = (named(manifest.table, column) for column in (marks.BY, marks.ASKED))
        for entry in manifest.entries if manifest.labels else ():
            name, label = entry.name, spelled.get((manifest.labels or [])[entry.row])
            if name in claims.final:
                continue
            if manifest.is_marked and by[entry.row] == marks.PERSON:
                claims.final[name] = asked[entry.row]
            claims.files[name] = entry.file
            if label is None:
                claims.blanks[name] = manifest.why_unlabelled(entry)
            elif str(earlier := claims.labels.setdefault(name, label)) != str(label):
                raise _two_labels(name, (earlier, label), said_by[name], manifest, manifests)
            else:
                said_by.setdefault(name, manifest)
    _merge_splits(claims)
    return claims


def _is_sample(manifest: Manifest) -> bool:
    return split_mentioned(manifest.name) is None and all(
        split_mentioned(entry.name) for entry in manifest.entries
    )


def _two_labels(
    name: str, labels: tuple[Any, Any], first: Manifest, second: Manifest, every: list[Manifest]
) -> LookalikeError:
    if first is second:
        return LookalikeError(
            f"{first.name} lists {name} as {labels[0]} and as {labels[1]}: {ONE_LABEL}."
        )
    return LookalikeError(
        f"{name} is {labels[0]} in {first.name}, and {labels[1]} in {second.name}.",
        *(Way(f"For {each.name}", excluding(_rivals(each, every))) for each in (first, second)),
    )


def _rivals(manifest: Manifest, every: list[Manifest]) -> list[str]:
    """The tables with labels for the same pictures."""
    own = {entry.name for entry in manifest.entries}
    return [
        other.name
        for other in every
        if other is not manifest and other.labels and any(e.name in own for e in other.entries)
    ]


def _merge_splits(claims: Claims) -> None:
    manifests = claims.manifests
    telling = [m for m in manifests if any(entry.split is not None for entry in m.entries)]
    told = {entry.split for manifest in telling for entry in manifest.entries} - {None}
    if told <= {TRAIN}:  # train.csv may be all that there is, and the folders may say more
        _check_every_split_is_told(manifests, telling)
        return
    kept: list[Manifest] = []
    for manifest in sorted(telling, key=lambda each: re.findall(r"\d+", each.name)):  # by plan
        own = [entry for entry in manifest.entries if entry.split is not None]
        clashes = sum(e.split not in claims.splits.get(e.name, [e.split]) for e in own)
        if clashes <= max(1, FEW_IN_TWO_SPLITS * len(own)) and clashes < len(own):
            kept.append(manifest)
            for entry in own:
                if entry.split not in (splits := claims.splits.setdefault(entry.name, [])):
                    splits.append(entry.split)
    if rivals := [manifest.name for manifest in telling if not any(manifest is k for k in kept)]:
        others = listed([manifest.name for manifest in kept])
        raise LookalikeError(
            f"{listed(rivals)} and {others} put the same pictures in different splits.",
            Way(f"To keep to {others}", excluding(rivals)),
        )
    claims.lists_training = TRAIN in told
    if claims.lists_training:
        _check_every_split_is_told(manifests, telling)


def _check_every_split_is_told(manifests: list[Manifest], telling: list[Manifest]) -> None:
    """Beside train.csv, the pictures of testA.csv must not be trained on for want of a split."""
    told = {entry.name for manifest in telling for entry in manifest.entries}
    for manifest in manifests if telling else ():
        names = [entry.name for entry in manifest.entries] if manifest.labels else []
        if (
            names
            and not manifest.is_marked
            and not any(name in told or split_mentioned(name) for name in names)
        ):
            raise LookalikeError(
                f"Beside {telling[0].name}, the split of {manifest.name} is not plain: put train, "
                "val or test in its name, as a word of its own.",
                Way("To do without it", excluding([manifest.name])),
            )
