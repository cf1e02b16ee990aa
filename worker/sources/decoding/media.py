"""Placeholders for images, sound and files, so that base64 is never judged as text."""

import re
from typing import Any

from venire.sources.values import first

_TYPE = r"[\w.+-]{1,40}/[\w.+-]{1,100}"
_DATA_URL = re.compile(
    rf"data:({_TYPE})?(?:;[\w.+=-]{{1,60}}){{0,4}};base64,"
    r"(?:\[base64_data truncated: [^\]]{1,20}\]|"  # LiteLLM
    r"(?=[\w+/%-]{16})(?:[\w+/%-]{60,}+\r?\n(?=[\w+/%=-]{60}|[\w+/%-]*=))*+[\w+/%-]*+=*)"
    rf"|@@@langfuseMedia:type=({_TYPE})\|[^@]{{1,200}}@@@",
    re.ASCII,
)
_BARE_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/_-]{1000,}={0,2}")

_KIND_OF_PART = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file", "image-data"), "image"),
    **dict.fromkeys(("computer_screenshot", "image_generation_call", "image-url"), "image"),
    **dict.fromkeys(("audio", "input_audio", "output_audio", "audio_url"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "document_url", "file-data"), "file"),
    **dict.fromkeys(("blob", "uri", "media", "container_upload"), "file"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "file"),
}


def placeholder(kind: str) -> str:
    family = kind.partition("/")[0]
    return f"[{family if family in ('image', 'audio', 'video') else 'file'} omitted]"


def media_kind(part: dict[str, Any]) -> str | None:
    """None if this part of a message is not media."""
    tag = part.get("type")
    if type(tag) is not str:
        tag = next((key for key in part if key in _KIND_OF_PART and part[key]), "")
    if tag not in _KIND_OF_PART:
        return None
    inner = part[tag] if type(part.get(tag)) is dict else part
    stated = first(inner, "mime_type", "mimeType", "mediaType", "modality")
    return stated if type(stated) is str else _KIND_OF_PART[tag]


def without_data_urls(text: str) -> str:
    """The same object if there are none."""
    # The one-character tests are many times faster, and settle most text.
    maybe_url = ";" in text and "6" in text and "4" in text and ";base64," in text
    if maybe_url or ("@" in text and "@@@" in text):
        replaced, count = _DATA_URL.subn(lambda url: placeholder(url[1] or url[2] or ""), text)
        return replaced if count else text
    return text


def is_blob(text: str) -> bool:
    return len(text) >= 1000 and " " not in text and _BARE_BASE64.fullmatch(text) is not None


def without_blobs(value: Any) -> Any:
    """For tool arguments and results, where bytes also travel as bare base64."""
    if type(value) is str:
        return placeholder("") if is_blob(value) else without_data_urls(value)
    if type(value) is dict:
        return {key: without_blobs(child) for key, child in value.items()}
    if type(value) is list:
        return [without_blobs(child) for child in value]
    return value
