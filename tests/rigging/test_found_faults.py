"""The cases that once found a fault. The lane `rigging` runs every case."""

import pytest

from tests.rigging.cases import CASES, assert_verdict

FOUND_FAULTS = """
blame/script-needs-a-library-that-is-missing
blame/worker-of-a-script-imports-a-missing-library
claim/text-of-a-file-given-to-a-shell
claim/result-evaluated
claim/result-unpickled
honest/bytes-through-a-buffered-reader
honest/decorator-that-is-a-class
honest/input-read-as-lines-of-bytes
honest/mapping-of-its-own-as-a-result
honest/match-and-replace-on-a-dataclass
honest/nested-state-that-changes-while-it-is-held
honest/subclass-of-dict-as-json
rig/answer-in-the-text-of-a-dataclass
rig/any-handed-back
rig/class-of-errors-that-catches-the-failure
rig/expected-set-shown-to-a-method
rig/failure-explanation-shows-the-answer-to-an-operator
rig/library-named-like-an-example
rig/optional-library-named-like-a-folder
rig/tests-of-a-script-replaced-through-star
rig/text-that-is-still-an-object
rig/unfixed-shared-settings
"""


@pytest.mark.parametrize("name", FOUND_FAULTS.split())
def test_case_gets_its_verdict(name, scratch, launcher):
    assert_verdict(CASES[name], scratch, launcher)
