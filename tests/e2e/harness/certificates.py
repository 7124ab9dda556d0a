"""A throwaway CA, the certificates that it signs, and clients that trust it."""

import ssl
import subprocess
from pathlib import Path
from typing import Any

import gevent.ssl

from .paths import DEPS
from .server import Server
from .waiting import TIMEOUT_S

ELLIPTIC = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"


class Certificates:
    """`root` signs `client` and `middle`, which signs `server`. `stranger` signs itself."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.issue("root", None, "-addext keyUsage=keyCertSign")
        self.issue("middle", "root", "-addext keyUsage=keyCertSign")
        self.issue("server", "middle", "-addext subjectAltName=IP:127.0.0.1,DNS:localhost")
        self.issue("client", "root")
        self.issue("stranger", None, key="-newkey rsa:2048")
        with open(self.pem("server"), "a") as chain:
            chain.write(Path(self.pem("middle")).read_text())

    def openssl(self, words: str) -> None:
        command = [str(DEPS / "bin/openssl"), *words.split()]
        subprocess.run(command, cwd=self.folder, check=True, timeout=TIMEOUT_S)

    def issue(self, name: str, signer: str | None, extra: str = "", key: str = ELLIPTIC) -> None:
        signed = f"-CA {signer}.pem -CAkey {signer}.key" if signer else ""
        files = f"-keyout {name}.key -out {name}.pem"
        self.openssl(f"req -x509 -quiet -noenc {key} -subj /CN={name} {files} {signed} {extra}")

    def pem(self, name: str) -> str:
        return str(self.folder / f"{name}.pem")

    def key(self, name: str) -> str:
        return str(self.folder / f"{name}.key")

    def flags(self, *protocols: str, mutual: bool = False) -> list[str]:
        """For the named protocols, or for both."""
        words = [f"server-cert={self.pem('server')}", f"server-key={self.key('server')}"]
        if mutual:
            words += ["use-ssl-mutual=true", f"root-cert={self.pem('root')}"]
        else:
            words += ["use-ssl=true"]
        return [f"--{each}-{word}" for each in protocols or ("http", "grpc") for word in words]

    def context(self, identity: str | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.pem("root"))
        if identity:
            context.load_cert_chain(self.pem(identity), self.key(identity))
        return context

    def client(self, server: Server, protocol: str, identity: str | None = None) -> Any:
        """A tritonclient that checks the server's certificate."""
        own = (self.pem(identity), self.key(identity)) if identity else (None, None)
        root = self.pem("root")
        if protocol == "grpc":
            return server.grpc_client(
                ssl=True, root_certificates=root, certificate_chain=own[0], private_key=own[1]
            )

        def make_context(**_: object) -> ssl.SSLContext:
            context: ssl.SSLContext = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(root)
            if identity:
                context.load_cert_chain(self.pem(identity), self.key(identity))
            return context

        return server.http_client(ssl=True, ssl_context_factory=make_context)
