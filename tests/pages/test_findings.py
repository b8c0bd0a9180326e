from harness.evidence.reading import load_receipt
from harness.evidence.receipt import Finding
from harness.pages.page import render_page
from harness.pages.terminal import finding_facts
from tests.evidence.builders import finished_run


def test_many_findings_that_differ_only_in_their_path_are_one_entry(tmp_path):
    receipt = load_receipt(finished_run(tmp_path))
    caches = [Finding(kind="set_aside", path=f"<{n}>.pyc", detail="a cache") for n in range(17)]
    planted = Finding(kind="set_aside", path="conftest.py", detail="planted")
    receipt.findings = [*caches[:9], planted, *caches[9:]]
    assert [fact.text for fact in finding_facts(receipt)] == [
        "set_aside: <0>.pyc and 16 more: a cache",
        "set_aside: conftest.py: planted",
    ]
    page = "".join(render_page(receipt, [], []))
    assert page.count("a cache") == 1 and "&lt;16&gt;.pyc" in page
