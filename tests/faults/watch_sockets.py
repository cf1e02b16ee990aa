"""Runs the command on each line of stdin, and says whenever one reaches for the network."""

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


sys.addaudithook(watch)
for line in sys.stdin:
    try:
        main(line.split())
    except SystemExit as ended:
        clients = {"aiohttp", "psycopg"} & sys.modules.keys()
        if unbound or clients:
            print(f"OUTBOUND {len(unbound)} sockets, {clients}")
        print(f"\nEXIT {ended.code or 0}", flush=True)
