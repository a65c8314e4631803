"""The gRPC server that one player calls. Each call brings observations, and its reply is our command."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import grpc

from orchestrator_plugins.envs.unity.errors import PlayerError
from orchestrator_plugins.envs.unity.protocols import FAREWELL, PROTOCOLS

MAX_MESSAGE_BYTES = 256 * 2**20
_LAST_REPLY_SECONDS = 1.0


class Call(NamedTuple):
    service: str
    data: bytes | None
    """None if gRPC refused it for its size, or the connection broke."""


class _DaemonThreads(Executor):
    """A call waits for its reply. In a pool's thread, that would keep Python from exiting."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            future.set_result(function(*arguments, **named))

        threading.Thread(target=run, daemon=True).start()
        return future


class Link:
    def __init__(self, port: int) -> None:
        """Listens on loopback. Port 0 is any free one."""
        self._calls: SimpleQueue[Call] = SimpleQueue()
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._peer: str | None = None
        # Served as a stream, which is the same on the wire, so that a refused message does not go unseen.
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {"Exchange": grpc.stream_unary_rpc_method_handler(partial(self._serve, service))}
            )
            for service in PROTOCOLS
        ]
        settings = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
        self._server = grpc.server(_DaemonThreads(), handlers, options=settings)
        try:
            self.port: int = self._server.add_insecure_port(f"127.0.0.1:{port}")
        except RuntimeError:
            self.port = 0
        if not self.port:
            raise PlayerError(
                f"Cannot listen on port {port}. Another run may be using it: end that, or change env.port."
            )
        self._server.start()

    def _serve(self, service: str, messages: Iterator[bytes], context: Any) -> bytes:
        self._peer = self._peer or context.peer()
        if context.peer() != self._peer:  # a second player must not speak for the first
            return FAREWELL
        try:
            data = next(messages, None)
        except grpc.RpcError:
            data = None
        self._calls.put(Call(service, data))
        if data is None:
            return FAREWELL
        if (reply := self._replies.get()) is FAREWELL:
            self._replies.put(FAREWELL)  # for any later call
        return reply

    def receive(self, seconds: float) -> Call | None:
        try:
            return self._calls.get(timeout=seconds)
        except Empty:
            return None

    def reply(self, data: bytes) -> None:
        self._replies.put(data)

    def hang_up(self) -> None:
        """Answers the waiting call, and every later one, with the order to quit."""
        self._replies.put(FAREWELL)

    def close(self) -> None:
        self.hang_up()
        self._server.stop(_LAST_REPLY_SECONDS).wait()
