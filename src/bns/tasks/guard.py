"""Decides whether an update would harm its task.

The update's own held-out images cannot vouch for it, since its mistakes are in their labels too.
benchmarks/safe_updates.py measures these checks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import bdtr

from bns.core.label_sets import Labels, counts, has, split
from bns.core.route import Route
from bns.core.score import score_classes
from bns.data.wording import count, some
from bns.inference.predictor import Predictor
from bns.networks.decision import decide
from bns.networks.heads import ridge_margins
from bns.results import ClassChange
from bns.search.trainer import Trainer
from bns.search.trial import Outcome
from bns.store.replay import EXEMPLARS, SplitIndex
from bns.training.objective import Flags, Floats

_SUSPECT = 1 / 3
"""The share of a class's labels that must be in doubt. Shuffling two classes puts half in doubt."""
_MARGIN_DROP = 0.02
"""Of a margin of at most 1. Sound images raise it, and those from another camera leave it alone."""
_LEVEL, _CLASS_DROP = 0.05, 0.2
"""Of McNemar's test, and the recall that a class may give up to new classes that resemble it."""


@dataclass(frozen=True, eq=False)
class _Question:
    """A choice of one among classes: the task itself, or one label of a multi-label task."""

    classes: Sequence[str]
    """The old version's."""
    labels_N: Labels
    was_N: Labels
    now_N: Labels
    among_old_N: Labels
    """The new version's answers, if it had only the old classes."""
    level: float


