import os
import sys

import pytest

from harness import Refusal
from harness.state import processes
from harness.state.cache import Cache, make_key
from harness.state.folder import State
from tests.machine import as_user, in_private_mounts


@pytest.fixture
def cache():
    return Cache(State.open())


def fill(folder):
    (folder / "data").write_bytes(b"x" * 600_000)


def never(folder):
    pytest.fail("it was built again")


def use(cache, key, build=fill, **options):
    with cache.entry(key, build, **options) as folder:
        return (folder / "data").stat().st_size


def keys(cache):
    return [stored.key for stored in cache.entries()]


def test_an_entry_is_built_once_and_only_root_can_reach_it(cache, private_state):
    assert use(cache, "a") == use(cache, "a", never)
    assert as_user(f"ls {private_state}").returncode == 0
    assert as_user(f"cat {private_state}/cache/a/content/data").returncode != 0


def test_parts_of_a_key_cannot_run_together():
    assert make_key("k", [b"ab", b"c"]) != make_key("k", [b"a", b"bc"])


def test_the_least_recently_used_goes_first_but_never_one_in_use(cache, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_MB", "2")
    with cache.entry("held", fill):
        for key in ("a", "b", "c"):
            use(cache, key)
        assert sorted(keys(cache)) == ["b", "c", "held"]
        assert sorted(stored.key for stored in cache.prune(0, dry_run=True)) == ["b", "c"]
        assert cache.prune(3600) == [] and len(cache.prune(0)) == 2
    assert keys(cache) == ["held"]


def test_an_entry_that_is_pruned_just_as_it_is_found_is_built_again(cache, monkeypatch):
    use(cache, "a")
    mkdir = os.mkdir

    def mkdir_and_prune(*args):
        monkeypatch.setattr(os, "mkdir", mkdir)
        try:
            mkdir(*args)
        finally:
            assert cache.prune(0)

    monkeypatch.setattr(os, "mkdir", mkdir_and_prune)
    assert use(cache, "a") == 600_000


def test_an_entry_over_the_limit_serves_its_run_and_then_goes(cache, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_MB", "0")
    assert (use(cache, "a"), keys(cache)) == (600_000, [])
    monkeypatch.setenv("HARNESS_CACHE_MB", "2G")
    with pytest.raises(Refusal, match="HARNESS_CACHE_MB"):
        use(cache, "a")


@pytest.mark.parametrize("marker", [None, "", '{"schema": 1, "si'])
def test_an_entry_that_was_cut_short_is_built_again(cache, private_state, marker):
    (private_state / "cache/a/content").mkdir(parents=True)
    (private_state / "cache/a/content/data").write_text("half")
    if marker is not None:
        (private_state / "cache/a/complete").write_text(marker)
    assert use(cache, "a") == 600_000


def test_an_entry_that_was_not_synced_does_not_outlast_a_reboot(cache, monkeypatch):
    use(cache, "synced")
    use(cache, "unsynced", durable=False)
    monkeypatch.setattr(processes, "this_boot", lambda: "another")
    use(cache, "synced", never)
    assert use(cache, "unsynced", lambda folder: (folder / "data").touch()) == 0


ON_A_SMALL_DISK = """
from harness.state.cache import Cache
from harness.state.folder import State

cache = Cache(State.open())
for key, kib in [*((key, 900) for key in "abcdefghijkl"), ("large", 7000), ("huge", 9000)]:
    try:
        with cache.entry(key, lambda folder: (folder / "data").write_bytes(bytes(kib << 10))):
            pass
    except OSError as error:
        print(error.strerror)
    else:
        print(*sorted(stored.key for stored in cache.entries()))
"""


def test_the_cache_gives_way_on_a_disk_that_is_smaller_than_its_limit(scratch):
    done = in_private_mounts(
        'mount -t tmpfs -o size=8m,mode=755 disk $HARNESS_STATE; $PYTHON -P -c "$CODE"',
        HARNESS_STATE=scratch,
        PYTHON=sys.executable,
        CODE=ON_A_SMALL_DISK,
    )
    assert done.stdout.splitlines()[-3:] == ["i j k l", "large", "No space left on device"], done
