"""Moves what was paid for, in money or in labelling, from one store to another."""
