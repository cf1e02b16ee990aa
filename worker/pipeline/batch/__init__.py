"""Buys votes through the providers' batch APIs: pack, record, submit, collect, and again."""
