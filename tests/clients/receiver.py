"""Receives webhooks on loopback, checks each with the `standardwebhooks` package, and prints it as a line of JSON.

Its arguments are a port and a folder. It reads `secret` and `answer.json` there at each request, and serves TLS if
there is a `tls.pem`. It repeats the challenge of MCP Events' verification.
"""

import json
import socket
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from standardwebhooks import Webhook, WebhookVerificationError

port, folder = int(sys.argv[1]), Path(sys.argv[2])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = json.loads((folder / "answer.json").read_text())
        try:
            body = Webhook((folder / "secret").read_text().strip()).verify(raw, headers)
        except WebhookVerificationError:
            body, answer = json.loads(raw), {"status": 401}
        seen = {"path": self.path, "headers": headers, "body": body, "port": self.client_address[1]}
        # The line is out before the answer, so that whatever was acknowledged has been seen.
        sys.stdout.write(json.dumps(seen | {"status": answer["status"]}) + "\n")
        sys.stdout.flush()

        reply = json.dumps({"challenge": answer.get("challenge", body.get("challenge"))}).encode()
        self.send_response(answer["status"])
        for name, value in answer.get("headers", {}).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        # The test keeps the port bound, so that nothing else takes it between two runs.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)


server = Server(("127.0.0.1", port), Handler)
if (folder / "tls.pem").exists():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("ready", flush=True)
server.serve_forever()
