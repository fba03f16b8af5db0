"""How to read a source, where its files cannot tell. The settings follow its name: `sales.csv#encoding=cp1252`."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from heliostat_base.errors import UsageError

# By name, since a shell or a grid would take the character itself. No text holds the ASCII unit separator.
SEPARATORS = {"comma": ",", "tab": "\t", "semicolon": ";", "bar": "|", "space": " ", "none": "\x1f"}


def _known_encoding(name: str) -> str:
    "".encode(name)
    return name


class Settings(BaseModel):
    """The `#name=value` settings of a source. None leaves the choice to the reader."""

    model_config = ConfigDict(frozen=True)

    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="one of Python's encodings, such as cp1252, latin-1 or utf-16"
    )
    separator: Annotated[str, BeforeValidator(lambda name: SEPARATORS.get(name, name))] | None = Field(
        None, pattern=r'^[\x01-\x7f&&[^"\r\n]]$', description=f"{', '.join(SEPARATORS)} or one ASCII character"
    )
    quotes: bool | None = Field(None, description="true or false")
    header: PositiveInt | Literal["none"] | None = Field(None, description="the number of a line, or none")
    names: tuple[str, ...] | None = Field(None, description="the columns' names, as in a+b+c")
    decimal: Literal["point", "comma"] | None = Field(None, description="point or comma")
    totals: Literal["keep", "drop"] | None = Field(None, description="keep or drop")


_ENDING = re.compile(rf"(#({'|'.join(Settings.model_fields)})=[^#]*)*\Z")


def split_settings(source: str) -> tuple[str, str]:
    """The source's location, and the text of its settings. Any other `#` is part of the location."""
    location = _ENDING.sub("", source)
    return location, source[len(location) :]


def refuse_settings(source: str | None, *, but: Collection[str] = ()) -> None:
    """Refuse any setting of `source` that its reader does not honour, which is all `but` those named."""
    location, settings = split_settings(source or "")
    if unused := [name for name in re.findall(r"#(\w+)=", settings) if name not in but]:
        taken = " and ".join(f"#{name}=" for name in but)
        raise UsageError(f"#{unused[0]}= does not apply to {location}, which takes {taken or 'no settings'}.")


def settings_of(source: str) -> Settings:
    pairs = dict(re.findall(r"#(\w+)=([^#]*)", split_settings(source)[1]))
    if "names" in pairs:
        pairs["names"] = pairs["names"].split("+")
    try:
        return Settings(**pairs)
    except (ValidationError, LookupError) as error:
        name = str(error.errors()[0]["loc"][0]) if isinstance(error, ValidationError) else "encoding"
        raise UsageError(f"#{name}= takes {Settings.model_fields[name].description}, not {pairs[name]!r}.") from None
