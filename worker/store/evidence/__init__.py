"""Queries on labels, promotions and calibrations."""
