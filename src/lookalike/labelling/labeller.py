"""`Labeller`: what to ask next, and what is known so far."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.workers import Progress, Workers
from lookalike.data import Inputs, Label, marks
from lookalike.data.load import reading_options
from lookalike.errors import LookalikeError, check_keywords
from lookalike.labelling.classes import Classes, class_name, spellings
from lookalike.labelling.estimate import Estimate, estimate
from lookalike.labelling.heap import Heap
from lookalike.labelling.learner import Learner, margins
from lookalike.labelling.review import Doubt, doubts
from lookalike.labelling.sheet import Mark
from lookalike.labelling.source import open_photos
from lookalike.model import Answer, Prediction, in_order
from lookalike.result import Result

RANDOM_SHARE = 0.2


@dataclass(frozen=True)
class Question(Prediction):
    drawn: bool = False  # at random, for the estimate: show it without its guess


class Labeller:
    """Labels for a folder of photos, or for a table's. A photo is named by its path inside it.

    With `wait=False` the photos are embedded in the background, and those done so far are used.
    The other keywords are `load_dataset`'s, for labels that the photos already have.
    """

    def __init__(
        self,
        photos: str | PathLike[str],
        labels: str | PathLike[str] | None = None,
        *,
        classes: Iterable[Label] = (),
        features: str | None = None,
        seed: int = 0,
        wait: bool = True,
        threads: int | None = None,
        device: str = "cpu",
        scheduler: Any = None,
        progress: Progress | None = None,
        **reading: Any,
    ) -> None:
        check_keywords(Labeller, reading, reading_options)
        workers = Workers.create(threads, device, scheduler, progress)
        if isinstance(classes, str):
            classes = [name for name in classes.split(",") if name.strip()]
        names = list(dict.fromkeys(map(class_name, classes)))
        options = reading_options(workers, [photos], **reading)
        self.source = open_photos(photos, labels, names, options)
        self._sheet, self.heap = self.source.sheet, Heap(self.source.files, features, seed, workers)
        self._classes = Classes(self._sheet.path, names)
        self._row_of = {name: row for row, name in enumerate(self.heap.names)}
        self._training = {"features": features, "seed": seed, **reading}
        self._lock = threading.RLock()
        self.drawn: set[str] = set()  # the photos that were offered at random
        self._history: list[dict[str, tuple[Mark, Mark]]] = []
        self._learnt: tuple[object, object, Learner, list[str]] | None = None
        self.failure: BaseException | None = None  # of the embedding in the background
        self._marks = self._merged()
        if wait:
            self.heap.fill(is_awaited=True)
        else:
            threading.Thread(target=self._fill, daemon=True).start()

    @property
    def marks(self) -> dict[str, Mark]:
        """What is known of each photo of which anything is. It is replaced, and never changed."""
        with self._lock:
            if self._sheet.refresh():
                self._marks = self._merged()
            return self._marks

    @property
    def labels(self) -> dict[str, str]:
        return {name: mark.label for name, mark in self.marks.items() if mark.label is not None}

    @property
    def classes(self) -> dict[str, int]:
        """Each with its number of labels. A new class comes last."""
        counts = Counter(mark.label for mark in self.marks.values())
        with self._lock:
            self._classes.meet(filter(None, counts))
            return {name: counts[name] for name in self._classes.names}

    def suggest(self, count: int = 20) -> list[Question]:
        """The unlabelled photos most worth a look. A fifth of them are drawn at random."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise LookalikeError(f"suggest takes a number of photos from 1 up, not {count!r}.")
        (learner, _), rows, ready = self._learner(), self._open_rows(), self.heap.codes.ready
        drawn = rows[: int(count * RANDOM_SHARE + self._owed_draw(count))].tolist()
        rest = rows[len(drawn) :]
        chosen = learner.choose(rest[ready[rest]], count - len(drawn))
        chosen += rest[~ready[rest]][: count - len(drawn) - len(chosen)].tolist()
        with self._lock:
            self.drawn |= {self.heap.names[row] for row in drawn}
            self._sheet.behold(self.heap.names[row] for row in chosen + drawn)
        return [
            Question(**vars(each), drawn=row in drawn)
            for row, each in zip(chosen + drawn, self._predictions(chosen + drawn), strict=True)
        ]

    def assign(
        self, labels: Mapping[Any, Label | None], *, overwrite: bool = True, like: str = ""
    ) -> int:
        """A person's labels, by path; None removes one. Returns a number for `undo`.

        `like` is the photo for whose family they are given.
        """
        given = {
            self._name_of(path): None if label is None else class_name(label)
            for path, label in labels.items()
        }
        with self._editing() as known:
            spelled = spellings({*self.classes, *given.values()})
            changes = {}
            for name, label in given.items():
                old = known.get(name, Mark())
                if overwrite or not (old.label or old.status):
                    asked = (
                        marks.AT_RANDOM
                        if name in self.drawn
                        else marks.WITH + like
                        if like not in ("", name)
                        else ""
                    )
                    status = marks.CHECKED if old.label and label else ""
                    changes[name] = Mark(
                        spelled.get(label), marks.PERSON, old.asked or asked, status
                    )
            return self._save(changes)

    def skip(self, paths: Iterable[Any], *, usable: bool = True) -> int:
        """Ask no more about these. Those that are not `usable` get no guess either."""
        mark = Mark(None, marks.PERSON, status=marks.SKIPPED if usable else marks.UNUSABLE)
        paths = [paths] if isinstance(paths, str | PathLike) else paths
        with self._editing():
            return self._save(dict.fromkeys(map(self._name_of, paths), mark))

    def add_class(self, name: Label) -> str:
        with self._lock:
            spellings([*self.classes, class_name(name)])
            self._classes.meet([class_name(name)])
        return class_name(name)

    def rename(self, old: Label, new: Label | None) -> int:
        """To the name of another class, it merges the two; to None, it removes the labels."""
        old, new = str(old), None if new is None else class_name(new)
        with self._editing() as known:
            if old not in self.classes:
                raise LookalikeError(f"There is no class {old!r}.")
            renamed = list(filter(None, (new if c == old else c for c in self._classes.names)))
            spellings(renamed)
            own = {name: mark for name, mark in known.items() if mark.label == old}
            change = self._save(
                {name: mark._replace(label=new, by=marks.PERSON) for name, mark in own.items()}
            )
            self._classes.become(renamed)
            return change

    def undo(self, change: int | None = None) -> list[str]:
        """Take back a change, by default the last, for the photos that have had no other since."""
        with self._editing() as known:
            done = [number for number, each in enumerate(self._history) if each]
            if (change := done[-1] if change is None and done else change) not in done:
                return []
            back = {
                name: old
                for name, (old, new) in self._history[change].items()
                if known.get(name) == new
            }
            self._history[self._save(back)], self._history[change] = {}, {}
            return list(back)

    def predictions(self, paths: Iterable[Any] | None = None) -> list[Prediction]:
        """For these photos, or for every one. A given label stands."""
        return self._predictions(
            range(len(self.heap.names)) if paths is None else list(map(self.row_of, paths))
        )

    def browse(self, kind: str, label: str | None = None) -> list[str]:
        """The "labelled", "guessed", "aside" or "unreadable" photos, the least sure first."""
        (learner, classes), known, names = self._learner(), self.marks, self.heap.names
        if kind == "unreadable":
            return [names[row] for row in sorted(self.heap.errors)]
        if kind == "aside":
            return [name for name, mark in known.items() if mark.status and not mark.label]
        if kind == "labelled":
            own = (
                {}
                if not learner.can_guess
                else dict(zip(learner.rows.tolist(), learner.agreement.tolist(), strict=True))
            )
            paths = [
                name for name, mark in known.items() if mark.label and label in (None, mark.label)
            ]
            return sorted(paths, key=lambda name: own.get(self._row_of[name], 1))
        rows = self._open_rows()
        if learner.can_guess:
            rows = rows[self.heap.codes.ready[rows]]
            if label:  # which would give away the guess for a drawn photo
                rows = rows[~np.isin(rows, [self._row_of[name] for name in self.drawn])]
            probabilities = learner.probabilities(learner.scores[rows])
            order = np.argsort(probabilities.max(axis=1), kind="stable")
            is_asked = np.isin(classes, [label] if label else classes)[probabilities.argmax(axis=1)]
            rows = rows[order[is_asked[order]]]
        return [names[row] for row in rows.tolist()]

    def row_of(self, path: Any) -> int:
        """A photo's place in the heap."""
        return self._row_of[self._name_of(path)]

    def estimate(self) -> Estimate | None:
        """The share of the remaining photos that the guesses get right; None with too few draws."""
        (learner, _), known, names = self._learner(), self.marks, self.heap.names
        asked = np.array(
            [known.get(names[row], Mark()).asked for row in learner.rows.tolist()], str
        )
        is_drawn = asked == marks.AT_RANDOM
        if not learner.can_guess or not is_drawn.any():
            return None
        rows = self._open_rows()
        remaining = margins(learner.scores[rows[self.heap.codes.ready[rows]]])
        # Relatives that were labelled along with a drawn photo would give its answer away.
        fair = ~np.isin(asked, [marks.WITH + names[row] for row in learner.rows[is_drawn]])
        apart = Learner(learner.codes, learner.rows[fair], learner.labels[fair], learner.workers)
        scores = apart.held_out_scores(np.flatnonzero(is_drawn[fair]))
        return estimate(
            remaining, margins(scores), scores.argmax(axis=1) == learner.labels[is_drawn]
        )

    def similar(self, path: Any, count: int = 20) -> list[Prediction]:
        """The unlabelled photos most like this one."""
        row, rows, ready = self.row_of(path), self._open_rows(), self.heap.codes.ready
        among = rows[ready[rows] & (rows != row) & ready[row]]
        return self._predictions(self._learner()[0].nearest(row, among, count))

    def family(self, path: Any) -> list[Prediction]:
        """The photos of the same object, this one among them, once all are embedded."""
        row = self.row_of(path)
        families = (
            self.heap.kinship[1] if self.heap.is_complete else np.arange(len(self.heap.names))
        )
        return self._predictions(np.flatnonzero(families == families[row]).tolist())

    def review(self, count: int = 30) -> list[Doubt]:
        """Copies under two labels, and then the labels that the others contradict most."""
        return doubts(self.heap, self.marks, *self._learner(), count)

    def guess(self, inputs: Inputs) -> list[Prediction]:
        """For images from elsewhere."""
        (learner, classes), standardiser = self._learner(), self.heap.codes.standardiser
        if not learner.can_guess or standardiser is None:
            raise LookalikeError("There is nothing to guess with yet: label photos of two classes.")

        def ranked() -> Iterator[Answer]:
            workers = self.heap.workers.quiet()
            codes = standardiser(self.heap.features.extract_once(inputs.samples, workers), workers)
            for row in learner.probabilities(learner.scores_of(codes)):
                yield _ranked(row, classes), None, None

        return list(in_order(inputs, ranked()))

    def train(self, **options: Any) -> Result:
        """`lookalike.train` on the labels so far."""
        from lookalike.api.training import train

        with self._editing() as known:
            if not self._sheet.marks and 0 < len(known) < len(self.heap.names):
                self._sheet.write(known)  # or the photos beside the class folders would be a fault
        workers = self.heap.workers
        machine = {
            "threads": workers.threads,
            "device": workers.device,
            "scheduler": workers.client,
        }
        return train(self.source.to_train_on(), **self._training | machine | options)

    def _fill(self) -> None:
        try:
            self.heap.fill(is_awaited=False)
            if self.heap.is_complete:
                _ = self.heap.kinship
        except Exception as error:
            self.failure = error

    def _merged(self) -> dict[str, Mark]:
        known = self._sheet.marks
        return {
            name: mark
            for name, mark in (self.source.found(known) | known).items()
            if name in self._row_of
        }

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Mark]]:
        with self._lock, self._sheet.lock:
            yield self.marks

    def _save(self, changes: dict[str, Mark]) -> int:
        """Labels from folders go into the table too, so that it holds the whole set."""
        if changes:
            known = self._sheet.marks
            self._sheet.write(
                {n: mark for n, mark in self._marks.items() if n not in known} | changes
            )
        self._history.append({n: (self._marks.get(n, Mark()), new) for n, new in changes.items()})
        self._marks = self._marks | changes
        return len(self._history) - 1

    def _name_of(self, path: Any) -> str:
        if isinstance(path, str) and path in self._row_of:
            return path
        name = path.path if isinstance(path, Prediction) else Path(path).as_posix()
        for each in (name, self.source.relative(name)):
            if each in self._row_of:
                return each
        raise LookalikeError(f"{path} is none of the photos: name one as `suggest` does.")

    def _owed_draw(self, count: int) -> bool:
        """Small batches have no whole fifth, so they take turns."""
        asked = [mark.asked for mark in self.marks.values() if mark.by == marks.PERSON]
        return count * RANDOM_SHARE < 1 and asked.count(marks.AT_RANDOM) + 1 <= RANDOM_SHARE * (
            len(asked) + count
        )

    def _open_rows(self) -> Array:
        """Those that are yet to be answered, in the heap's random order."""
        is_open = np.ones(len(self.heap.names), bool)
        is_open[
            [self._row_of[n] for n, mark in self.marks.items() if mark.label or mark.status]
        ] = False
        is_open[list(self.heap.errors)] = False
        return self.heap.order[is_open[self.heap.order]]

    def _learner(self) -> tuple[Learner, list[str]]:
        known, codes, learnt = self.marks, self.heap.codes, self._learnt
        if learnt is None or learnt[0] is not known or learnt[1] is not codes:
            pairs = sorted((self._row_of[n], mark.label) for n, mark in known.items() if mark.label)
            pairs = [pair for pair in pairs if codes.ready[pair[0]]]
            classes, labels = np.unique([label for _, label in pairs], return_inverse=True)
            # The heap's threads are busy until it is complete.
            workers = self.heap.workers.quiet() if self.heap.is_complete else Workers()
            learner = Learner(
                codes.array, np.array([row for row, _ in pairs], np.intp), labels, workers
            )
            learnt = self._learnt = known, codes, learner, classes.tolist()
        return learnt[2:]

    def _predictions(self, rows: Sequence[int]) -> list[Prediction]:
        ready, errors = self.heap.codes.ready, self.heap.errors
        (learner, classes), known, answers = self._learner(), self.marks, []
        guesses = learner.probabilities(learner.scores[list(rows)]) if learner.can_guess else None
        for at, row in enumerate(rows):
            name = self.heap.names[row]
            mark = known.get(name, Mark())
            error = errors.get(row) or (mark.status if mark.status == marks.UNUSABLE else None)
            ranked: dict[Label, float] = {mark.label: 1.0} if mark.label else {}
            if guesses is not None and ready[row] and not (ranked or error):
                ranked = _ranked(guesses[at], classes)
            answers.append(Prediction(name, next(iter(ranked), None), ranked, None, error))
        return answers


def _ranked(probabilities: Array, classes: list[str]) -> dict[Label, float]:
    return {classes[c]: float(probabilities[c]) for c in np.argsort(-probabilities, kind="stable")}
