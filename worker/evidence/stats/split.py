"""Splits of the labels that no rerun, reordering or new label can change."""

from hashlib import blake2b


def held_out(row_id: str, purpose: str, share: float = 0.5) -> bool:
    """Whether a row falls in the `share` set aside. Each `purpose` splits independently."""
    key = f"{purpose}\0{row_id}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(key, digest_size=8).digest()) < share * 2**64
