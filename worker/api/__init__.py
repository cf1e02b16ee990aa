"""The Python API. Its public names are exported by `venire` itself."""
