"""Compiles a judge, a panel's member or a sidecar to a priced seat."""

from datetime import UTC, datetime
from hashlib import sha256

from venire.budget import Price, listed_price
from venire.config.compile.access import (
    ACCESS_KEYS,
    PRICE_HINT,
    check_access,
    check_auth,
    cloud_of,
)
from venire.config.compile.egress import EgressAudit
from venire.config.problems import Abandoned, Findings, KeyPath
from venire.config.schema.evaluators import (
    JudgeBlock,
    Member,
    ModelBlock,
    PriceBlock,
    SeatBlock,
    Sidecar,
)
from venire.config.schema.settings import Settings, Tier
from venire.transports import Seat
from venire.transports.providers import (
    ProviderName,
    default_output_limit,
    families,
    infer_provider,
    provider_for,
    refused_options,
    retirement,
)

_OUTPUT_CEILING = 8192
_TOKENS_AN_ANSWER = 256
_PLAUSIBLE_USD_PER_MTOK = (0.001, 1000)
_ONLY_FOR_MODELS = (
    *("auth", "base_model", "endpoint_env", "provider", "max_output_tokens", "options"),
    *ACCESS_KEYS,
)
_FLEX_TIMEOUT = 900.0  # a flex call may wait in the provider's queue


def families_of(block: SeatBlock | Tier) -> frozenset[str]:
    """Those that the model's id shows, plus `family`, which may name a maker or a model line."""
    from_id = families(getattr(block, "base_model", None) or getattr(block, "model", None) or "")
    return from_id | (families(block.family) or {block.family.lower()}) if block.family else from_id


