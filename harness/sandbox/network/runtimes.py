"""Leading Java and Node to the proxy. Neither obeys HTTP_PROXY by default."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from harness.sandbox.sandbox import Spec


def use_proxy(spec: Spec, proxy_variables: Mapping[str, str], runtime_dir: str) -> None:
    """Add their options to a sandbox's variables, in front of any that the task has set."""
    address, script = urlsplit(proxy_variables["HTTP_PROXY"]), f"{runtime_dir}/node_proxy.cjs"
    # Java passes the proxy by for loopback addresses, unless it is given an empty list of them.
    java = [] if "NO_PROXY" in proxy_variables else ["-Dhttp.nonProxyHosts="]
    for scheme in ("http", "https"):
        java += [f"-D{scheme}.proxyHost={address.hostname}", f"-D{scheme}.proxyPort={address.port}"]
    java.append("-Daether.connector.http.useSystemProperties=true")  # Maven needs this too.
    options = {"JAVA_TOOL_OPTIONS": " ".join(java), "NODE_OPTIONS": f"--require {script}"}
    joined = {name: f"{text} {spec.env.get(name, '')}".strip() for name, text in options.items()}
    spec.env = {"NODE_USE_ENV_PROXY": "1", **spec.env, **joined}
    text = Path(__file__).with_name("node_proxy.cjs").read_text()
    spec.view = [*spec.view, ("file", script, text, 0o644)]
