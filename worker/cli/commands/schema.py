from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    config: ConfigOption = DEFAULT_CONFIG, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Print the configuration's JSON Schema, for editors."""
    from venire.cli.output import print_json
    from venire.config.json_schema import json_schema

    print_json(json_schema())