class SeatCompiler:
    """Compiles the seats of one evaluator, and collects their prices."""

    def __init__(
        self, evaluator: str, settings: Settings, audit: EgressAudit, findings: Findings
    ) -> None:
        self.prices: dict[Seat, Price] = {}
        self.same_family_allowed = False
        self.answers = 1  # the reasoned verdicts that a reply of the next seats must have room for
        self._evaluator = evaluator
        self._settings = settings
        self._audit = audit
        self._findings = findings

    def model(self, block: ModelBlock, at: KeyPath, judge: JudgeBlock) -> Seat:
        """`judge` is the block itself, or the judge that holds its panel."""
        check_auth(block, at, self._findings)
        self._check_options(block, at)
        self._check_seat(block, at, judge)
        model, egress = self._model_id(block, at), self._settings.egress_for(judge)
        provider = self._provider(block, model, at)
        bare = Seat(model, provider, egress, region=block.region, base_model=block.base_model)
        check_access(block, bare, self._audit.value(block.endpoint_env), at, self._findings)
        price = self._price(block, block.base_model or model, provider, at)
        to = self._destination(block, bare, at)
        timed, flex = block if block.given("timeout") else judge, block.service_tier == "flex"
        options = block.options or {}
        window = block.context_tokens or price.context_tokens
        output_limit = ceiling = block.max_output_tokens or judge.max_output_tokens or 0
        if not output_limit:
            output_limit = default_output_limit(block.base_model or model, provider, options)
            output_limit += _TOKENS_AN_ANSWER * (self.answers - 1)
            ceiling = max(output_limit, _OUTPUT_CEILING)
            if window:  # a limit that the user has not set leaves room for a prompt
                ceiling = min(ceiling, max(512, window * 3 // 4))
                output_limit = min(output_limit, ceiling)
        seat = Seat(
            model=model,
            provider=provider,
            egress=egress,
            api_key_env=block.api_key_env,
            endpoint_env=block.endpoint_env,
            max_output_tokens=output_limit,
            output_ceiling=ceiling,
            timeout=_FLEX_TIMEOUT if flex and not timed.given("timeout") else timed.timeout,
            options=options,
            rpm=block.rpm,
            tpm=block.tpm,
            families=families_of(block),
            context_tokens=window,
            base_model=block.base_model,
            cloud=cloud_of(block),
            region=block.region,
            project=block.project,
            workspace_id=block.workspace_id,
            headers_env=block.headers_env,
            flex=flex,
        )
        if seat.context_tokens and seat.max_output_tokens >= seat.context_tokens:
            self._findings.error(
                (*at, "max_output_tokens"),
                f"{seat.max_output_tokens:,} leaves no room for input in a context of "
                f"{seat.context_tokens:,} tokens. Lower it, or raise `context_tokens`.",
            )
        return self._register(seat, price, at, to)

    def sidecar(self, block: Sidecar | Member, at: KeyPath, judge: Sidecar | JudgeBlock) -> Seat:
        self._check_seat(block, at, judge)
        key = "sidecar_endpoint_env" if isinstance(block, Member) else "endpoint_env"
        if isinstance(block, Member):
            for extra in filter(block.given, _ONLY_FOR_MODELS):
                self._findings.error((*at, extra), "A sidecar seat does not take this. Remove it.")
        egress = self._settings.egress_for(judge)
        to = self._audit.to_variable(egress, block, at, key)
        variable: str = getattr(block, key)
        seat = Seat(
            model=block.model or f"sidecar-{sha256(variable.encode()).hexdigest()[:6]}",
            provider="sidecar",
            egress=egress,
            api_key_env=block.api_key_env,
            endpoint_env=variable,
            timeout=(block if block.given("timeout") else judge).timeout,
            rpm=block.rpm,
            tpm=block.tpm,
            families=families_of(block),
            context_tokens=block.context_tokens,
        )
        return self._register(
            seat, _fixed(block.price) if block.price else Price.fixed(0, 0), at, to
        )

    def _register(self, seat: Seat, price: Price, at: KeyPath, to: str) -> Seat:
        self._audit.add_seat(seat, at, to, self._evaluator)
        self.prices[seat] = price
        return seat

    def _provider(self, block: ModelBlock, model: str, at: KeyPath) -> ProviderName:
        url = self._audit.value(block.endpoint_env)
        provider = block.provider or infer_provider(model, url, cloud_of(block))
        if block.endpoint_env:
            return provider or "openai-compatible"
        if provider is None:
            raise self._findings.fatal(
                (*at, "model"),
                "The id does not tell which vendor serves this model. "
                "Add `endpoint_env` for your server, or `provider` for a vendor's own API.",
            )
        return provider

    def _destination(self, block: ModelBlock, seat: Seat, at: KeyPath) -> str:
        if block.endpoint_env:
            return self._audit.to_variable(seat.egress, block, at, "endpoint_env")
        if url := provider_for(seat).vendor_url:
            return self._audit.to_vendor(seat.egress, url.removeprefix("https://"), at)
        raise self._findings.fatal(
            (*at, "endpoint_env"),
            "This provider has no address of its own. Name a variable that holds the URL.",
        )

    def _price(self, block: ModelBlock, model: str, provider: ProviderName, at: KeyPath) -> Price:
        if block.price:
            return _fixed(block.price)
        if block.auth == "none":
            raise Abandoned  # `check_auth` has asked for the price
        url = self._audit.value(block.endpoint_env)
        host = (url or "") if block.endpoint_env else None
        if price := listed_price(model, provider, host, region=block.region):
            return price
        unset = ", or set the endpoint's variable" if block.endpoint_env and not url else ""
        alias = " If `model` is a deployment or an alias, `base_model` names the model behind it."
        raise self._findings.fatal(
            (*at, "price"),
            f"This model has no known price at this host, and a cap needs one. "
            f"Add {PRICE_HINT}{unset}." + alias * bool(block.endpoint_env and not block.base_model),
        )

    def _model_id(self, block: ModelBlock, at: KeyPath) -> str:
        if block.model is None:
            message = "Is required. Give the judge's model id, such as claude-haiku-4-5."
            raise self._findings.fatal((*at, "model"), message)
        if block.model.lower() == "oracle":
            message = "`oracle` is not a model. Give a real model id."
            raise self._findings.fatal((*at, "model"), message)
        if ending := retirement(block.base_model or block.model, datetime.now(UTC).date()):
            key = "base_model" if block.base_model else "model"
            self._findings.warn((*at, key), f"{ending} Choose a current model.")
        return block.model

    def _check_options(self, block: ModelBlock, at: KeyPath) -> None:
        url = self._audit.value(block.endpoint_env)
        provider = block.provider or infer_provider(block.model or "", url, cloud_of(block))
        for path in refused_options(provider or "openai-compatible", block.options or {}):
            keys = (int(key) if key.isdecimal() else key for key in path.split("."))
            self._findings.error(
                (*at, "options", *keys),
                "Could lift a call's cost above its reservation, or replace what Venire sends. "
                "Remove it; the output limit is `max_output_tokens`.",
            )

    def _check_seat(self, block: SeatBlock, at: KeyPath, judge: SeatBlock) -> None:
        self._audit.note_unset(block, at)
        self._check_price(block.price, (*at, "price"))
        if block.given("same_family") or judge.given("same_family"):
            self.same_family_allowed = True
            return
        for index, tier in enumerate(self._settings.tiers):
            if shared := families_of(block) & families_of(tier):
                self._findings.error(
                    (*at, "model"),
                    f"Is of the same family{_family_names(shared, tier)} as tiers[{index}], and "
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


def _family_names(shared: frozenset[str], tier: Tier) -> str:
    """Only a family that an id reveals is named: `family` is the user's own text."""
    return "".join(f" ({family})" for family in sorted(shared & families(tier.model)))
