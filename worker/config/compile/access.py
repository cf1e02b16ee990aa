"""Checks the keys that say how a seat signs in, and where in a cloud its model is."""

from venire.config.problems import Findings, KeyPath
from venire.config.schema.evaluators import ModelBlock
from venire.transports import Seat
from venire.transports.providers import provider_for
from venire.transports.providers.vertex import VertexClaudeProvider
from venire.transports.types import Cloud

ACCESS_KEYS = ("region", "project", "workspace_id", "headers_env", "service_tier")
PRICE_HINT = "`price: {input_per_mtok: …, output_per_mtok: …}` in USD"
_CLOUD_OF_PROVIDER = {"bedrock": "aws", "vertex": "google", "azure": "azure"}


def cloud_of(block: ModelBlock) -> Cloud | None:
    return None if block.auth == "none" else block.auth


def check_auth(block: ModelBlock, at: KeyPath, findings: Findings) -> None:
    if not block.auth and not block.api_key_env:
        cloud = _CLOUD_OF_PROVIDER.get(block.provider or "")
        other = f"`auth: {cloud}` to sign in as its own tools do" if cloud else ""
        findings.error(
            (*at, "api_key_env"),
            "Is required. Give the NAME of a variable that holds the key, "
            f"or {other or '`auth: none` for a server that takes none'}.",
        )
    elif block.auth and block.api_key_env:
        findings.error((*at, "auth"), "Contradicts `api_key_env`. Keep one of the two.")
    elif block.auth == "none":
        if not block.endpoint_env:
            message = "`auth: none` needs it. Name the server's variable."
            findings.error((*at, "endpoint_env"), message)
        if not block.price:
            findings.error((*at, "price"), f"`auth: none` needs it. Add {PRICE_HINT}; 0 is fine.")


def check_access(
    block: ModelBlock, seat: Seat, url: str | None, at: KeyPath, findings: Findings
) -> None:
    """`url` is the endpoint's, if its variable is set."""
    name, cloud, provider = seat.provider, cloud_of(block), provider_for(seat)

    def error(key: str, message: str) -> None:
        findings.error((*at, key), message)

    # A cloud's credentials open far more than one model, so they go to no other vendor.
    own_cloud = _CLOUD_OF_PROVIDER.get(name)
    if cloud and cloud != own_cloud and (own_cloud or not block.endpoint_env):
        message = f"Does not go with `provider: {name}`, which would get this cloud's credentials."
        raise findings.fatal((*at, "auth"), f"{message} Change one, or add `endpoint_env`.")
    if not block.region and (cloud == "aws" or (name == "bedrock" and not block.endpoint_env)):
        raise findings.fatal((*at, "region"), "Is required on AWS. Give one, such as us-east-1.")
    is_vertex_claude = isinstance(provider, VertexClaudeProvider)
    if is_vertex_claude and block.api_key_env and not block.endpoint_env:
        error("api_key_env", "Claude on Vertex takes no key. Use `auth: google`.")
    if block.endpoint_env and not url and not block.provider:
        return  # the URL may yet change the provider
    needs_project = name == "vertex" and (cloud or is_vertex_claude or block.region)
    if needs_project and not block.project and (not block.endpoint_env or _lacks_project(url)):
        error("project", "Is required on Vertex. Give the Google Cloud project's id.")
    if block.project and name != "vertex":
        error("project", "Only `provider: vertex` takes it. Remove it.")
    if block.region and name not in ("bedrock", "vertex") and cloud != "aws":
        error("region", "Only Bedrock and Vertex take it. Here the endpoint sets the region.")
    if block.workspace_id and name != "anthropic":
        error("workspace_id", "Only `provider: anthropic` takes it. Remove it.")
    if block.service_tier and not provider.has_flex:
        error("service_tier", "This provider has no flex tier for this model. Remove it.")


def _lacks_project(url: str | None) -> bool:
    return url is not None and "/projects/" not in url
