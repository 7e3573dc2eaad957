"""Decides whether an update would harm its task.

The update's own held-out images cannot vouch for it, since its mistakes are in their labels too.
benchmarks/safe_updates.py measures these checks.
"""

from collections import Counter
from functools import cached_property

import numpy as np
import torch
from scipy.special import bdtr

from bns.core.route import Route
from bns.data.wording import count, some
from bns.inference.predictor import Predictor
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


class Guard:
    """Rows are the trainer's: the training images, and then the held-out ones."""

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
        self._labels_N = np.concatenate([data.train.labels, data.held_out.labels])
        rows, known_N = before.find(np.concatenate([data.train.hashes, data.held_out.hashes]))
        self._added_N = ~known_N
        self._kept_N = known_N & (before.labels[rows] == self._labels_N)
        was_NC, self._now_NC = self._logits(old), self._logits(new)

        # Where both versions were cross-validated on an image, those are its honest answers.
        folded_N = outcome.rows_N < len(data.train)
        folded_N[folded_N] = ~np.isnan(out_of_fold_NC[outcome.rows_N[folded_N], 0])
        folded = outcome.rows_N[folded_N]
        was_NC[folded], self._now_NC[folded] = out_of_fold_NC[folded], outcome.logits_NC[folded_N]
        self._was_N, self._now_N = _answers(old, was_NC), _answers(new, self._now_NC)
        self._held_before_N = known_N & before.held_out[rows]
        self._folded_N = np.isin(np.arange(len(rows)), folded)
        self._unseen_N = ~np.any([*data.seen.values()], 0) & (
            np.arange(len(rows)) >= len(data.train)
        )
        self._unseen_N[folded] = True

    def find_fault(self) -> str | None:
        return self._exchange() or self._contradiction() or self._regression()

    def comparison(self) -> tuple[ClassChange, ...]:
        """On the images that each version answered without having been trained on them."""
        labels_N = self._labels_N
        images, was, now = (
            Counter(labels_N[self._unseen_N & (answers_N == labels_N)])
            for answers_N in (labels_N, self._was_N, self._now_N)
        )
        return tuple(ClassChange(c, images[c], was[c], now[c]) for c in self._new.head.classes)

    def _exchange(self) -> str | None:
        """Known images that come again with two folders swapped look like corrections."""
        was_N, now_N = (
            self._before.labels,
            self._after.labels[self._after.find(self._before.hashes)[0]],
        )
        moved_N = (was_N != now_N) & np.isin(now_N, self._old.head.classes)
        sizes, lost, won = Counter(was_N), Counter(was_N[moved_N]), Counter(now_N[moved_N])
        traded = [c for c in self._old.head.classes if min(lost[c], won[c]) > _SUSPECT * sizes[c]]
        if len(traded) < 2:
            return None
        return f"the classes {some([*map(repr, traded)], 8)} would exchange many of their images"

    def _contradiction(self) -> str | None:
        """New images that the old version takes for another class have wrong labels, or else come
        from elsewhere. Only wrong labels make the remembered images harder to tell apart."""
        classes, labels_N = self._old.head.classes, self._labels_N
        added_N = self._added_N & np.isin(labels_N, classes)
        given = Counter(labels_N[added_N])
        doubted_N = added_N & (self._was_N != labels_N)
        suspects = [c for c, n in Counter(labels_N[doubted_N]).items() if n >= _SUSPECT * given[c]]
        if not suspects or not self._kept_N.any():
            return None
        kept, added = (np.flatnonzero(rows_N)[:EXEMPLARS] for rows_N in (self._kept_N, added_N))
        rows, targets_N = np.append(kept, added), torch.from_numpy(self._trainer.data.targets_N)
        without_K, together_K = ridge_margins(self._old_features[rows], targets_N[rows], len(kept))
        drops_K = (without_K - together_K).numpy()

        taken = Counter(zip(labels_N[doubted_N], self._was_N[doubted_N], strict=True))
        pairs = [(c, d, n) for (c, d), n in taken.most_common() if c in suspects]
        if drops_K.mean() <= _MARGIN_DROP:
            # Among many classes, the harm to two of them is lost in the mean.
            pairs = [
                (c, d, n)
                for c, d, n in pairs
                if bdtr(given[c] - n, given[c], 0.5) < _LEVEL
                and drops_K[np.isin(labels_N[kept], (c, d))].sum()
                > 2 * _MARGIN_DROP * np.isin(labels_N[kept], (c, d)).sum()
            ]
        told = [f"{n:,} of {count(given[c], 'new image')} of {c!r} for {d!r}" for c, d, n in pairs]
        return f"the new labels contradict the old ones: it takes {some(told)}" if told else None

    def _regression(self) -> str | None:
        """Says what got clearly worse, or what looks ruined on however few images."""
        labels_N, old_classes = self._labels_N, self._old.head.classes
        was_N, now_N = self._was_N == labels_N, self._now_N == labels_N
        # More classes are harder to tell apart, which is no fault of the update.
        among_old_NC = np.where(np.isin(self._new.head.classes, old_classes), self._now_NC, -np.inf)
        fairly_N, rows_N = _answers(self._new, among_old_NC) == labels_N, self._held_before_N
        # Not on cross-validated images: the versions' folds differ, which alone moves a few points.
        if _chance_of_no_loss(was_N[rows_N], fairly_N[rows_N]) < _LEVEL:
            return _worse("held-out images", was_N[rows_N], fairly_N[rows_N])
        for name in old_classes:
            rows_N = (self._held_before_N | self._folded_N) & (labels_N == name)
            was, now = was_N[rows_N], now_N[rows_N]
            clear = _chance_of_no_loss(was, now) < _LEVEL / len(old_classes)
            if clear and was.mean() - now.mean() > _CLASS_DROP:
                return _worse(f"held-out images of {name!r}", was, now)
            # Exemplars flatter both versions, so only a great loss counts: most of them, or a
            # third to new classes, which are then this one under another name.
            rows_N = self._kept_N & (labels_N == name)
            was, now = was_N[rows_N], now_N[rows_N]
            stays = was & np.isin(self._now_N[rows_N], old_classes)
            renamed = stays.sum() < (1 - _SUSPECT) * was.sum()
            if 2 * now.sum() + 1 < was.sum() or (
                renamed and _chance_of_no_loss(was, stays) < _LEVEL
            ):
                return _worse(f"remembered images of {name!r}", was, now)
        return None

    @cached_property
    def _old_features(self) -> torch.Tensor:
        sides = (self._trainer.features(self._old.layers, None, s) for s in ("train", "held out"))
        return torch.cat(list(sides)).cpu()

    def _logits(self, route: Route) -> Floats:
        """The training images' features are cached. The others are answered as `predict` would."""
        trainer = self._trainer
        exact = Predictor(trainer.device).logits(
            route, trainer.lookup, trainer.data.held_out.pixels
        )
        return np.concatenate([trainer.logits(route.layers, route.head, None), exact])


def _answers(route: Route, logits_NC: Floats) -> np.ndarray:
    return np.array(route.head.classes, object)[logits_NC.argmax(1)]


def _chance_of_no_loss(before_N: Flags, after_N: Flags) -> float:
    """McNemar's exact test, one-sided."""
    lost, won = int((before_N & ~after_N).sum()), int((after_N & ~before_N).sum())
    return float(bdtr(won, lost + won, 0.5))


def _worse(images: str, before_N: Flags, after_N: Flags) -> str:
    return (
        f"the new one is worse: of the {len(after_N):,} {images} it gets {after_N.sum():,} right, "
        f"against {before_N.sum():,}"
    )
