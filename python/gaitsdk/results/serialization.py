"""The one conversion of results to plain JSON values, for the command line, the server and pydantic."""

import dataclasses
import os
import sys
from collections.abc import Callable, Mapping
from enum import Enum, EnumType
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

_Class = TypeVar("_Class", bound=type)
_PLAIN_TYPES = frozenset((int, float, bool, type(None)))
_SEQUENCE_TYPES = (list, tuple)


def to_jsonable(value: object, *, convert_string: Callable[[str], str] = str) -> Any:
    """Convert a result, or a list or dict of results, to values that `json.dumps` accepts.

    Args:
        value: A result becomes a dict of its fields and public properties. Arrays and tuples become lists,
            a `Status` becomes its string, and dict keys become strings.
        convert_string: Applied to each string in the data, other than field names and enum values.

    Raises:
        TypeError: `value` contains something that has no JSON form.
    """

    def convert(item: Any) -> Any:
        item_type: type = type(item)
        if item_type in _PLAIN_TYPES:
            return item
        if item_type is str:
            return convert_string(item)
        if names := _get_field_names(item_type):
            fields = {}
            for name in names:
                value = getattr(item, name)
                fields[name] = value if type(value) in _PLAIN_TYPES else convert(value)
            return fields
        if isinstance(item, _SEQUENCE_TYPES):
            return list(map(convert, item))
        if isinstance(item, Enum):
            return item.value
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, Mapping):
            return {str(convert(key)): convert(entry) for key, entry in item.items()}
        if isinstance(item, os.PathLike):
            return convert_string(os.fspath(item))
        raise TypeError(f"value contains a {item_type.__name__}, which has no JSON form.")

    return convert(value)


def json_result(result_type: _Class) -> _Class:
    """Make pydantic and FastAPI serialize a dataclass or a named tuple as `to_jsonable` does."""
    if not dataclasses.is_dataclass(result_type):
        # A FastAPI route without a return annotation keeps the field names of dataclasses only.
        dataclasses.dataclass(init=False, repr=False, eq=False, match_args=False)(result_type)
    setattr(result_type, "__get_pydantic_core_schema__", classmethod(_build_pydantic_schema))  # noqa: B010
    return result_type


def register_array_encoder() -> None:
    """Let a FastAPI route without a return annotation return arrays, if FastAPI is loaded."""
    if encoders := sys.modules.get("fastapi.encoders"):
        encoders.ENCODERS_BY_TYPE.setdefault(np.ndarray, to_jsonable)


@cache
def _describe_json_type(annotation: Any) -> Any:
    """Return a type with the structure of `to_jsonable`'s output for `annotation`, for JSON schemas."""
    from typing_extensions import TypedDict  # pydantic installs it, and needs it before Python 3.12.

    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        return list[int] if "numpy.int" in str(annotation) else list[float]
    if origin in (Union, UnionType):
        return reduce(or_, map(_describe_json_type, arguments))
    if origin in (list, tuple):
        return list[_describe_json_type(arguments[0])]  # type: ignore[misc]
    if origin in (dict, Mapping):
        return dict[str, _describe_json_type(arguments[1])]  # type: ignore[misc]
    if isinstance(origin, EnumType):
        return Literal[tuple(member.value for member in origin)]  # type: ignore[var-annotated]
    if not isinstance(origin, type) or not (names := _get_field_names(origin)):
        return annotation
    hints, fields = get_type_hints(origin), []
    for name in names:
        hint = hints.get(name) or get_type_hints(getattr(origin, name).fget)["return"]
        is_generic = arguments and getattr(hint, "__parameters__", ())
        fields.append((name, _describe_json_type(hint[arguments] if is_generic else hint)))
    title = "".join(part.__name__ for part in (*arguments, origin))
    json_type = TypedDict(title, dict(fields))  # type: ignore[misc]  # noqa: UP013
    json_type.__doc__ = origin.__doc__
    return json_type


@cache
def _get_field_names(value_type: type) -> tuple[str, ...]:
    """Return the fields and public properties of a dataclass or a named tuple, or else nothing."""
    if dataclasses.is_dataclass(value_type):
        names = [field.name for field in dataclasses.fields(value_type)]
    elif not (names := list(getattr(value_type, "_fields", ()))):
        return ()
    names += [name for name, member in vars(value_type).items() if isinstance(member, property)]
    return tuple(name for name in names if not name.startswith("_"))


def _build_pydantic_schema(_: type, annotation: Any, handler: Any) -> Any:
    from pydantic_core import core_schema

    return_schema = handler.generate_schema(_describe_json_type(annotation))
    serializer = core_schema.plain_serializer_function_ser_schema(to_jsonable, return_schema=return_schema)
    return core_schema.any_schema(serialization=serializer)
