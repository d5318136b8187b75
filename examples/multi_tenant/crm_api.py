"""A local stand-in for a third-party API that accepts five requests in any second."""

import threading
import time
from collections import Counter, deque
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

MAX_REQUESTS_PER_SECOND = 5


class CrmServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.status_counts = Counter()
        self._accepted_times = deque(maxlen=MAX_REQUESTS_PER_SECOND)

    def admit_request(self):
        now, times = time.monotonic(), self._accepted_times
        if len(times) == times.maxlen and now - times[0] < 1:
            return HTTPStatus.TOO_MANY_REQUESTS
        times.append(now)
        return HTTPStatus.OK


class RequestHandler(BaseHTTPRequestHandler):
    def do_PUT(self):
        status = self.server.admit_request()
        self.server.status_counts[status] += 1
        self.send_response_only(status)
        self.end_headers()


@contextmanager
def serve_api():
    with CrmServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
