"""A loopback TCP proxy to a database server, which counts round trips and injects faults.

with Proxy(url) as proxy:
    queue = TaskQueue(proxy.url)
"""

import re
import select
import socket
import threading
import time
from contextlib import suppress
from typing import NamedTuple, Self

import sqlalchemy as sa

from tests.support.servers.process import HOST

COMMIT = rb"(?<!AUTO)COMMIT(?!TED)"


class _ReplyDrop(NamedTuple):
    request_pattern: re.Pattern[bytes]
    dropped: threading.Event
    disconnects: bool


class Proxy:
    """Adds `delay` seconds to each round trip. While `is_rejecting`, it drops new clients.

    While `is_silent`, it accepts clients, and black-holes each connection that sends data.
    """

    def __init__(self, url: str, *, delay: float = 0) -> None:
        self.delay = delay
        self.is_rejecting = False
        self.is_silent = False
        self.round_trips = 0
        self._lock = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._black_holed_clients: set[socket.socket] = set()
        self._reply_drop: _ReplyDrop | None = None
        self._is_closed = False

        target = sa.make_url(url)
        ports = [target.port] if target.port else target.query["port"].split(",")
        self._server_port_by_listener = {
            socket.create_server((HOST, 0), backlog=128): int(port) for port in ports
        }
        proxy_ports = [listener.getsockname()[1] for listener in self._server_port_by_listener]
        if target.port:
            target = target.set(port=proxy_ports[0])
        else:  # A URL of several hosts.
            target = target.update_query_dict({"port": ",".join(map(str, proxy_ports))})
        self.url = target.render_as_string(hide_password=False)
        self._acceptor = threading.Thread(
            target=self._accept_connections, name="proxy-acceptor", daemon=True
        )

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._acceptor.join()
        for listener in self._server_port_by_listener:
            listener.close()
        self.close_connections()

    def close_connections(self) -> int:
        """Shut down every open connection, and return their count."""
        with self._lock:
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
            return len(self._clients)

    def black_hole_connections(self) -> None:
        """Acknowledge and discard all further data on the open connections. New ones work."""
        with self._lock:
            self._black_holed_clients |= self._clients

    def close_black_holed_connections(self) -> None:
        """Close both sides of each black-holed connection."""
        with self._lock:
            for client in self._black_holed_clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
            self._black_holed_clients.clear()

    def drop_reply(
        self, request_pattern: bytes = COMMIT, *, disconnect: bool = True
    ) -> threading.Event:
        """Forward the next request that matches, then disconnect instead of relaying the reply.

        Without `disconnect`, the connection is black-holed instead.
        Returns an event that is set when the reply has been dropped.
        """
        dropped = threading.Event()
        self._reply_drop = _ReplyDrop(re.compile(request_pattern), dropped, disconnect)
        return dropped

    def cancel_reply_drop(self) -> None:
        self._reply_drop = None

    def _accept_connections(self) -> None:
        while not self._is_closed:
            for listener in select.select(list(self._server_port_by_listener), [], [], 0.1)[0]:
                client, (_, client_port) = listener.accept()
                threading.Thread(
                    target=self._serve_client,
                    args=(client, self._server_port_by_listener[listener]),
                    name=f"proxy-client-{client_port}",
                    daemon=True,
                ).start()

    def _serve_client(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError):
            with self._lock:
                if self.is_rejecting:
                    return
                self._clients.add(client)
            try:
                with socket.create_connection((HOST, port)) as server:
                    self._relay_data(client, server)
                    if client in self._black_holed_clients:
                        self._discard_data(client)
            finally:
                with self._lock:
                    self._clients.remove(client)

    def _relay_data(self, client: socket.socket, server: socket.socket) -> None:
        for endpoint in (client, server):
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        last_sender, reply_drop = server, None
        while True:
            for sender in select.select([client, server], [], [])[0]:
                if self.is_silent:
                    self._black_holed_clients.add(client)
                if client in self._black_holed_clients or not (data := sender.recv(65536)):
                    return
                if sender is client:
                    reply_drop = reply_drop or self._take_reply_drop(data)
                    if last_sender is server:
                        self._begin_round_trip()
                elif reply_drop:
                    if not reply_drop.disconnects:
                        self._black_holed_clients.add(client)
                    reply_drop.dropped.set()
                    return
                last_sender = sender
                (server if sender is client else client).sendall(data)

    def _discard_data(self, client: socket.socket) -> None:
        """Keep the server's side open while it is black-holed, even after the client has left."""
        with suppress(OSError):
            while client.recv(65536):
                pass
        while not self._is_closed and client in self._black_holed_clients:
            time.sleep(0.1)

    def _begin_round_trip(self) -> None:
        with self._lock:
            self.round_trips += 1
        if self.delay:
            time.sleep(self.delay)

    def _take_reply_drop(self, request: bytes) -> _ReplyDrop | None:
        with self._lock:
            reply_drop = self._reply_drop
            if reply_drop is None or not reply_drop.request_pattern.search(request):
                return None
            self._reply_drop = None
            return reply_drop
