"""A loopback relay in front of the tests' own PostgreSQL server, which fails on request."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    """`state` is "up", "down" (connections are dropped) or "unresponsive" (open, forwarding nothing).

    `commit_fault` is None or `(is_delivered, next_state)`, and applies to the next COMMIT. The client gets
    no reply, whether or not the server receives the statement.
    """

    def __init__(self, server_socket):
        self.state, self.commit_fault = "up", None
        self._server_socket, self._is_closing = str(server_socket), False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.02)
        self.port = self._listener.getsockname()[1]
        self._threads = [threading.Thread(target=self._accept_connections)]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._is_closing = True
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _accept_connections(self):
        while not self._is_closing:
            with suppress(TimeoutError):
                thread = threading.Thread(target=self._forward_traffic, args=[self._listener.accept()[0]])
                thread.start()
                self._threads.append(thread)

    def _forward_traffic(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(ConnectionError):
            server.connect(self._server_socket)
            while not self._is_closing and self.state != "down":
                ready, _, _ = select.select([client, server], [], [], 0.02)
                if self.state == "unresponsive":
                    return self._wait_for_shutdown()
                for source in ready if self.state == "up" else ():
                    if not (data := source.recv(1 << 16)):
                        return None
                    if self.commit_fault and source is client and b"COMMIT\0" in data:
                        return self._drop_commit_reply(client, server, data)
                    (server if source is client else client).sendall(data)
        return None

    def _drop_commit_reply(self, client, server, data):
        (is_delivered, state), self.commit_fault = self.commit_fault, None
        if is_delivered:
            server.sendall(data)
            server.recv(1 << 16)
        self.state = state
        client.close()
        # The server sees no disconnect, so an open transaction keeps its lock.
        self._wait_for_shutdown()

    def _wait_for_shutdown(self):
        while not self._is_closing:
            threading.Event().wait(0.02)
