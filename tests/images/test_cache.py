"""Pulling and building into the cache, and keeping it whole and small."""

import fcntl
import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import Refusal, load_task
from harness.images.cache import ImageCache, total_size
from harness.images.dockerfile import Dockerfile
from harness.images.obtaining import Options, hold_image
from harness.images.progress import watching_images
from harness.images.sources import locate
from harness.state.folder import State
from tests import machine, support
from tests.agents.origin import origin
from tests.images.making import check, entry, folder, image_task, layer, link, sh, write_image


@pytest.fixture
def own_cache(scratch, monkeypatch):
    monkeypatch.setenv("HARNESS_IMAGES", str(scratch / "cache"))
    return ImageCache(State.open())


def hold(scratch, name, layers, **config):
    task = image_task(scratch / f"task-{name}", write_image(scratch / name, layers, **config))
    return hold_image(load_task(task), State.open(), Options())


def stored_layers(cache):
    return {path.parent.name for path in cache.root.glob("store/overlay/*/diff")}


def test_a_later_layer_deletes_and_replaces_what_an_earlier_one_has(open_run, scratch, busybox):
    later = [entry("etc/.wh.motd"), folder("app"), entry("app/.wh..wh..opq"), entry("app/only")]
    with open_run(image=write_image(scratch / "layered", [busybox, layer(later)])) as run:
        assert sh(run, "ls /app; test -e /etc/motd") == (1, "only")


def test_a_bad_layer_is_refused_and_no_layer_writes_outside(scratch, own_cache):
    victim = support.write_files(scratch / "victim", {"kept": "kept"})
    before, up = machine.snapshot(victim), "../" * 12
    refused = {
        "not-an-archive": b"x" * 2000,
        "cut-short": layer([entry("big", b"x" * 5000)])[:3000],
        "climbs-out": layer([entry(f"{up}{victim}/new", "x")]),
        "links-out": layer([entry("hard", kind=tarfile.LNKTYPE, link=f"{up}{victim}/kept")]),
        "through-a-link": layer([link("door", str(victim)), entry("door/kept", "changed")]),
    }
    for name, content in refused.items():
        with pytest.raises(Refusal, match="cannot be used"), hold(scratch, name, [content]):
            pass
    with hold(scratch, "absolute", [layer([entry(f"{victim}/kept", "x")])]) as held:
        assert os.path.isfile(f"{held.layers[0]}{victim}/kept")
    assert machine.snapshot(victim) == before and (victim / "kept").read_text() == "kept"
    assert stored_layers(own_cache) == set(held.image.layers)


def test_an_image_that_is_corrupt_foreign_or_too_large_is_refused(scratch, own_cache, monkeypatch):
    content = layer([entry("a", "honest" * 9000)])
    task = load_task(image_task(scratch / "task", write_image(scratch / "corrupt", [content])))
    blob = max((scratch / "corrupt/blobs/sha256").iterdir(), key=os.path.getsize)
    blob.write_bytes(content.replace(b"honest", b"forged"))
    with pytest.raises(Refusal, match=r"(?i)digest"), hold_image(task, State.open(), Options()):
        pass
    with pytest.raises(Refusal, match="s390x"), hold(scratch, "a", [content], architecture="s390x"):
        pass
    monkeypatch.setenv("HARNESS_IMAGES_GB", "0.00001")
    with pytest.raises(Refusal, match="Raise HARNESS_IMAGES_GB"), hold(scratch, "b", [content]):
        pass
    assert not own_cache.entries() and not stored_layers(own_cache)


def test_an_image_cannot_have_the_digest_of_one_with_other_files(scratch, own_cache):
    honest, forged = layer([entry("a", "honest")]), layer([entry("a", "forged")])
    task = load_task(image_task(scratch / "task", write_image(scratch / "image", [honest])))
    write_image(scratch / "image", [forged], named=[honest])
    with pytest.raises(Refusal, match="other layers"), hold_image(task, State.open(), Options()):
        pass
    assert not own_cache.entries() and not stored_layers(own_cache)
    with hold(scratch, "honest", [honest]) as held:
        assert Path(held.layers[0], "a").read_text() == "honest"


