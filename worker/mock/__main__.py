"""The mock as its own process: prints its URL, then serves until it is ended."""

import argparse
import ssl
import threading
from contextlib import suppress

from venire.mock import Limits, MockProvider


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m venire.mock",
        description="A mock LLM provider on loopback. GET /mock/stats gives its bill and counters.",
    )
    add = parser.add_argument
    add("--port", type=int, default=0, help="0 takes a free one")
    add("--latency", type=float, default=0.0, help="seconds before each reply")
    add("--concurrent", type=int, help="most calls in flight")
    add("--rpm", type=int, help="requests a minute")
    add("--tpm", type=int, help="tokens a minute")
    add("--burst-seconds", type=float, default=60.0, help="how much allowance can be saved up")
    add("--certificate", help="serve HTTPS with the key and certificate in this PEM file")
    options = parser.parse_args()
    tls = None
    if options.certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(options.certificate)
    limits = Limits(options.concurrent, options.rpm, options.tpm, options.burst_seconds)
    provider = MockProvider(latency=options.latency, limits=limits, record=False)
    try:
        with provider.serve(port=options.port, tls=tls) as url, suppress(KeyboardInterrupt):
            print(url, flush=True)
            threading.Event().wait()
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {options.port}: {error}")


if __name__ == "__main__":
    main()
