"""Every reply has a deadline and a size limit."""

import gzip
import socket
import threading
import time
from contextlib import contextmanager, suppress
from itertools import chain, repeat

import pytest

from soupctl_reconcilers.clients.http import PostError, post_json
from soupctl_reconcilers.responders.endpoint import Endpoint, EndpointError


@contextmanager
def replying(pieces, pause=0.0):
    def serve(server):
        with suppress(OSError), server.accept()[0] as client:
            client.recv(1 << 16)
            for piece in pieces:
                client.sendall(piece)
                time.sleep(pause)
            client.recv(1 << 16)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def whole(body, header=b""):
    return [b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n" % (header, len(body)), body]


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_reply_that_trickles_for_ever_ends_at_the_deadline(start):
    endless = chain([start], repeat(b"a"))
    with replying(endless, 0.05) as url, pytest.raises(PostError, match="could not be reached"):
        post_json(url, {}, retries=0, timeout=0.5)


def test_an_endless_reply_is_refused_at_the_limit():
    endless = chain([b"HTTP/1.1 200 OK\r\n\r\n"], repeat(b"a" * (1 << 20)))
    with replying(endless) as url, pytest.raises(PostError, match="over the limit of 32 MiB"):
        post_json(url, {}, retries=0, timeout=60)


def test_a_reply_that_is_compressed_unasked_is_not_inflated():
    bomb = gzip.compress(bytes(100 << 20))
    with replying(whole(bomb, b"Content-Encoding: gzip\r\n")) as url:
        assert post_json(url, {}, retries=0, timeout=60) == bomb


@pytest.mark.parametrize("number", [b"NaN", b"-" + b"9" * 400, b"-1e999"])
def test_a_log_probability_that_is_no_number_is_refused(number):
    top = b'[{"top_logprobs": [{"token": "a", "logprob": %b}]}]' % number
    with (
        replying(whole(b'{"choices": [{"logprobs": {"content": %b}}]}' % top)) as url,
        pytest.raises(EndpointError, match="cannot be read"),
    ):
        Endpoint(url, "m", None, 0, 60).first_token({"text": "Hello"})
