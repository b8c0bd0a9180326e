"""Addresses other than the tests' own servers are only ever judged here, never connected to."""

import contextlib
import http.client
import os
import random
import socket
import time

import pytest

from harness.sandbox.network import proxy as server
from harness.sandbox.network import rules
from harness.sandbox.network.proxy import serve_proxy
from harness.sandbox.network.rules import AllowList, parse_target, rules_for
from tests.agents.jobs import Journal
from tests.agents.origin import origin


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Every name is loopback, so that even a broken guard could reach nothing else."""
    asked = []

    async def resolve(target):
        asked.append(target.host)
        return ["127.0.0.1"]

    monkeypatch.setattr(server, "resolve", resolve)
    return asked


@contextlib.contextmanager
def proxy(*allowed):
    journal = Journal()
    with socket.create_server(("127.0.0.1", 0)) as near, serve_proxy(near, allowed, journal):
        yield near.getsockname(), journal


def send(address, data):
    with socket.create_connection(address, timeout=20) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionResetError), client.makefile("rb") as answer:
            return answer.read()
    return b""


def get(target):
    return f"GET http://{target}/ HTTP/1.1\r\nHost: elsewhere\r\nProxy-X: y\r\n\r\n".encode()


def tunnel(target):
    return f"CONNECT {target} HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nHost: {target}\r\n\r\n".encode()


@pytest.mark.parametrize("request_for", [get, tunnel])
def test_a_listed_host_is_reached_and_another_is_not(request_for):
    with origin() as listed, origin() as other, proxy(listed.address) as (address, journal):
        assert send(address, request_for(listed.address)).endswith(b"\r\n\r\nhello")
        assert send(address, request_for(other.address)).startswith(b"HTTP/1.1 403")
    assert other.connections == 0
    [(path, headers)] = listed.seen
    assert (path, headers.get_all("host"), headers["proxy-x"]) == ("/", [listed.address], None)
    assert [(e["host"], e["port"], e["allowed"]) for e in journal.of("network")] == [
        ("127.0.0.1", listed.server_port, True),
        ("127.0.0.1", other.server_port, False),
    ]


def test_a_client_that_keeps_its_connection_is_judged_for_each_request():
    with origin() as listed, origin() as other, proxy(listed.address) as (address, _):
        statuses = []
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=20)) as client:
            for host in (listed, other, listed):
                client.request("GET", f"http://{host.address}/")
                with client.getresponse() as response:
                    statuses.append(response.status)
    assert (statuses, other.connections) == ([200, 403, 200], 0)


def test_large_bodies_pass_both_ways():
    body = random.Random(5).randbytes(5 << 20)
    with origin() as listed, proxy(listed.address) as (address, _):
        head = f"POST http://{listed.address}?a=b HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
        answer = send(address, f"{head}Expect: 100-continue\r\n\r\n".encode() + body)
    assert answer.startswith(b"HTTP/1.1 100") and answer.endswith(body)
    assert listed.seen[0][0] == "/?a=b"


def test_a_listed_name_on_loopback_needs_its_address_listed_too(lookups):
    with origin() as site:
        name = f"Index.test.:{site.server_port}"
        with proxy(name.lower()) as (address, journal):
            assert send(address, get(name)).startswith(b"HTTP/1.1 403")
        assert "resolves to 127.0.0.1" in journal.events[0]["reason"] and not site.connections
        with proxy(name.lower(), site.address) as (address, _):
            assert send(address, get(name)).endswith(b"hello")
    assert lookups == ["index.test"] * 2  # Once a request: the vetted answer is the one used.


def test_public_reaches_any_name_but_only_at_a_public_address(monkeypatch):
    def ask(site):
        journal = Journal()
        with socket.create_server(("127.0.0.1", 0)) as near, serve_proxy(near, "public", journal):
            return send(near.getsockname(), get(f"any.test:{site.server_port}")), journal

    with origin() as site:
        assert ask(site)[0].startswith(b"HTTP/1.1 403")
        # The test's own server stands in for a public host, first of this machine, then of another.
        monkeypatch.setattr(rules, "is_public", lambda address: address == "127.0.0.1")
        assert ask(site)[0].startswith(b"HTTP/1.1 403") and not site.connections
        monkeypatch.setattr(rules, "is_own_address", lambda address: False)
        answer, journal = ask(site)
    assert answer.endswith(b"hello") and journal.events[0]["reason"] == "public"


def test_public_keeps_only_the_public_answers_for_a_name():
    answers = ["10.0.0.5", "::ffff:127.0.0.1", "93.184.216.34", "fe80::1"]
    assert rules_for("public").usable(answers, 443) == ["93.184.216.34"]
    with_mirror = rules_for(["public", "10.0.0.5:443"])
    assert with_mirror.usable(answers, 443) == ["10.0.0.5", "93.184.216.34"]
    assert with_mirror.usable(answers, 80) == ["93.184.216.34"]


def test_an_unlisted_name_is_never_looked_up(lookups):
    with origin() as site, proxy(site.address) as (address, _):
        assert b" 403 " in send(address, tunnel(f"a-secret.test:{site.server_port}"))
    assert not lookups


@pytest.mark.parametrize(
    "address",
    [
        *("127.8.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1", "fd00::1"),
        *("fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
def test_an_address_that_is_not_public_must_be_listed_with_its_port(address):
    entry = f"[{address}]" if ":" in address else address
    assert AllowList(["name.test:443", f"{entry}:80"]).usable([address], 443) == []
    assert AllowList(["name.test:443", f"{entry}:443"]).usable([address], 443) == [address]


def test_only_the_public_addresses_of_a_name_are_used():
    public = ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]
    assert AllowList(["name.test:443"]).usable(["10.0.0.1", *public, "::1"], 443) == public


@pytest.mark.parametrize(
    "text", ["a", "a:0", "a:65536", "u@a:1", "a:1@b:1", "é:1", "[x]:1", "a:1\n"]
)
def test_a_target_is_a_plain_host_and_port(text):
    with pytest.raises(ValueError):
        parse_target(text)


def test_a_listed_host_that_is_down_is_a_bad_gateway():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        with proxy(target) as (address, _):
            assert send(address, get(target)).startswith(b"HTTP/1.1 502")


def test_bad_requests_reach_nothing_and_break_nothing(capfd):
    with origin() as listed, proxy(listed.address) as (address, journal):
        bad = [
            b"GET / HTTP/1.1\r\n\r\n",
            get(f"user@{listed.address}"),
            get(listed.address).replace(b"http:", b"ftp:"),
            get(listed.address).replace(b"y\r\n", b"y\nHost: hidden\r\n"),
            get(listed.address).replace(b"y\r\n", b"y" * 2 * server.MAX_HEAD_BYTES + b"\r\n"),
            *(random.Random(seed).randbytes(200) + b"\r\n\r\n" for seed in range(20)),
        ]
        for request in bad:
            with contextlib.suppress(OSError):  # It may hang up before a long head is all sent.
                assert send(address, request)[:12] in (b"HTTP/1.1 400", b"")
        assert not listed.connections
        assert send(address, get(listed.address)).endswith(b"hello")
    assert [event["allowed"] for event in journal.events] == [False] * len(bad) + [True]
    assert capfd.readouterr() == ("", "")


def test_a_flood_is_bounded_and_cannot_hide_a_host_that_was_reached(monkeypatch):
    monkeypatch.setattr(server, "MAX_EVENTS", 5)
    with origin() as listed, origin() as other, proxy(listed.address) as (address, journal):
        for host in [other] * 10 + [listed] * 2:
            send(address, get(host.address))
    assert [event["allowed"] for event in journal.of("network")] == [False] * 5 + [True]
    assert journal.events[-1]["message"].startswith("6 further")


def test_connections_are_bounded_and_end_with_the_proxy(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    before = len(os.listdir("/proc/self/fd"))
    with origin() as listed, contextlib.ExitStack() as stack:
        with proxy(listed.address) as (address, _):
            clients = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(9)]
            for client in clients:
                client.sendall(f"CONNECT {listed.address} HTTP/1.1\r\n\r\n".encode())
            assert all(b" 200 " in client.recv(99) for client in clients[:4])
            time.sleep(0.1)
            assert listed.connections <= 4
            clients[0].close()
            assert b" 200 " in clients[4].recv(99)
        assert [client.recv(99) for client in clients[1:5]] == [b""] * 4
    time.sleep(0.1)
    assert len(os.listdir("/proc/self/fd")) <= before