class Guard:
    """Rows are the trainer's: the training images, and then the held-out ones.

    It judges what the versions have learned, and so leaves out a threshold for a recall.
    """

    def __init__(
        self,
        trainer: Trainer,
        before: SplitIndex,
        after: SplitIndex,
        old: Route,
        new: Route,
        out_of_fold_NC: Floats,
        outcome: Outcome,
    ) -> None:
        """`out_of_fold_NC` is the old version's, and `outcome` the new one's."""
        self._trainer, self._before, self._after = trainer, before, after
        self._old, self._new, data = old, new, trainer.data
        self._multi_label = old.head.multi_label
        self._labels_N = np.concatenate([data.train.labels, data.held_out.labels])
        rows, known_N = before.find(np.concatenate([data.train.hashes, data.held_out.hashes]))
        self._added_N = ~known_N
        self._kept_N = known_N & (before.labels[rows] == self._labels_N)
        was_NC, self._now_NC = self._logits(old), self._logits(new)

        # Where both versions were cross-validated on an image, those are its honest answers.
        folded_N = outcome.rows_N < len(data.train)
        folded_N[folded_N] = ~np.isnan(out_of_fold_NC[outcome.rows_N[folded_N], 0])
        folded = outcome.rows_N[folded_N]
        was_NC[folded] = out_of_fold_NC[folded]
        self._now_NC[folded] = new.head.calibrated(outcome.logits_NC[folded_N])
        self._was_N, self._now_N = _answers(old, was_NC), _answers(new, self._now_NC)
        self._held_before_N = known_N & before.held_out[rows]
        self._folded_N = np.isin(np.arange(len(rows)), folded)
        self._unseen_N = ~np.any([*data.seen.values()], 0) & (
            np.arange(len(rows)) >= len(data.train)
        )
        self._unseen_N[folded] = True

    def find_fault(self) -> str | None:
        faults = (self._contradiction(one) or self._regression(one) for one in self._questions())
        return self._exchange() or next(filter(None, faults), None)

    def comparison(self) -> tuple[ClassChange, ...]:
        """On the images that each version answered without having been trained on them."""
        rows_N, classes = self._unseen_N, self._new.head.classes
        was, now = (
            score_classes(self._labels_N[rows_N], answers_N[rows_N], classes, self._multi_label)
            for answers_N in (self._was_N, self._now_N)
        )
        rows = zip(classes, was, now, strict=True)
        return tuple(ClassChange(name, a.images, a.correct, b.correct) for name, a, b in rows)

    def _questions(self) -> Iterator[_Question]:
        classes, each = self._old.head.classes, (self._labels_N, self._was_N, self._now_N)
        if not self._multi_label:
            # More classes are harder to tell apart, which is no fault of the update.
            among_old_NC = np.where(np.isin(self._new.head.classes, classes), self._now_NC, -np.inf)
            yield _Question(classes, *each, _answers(self._new, among_old_NC), _LEVEL)
            return
        for name in classes:
            pair = np.array([f"not {name}", name], object)
            labels_N, was_N, now_N = (pair[has(one, name, True).astype(int)] for one in each)
            yield _Question([*pair], labels_N, was_N, now_N, now_N, _LEVEL / len(classes))

    def _exchange(self) -> str | None:
        """Known images that come again with two folders swapped look like corrections."""
        classes, now_N = self._old.head.classes, self._after.find(self._before.hashes)[0]
        sizes, lost, won = (
            counts(self._before.labels, self._multi_label),
            Counter[str](),
            Counter[str](),
        )
        for pair in zip(self._before.labels, self._after.labels[now_N], strict=True):
            was, now = ({*split(label, self._multi_label)} for label in pair)
            if not (now - was).isdisjoint(classes):
                lost.update(was - now)
                won.update(now - was)
        traded = [c for c in classes if min(lost[c], won[c]) > _SUSPECT * sizes[c]]
        if len(traded) < 2:
            return None
        return f"the classes {some([*map(repr, traded)], 8)} would exchange many of their images"

    def _contradiction(self, question: _Question) -> str | None:
        """New images that the old version takes for another class have wrong labels, or else come
        from elsewhere. Only wrong labels make the remembered images harder to tell apart."""
        labels_N, was_N = question.labels_N, question.was_N
        added_N = self._added_N & np.isin(labels_N, question.classes)
        given = Counter(labels_N[added_N])
        doubted_N = added_N & (was_N != labels_N)
        suspects = [c for c, n in Counter(labels_N[doubted_N]).items() if n >= _SUSPECT * given[c]]
        if not suspects or not self._kept_N.any():
            return None
        kept, added = (np.flatnonzero(rows_N)[:EXEMPLARS] for rows_N in (self._kept_N, added_N))
        rows = np.append(kept, added)
        targets_R = torch.from_numpy(np.unique(labels_N, return_inverse=True)[1][rows])
        without_K, together_K = ridge_margins(self._old_features[rows], targets_R, len(kept))
        drops_K = (without_K - together_K).numpy()

        taken = Counter(zip(labels_N[doubted_N], was_N[doubted_N], strict=True))
        pairs = [(c, d, n) for (c, d), n in taken.most_common() if c in suspects]
        if drops_K.mean() <= _MARGIN_DROP:
            # Among many classes, the harm to two of them is lost in the mean.
            pairs = [
                (c, d, n)
                for c, d, n in pairs
                if bdtr(given[c] - n, given[c], 0.5) < question.level
                and drops_K[np.isin(labels_N[kept], (c, d))].sum()
                > 2 * _MARGIN_DROP * np.isin(labels_N[kept], (c, d)).sum()
            ]
        told = [f"{n:,} of {count(given[c], 'new image')} of {c!r} for {d!r}" for c, d, n in pairs]
        return f"the new labels contradict the old ones: it takes {some(told)}" if told else None

    def _regression(self, question: _Question) -> str | None:
        """Says what got clearly worse, or what looks ruined on however few images."""
        labels_N, old_classes, level = question.labels_N, question.classes, question.level
        was_N, now_N = question.was_N == labels_N, question.now_N == labels_N
        fairly_N, rows_N = question.among_old_N == labels_N, self._held_before_N
        # Not on cross-validated images: the versions' folds differ, which alone moves a few points.
        if _chance_of_no_loss(was_N[rows_N], fairly_N[rows_N]) < level:
            judged = f", judged by {old_classes[1]!r}," * self._multi_label
            return _worse(f"held-out images{judged}", was_N[rows_N], fairly_N[rows_N])
        for name in old_classes:
            rows_N = (self._held_before_N | self._folded_N) & (labels_N == name)
            was, now = was_N[rows_N], now_N[rows_N]
            clear = _chance_of_no_loss(was, now) < level / len(old_classes)
            if clear and was.mean() - now.mean() > _CLASS_DROP:
                return _worse(f"held-out images of {name!r}", was, now)
            # Exemplars flatter both versions, so only a great loss counts: most of them, or a
            # third to new classes, which are then this one under another name.
            rows_N = self._kept_N & (labels_N == name)
            was, now = was_N[rows_N], now_N[rows_N]
            stays = was & np.isin(question.now_N[rows_N], old_classes)
            renamed = stays.sum() < (1 - _SUSPECT) * was.sum()
            if 2 * now.sum() + 1 < was.sum() or (
                renamed and _chance_of_no_loss(was, stays) < level
            ):
                return _worse(f"remembered images of {name!r}", was, now)
        return None

    @cached_property
    def _old_features(self) -> torch.Tensor:
        sides = (self._trainer.features(self._old.layers, None, s) for s in ("train", "held out"))
        return torch.cat(list(sides)).cpu()

    def _logits(self, route: Route) -> Floats:
        """A small network answers held-out images as `predict` would. A large one's are cached."""
        trainer = self._trainer
        if trainer.backbone.cheap:
            pixels = trainer.data.held_out.pixels
            held_NC = Predictor(trainer.device).logits(route, trainer.lookup, pixels)
        else:
            held_NC = trainer.logits(route.layers, route.head, None, "held out")
        return np.concatenate([trainer.logits(route.layers, route.head, None), held_NC])


def _answers(route: Route, logits_NC: Floats) -> Labels:
    usual = tuple(one for one in route.head.thresholds if one.recall is None)
    return decide(replace(route.head, thresholds=usual), logits_NC).labels_N


def _chance_of_no_loss(before_N: Flags, after_N: Flags) -> float:
    """McNemar's exact test, one-sided."""
    lost, won = int((before_N & ~after_N).sum()), int((after_N & ~before_N).sum())
    return float(bdtr(won, lost + won, 0.5))


def _worse(images: str, before_N: Flags, after_N: Flags) -> str:
    return (
        f"the new one is worse: of the {len(after_N):,} {images} it gets {after_N.sum():,} right, "
        f"against {before_N.sum():,}"
    )
