"""Find secrets in configs, URIs, files and the environment, and keep them out of whatever is stored or shown."""

import functools
import hashlib
import os
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from heliostat.spec.trees import map_keys, map_leaves

MASK = "***"
FROM_ENVIRONMENT = "env:"

_SERVICES = (
    "hf|hub|huggingface|github|gitlab|slack|discord|telegram|openai|openrouter|anthropic|claude|gemini|google|gcp|azure"
    "|aws|mistral|cohere|groq|together|deepseek|xai|replicate|wandb|comet|neptune|kaggle|databricks|mlflow|pinecone"
)
# A bare "token" or "key" must not match `eos_token`, `max_tokens` or `label_key`, which are ordinary settings.
_KINDS = f"api|access|secret|private|auth|bearer|session|refresh|license|subscription|{_SERVICES}"
_SECRET_FIELD = re.compile(
    r"(^|[._-])(\w*password|passwd|passphrase|secret|authorization|secret[_-]?key[_-]?base"
    rf"|({_KINDS})[_-]?(key|token))(\.\d+)?$"
    rf"|(^|[._-])(passwords|secrets|({_KINDS})[_-]?keys|(api|access|auth|hf)[_-]?tokens)($|\.)"
    r"|(^|\.)token$",
    re.IGNORECASE,
)
# Any other key or token is a secret if its value looks random.
_POSSIBLY_SECRET_FIELD = re.compile(r"(key|token|credential)s?(\.\d+)?$", re.IGNORECASE)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w+/=.-]{16,}")
_ISSUED_TOKEN = re.compile(
    r"\b(sk-(?=[\w-]*[A-Z\d])[\w-]{20,}|hf_[A-Za-z\d]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[abpr]-[\w-]{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z\d]{16})\b"
)
_SECRET_VARIABLE = re.compile(
    r"PASSWORD|PASSWD|PASSPHRASE|_(PASS|PWD)$|(^|_)(SECRETS?|CREDENTIALS?)(_|$)|(TOKEN|[_-]KEYS?|(API|ACCESS)KEYS?)(_?\d+)?$"
)
_URI_PASSWORD = re.compile(r"(://[^\s/:@]*:)([^\s/]+)(?=@)")
# On the web a token often takes the user's place. Elsewhere, as in ssh://git@host, that place holds a name.
_URI_TOKEN = re.compile(r"(https?://)([^\s/:@]+(?=:?@)|[^\s/:@]{16,}(?=:[^\s/]*@))")
_URI_QUERY = re.compile(r"([?&][\w-]*(?:token|key|secret|password|sig|signature|credential)=)([^\s&'\"]+)", re.I)
_IN_URIS = (_URI_PASSWORD, _URI_TOKEN, _URI_QUERY)
# `name = value` in a settings file: YAML, JSON, TOML, INI or a shell's.
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]{1,64})["']?[ \t]*[:=][ \t]*\[?["']?([^\s"',\]}]+)""")
# Replacing every "1" or "true" in a log would destroy it and protect nothing.
_SHORTEST_SCRUBBED = 6


def is_secret_field(path: str) -> bool:
    return bool(_SECRET_FIELD.search(path))


def _is_secret(path: str, text: str) -> bool:
    looks_random = _POSSIBLY_SECRET_FIELD.search(path) and _RANDOM_TEXT.fullmatch(text)
    return is_secret_field(path) or bool(looks_random or _ISSUED_TOKEN.fullmatch(text))


@functools.cache
def _is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name.upper()))


def is_secret_setting(variable: str, value: str) -> bool:
    """Whether a variable is surely a secret. `SORT_KEY=length` is masked in output, yet shapes a result."""
    name = variable.lower()
    return _is_secret(name, value) or bool(_is_secret_variable(name) and _RANDOM_TEXT.fullmatch(value))


def _uri_secrets(text: str) -> set[str]:
    return {match[2] for pattern in _IN_URIS for match in pattern.finditer(text)} if "://" in text else set()


def _long_enough(secrets: Iterable[str]) -> set[str]:
    return {each for each in secrets if len(each) >= _SHORTEST_SCRUBBED}


def secrets_in_variables(variables: Mapping[str, str]) -> set[str]:
    found: set[str] = set()
    for name, value in variables.items():
        found |= _uri_secrets(value)
        names_a_file = _is_secret_variable(name) and value.startswith("/") and os.path.exists(value)  # noqa: PTH110
        if _is_secret_variable(name) and not names_a_file:
            found |= {value, *value.split(",")}
    return _long_enough(found)


def secrets_in_text(text: str) -> set[str]:
    """The values in a settings file that their name or their form shows to be secrets."""
    found = _uri_secrets(text) | set(_ISSUED_TOKEN.findall(text))
    for name, value in _SETTING.findall(text):
        is_reference = value.startswith((FROM_ENVIRONMENT, "$", "<", "{", MASK)) or value.isdigit()
        if not is_reference and (_is_secret(name, value) or (name.isupper() and _is_secret_variable(name))):
            found.add(value)
    return _long_enough(found)


@functools.cache
def slow_digest(secret: str) -> str:
    """Return a digest that tells secrets apart in a key, and is too slow to find one by guessing."""
    return hashlib.scrypt(secret.encode(), salt=b"heliostat", n=2**14, r=8, p=1).hex()


def mask_uris(text: str) -> str:
    for pattern in _IN_URIS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def split_secrets(config: Any, ordinary: Container[str] = ()) -> tuple[Any, dict[str, str]]:
    """Return the config with its secrets masked, and the true text of each masked field.

    A value that equals a secret of the environment is one too, unless it is among the `ordinary` ones.
    """
    secrets: dict[str, str] = {}
    of_environment = secrets_in_variables({name: os.environ[name] for name in os.environ if _is_secret_variable(name)})

    def mask(path: str, value: Any) -> Any:
        declared = hasattr(value, "get_secret_value")
        text = value.get_secret_value() if declared else value
        if not isinstance(text, str) or not text:
            return text
        is_secret = declared or _is_secret(path, text) or (text in of_environment and text not in ordinary)
        masked = MASK if is_secret and not text.startswith(FROM_ENVIRONMENT) else mask_uris(text)
        if is_secret or masked != text:
            secrets[path] = text
        return masked

    return map_leaves(config, mask), secrets


class Scrubber:
    """Masks the given secrets, those in this process's environment, issued tokens, and passwords in URIs."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: list[str] = []
        self.add([*secrets, *secrets_in_variables(os.environ)])

    def add(self, secrets: Iterable[str]) -> None:
        """Add secrets to mask. `env:NAME` stands for that variable's value. Of a URI, only credentials count."""
        known = set(self.secrets)
        for secret in secrets:
            is_reference = secret.startswith(FROM_ENVIRONMENT)
            text = os.environ.get(secret.removeprefix(FROM_ENVIRONMENT), "") if is_reference else secret
            known |= _uri_secrets(text) or {text}
        self.secrets = sorted(_long_enough(known), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        return mask_uris(_ISSUED_TOKEN.sub(MASK, text))

    def tree(self, tree: Any) -> Any:
        """Mask the secrets in JSON-like data: in its keys, in its text, and under names such as `api_key`."""

        def mask(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            # In a table of results, a column called `token` holds words.
            is_secret = leaf and _is_secret(re.sub(r"(^|\.)token$", r"\1key", path), leaf)
            return MASK if is_secret else self(leaf)

        return map_keys(map_leaves(tree, mask), self)
