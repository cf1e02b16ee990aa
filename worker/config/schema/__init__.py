"""The keys of the configuration, as pydantic models."""
