"""HTTP to one permitted origin: connections, proxies, certificates and secrets."""
