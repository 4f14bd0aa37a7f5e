"""An OpenID Connect provider and an authenticating proxy, on loopback."""

import base64
import json
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

from support.http_server import HttpServer, Reply


class Provider(HttpServer):
    """It signs in whoever `claims` describes, with no questions, for one client."""

    def __init__(self, client_id, client_secret):
        super().__init__()
        self.claims = {}
        self.default = lambda handler, closing: self._reply(handler)(handler, closing)
        self._client_id = client_id
        self._login = "Basic " + base64.b64encode(f"{client_id}:{client_secret}".encode()).decode()
        self._key = RSAKey.generate_key(auto_kid=True)
        self._nonce = None

    def _reply(self, handler):
        url = urlsplit(handler.path)
        query = dict(parse_qsl(url.query))
        match url.path:
            case "/.well-known/openid-configuration":
                paths = {"authorization_endpoint": "/in", "token_endpoint": "/token", "jwks_uri": "/keys"}
                return _json({"issuer": self.url} | {name: self.url + path for name, path in paths.items()})
            case "/keys":
                return _json(KeySet([self._key]).as_dict(private=False))
            case "/in":
                self._nonce = query["nonce"]
                back = urlencode({"code": "granted", "state": query["state"]})
                return Reply(302, {"Location": f"{query['redirect_uri']}?{back}"})
            case "/token" if handler.headers["Authorization"] == self._login:
                return _json({"access_token": "unused", "token_type": "Bearer", "id_token": self._id_token()})
        return Reply(403)

    def _id_token(self):
        now = int(time.time())
        claims = {"iss": self.url, "aud": self._client_id, "iat": now, "exp": now + 600, "nonce": self._nonce}
        return jwt.encode({"alg": "RS256", "kid": self._key.kid}, claims | self.claims, self._key)


def _json(value):
    return Reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())


@contextmanager
def proxy_to(port, headers):
    """Gives its own port. It sets `headers` on every request, and passes WebSockets on."""

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            head = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
            # One request to a connection, so that no later one passes unchanged.
            own = headers | {"Connection": "Upgrade" if "Upgrade: websocket" in head else "close"}
            kept = [line for line in head if line.partition(":")[0] not in own]
            lines = [*kept, *(f"{name}: {value}" for name, value in own.items()), "", ""]
            if head:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as server:
                    server.sendall("\r\n".join(lines).encode())
                    _relay({self.request: server, server: self.request})

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Server(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy.server_address[1]
        proxy.shutdown()


def _relay(other_end):
    while True:
        ready = select.select(list(other_end), [], [])[0][0]
        if not (data := ready.recv(2**16)):
            return
        other_end[ready].sendall(data)
