"""The whole crash sweep: a kill at every step, and at 200 seeded moments."""

import random
import time

import pytest

from harness.trees.remove import remove_tree
from tests.crashing import Trial, killer, steps_of

pytestmark = pytest.mark.slow
VICTIMS = ["harness", "launcher", "helper"]


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_at_every_step(scratch, private_state, level, victim):
    with killer(level) as at_step:
        steps = steps_of(victim, at_step, scratch, private_state, level)
        print(f"{len(steps)} steps")
        assert len(steps) > 20
        for step in steps:
            trial = Trial(scratch / f"step-{step}", private_state, level)
            trial.recover_and_inspect(at_step(victim, step, trial.args))
            remove_tree(trial.folder)


def test_a_kill_at_200_moments(scratch, private_state):
    rng = random.Random(200)
    began = time.monotonic()
    Trial(scratch / "whole", private_state, "full").at_moment("nobody", 0)
    span = (time.monotonic() - began) * 0.6
    for number in range(200):
        trial = Trial(scratch / f"moment-{number}", private_state, rng.choice(["full", "reduced"]))
        trial.recover_and_inspect(trial.at_moment(rng.choice(VICTIMS), rng.uniform(0, span)))
        remove_tree(trial.folder)
