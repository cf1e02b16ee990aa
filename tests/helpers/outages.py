"""A PostgreSQL server that a test may crash, and a network path to it that a test may break."""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses root
        if self._user:
            shutil.chown(folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "--auth=trust", "--username=tester", "--encoding=UTF8", "--no-sync")
        rules = Path(folder, "data", "pg_hba.conf")
        rules.write_text("host all tester 127.0.0.1/32 trust\nhost all all all scram-sha-256\n")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c fsync=off"
        self._run("pg_ctl", "start", "--log=log", f"--options={options}")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program, *arguments):
        debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
        command = [debian[-1] if debian else program, "--pgdata=data", *arguments]
        quiet = subprocess.DEVNULL
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=quiet, check=True)


@contextmanager
def running_cluster():
    with TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.crash()


class Relay:
    """Passes connections on to `port`. `fault(data)` is asked about all that a client sends.

    "lose answer": the server gets it, and the client is cut off once the server has answered.
    "lose request": the client is cut off, and the server hears nothing, not even that.
    "stall": the server gets all but the last bytes, and then neither side hears more.
    """

    def __init__(self, port):
        self.fault = lambda data: None
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        _in_background(self._accept)

    def close(self):
        for end in self._sockets:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection(self._target)
            self._sockets += [client, server]
            deaf = threading.Event()
            _in_background(self._requests, client, server, deaf)
            _in_background(self._answers, client, server, deaf)

    def _requests(self, client, server, deaf):
        while data := client.recv(2**20):
            match self.fault(data):
                case "lose request":
                    return client.shutdown(socket.SHUT_RDWR)
                case "stall":
                    return server.sendall(data[:-8])
                case "lose answer":
                    deaf.set()
            server.sendall(data)
        return server.shutdown(socket.SHUT_RDWR)

    def _answers(self, client, server, deaf):
        while (data := server.recv(2**20)) and not deaf.is_set():
            client.sendall(data)
        client.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    def run():
        with suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()
