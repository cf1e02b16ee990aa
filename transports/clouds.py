"""The clouds whose credentials a seat can use, as far as is known without their libraries."""

from importlib.util import find_spec
from typing import NamedTuple

from venire.transports.types import Cloud


class CloudFacts(NamedTuple):
    name: str
    library: str  # a module that its extra installs
    token_url: str  # the usual token service
    sources: str  # where its library may look, for `venire check`
    sign_in: str


CLOUDS: dict[Cloud, CloudFacts] = {
    "aws": CloudFacts(
        "AWS",
        "botocore",
        "https://sts.amazonaws.com",
        "AWS STS or SSO, or this machine's metadata service",
        "Set AWS_PROFILE or access keys, or run `aws sso login`.",
    ),
    "google": CloudFacts(
        "Google",
        "google.auth",
        "https://oauth2.googleapis.com",
        "Google's token services, or this machine's metadata service",
        "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
    ),
    "azure": CloudFacts(
        "Entra ID",
        "azure.identity",
        "https://login.microsoftonline.com",
        "Microsoft Entra ID, or this machine's metadata service",
        "Set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run `az login`.",
    ),
}


def missing_extra(cloud: Cloud) -> str | None:
    """What to tell a user who lacks this cloud's library."""
    try:
        if find_spec(CLOUDS[cloud].library):
            return None
    except ModuleNotFoundError:  # its parent package is missing too
        pass
    return (
        f'`auth: {cloud}` needs the `{cloud}` extra: pip install ".[{cloud}]" in Venire\'s folder.'
    )
