from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax

from bns.core.route import Head, Route
from bns.model.versions import store_route
from bns.search.trial import Outcome


@pytest.mark.parametrize("boldness", [1, 3])
def test_the_temperature_suits_the_stored_network_and_not_the_folds(boldness):
    rng = np.random.default_rng(0)

    def outcome(images, scale):
        logits = rng.normal(0, 2, (images, 4))
        targets = np.array([rng.choice(4, p=row) for row in softmax(logits, axis=1)])
        route = Route(None, (), Head(None, tuple("abcd")))
        facts = {"growth": 1, "retained": (), "seconds": 0, "route": route}
        return Outcome(logits_NC=scale * logits, targets_N=targets, mirrored_NC=logits[:0], **facts)

    winner = SimpleNamespace(outcome=outcome(100, boldness), cross_validated=outcome(1000, 0.5))
    assert store_route(None, winner).head.temperature == pytest.approx(boldness, rel=0.2)
