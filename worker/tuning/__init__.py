"""Finds a cheaper or a better judge from the development labels."""
