"""Weighing the evidence on each picture's label and split, and accounting for every file.

A flag outranks a table, and a table outranks folder names. Where the evidence points two ways,
the error shows both, each with the flags that take it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from lookalike.data.archives import is_archive
from lookalike.data.assemble import Listing
from lookalike.data.dataset import Options, Skipped
from lookalike.data.files import MISSING, Tree, excluding
from lookalike.data.labels import TRAIN, NoLabelsError, clean, natural_order, split_named
from lookalike.data.layout.claims import Claims, labelled_by, merge
from lookalike.data.layout.columns import NO_COLUMN, describe, spelling
from lookalike.data.layout.discovery import Discovery
from lookalike.data.layout.file_names import labels_in_names, offer_pattern
from lookalike.data.layout.folders import (
    FolderReading,
    folder_of,
    is_unsorted,
    read_folders,
    shared_depth,
    split_among,
)
from lookalike.data.layout.locate import Locator
from lookalike.data.layout.manifest import Manifest, read_manifest
from lookalike.data.layout.masks import find_companions
from lookalike.data.layout.tables import read_table
from lookalike.errors import LookalikeError, Way, listed

_NO_FOLDERS = FolderReading({}, {}, set())


def list_tables(tables: Tree, path: Path, options: Options) -> Listing:
    """Tables that were given alone, or that hold the images themselves."""
    root = None if is_archive(path) else (path if path.is_dir() else path.parent).absolute()
    locator, manifests = Locator(root, None, options.exclusions), []
    for name, file in tables.items():
        table = read_table(name, file, options.columns, locator.knows)
        manifests.append(read_manifest(table, locator, options.known_classes, options))
    return _Evidence({}, manifests, {}, path, options).listing()


def list_pictures(pictures: Tree, others: Tree, path: Path, options: Options) -> Listing:
    """A folder or an archive of pictures, and the `others` in it that are not clutter."""
    locator = Locator(path.absolute() if path.is_dir() else None, pictures, options.exclusions)
    companions = locator.companions if others else find_companions(pictures)
    usable = {n: f for n, f in pictures.items() if n not in companions} if companions else pictures
    evidence = _Evidence(usable, [], companions, path, options)
    classes = evidence.folders.classes if len(evidence.folders.classes) > 1 else set()
    found = Discovery(others, pictures, locator, classes | options.known_classes, options)
    evidence.manifests = found.manifests
    if options.class_level is None and options.label_pattern is None:
        for name, fault in found.faults.items():
            ways = evidence.keeping_to_folders(list(found.faults)) if classes else []
            ways = ways or [Way("To do without it", excluding([name]))] * bool(found.manifests)
            raise LookalikeError(fault.cause, *fault.ways, *ways) from fault
        if found.doubts and not (classes or found.manifests or options.partly_labelled):
            raise NoLabelsError(found.doubts[0].cause, *evidence.offers())
    listing = evidence.listing()
    listing.unused += found.unused + [
        Skipped(n, e.cause.rstrip(".")) for n, e in found.faults.items()
    ]
    return listing


@dataclass
class _Evidence:
    pictures: Tree
    manifests: list[Manifest]
    companions: dict[str, str]
    path: Path
    options: Options

    def listing(self) -> Listing:
        options = self.options
        self._check_flags()
        by_path = options.class_level is not None or options.label_pattern is not None
        if not options.labelled:
            manifests = [replace(m, labels=[0] * len(m.table.lines)) for m in self.manifests]
        elif by_path and self.pictures:
            manifests = [replace(manifest, labels=None) for manifest in self.manifests]
        else:
            manifests = self._with_labels()
        claims = merge(manifests)
        if claims.labels or (claims.final and options.partly_labelled):
            return self._listed(claims, *self._from_tables(claims))
        if options.label_pattern is not None and self.pictures:
            options.obeyed.add("--label-pattern")
            names = list(self.pictures)
            found = zip(names, labels_in_names(options.label_pattern, names), strict=True)
            labels = {name: label for name, label in found if label}
            return self._listed(claims, labels, "labels in file names", "--label-pattern misses it")
        options.obeyed.add("--class-level")
        folders = self.folders if self.folders.labels else self._read_folders(self.pictures)
        labels = {
            n: c for n in self.pictures if (c := folders.labels.get(folder_of(n))) is not None
        }
        listing = self._listed(claims, labels, "class folders", "not in a class folder", folders)
        if not options.partly_labelled and (
            not listing.names or len(listing.names) < len(listing.skipped)
        ):
            raise NoLabelsError(
                f"{'Most of the' if labels else 'The'} images in {self.path} are not in class "
                "folders: give one folder for each class, or a CSV with a column of labels.",
                *(self.keeping_to_folders([]) if labels else self.offers()),
            )
        return listing

    @cached_property
    def folders(self) -> FolderReading:
        """What the folders alone would say, if that is plain."""
        try:
            return self._read_folders(self.pictures)
        except LookalikeError:
            return _NO_FOLDERS

    def keeping_to_folders(self, tables: list[str]) -> list[Way]:
        levels, classes = self.folders.levels, natural_order(self.folders.classes)
        flags = ("--class-level", str(*levels)) if len(levels) == 1 else excluding(tables)
        return [Way(f"For the folders {listed(classes)}", flags)] * (
            len(classes) > 1 and bool(flags)
        )

    def offers(self) -> list[Way]:
        ways = offer_pattern(list(self.pictures))
        if (
            self.options.known_classes
            and not any(map(folder_of, self.pictures))
            and self.path.is_dir()
        ):
            ways.append(
                Way(f"If all are of a class {self.path.resolve().name}", ("--class-level", "0"))
            )
        return ways

    def _read_folders(self, pictures: Tree) -> FolderReading:
        path = self.path  # to a model, one photo has the class of the folder that it is in
        folder = (
            path.absolute().parent if path.is_file() and not is_archive(path) else path.resolve()
        )
        try:
            return read_folders(pictures, str(path), folder.name, self.options)
        except NoLabelsError as error:
            if self.options.partly_labelled:
                return _NO_FOLDERS
            raise NoLabelsError(error.cause, *self.offers(), *error.ways) from None

    def _check_flags(self) -> None:
        for role, name in self.options.columns.items():
            columns = (
                m.table.header[m.columns.roles[role]]
                for m in self.manifests
                if role in m.columns.roles
            )
            is_waived = self.manifests and (role, name) == ("split", NO_COLUMN)
            if is_waived or any(spelling(column) == spelling(name) for column in columns):
                self.options.obeyed.add(f"--{role}-column")
            elif self.manifests and role != "image":
                table = self.manifests[0].table
                raise LookalikeError(
                    f"{table.name} has no column {name!r}: "
                    f"give --{role}-column one of {describe(table)}."
                )

    def _with_labels(self) -> list[Manifest]:
        """The manifests; where none has a column that is plainly the labels, find one or stop."""
        if any(manifest.labels is not None for manifest in self.manifests):
            return self.manifests
        has_classes = (
            len(self.folders.classes) > 1 or self.folders.classes & self.options.known_classes
        )
        for manifest in self.manifests:
            table, columns = manifest.table, manifest.columns
            rivals = [
                i for i in columns.candidates if not has_classes or self._is_rival(manifest, i)
            ]
            if rivals and not has_classes and len(columns.others) == 1:
                return labelled_by(self.manifests, table.header[rivals[0]])
            is_spare = (
                has_classes
                or self.options.partly_labelled
                or (self.pictures and len(table.header) < 2)
            )
            if rivals or not is_spare:
                raise NoLabelsError(
                    f"{table.name} names the pictures, but which of its columns holds their labels "
                    f"is not plain: give --label-column one of {describe(table)}.",
                    *(
                        Way(f"For {table.header[i]}", ("--label-column", table.header[i]))
                        for i in rivals[:4]
                    ),
                    *self.keeping_to_folders([each.name for each in self.manifests]),
                )
        return self.manifests

    def _is_rival(self, manifest: Manifest, column: int) -> bool:
        """Values that each lie in one class folder only refine it, unless those are numbered."""
        cells, labels = manifest.table.column(column), self.folders.labels
        pairs = {(str(cells[e.row]), labels.get(folder_of(e.name))) for e in manifest.entries}
        values = len({value for value, _ in pairs})
        are_numbered = len({name.rstrip("0123456789") for name in self.folders.classes}) == 1
        is_finer = len(self.folders.classes) < values <= len(cells) / 10
        return values > 1 and (len(pairs) > values or (are_numbered and is_finer))

    def _from_tables(self, claims: Claims) -> tuple[dict[str, Any], str, str, FolderReading]:
        """The tables' labels, and the folders' for other pictures if both have the same classes."""
        classes = {str(label).casefold(): label for label in claims.labels.values()}
        source, labels = listed(claims.sources), dict(claims.labels)
        if self.pictures and "label" not in self.options.columns:
            for name, label in claims.labels.items():
                above = (
                    {clean(part).casefold() for part in name.split("/")[:-1]}
                    if "/" in name
                    else set()
                )
                named = {part for part in above & classes.keys() if split_named(part) is None}
                if named and str(label).casefold() not in above and name not in claims.final:
                    raise self._two_ways(claims, f"{name} is {label} in the table")
        rest = {
            name: file
            for name, file in self.pictures.items()
            if name not in claims.blanks and name not in labels
        }
        folders = self.folders
        if not folders.classes and rest:
            folders = _Evidence(rest, [], {}, self.path, self.options).folders
        if any(name.casefold() in classes for name in folders.classes):
            for name in rest:
                if (label := folders.labels.get(folder_of(name))) is not None:
                    labels[name] = classes.get(label.casefold(), label)
            claims.forget_missing()
        elif "label" not in self.options.columns and not claims.is_marked:
            sorted_ = Counter(folders.labels.get(folder_of(name)) for name in rest)
            if len(sorted_.keys() - {None}) > 1 and sorted_.total() - sorted_[None] > len(labels):
                raise self._two_ways(claims, f"the table labels only {len(labels):,} pictures")
        layout = f"labels in {source}" + (
            " and in folders" if len(labels) > len(claims.labels) else ""
        )
        return labels, layout, f"not in {listed([m.name for m in claims.manifests])}", _NO_FOLDERS

    def _two_ways(self, claims: Claims, detail: str) -> LookalikeError:
        manifests = [manifest for manifest in claims.manifests if manifest.labels]
        first = manifests[0]
        column = first.table.header[first.columns.roles.get("label", 0)]
        return LookalikeError(
            f"In {self.path}, the folders and {first.name} say different things: {detail}.",
            *[Way(f"For {first.name}", ("--label-column", column))]
            * ("label" in first.columns.roles),
            *self.keeping_to_folders([manifest.name for manifest in manifests]),
        )

    def _listed(
        self,
        claims: Claims,
        labels: dict[str, Any],
        layout: str,
        why_not: str,
        folders: FolderReading = _NO_FOLDERS,
    ) -> Listing:
        """Give each picture its split, or its reason for being left out."""
        files = claims.files | self.pictures if claims.labels else self.pictures
        masks = self.companions
        if claims.labels and (masks or not self.pictures):  # a table may list them as images
            listed_masks = find_companions({n: files[n] for n in labels if files[n] is not MISSING})
            masks = {n: why for n, why in masks.items() if n not in labels} | listed_masks
        listing = Listing(layout, skipped=claims.skipped, unused=claims.unused)
        listing.left_out += [Skipped(name, why) for name, why in masks.items()]
        homes = list(map(folder_of, files))
        shared = shared_depth(set(homes))

        @cache
        def by_path(folder: str, label: Any) -> list[int | None]:
            if folders is not _NO_FOLDERS:
                return [folders.splits.get(folder)]
            parts = folder.split("/")[shared:-1][::-1]
            if label in parts:  # a class may be called train
                parts.remove(label)
            return [split_among(parts)]

        for (name, file), folder in zip(files.items(), homes, strict=True):
            if name in masks:
                continue
            label = labels.get(name)
            splits = claims.splits.get(name) or by_path(folder, label)
            if label is None:
                is_meant = (
                    self.options.class_level is not None or why_not != "not in a class folder"
                )
                is_meant = is_meant or splits[0] not in (None, TRAIN) or is_unsorted(folder)
                if not claims.is_marked:
                    skipped = Skipped(name, claims.blanks.get(name, why_not))
                    (listing.left_out if is_meant else listing.skipped).append(skipped)
            elif claims.lists_training and name not in claims.splits and splits[0] in (None, TRAIN):
                listing.left_out.append(Skipped(name, "in none of the lists of splits"))
            else:
                for split in splits:
                    listing.add(file, name, label, split or TRAIN)
        if claims.final:
            listing.asked = [claims.final.get(name) for name in listing.names]
        listing.groups, listing.columns = claims.about(listing.names)
        return listing