def test_the_least_recently_used_image_goes_unless_a_run_holds_it(scratch, own_cache, monkeypatch):
    shared, *tops = (layer([entry(name, name * 100_000)]) for name in "sabc")
    monkeypatch.setenv("HARNESS_IMAGES_GB", str(3.5 * len(shared) / 2**30))
    with hold(scratch, "a", [shared, tops[0]]) as oldest:
        with hold(scratch, "b", [shared, tops[1]]):
            pass
        with hold(scratch, "c", [shared, tops[2]]) as newest:
            kept = [each.image for each in own_cache.entries()]
        assert kept == [oldest.image, newest.image] and total_size(kept) == 3 * len(shared)
        assert len(stored_layers(own_cache)) == 3
        listed = json.loads(support.cli("image", "list", "--json").stdout)
        assert [each["digest"] for each in listed["images"]] == [i.digest for i in kept[::-1]]
        assert "Removed 1 image" in support.cli("image", "prune").stdout
        assert stored_layers(own_cache) == set(oldest.image.layers)


def test_runs_that_start_together_unpack_once_and_a_hit_waits_for_nobody(scratch, own_cache, tiny):
    task, state, pulls = load_task(image_task(scratch / "task", tiny)), State.open(), []

    def digest(_):
        with hold_image(task, state, Options(on_line=pulls.append)) as held:
            return held.image.digest

    with ThreadPoolExecutor(4) as threads:
        (only,) = set(threads.map(digest, range(4)))
    with open(own_cache.root / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert digest(None) == only
    assert sum(line.startswith("Pulling") for line in pulls) == 1


def test_the_cache_takes_over_no_folder_with_other_files(scratch, monkeypatch):
    monkeypatch.setenv("HARNESS_IMAGES", str(support.write_files(scratch / "mine", {"a": "a"})))
    with pytest.raises(Refusal, match="holds other files"):
        ImageCache(State.open())
    assert machine.mode(scratch / "mine") != 0o700


def test_a_build_is_isolated_and_its_result_is_kept_until_its_input_changes(
    open_run, scratch, tiny, image_cache
):
    with ExitStack() as stack:
        listed, other = stack.enter_context(origin()), stack.enter_context(origin())
        dockerfile = f"""ARG NAME=base:1
            FROM $NAME AS first
            RUN wget -qO /fetched http://{listed.address}/ && ! wget -q http://{other.address}/
            FROM base:1
            COPY --from=first /fetched /
            COPY . /context
            RUN cat /proc/self/uid_map > /ids && ! ls {scratch} && ! chroot / true \\
                && ! ls /dev/kmsg && cp /bin/busybox /srv/b && chown ann /srv/b && chmod u+s /srv/b
            ENV FROM_THE=build
            WORKDIR /home/ann
            USER ann
        """
        environment = f'dockerfile = "Dockerfile"\nbases = {{ "base:*" = "{tiny}" }}\n'
        environment += f'setup_network = ["{listed.address}"]'
        hidden = {"checks": {"secret": "1"}, "solution": {"answer": "2"}}
        first = open_run(None, environment, None, **hidden)
        task = support.write_files(scratch / "task-0", {"Dockerfile": dockerfile})
        with first as run:
            assert sh(run, "id -un; pwd; echo $FROM_THE; cat /fetched") == (
                0,
                "ann\n/home/ann\nbuild\nhello",
            )
            assert sh(run, "stat -c %U:%a /srv/b /fetched") == (0, "ann:4755\nroot:644")
            found = sh(run, "cd /context; find . -type f -size +0 | sort")[1]
            assert found.split() == ["./Dockerfile", "./prompt.md"]
            assert int(sh(run, "cat /ids")[1].split()[1]) >= 65536
            digest = run.finish().image.digest
        support.write_files(task, {"checks/secret": "changed"})
        assert support.cli("image", "build", task).stdout == f"task-0: {digest}\n"
        assert (listed.connections, other.connections) == (1, 0)
    support.write_files(task, {"Dockerfile": "FROM base:1\nRUN echo it broke; exit 7"})
    shown = []
    with (
        pytest.raises(Refusal, match=r"(?s)the build failed.*it broke"),
        watching_images(shown.append),
    ):
        hold_image(load_task(task), State.open(), Options()).__enter__()
    assert shown[-2:] == [
        ("Building task-0", "[##########..........] RUN echo it broke; exit 7"),
        None,
    ]
    assert not (image_cache / "scratch").exists()


def test_a_build_gets_no_check_from_a_repository_or_through_a_link(scratch, tiny):
    def built(name, dockerfile, steps, files):
        environment = f'dockerfile = "{dockerfile}"\nhide = ["{scratch}/{name}/notes"]'
        task = image_task(scratch / name, None, None, environment, checks={"a": "secret"})
        support.write_files(task, {dockerfile: f"FROM {tiny}\n{steps}", **files})
        (task / dockerfile).with_name("door").symlink_to(task / "checks")
        with hold_image(load_task(task), State.open(), Options()) as held:
            return {path.read_text() for path in Path(held.layers[0], "got").rglob("a")}

    files = {".git/a": "secret", "notes/a": "secret", "library/.git/a": "given"}
    assert built("around", "Dockerfile", "COPY . /got", files) == {"given"}
    mounts = "--mount=type=bind,source=door,target=/x --mount=type=bind,source=open,target=/y"
    steps = f"RUN {mounts} mkdir /got && cp -r /x /y /got"
    # A later buildah refuses such a link by itself.
    with suppress(Refusal):
        found = built("beside", "environment/Dockerfile", steps, {"environment/open/a": "given"})
        assert found == {"given"}


def test_a_resume_refuses_a_changed_image(scratch, busybox):
    image = write_image(scratch / "image", [busybox], Env=["A=1"])
    image_task(scratch / "suite/one", image, check("true"))
    bench = ["bench", scratch / "suite", "--agent-command", "true", "--out", scratch / "out"]
    assert support.cli(*bench).returncode == 0
    shutil.rmtree(scratch / "image")
    write_image(scratch / "image", [busybox], Env=["A=1"])
    assert support.cli(*bench).returncode == 0
    write_image(scratch / "image", [busybox], Env=["A=2"])
    refused = support.cli(*bench)
    assert refused.returncode == 2 and "one (its image)" in refused.stderr


def test_only_a_dockerfiles_own_images_are_taken_for_bases():
    text = """# FROM commented
ARG TAG="3.12" OTHER
from --platform=linux/amd64 python:${TAG}-slim as Build
RUN python <<'END' && echo $((1<<2))
from os import path
END
RUN echo a \\
  # a comment inside
  from here
FROM build
COPY --chown=1 --from=tools:1 /a /b
COPY --from=0 /a --from=no /b
RUN --mount=type=bind,from=cache:2,target=/x true
FROM \\
  ${OTHER:-debian}
USER ann
"""
    found = Dockerfile(text)
    assert found.bases == ["python:3.12-slim", "tools:1", "cache:2", "debian"]
    assert (found.has_heredocs, found.last_user) == (True, "ann")
    renamed = Dockerfile(found.with_bases({name: f"x{n}" for n, name in enumerate(found.bases)}))
    assert renamed.bases == ["x0", "x1", "x2", "x3"] and "from os import path" in renamed.text


def test_a_base_is_renamed_by_the_task_and_then_by_the_machine(scratch, monkeypatch):
    monkeypatch.setenv("HARNESS_BASES", "debian:*=mirror.test/debian:*")
    digest = f"@sha256:{'0' * 64}"
    assert locate("a", {"a": "debian:12"}, scratch).location == "docker://mirror.test/debian:12"
    assert locate(f"host:5/b:1{digest}", {}, scratch).location == f"docker://host:5/b{digest}"
    assert locate("127.0.0.1:5000/b", {}, scratch).is_on_loopback
    assert not locate("localhost.test/b", {}, scratch).is_on_loopback
    for name in ("--option", "oci:missing", "two words"):
        with pytest.raises(Refusal):
            locate(name, {}, scratch)
