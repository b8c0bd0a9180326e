"""Images with the layout of SWE-bench's official ones, from Debian, conda-forge and PyPI.

Each has four layers: Debian, a Python, a repository's dependencies, and the row's /testbed.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

from harness.importers.clone import Clone, git
from tests.agents import lanes
from tests.images import making
from tests.lanes import toolchains
from tests.lanes.repositories import clone

PREFIX = "opt/miniconda3/envs/testbed"
_PYTEST = "pytest==7.4.4 iniconfig==2.0.0 exceptiongroup tomli"
# What `pip install -e .` brings into the official images, beside swebench's own `pip_packages`.
DEPENDENCIES = {
    "django/django": "asgiref==3.4.1 pytz sqlparse==0.4.4 typing-extensions==4.1.1 docutils==0.17",
    "sympy/sympy": "",
    "pytest-dev/pytest": "atomicwrites==1.4.0 six wcwidth<0.2.14 toml iniconfig==2.0.0 "
    "exceptiongroup zipp==3.17.0 setuptools<70 importlib-metadata<5",
    "psf/requests": f"{_PYTEST} urllib3<2 idna certifi charset-normalizer<2.1 pysocks",
    "pallets/flask": f"{_PYTEST} blinker",
    "sphinx-doc/sphinx": f"""{_PYTEST} docutils==0.17.1 pygments==2.17.2 babel==2.14.0
        snowballstemmer<3 imagesize==1.4.1 alabaster==0.7.11 requests==2.31.0 urllib3<2 idna==3.7
        charset-normalizer<2.1 markupsafe<3 setuptools<70 importlib-metadata<7 zipp==3.17.0
        virtualenv==20.26.3 filelock==3.15.4 platformdirs==4.2.2 pyproject-api==1.7.1 pluggy==1.5.0
        cachetools==5.4.0 chardet==5.2.0 packaging==24.1 sphinxcontrib-jsmath
        sphinxcontrib-applehelp==1.0.4 sphinxcontrib-devhelp==1.0.2 sphinxcontrib-qthelp==1.0.3
        sphinxcontrib-htmlhelp==2.0.1 sphinxcontrib-serializinghtml==1.1.5""",
}
# These are imported once, so that the image has their bytecode.
_IMPORTS = {
    "django/django": "django.test.runner, django.contrib.admin",
    "sympy/sympy": "sympy",
    "pytest-dev/pytest": "pytest",
    "psf/requests": "requests, pytest",
    "pallets/flask": "flask, pytest",
    "sphinx-doc/sphinx": "sphinx.testing.util, sphinx.ext.autodoc, "
    "sphinx.builders.html, sphinx.builders.linkcheck, tox.run, pytest",
}
_SCRIPT = "#!/{}/bin/python\nimport runpy\nrunpy.run_module({!r}, run_name='__main__')\n"
_VERSION = "version = '{}.0'\nversion_tuple = tuple(map(int, version.split('.')))\n"
_IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")


def folder():
    return lanes.cache("swebench-lane")


def _layer(name, fill):
    """A blob of the shared store. `fill` writes its tar archive, the first time."""
    record, blobs = folder() / f"{name}.json", lanes.cache("swebench-lane/blobs/sha256")
    if not record.exists():
        with tarfile.open(path := blobs / name, "w", format=tarfile.GNU_FORMAT) as archive:
            fill(archive)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        described = {"digest": f"sha256:{digest}", "size": path.stat().st_size}
        path.rename(blobs / digest)
        record.write_text(json.dumps(described))
    return json.loads(record.read_text())


def _add(archive, *entries):
    for info, data in entries:
        archive.addfile(info, io.BytesIO(data))


def _debian(archive):
    packages = "--include=sudo,nginx-light,python3,python3-pytest"
    base = lanes.cache("image-lane") / "debian.tar"
    lanes.once(base, ["mmdebstrap", "--variant=minbase", packages, "bookworm", base])
    with tarfile.open(base) as source:
        for member in source:
            archive.addfile(member, source.extractfile(member) if member.isfile() else None)
    archive.add(shutil.which("git", path="/usr/bin"), "usr/bin/git")
    _add(archive, making.link("usr/lib/locale/en_US.utf8", "C.utf8"))


def _python(version):
    return toolchains.from_conda(f"python{version}", f"python={version}")


def _interpreter(version, archive):
    unused = {"include", "share", "conda-meta", "site-packages", "idlelib", "ensurepip"}

    def wanted(member):
        return None if unused.intersection(member.name.split("/")[4:7]) else member

    archive.add(_python(version), PREFIX, filter=wanted)
    for name in ("pytest", "tox"):
        script = _SCRIPT.format(PREFIX, name)
        _add(archive, making.entry(f"{PREFIX}/bin/{name}", script, mode=0o755))


@cache
def _packages(dependencies, python, *pinned):
    # No test uses the first of these, and the pinned versions of the others have no wheel.
    pinned = [x for x in pinned if not x.startswith(("flake8", "MarkupSafe", "atomicwrites"))]
    wanted = [*dependencies.split(), *pinned]
    wanted = ["pytz"] if python == "3.5" else wanted
    key = hashlib.sha256(repr((python, wanted)).encode()).hexdigest()[:12]
    place = folder() / f"packages-{key}"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    pip.append("--no-warn-conflicts")
    return lanes.once(place, [*pip, "--python-version", python, "--target", place, *wanted])


def _testbed(row, specs, packages, archive):
    """As in an official image, the repository also holds a later commit: the fix."""
    source = Clone.open(clone(row["repo"]), row["repo"])
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        tree = Path(scratch, "testbed")
        with source.borrowed(Path(scratch)) as borrowed:
            source.check_out(borrowed, row["base_commit"], tree)
        git(tree, "apply", "--cached", feed=row["patch"].encode())
        fixed = git(tree, "write-tree").decode().strip()
        later = git(tree, *_IDENTITY, "commit-tree", "-p", "HEAD", "-m", "The fix", fixed)
        git(tree, "update-ref", "--create-reflog", "refs/tags/later", later.decode().strip())
        git(tree, "reset", "--quiet")
        for line in specs.get("pre_install", ()):
            if line.startswith("sed ") and line.endswith("tox.ini"):
                subprocess.run(line, shell=True, cwd=tree, check=True)
        if row["repo"] == "pytest-dev/pytest":
            (tree / "src/_pytest/_version.py").write_text(_VERSION.format(row["version"]))
        root = "src" if (tree / "src").is_dir() else "."
        python = _python(specs["python"]) / "bin/python"
        subprocess.run(
            [python, "-W", "ignore", "-c", f"import {_IMPORTS[row['repo']]}"],
            env={"PYTHONPATH": f"{tree / root}:{packages}"},
            cwd=scratch,
            check=True,
        )
        archive.add(tree, "testbed")
    if " -e " in specs["install"]:
        link = f"{PREFIX}/lib/python{specs['python']}/site-packages/project.pth"
        _add(archive, making.entry(link, os.path.normpath(f"/testbed/{root}") + "\n"))


def image_of(row, specs):
    """The name of an OCI layout for the row. `specs` is swebench's entry for its version."""
    python = specs["python"]
    dependencies = DEPENDENCIES[row["repo"]]
    if row["instance_id"] == "sphinx-doc__sphinx-8265":
        # This row lists cases with equal ids, which it numbers as pytest 8 does.
        dependencies = dependencies.replace("pytest==7.4.4", "pytest==8.3.2")
    packages = _packages(dependencies, python, *specs.get("pip_packages", ()))
    site = f"{PREFIX}/lib/python{python}/site-packages"
    # The testbed is made first, since that writes the bytecode of the layers below it.
    testbed = _layer(row["instance_id"], lambda archive: _testbed(row, specs, packages, archive))
    layers = [
        _layer("debian", _debian),
        _layer(f"python{python}", lambda archive: _interpreter(python, archive)),
        _layer(packages.name, lambda archive: archive.add(packages, site)),
        testbed,
    ]
    layout = folder() / row["instance_id"]
    if not (layout / "index.json").exists():
        layout.mkdir(exist_ok=True)
        (layout / "blobs").symlink_to("../blobs")
        making.write_image(layout, layers, WorkingDir="/testbed/")
    return f"oci:{layout}"
