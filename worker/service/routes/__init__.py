"""One file for each group of routes. Each has a `router`, which `server.py` lists."""
