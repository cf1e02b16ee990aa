from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption


def command(
    config: ConfigOption = DEFAULT_CONFIG, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Write a starter configuration."""
    from importlib.resources import files
    from shlex import quote

    from venire.cli.output import print_json, say
    from venire.core import SetupError

    starter = files("venire").joinpath("config", "starter.yaml").read_bytes()
    config.parent.mkdir(parents=True, exist_ok=True)
    try:
        with config.open("xb") as file:
            file.write(starter)
    except FileExistsError:
        raise SetupError(
            f"{config} exists, and was left as it is. Name another file with --config."
        ) from None
    if as_json:
        print_json({"config": str(config)})
        return
    option = "" if config == DEFAULT_CONFIG else f" -c {quote(str(config))}"
    say(f"Wrote {config}, with a free check for empty answers and a model as judge.")
    say("\nNext:")
    say(f"  1. In {config}, choose the judge's model, its question and its daily cap.")
    say("  2. Put the judge's API key in the variable that `api_key_env` names there.")
    say(f"  3. See what would be sent, and where to: venire check{option}")
