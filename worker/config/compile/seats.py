"""Compiles a judge, a panel's member or a sidecar to a priced seat."""

from collections.abc import Sequence
from hashlib import sha256

from venire.budget import Price, listed_price
from venire.config.compile.egress import EgressAudit, EgressPath
from venire.config.problems import Findings, KeyPath, Reported, spell
from venire.config.schema.block import attempt, rule
from venire.config.schema.evaluators import Member, PriceBlock, SeatBlock, Service, Sidecar
from venire.config.schema.settings import Tier
from venire.transports import Seat
from venire.transports.providers import (
    ProviderName,
    default_output_limit,
    families,
    infer_provider,
    provider_for,
    refused_options,
)

_TIMEOUT = 60.0
_ENDINGS = {
    "gpt-4o": "ends on 2027-01-14",
    "gpt-4o-mini": "ends on 2027-01-14",
    "gpt-4.1": "ends on 2027-01-14",
    "gpt-5-mini": "reached its end date on 2026-12-11",
    "gemini-2.5-flash": "has been served by gemini-3.5-flash-lite since 2026-12-01",
    "mistral-large-2411": "was retired on 2026-05-31",
}
_PLAUSIBLE_USD_PER_MTOK = (0.001, 1000)
_ONLY_FOR_MODELS = ("auth", "endpoint_env", "provider", "max_output_tokens", "options")
_PRICE = "`price: {input_per_mtok: …, output_per_mtok: …}` in USD"


def families_of(block: Service | Tier) -> frozenset[str]:
    """A named family adds to what the id reveals. It may be given by maker or by model line."""
    told = families(getattr(block, "model", None) or "")
    return told | (families(block.family) or {block.family.lower()}) if block.family else told


