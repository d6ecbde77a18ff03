"""The predictions table: where training ends, and where fusion, scoring and reports begin."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.malignant import malignancy
from dermtail.data.names import among, column_key, name_key, positions
from dermtail.data.tables.frames import frame_html
from dermtail.data.tables.table import ID_COLUMNS, write_table
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath

FLOORS = "min_sensitivity"
CANCERS = "malignant_classes"
REFERRAL = "refer_rule"
OTHER_COLUMNS = ("image", "decision", "diagnosis", "set", "seen", FLOORS, REFERRAL, CANCERS)
SPARE_NAMES = {"risk": "cancer_risk", "refer": "refer_case", "lacks": "lacks_inputs", "warning": "image_warning"}
"""What these columns are called where a class has their name."""
SET_SEPARATOR = "|"
UNFAMILIAR = "unfamiliar image"


@dataclass(frozen=True)
class Referral:
    """Which cases a model refers.

    Attributes:
        target: The share of all cancers that was to be referred.
        threshold: The least risk that is referred.
        promised: The share that is referred with 95% confidence: the target, or less if the cancers were too few.
    """

    target: float
    threshold: float
    promised: float

    def sentence(self) -> str:
        """Say what is referred, and what that promises."""
        text = (
            f"A risk of {100 * self.threshold:.3g}% or more is referred. With 95% confidence, that refers at least "
            f"{100 * self.promised:g}% of cancers like the validation ones."
        )
        return text + f" They were too few to promise {100 * self.target:g}%." * (self.promised < self.target)

    def __str__(self) -> str:
        return SET_SEPARATOR.join(f"{name}={value}" for name, value in asdict(self).items())


@dataclass(frozen=True)
class Predictions:
    """Probabilities and decisions, with a row for each image or lesion.

    Attributes:
        ids: The rows' ids.
        classes: The classes, in the order of the columns.
        probabilities: A `[row, class]` array.
        decisions: Each row's class or action. Under the rule `auto` it has the least expected cost, unless a
            sensitivity floor shifted it. Another tool's table may have none.
        diagnoses: Each row's class. It is kept only beside decisions that can be actions.
        sets: A `[row, class]` array, true for the classes in each row's conformal prediction set.
        seen: How the model knew each row from its training: by `"content"`, by `"id"`, as another `"photograph"` of a
            lesion, or `""` for a new one.
        failures: For each unreadable file, why it has no row.
        warnings: `"unfamiliar image"` for each row that is out of distribution, and otherwise `""`. `None` if the model
            can't tell.
        floors: The least sensitivity of each class that the decisions were shifted to reach, and that the validation
            rows support.
        per: What a row is: an `"image"` or a `"lesion"`.
        lacks: The model's inputs that each row did not have, such as `"close-up|age"`.
        shifted: Whether the rows, as a batch, are unlike the model's validation images. `None` if that was not tested.
            It is not written to a file.
        estimated_mix: The batch's likeliest prevalence, if `shifted` is `False`. It is not written to a file either.
        malignant: The model's cancers, where the classes' names don't tell them.
        risk: Each row's probability of any cancer; `None` if the model doesn't know its cancers.
        refer: Whether each row is referred; `None` if the model has no threshold.
        referral: The `target`, the `threshold` on the risk, and the sensitivity that is `promised`.
    """

    ids: tuple[str, ...]
    classes: tuple[str, ...]
    probabilities: Floats
    decisions: tuple[str, ...] | None = None
    diagnoses: tuple[str, ...] | None = None
    sets: Bools | None = None
    seen: tuple[str, ...] | None = None
    failures: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    per: str = "image"
    lacks: tuple[str, ...] | None = None
    shifted: bool | None = None
    estimated_mix: Mapping[str, float] | None = None
    malignant: tuple[str, ...] = ()
    risk: Floats | None = None
    refer: Bools | None = None
    referral: Referral | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "Predictions":
        """Choose some rows.

        Args:
            rows: Their positions.

        Returns:
            Those rows, without `failures` or the findings about the whole batch.
        """

        def pick(column: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(column[row] for row in rows)

        return Predictions(
            pick(self.ids),
            self.classes,
            self.probabilities[rows],
            self.decisions and pick(self.decisions),
            self.diagnoses and pick(self.diagnoses),
            None if self.sets is None else self.sets[rows],
            self.seen and pick(self.seen),
            warnings=self.warnings and pick(self.warnings),
            floors=self.floors,
            per=self.per,
            lacks=self.lacks and pick(self.lacks),
            malignant=self.malignant,
            risk=None if self.risk is None else self.risk[rows],
            refer=None if self.refer is None else self.refer[rows],
            referral=self.referral,
        )

    @staticmethod
    def join(pieces: Sequence["Predictions"]) -> "Predictions":
        """Put several tables end to end.

        Args:
            pieces: Tables with the same columns.

        Returns:
            All their rows, without `failures` or the findings about a whole batch.
        """

        def joined(name: str) -> Any:
            arrays = [own for piece in pieces if (own := getattr(piece, name)) is not None]
            return np.concatenate(arrays) if arrays else None

        return Predictions(
            tuple(image for piece in pieces for image in piece.ids),
            pieces[0].classes,
            np.concatenate([piece.probabilities for piece in pieces]),
            tuple(name for piece in pieces for name in piece.decisions or ()) or None,
            tuple(name for piece in pieces for name in piece.diagnoses or ()) or None,
            joined("sets"),
            seen=tuple(mark for piece in pieces for mark in piece.seen or ()) or None,
            warnings=tuple(text for piece in pieces for text in piece.warnings or ()) or None,
            floors={name: min(piece.floors.get(name, 1) for piece in pieces) for name in pieces[0].floors},
            malignant=pieces[0].malignant,
            per=pieces[0].per,
            risk=joined("risk"),
            refer=joined("refer"),
            referral=pieces[0].referral,
            lacks=tuple(text for piece in pieces for text in piece.lacks or ()) or None,
        )

    def with_cancers(self, cancers: Sequence[str], referral: Referral | None = None) -> "Predictions":
        """Add the risk and the referrals. Record the cancers, unless the classes' names tell the same.

        Args:
            cancers: The malignant classes.
            referral: The threshold, if there is one.

        Returns:
            The table with its `malignant`, `risk` and `refer`.
        """
        named = all(malignancy(name) == (name in cancers) for name in self.classes)
        risk = risk_of(self.probabilities, self.classes, cancers)
        return replace(
            self,
            malignant=() if named else tuple(cancers),
            risk=risk if cancers else None,
            refer=risk >= referral.threshold if referral else None,
            referral=referral,
        )

    def without_unused(self, known: Sequence[str]) -> "Predictions":
        """The probabilities alone, less any column of zeros that names no known class, such as ISIC's ``UNK``."""
        kept = self.probabilities.any(axis=0) | np.array(among(self.classes, known))
        classes = tuple(compress(self.classes, kept))
        bare = replace(self, decisions=None, diagnoses=None, sets=None, floors={})
        return replace(bare, classes=classes, probabilities=self.probabilities[:, kept])

    def mapped(self, class_map: ClassMap) -> "Predictions":
        """Merged classes add their probabilities. Decisions are renamed, and not made again."""
        if not class_map.renames:
            return self
        classes, places = class_map.merge(self.classes)
        new = {name_key(old): classes[at] for old, at in zip(self.classes, places, strict=True)}

        def renamed(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
            return names and tuple(new.get(name_key(name), name) for name in names)

        # A floor promises nothing of a merged class, so it then keeps the name that it was set for.
        alone = {old: name for old, name in new.items() if list(new.values()).count(name) == 1}
        return replace(
            self,
            classes=classes,
            probabilities=class_map.summed(self.probabilities, self.classes),
            decisions=renamed(self.decisions),
            diagnoses=renamed(self.diagnoses),
            sets=None if self.sets is None else class_map.summed(self.sets.astype(float), self.classes) > 0,
            floors={alone.get(name_key(name), name): level for name, level in self.floors.items()},
            malignant=class_map.merged_cancers(self.malignant, self.classes),
        )

    def calls(self) -> Ints:
        """Give each row's called class, as a position: its diagnosis, else its decision, else its likeliest class."""
        if names := self.diagnoses or self.decisions:
            return np.array(positions(names, self.classes), dtype=np.int64)
        return np.asarray(self.probabilities.argmax(axis=1))

    def unfamiliar(self) -> list[str]:
        """Give the ids of the rows that are out of distribution."""
        return [image for image, text in zip(self.ids, self.warnings or (), strict=False) if text == UNFAMILIAR]

    def to_frame(self) -> pd.DataFrame:
        """Give the table as it is written: the ids, a column for each class, `decision` and any marks."""
        frame = pd.DataFrame(self.probabilities, columns=list(self.classes))
        frame.insert(0, "lesion_id" if self.per == "lesion" else "image", list(self.ids))
        for name, column in (("decision", self.decisions), ("diagnosis", self.diagnoses)):
            if column:
                frame[name] = list(column)
        if self.risk is not None:
            frame[own_column("risk", self.classes)] = self.risk
        if self.refer is not None:
            frame[own_column("refer", self.classes)] = np.where(self.refer, "yes", "no")
        if self.floors:
            frame[FLOORS] = SET_SEPARATOR.join(f"{name}={level:g}" for name, level in self.floors.items())
        if self.sets is not None:
            frame["set"] = [SET_SEPARATOR.join(compress(self.classes, row)) for row in self.sets]
        if self.lacks is not None:
            frame[own_column("lacks", self.classes)] = list(self.lacks)
        if self.seen is not None:
            frame["seen"] = list(self.seen)
        if self.warnings is not None:
            frame[own_column("warning", self.classes)] = list(self.warnings)
        if self.referral:
            frame[REFERRAL] = str(self.referral)
        if self.malignant:
            frame[CANCERS] = SET_SEPARATOR.join(self.malignant)
        return frame

    def __repr__(self) -> str:
        return f"<Predictions: {len(self):,} {self.per}s, of {listing(self.classes)}>"

    def _repr_html_(self) -> str:
        failed = [f"Without a row: {listing(self.failures)}."] if self.failures else []
        return frame_html(self.to_frame(), f"{len(self):,} {self.per}s.", *failed)

    def write(self, path: StrPath) -> None:
        """Write the table as CSV.

        Args:
            path: The file. Any file of that name is replaced.

        Raises:
            DermtailError: The file can't be written.
        """
        frame = self.to_frame()
        write_table(Path(path), list(frame.columns), frame.itertuples(index=False))


def risk_of(probabilities: Floats, classes: Sequence[str], cancers: Sequence[str]) -> Floats:
    """``[row]``: the cancers' summed probability. Rounding keeps the ties that the order of adding would break."""
    own = probabilities[:, [name in cancers for name in classes]]
    return np.asarray(own[:, 0] if len(cancers) == 1 else own.sum(axis=1).clip(0, 1).round(14))


def own_column(name: str, classes: Sequence[str]) -> str:
    return SPARE_NAMES[name] if name in map(column_key, classes) else name


def check_class_names(classes: tuple[str, ...]) -> None:
    """A class can't share its name with another column of the predictions table."""
    if taken := [name for name in classes if column_key(name) in map(column_key, (*OTHER_COLUMNS, *ID_COLUMNS))]:
        raise DermtailError(f"A class is named '{taken[0]}', as a column of the predictions is. Rename it with --map.")
