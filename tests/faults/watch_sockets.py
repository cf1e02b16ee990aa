"""Runs the command line, and says on stderr whenever it reaches for the network."""

import atexit
import os
import socket
import sys

from venire.cli import main

# uvloop connects in C, unseen by the audit, so every socket that is not then bound counts.
unbound = set()


def watch(event, arguments):
    if event == "socket.__new__" and arguments[1] in (socket.AF_INET, socket.AF_INET6):
        unbound.add(id(arguments[0]))
    elif event == "socket.bind":
        unbound.discard(id(arguments[0]))
    elif event in ("socket.connect", "socket.sendto", "socket.gethostbyname"):
        os.write(2, f"OUTBOUND {event}\n".encode())


@atexit.register
def report():
    clients = {"aiohttp", "psycopg"} & sys.modules.keys()
    if unbound or clients:
        os.write(2, f"OUTBOUND {len(unbound)} sockets, {clients}\n".encode())


sys.addaudithook(watch)
main()
