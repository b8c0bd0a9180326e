"""A real Dask scheduler and workers, as processes on loopback."""

import datetime
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.bench.suites import ended
from tests.support import wait_for


def certificate(folder, name):
    """A certificate that is its own authority, as the options that name it."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    pem = serialization.Encoding.PEM
    folder.mkdir(exist_ok=True)
    cert_file, key_file = folder / f"{name}.crt", folder / f"{name}.key"
    cert_file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return ["--tls-ca-file", cert_file, "--tls-cert", cert_file, "--tls-key", key_file]


def _end_with_its_runs(process):
    """A run tears itself down when its worker dies, in a folder that the test will remove."""
    below = []
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGSTOP)
        below = psutil.Process(process.pid).children() if process.poll() is None else []
    process.kill()
    wait_for(lambda: all(map(ended, below)))


@contextmanager
def cluster(folder, workers, *, tls=(), wrapper=()):
    """Each worker has a state folder and uids of its own, as another machine would."""
    folder.mkdir()
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *tls]
    common += ["--protocol", "tls" if tls else "tcp", "--scheduler-file", folder / "scheduler.json"]
    first = int(os.environ.get("HARNESS_UIDS", "1900000-").partition("-")[0])
    with ExitStack() as stack:

        def start(role, *options, env=(), wrapper=()):
            command = [*wrapper, sys.executable, "-m", f"distributed.cli.dask_{role}"]
            process = subprocess.Popen(
                [*command, *common, *options],
                cwd=folder,
                env={**os.environ, **dict(env)},
                stderr=stack.enter_context(open(folder / "log", "a")),
            )
            stack.enter_context(process)
            stack.callback(_end_with_its_runs, process)
            return process

        started = SimpleNamespace(
            scheduler=start("scheduler", "--port", "0"), workers=[], states=[]
        )
        for number in range(workers):
            started.states.append(folder / f"state{number}")
            uids = f"{first + 10 * number + 10}-{first + 10 * number + 19}"
            env = {"HARNESS_STATE": str(started.states[-1]), "HARNESS_UIDS": uids}
            options = ["--nthreads", "1", "--no-nanny", "--local-directory", folder / f"w{number}"]
            started.workers.append(start("worker", *options, env=env, wrapper=wrapper))
        wait_for(lambda: (folder / "log").read_text().count("Registered to") == workers)
        started.url = json.loads((folder / "scheduler.json").read_text())["address"]
        yield started
