"""The configuration file: read, validated, and compiled to a plan."""

from venire.config.compile.egress import EgressPath
from venire.config.load import Config, Storage, load_config, load_storage, parse_config
from venire.config.problems import ConfigError, Problem
from venire.config.schema.settings import Settings

__all__ = [
    "Config",
    "ConfigError",
    "EgressPath",
    "Problem",
    "Settings",
    "Storage",
    "load_config",
    "load_storage",
    "parse_config",
]
