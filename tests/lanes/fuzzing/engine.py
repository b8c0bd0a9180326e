"""Runs one fuzz target under atheris. Its arguments are TARGET FOLDER SECONDS. The lane caps it.

A target is a module of this package. It has `SEEDS`, a list of inputs; `PARSERS`, the modules that
it must reach; and `run(data)`, which raises on a finding. FOLDER keeps the corpus between runs, and
gets one input for each distinct finding.
"""

import importlib
import os
import random
import signal
import sys
import time
import traceback
import zlib
from pathlib import Path

import atheris

from tests.lanes.fuzzing import mutations

INPUT_CPU_S = 5
MAX_INPUT_BYTES = 8192
STRETCH_ONE_IN = 400


class TooSlow(BaseException):
    """No `except Exception` of the product's can swallow it."""


def _raise_too_slow(*_):
    raise TooSlow(f"one input took over {INPUT_CPU_S} CPU seconds")


def attempt(target, data, findings):
    """Run one input. A finding is saved under the place that raised it, and the search goes on."""
    try:
        signal.setitimer(signal.ITIMER_PROF, INPUT_CPU_S)
        try:
            target.run(data)
        finally:
            has_fired = not signal.setitimer(signal.ITIMER_PROF, 0)[0]
        assert not has_fired, "the input took too long, and the target swallowed TooSlow"
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if frame.name != "_raise_too_slow"][-1]
        saved = findings / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
        if not saved.exists() or len(data) < saved.stat().st_size:
            saved.write_bytes(data)
            saved.with_suffix(".txt").write_text(
                "".join(traceback.format_exception(error, limit=-12))[-6000:], errors="replace"
            )


def fuzz(name, corpus, findings, seconds):
    with atheris.instrument_imports(include=["harness", "harness_helpers"]):
        target = importlib.import_module(f"{__package__}.{name}")
        words = mutations.words_of(map(importlib.import_module, target.PARSERS))
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    dictionary = corpus.with_name("dictionary")
    dictionary.write_text("".join(map(mutations.dictionary_line, words)))
    end = time.process_time() + seconds

    def test_one(data):
        attempt(target, data, findings)
        # Inputs are short, for speed. So a few are also tried at a size that shows quadratic work.
        if (digest := zlib.crc32(data)) % STRETCH_ONE_IN == 0:
            attempt(target, mutations.stretched(data, random.Random(digest)), findings)
        # libFuzzer's own limit counts the clock, so a busy machine would cut the search short.
        if time.process_time() > end:
            os.kill(os.getpid(), signal.SIGUSR1)

    def mutate(data, max_size, seed):
        changed = mutations.mutated(data, words, random.Random(seed))
        return changed[:max_size] if changed else atheris.Mutate(data, max_size)

    flags = [f"-dict={dictionary}", f"-max_len={MAX_INPUT_BYTES}", "-print_final_stats=1"]
    flags += [f"-artifact_prefix={findings}/", "-timeout=600", "-report_slow_units=600"]
    atheris.Setup([name, str(corpus), *flags], test_one, custom_mutator=mutate)
    atheris.Fuzz()


def main(name, folder, seconds):
    corpus, findings = Path(folder, "corpus"), Path(folder, "findings")
    for each in (corpus, findings):
        each.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGPROF, _raise_too_slow)
    fuzz(name, corpus, findings, int(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