class SeatCompiler:
    """The seats of one evaluator."""

    def __init__(
        self, evaluator: str | None, tiers: Sequence[Tier], exits: EgressAudit, findings: Findings
    ) -> None:
        self.prices: dict[Seat, Price] = {}
        self.same_family_allowed = False
        self._evaluator = evaluator
        self._tiers = tiers
        self._exits = exits
        self._findings = findings

    def model(self, block: SeatBlock, at: KeyPath, judge: SeatBlock) -> Seat:
        """`judge` is the block itself, or the judge that holds its panel."""
        for check in (self._check_model, self._check_auth, self._check_options):
            with rule:
                check(block, at)
        self._check_service(block, at, judge)
        if block.model is None or block.model.lower() == "oracle":
            raise Reported
        provider = self._provider(block, block.model, at)
        to = attempt(self._destination, block, Seat(block.model, provider, self._exits.gate), at)
        price = self._price(block, block.model, provider, at)
        if to is None:
            raise Reported
        options = block.options or {}
        output_limit = block.max_output_tokens or judge.max_output_tokens
        seat = Seat(
            model=block.model,
            provider=provider,
            egress=self._exits.gate,
            api_key_env=block.api_key_env,
            endpoint_env=block.endpoint_env,
            max_output_tokens=output_limit or default_output_limit(block.model, provider, options),
            timeout=block.timeout or judge.timeout or _TIMEOUT,
            options=options,
            rpm=block.rpm,
            tpm=block.tpm,
            families=families_of(block),
            context_tokens=block.context_tokens or price.context_tokens,
        )
        if seat.context_tokens and seat.max_output_tokens >= seat.context_tokens:
            self._findings.fault(
                (*at, "max_output_tokens"),
                f"{seat.max_output_tokens:,} leaves no room for input in a context of "
                f"{seat.context_tokens:,} tokens. Lower it, or raise `context_tokens`.",
            )
        return self._seated(seat, price, at, to)

    def sidecar(self, block: Sidecar | Member, at: KeyPath, judge: Service) -> Seat:
        self._check_service(block, at, judge)
        key = "sidecar_endpoint_env" if isinstance(block, Member) else "endpoint_env"
        if isinstance(block, Member):
            for stray in filter(block.given, _ONLY_FOR_MODELS):
                self._findings.fault((*at, stray), "A sidecar seat does not take this. Remove it.")
        to = self._exits.to_variable(block, at, key)
        variable: str = getattr(block, key)
        seat = Seat(
            model=block.model or f"sidecar-{sha256(variable.encode()).hexdigest()[:6]}",
            provider="sidecar",
            egress=self._exits.gate,
            api_key_env=block.api_key_env,
            endpoint_env=variable,
            timeout=block.timeout or judge.timeout or _TIMEOUT,
            rpm=block.rpm,
            tpm=block.tpm,
            families=families_of(block),
            context_tokens=block.context_tokens,
        )
        return self._seated(seat, _fixed(block.price) if block.price else Price.fixed(0, 0), at, to)

    def _seated(self, seat: Seat, price: Price, at: KeyPath, to: str) -> Seat:
        self._exits.rehearse(seat, at)
        self.prices[seat] = price
        sends = "prompts and responses"
        self._exits.paths.append(EgressPath(spell(at), to, sends, self._evaluator, seat.model))
        return seat

    def _provider(self, block: SeatBlock, model: str, at: KeyPath) -> ProviderName:
        provider = block.provider or infer_provider(model, self._exits.value(block.endpoint_env))
        if block.endpoint_env:
            return provider or "openai-compatible"
        if provider is None:
            self._findings.fault(
                (*at, "model"),
                "The id does not tell which vendor serves this model. "
                "Add `endpoint_env` for your server, or `provider` for a vendor's own API.",
            )
            raise Reported
        return provider

    def _destination(self, block: SeatBlock, seat: Seat, at: KeyPath) -> str:
        if block.endpoint_env:
            return self._exits.to_variable(block, at, "endpoint_env")
        if url := provider_for(seat).vendor_url:
            return self._exits.to_vendor(url.removeprefix("https://"), at)
        self._findings.fault(
            (*at, "endpoint_env"),
            "This provider has no address of its own. Name a variable that holds the URL.",
        )
        raise Reported

    def _price(self, block: SeatBlock, model: str, provider: ProviderName, at: KeyPath) -> Price:
        if block.price:
            return _fixed(block.price)
        if block.auth:
            raise Reported
        url = self._exits.value(block.endpoint_env)
        if price := listed_price(model, provider, url):
            return price
        unset = ", or set the endpoint's variable" if block.endpoint_env and not url else ""
        self._findings.fault(
            (*at, "price"),
            f"This model has no known price, and a cap needs one. Add {_PRICE}{unset}.",
        )
        raise Reported

    def _check_model(self, block: SeatBlock, at: KeyPath) -> None:
        if block.model is None:
            message = "Is required. Give the judge's model id, such as claude-haiku-4-5."
            self._findings.fault((*at, "model"), message)
        elif block.model.lower() == "oracle":
            self._findings.fault((*at, "model"), "`oracle` is not a model. Give a real model id.")
        elif ending := _ENDINGS.get(model := block.model.lower().rpartition("/")[2]):
            self._findings.warn((*at, "model"), f"{model} {ending}. Choose a current model.")

    def _check_auth(self, block: SeatBlock, at: KeyPath) -> None:
        fault = self._findings.fault
        if not block.given("auth"):
            if not block.given("api_key_env"):
                fault(
                    (*at, "api_key_env"),
                    "Is required. Give the NAME of a variable that holds the key, "
                    "or `auth: none` for a server that takes none.",
                )
            return
        if block.given("api_key_env"):
            fault((*at, "auth"), "Contradicts `api_key_env`. Keep one of the two.")
            return
        if not block.given("endpoint_env"):
            fault((*at, "endpoint_env"), "`auth: none` needs it. Name the server's variable.")
        if not block.given("price"):
            fault((*at, "price"), f"`auth: none` needs it. Add {_PRICE}; 0 is fine.")

    def _check_options(self, block: SeatBlock, at: KeyPath) -> None:
        for path in refused_options(block.provider or "openai-compatible", block.options or {}):
            self._findings.fault(
                (
                    *at,
                    "options",
                    *(int(key) if key.isdecimal() else key for key in path.split(".")),
                ),
                "Could lift a call's cost above its reservation, or replace what Venire sends. "
                "Remove it; the output limit is `max_output_tokens`.",
            )

    def _check_service(self, block: Service, at: KeyPath, judge: Service) -> None:
        self._exits.note_unset(block, at)
        with rule:
            self._check_price(block.price, (*at, "price"))
        if block.given("same_family") or judge.given("same_family"):
            self.same_family_allowed = True
            return
        for index, tier in enumerate(self._tiers):
            with rule:
                if shared := families_of(block) & families_of(tier):
                    self._findings.fault(
                        (*at, "model"),
                        f"Is of the same family{_named(shared, tier)} as tiers[{index}], and "
                        "judges favour their own. Choose another, or add `same_family: allow`.",
                    )
                    return

    def _check_price(self, price: PriceBlock | None, at: KeyPath) -> None:
        least, most = _PLAUSIBLE_USD_PER_MTOK
        for key in PriceBlock.model_fields if price else ():
            if (usd := getattr(price, key)) and not least <= usd <= most:
                message = f"{usd:g} is an unlikely price. The unit is USD for a million tokens."
                self._findings.warn((*at, key), message)


def _fixed(price: PriceBlock) -> Price:
    return Price.fixed(price.input_per_mtok, price.output_per_mtok)


def _named(shared: frozenset[str], tier: Tier) -> str:
    """Only a family that an id reveals is named: `family` is the user's own text."""
    return "".join(f" ({family})" for family in sorted(shared & families(tier.model)))
