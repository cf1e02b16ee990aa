"""One file for each group of routes. Each exports a FastAPI `router`."""
