"""Models of one field each, by Pydantic.

`schemas` prints the JSON schema of each. `validate` reads a list of [name, JSON text] and prints a list of the same
length, with Pydantic's complaint or null for each.
"""

import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import re
import sys
import uuid
from collections import deque
from typing import Annotated, Any, Literal, NamedTuple

import pydantic as p
from typing_extensions import NotRequired, TypedDict


class Colour(str, enum.Enum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 1234567890123456789


class Cat(p.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = p.Field(9, ge=1, le=9)


class Dog(p.BaseModel):
    kind: Literal["dog"] = "dog"
    barks: bool


class Node(p.BaseModel):
    value: bool
    next: "Node | None" = None


class Closed(p.BaseModel, extra="forbid"):
    first_line: int | None = None
    last_line: int | None = None
    path: str = p.Field(alias="file-path")


class Point(NamedTuple):
    x: int
    y: float


class Options(TypedDict):
    deep: bool
    depth: NotRequired[int]


@dataclasses.dataclass
class Span:
    start: dt.date
    days: p.PositiveInt = 1


def field(base, **limits):
    return Annotated[base, p.Field(**limits)]


FIELDS = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "None": None,
    "Any": Any,
    "bytes": bytes,
    "Decimal": decimal.Decimal,
    "Decimal(ge)": field(decimal.Decimal, ge=0),
    "Decimal(digits)": field(decimal.Decimal, max_digits=5, decimal_places=2),
    "Fraction": fractions.Fraction,
    "complex": complex,
    "date": dt.date,
    "time": dt.time,
    "datetime": dt.datetime,
    "AwareDatetime": p.AwareDatetime,
    "timedelta": dt.timedelta,
    "UUID": uuid.UUID,
    "UUID1": p.UUID1,
    "UUID4": p.UUID4,
    "UUID7": p.UUID7,
    "Path": pathlib.Path,
    "FilePath": p.FilePath,
    "Pattern": re.Pattern,
    "AnyUrl": p.AnyUrl,
    "HttpUrl": p.HttpUrl,
    "PostgresDsn": p.PostgresDsn,
    "EmailStr": p.EmailStr,
    "NameEmail": p.NameEmail,
    "IPv4Address": ipaddress.IPv4Address,
    "IPv6Address": ipaddress.IPv6Address,
    "IPv4Network": ipaddress.IPv4Network,
    "IPvAnyAddress": p.IPvAnyAddress,
    "SecretStr": p.SecretStr,
    "Base64Str": p.Base64Str,
    "Json": p.Json[list[int]],
    "JsonValue": p.JsonValue,
    "ByteSize": p.ByteSize,
    "StrictInt": p.StrictInt,
    "PositiveInt": p.PositiveInt,
    "NonPositiveFloat": p.NonPositiveFloat,
    "FiniteFloat": p.FiniteFloat,
    "int(ge, lt)": field(int, ge=-5, lt=120),
    "int(multiple_of)": field(int, multiple_of=5),
    "float(gt, le)": field(float, gt=0, le=1),
    "float(multiple_of)": field(float, multiple_of=0.1),
    "float(multiple_of, le)": field(float, multiple_of=0.25, ge=0, le=100),
    "str(lengths)": field(str, min_length=2, max_length=20),
    "str(pattern)": field(str, pattern=r"^[A-Z]{2}-\d{3}$"),
    "str(pattern, max_length)": field(str, pattern=r"^[a-z_]+$", max_length=12),
    "Literal": Literal["a", 1, None],
    "Enum": Colour,
    "IntEnum": Level,
    "str | None": str | None,
    "int | str | list": int | str | list[bool],
    "list": list[int],
    "list(lengths)": field(list[Colour], min_length=1, max_length=3),
    "set": set[str],
    "frozenset": frozenset[int],
    "deque": deque[float],
    "tuple": tuple[int, str, bool],
    "tuple(...)": tuple[int, ...],
    "NamedTuple": Point,
    "dict": dict[str, int],
    "dict(Enum)": dict[Colour, bool],
    "dict(UUID)": dict[uuid.UUID, bool],
    "dict(pattern)": dict[field(str, pattern="^x"), bool],
    "TypedDict": Options,
    "dataclass": Span,
    "model(forbid)": Closed,
    "model(recursive)": Node,
    "union(discriminator)": field(Cat | Dog, discriminator="kind"),
}
MODELS = {name: p.create_model("Reply", x=(annotation, ...)) for name, annotation in FIELDS.items()}


def complaint(name, text):
    try:
        MODELS[name].model_validate_json(text)
    except p.ValidationError as error:
        return error.errors()[0]["msg"]
    except ArithmeticError as error:
        return repr(error)
    return None


if sys.argv[1] == "schemas":
    # As text, so that a long integer passes through JavaScript unchanged.
    json.dump({name: json.dumps(model.model_json_schema()) for name, model in MODELS.items()}, sys.stdout)
else:
    json.dump([complaint(name, text) for name, text in json.load(sys.stdin.buffer)], sys.stdout)
