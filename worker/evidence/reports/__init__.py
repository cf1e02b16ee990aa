"""Rates, comparisons, drift and calibration."""
