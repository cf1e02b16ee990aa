"""Reads the words around a value, where its form alone does not say what it is."""

import re
from typing import NamedTuple

REFERENCE = "reference"  # an order number, an amount or the like, which has to stay
VERSION = "version"
CONTACT = "contact"  # a verb such as "call", which code and logs use as well

_REACH = 56  # characters
_MOST_OTHER_WORDS = 3
_WORD = re.compile(r"[A-Z]?[a-zß-öø-ÿ]+|[A-Z]+(?![a-z])|[а-яА-Я]+|电话|手机|電話|携帯|전화|[$€£¥₹]")

_WORDS = {
    "phone": """phone phones telephone tel ph mobile mob cell cellphone cellular fax landline
        hotline helpline desk whatsapp sms msisdn callback phonenumber telefon telefonnummer
        handy handynummer mobil rufnummer teléfono telefono telefone móvil celular cellulare
        téléphone tél portable telefoon телефон тел 电话 手机 電話 携帯 전화""",
    CONTACT: """call calls called calling dial dialed dialled ring text texted texting reach
        reached reachable contact contacted answering message messages""",
    "card": """card cards cc ccn creditcard cardnumber pan visa mastercard amex maestro debit
        kreditkarte karte tarjeta carte cartão""",
    "ssn": "ssn ssns ss social itin",
    "iban": "iban",
    "ip": "ip ips ipv addr address host dns nameserver server client gateway ping inet",
    "api_key": """key apikey token secret bearer basic authorization password passwd pwd
        credential credentials""",
    VERSION: """version versions ver v rv release build firmware upgrade upgraded update updated
        section clause chapter paragraph oid chrome edg firefox safari""",
    REFERENCE: """order orders invoice ticket tracking ref reference id ids uuid sku isbn ean upc
        imei serial part item model product confirmation booking reservation transaction case
        policy account code pin zip timestamp time date ts created total amount price cost costs
        balance limit bill paid count size bytes ms tokens seed hash sha commit checksum tool
        function api cache idempotency page public primary $ € £ ¥ ₹ usd eur gbp""",
    "": """number numbers no nr num n is was are s a an the my your his her our their this that me
        us him them you it at on to or and of as be has been new now here please back home work
        security value access ist est es""",
}
_MEANING = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_OWN_NUMBER = re.compile(
    r"(?i:\b(?:my|your|his|her|our|their|new|registered|contact|home|work|office)[ _]?"
    r"(?:number|no\b))[^\w]{0,6}(?:is|was|to)?[^\w]{0,6}$|(?i:\bregistered )$"
)


class Cue(NamedTuple):
    meaning: str | None
    distance: int = 0  # the words in between, not counting such as "is" and "number"
    last_word: str = ""  # the one next to the value
    qualifier: str | None = None  # the meaning of the word before the cue: "cache" in "cache key"


def cue_before(text: str, start: int) -> Cue:
    """The nearest word before `start` that names a kind of value."""
    words = _WORD.findall(text, start - _REACH if start > _REACH else 0, start)
    last_word = words[-1].lower() if words else ""
    distance = 0
    while words and distance <= _MOST_OTHER_WORDS:
        meaning = _MEANING.get(words.pop().lower())
        if meaning:
            word = words[-1].lower() if words else ""
            qualifier = "api_key" if word == "api" else _MEANING.get(word)
            return Cue(meaning, distance, last_word, qualifier)
        distance += meaning is None
    return Cue(None, distance, last_word)


def follows_own_number(text: str, start: int) -> bool:
    """As in "my number is"."""
    return bool(_OWN_NUMBER.search(text, max(0, start - 32), start))
