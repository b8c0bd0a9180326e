"""The allow-list proxy: a sandbox's only way out when `network` lists hosts."""

from harness.proxy.server import serve_proxy

__all__ = ["serve_proxy"]
