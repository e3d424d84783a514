"""The real `riparian serve`, and plain calls to it."""

import http.client
import json
from urllib.parse import urlsplit

from support.kafka import Worker

KEY = "the-first-key-0123456789"
PLAIN_KEY = "the-plain-key-0123456789"


class Server(Worker):
    command = "serve"

    def __init__(self, task, *flags, fault=None):
        usual = ["--port", 0, "--metrics-port", 0, "--threads", 1, "--device", "cpu"]
        super().__init__([task, *usual, *flags], task.with_suffix(".log"), fault)

    def __enter__(self):
        self.url = self.wait_for(r'serving at ([^"]+)')[1]
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()

    def calls(self):
        return [line for line in self.lines() if line.get("audit") == "call"]


def call(url, body=None, path="/v1/systemone", key=None, **headers):
    """The status, the reply and its headers. A body that isn't bytes is sent as JSON."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    connection.request(
        "GET" if body is None else "POST", path, data, headers | ({"Authorization": f"Bearer {key}"} if key else {})
    )
    with connection.getresponse() as response:
        reply = json.loads(response.read())
    connection.close()
    return response.status, reply, response.headers
