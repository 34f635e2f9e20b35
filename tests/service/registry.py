"""A schema registry on loopback for the real HTTP client, which can go down and come back."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry(ThreadingHTTPServer):
    """Serves the mock client's schemas. `trouble`: a status, "hang up", "slow"."""

    def __init__(self, schemas):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas = schemas
        self.trouble = None
        self.failures = 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        asked = re.match(r"/schemas/ids/(\d+)", self.path)
        if trouble := registry.trouble:
            registry.failures += 1
            if trouble == "slow":
                time.sleep(0.4)
            elif trouble != "hang up":
                self.answer(trouble, "<html>a proxy's page</html>")
        elif not asked:
            self.answer(200, "[]")
        elif int(asked[1]) >= 2**31:  # no Java int, so the path matches none of its routes
            self.answer(404, json.dumps({"error_code": 404, "message": "HTTP 404 Not Found"}))
        elif int(asked[1]) > 1_000:
            self.answer(404, json.dumps({"error_code": 40403, "message": "Schema not found"}))
        else:
            schema = registry.schemas.get_schema(int(asked[1]))
            self.answer(200, json.dumps({"schema": schema.schema_str}))

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
