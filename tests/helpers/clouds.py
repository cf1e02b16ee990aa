"""Loopback token services for the clouds' credential libraries, and a check of SigV4."""

import hmac
import json
import re
import ssl
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import parse_qsl, quote

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDMADEUP", "AWS_SECRET_ACCESS_KEY": "made/up+secret"}
ASSUMED_ROLE = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>{token}</AccessKeyId><SecretAccessKey>secret-{token}</SecretAccessKey>
<SessionToken>session-{token}</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


class TokenService(ThreadingHTTPServer):
    """Issues canary-token-1, canary-token-2 and so on, as OAuth 2 and as AWS STS do."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.forms = []  # of the requests for a token
        self.issued = 0
        self.refusing = False
        self.open = Event()  # cleared, it holds its answers back
        self.open.set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):  # OpenID discovery
        base = f"{self.server.url}/adfs"
        paths = {"token_endpoint": "/token", "authorization_endpoint": "/authorize", "issuer": ""}
        self.reply(200, json.dumps({name: base + path for name, path in paths.items()}))

    def do_POST(self):
        service = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        service.forms.append(form)
        service.open.wait(30)
        if service.refusing:
            self.reply(400, '{"error": "invalid_grant", "error_description": "Key was revoked."}')
            return
        service.issued += 1
        token = f"canary-token-{service.issued}"
        oauth = {"access_token": token, "expires_in": 3600, "token_type": "Bearer"}
        self.reply(200, ASSUMED_ROLE.format(token=token) if "Action" in form else json.dumps(oauth))

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("content-type", "application/json" if text[0] == "{" else "text/xml")
        self.send_header("content-length", len(text))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def signed_in(cloud, folder, monkeypatch):
    """Points the cloud's library at a new token service."""
    with TokenService() as service:
        variables = {"aws": _aws, "google": _google, "azure": _azure}[cloud](service, folder)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        Thread(target=service.serve_forever, args=[0.01]).start()
        try:
            yield service
        finally:
            service.open.set()
            service.shutdown()


def _aws(service, folder):
    (folder / "identity").write_text("made-up-identity")
    return {
        "AWS_WEB_IDENTITY_TOKEN_FILE": folder / "identity",
        "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/judge",
        "AWS_ENDPOINT_URL": service.url,
    }


def _google(service, folder):
    account = {
        "type": "service_account",
        "project_id": "my-project",
        "client_email": "judge@my-project.example",
        "private_key": _private_key(),
        "token_uri": f"{service.url}/token",
    }
    (folder / "account.json").write_text(json.dumps(account))
    return {
        "GOOGLE_APPLICATION_CREDENTIALS": folder / "account.json",
        "GOOGLE_CLOUD_QUOTA_PROJECT": "my-payer",
    }


def _azure(service, folder):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    service.socket = tls.wrap_socket(service.socket, server_side=True)
    service.url = service.url.replace("http", "https")
    return {
        "AZURE_AUTHORITY_HOST": service.url,
        "AZURE_TENANT_ID": "adfs",  # the one tenant for which the library does not ask Microsoft
        "AZURE_CLIENT_ID": "judge",
        "AZURE_CLIENT_SECRET": "made-up-secret",
        "SSL_CERT_FILE": folder / "ca.pem",
    }


@cache
def _private_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def is_signed(method, path, headers, body, secret):
    """Checks a request with no query as it came off the wire, by AWS's published algorithm."""
    pattern = r"AWS4-HMAC-SHA256 Credential=[^/]+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.fullmatch(pattern, headers["authorization"]).groups()
    lines = "".join(f"{name}:{headers[name].strip()}\n" for name in names.split(";"))
    canonical = "\n".join([method, quote(path), "", lines, names, sha256(body).hexdigest()])
    digest = sha256(canonical.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest])
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature
