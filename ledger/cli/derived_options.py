"""Derives click options from the signature and the docstring of an API method, so that each is declared once."""

import inspect
import re
from annotationlib import Format, get_annotations
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, is_typeddict
lazy import csv

import click

from ledger import options as option_declarations
lazy from ledger.backends.sklearn.estimator_builder import parse_param
lazy from ledger.core.tags import parse_tag_assignments


class Declaration(NamedTuple):
    """One parameter of an API method. `type_name` is its annotation as source text."""

    name: str
    type_name: str
    description: str
    is_required: bool = False


def _split_columns(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name.strip() for row in csv.reader(values, skipinitialspace=True) for name in row if name.strip()]


def _parse_params(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, object]:
    return dict(parse_param(value) for value in values)


def _parse_tags(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    return parse_tag_assignments(values) if values else {}


# Keyword arguments of click.Option by annotation. Any other annotation is passed on as text, for the API to validate.
_SETTINGS_BY_TYPE: frozendict[str, dict[str, Any]] = frozendict(
    bool={"is_flag": True},
    int={"type": int, "metavar": "N"},
    float={"type": float, "metavar": "NUMBER"},
    object={"metavar": "VALUE"},
    Column={"metavar": "COL"},
    Columns={"metavar": "A,B", "multiple": True, "callback": _split_columns},
    Day={"metavar": "DATE"},
    FilePath={"metavar": "FILE"},
    FilePaths={"metavar": "FILE", "multiple": True},
    Name={"metavar": "NAME"},
    Number={"metavar": "NUMBER"},
    Params={"metavar": "KEY=VALUE", "multiple": True, "callback": _parse_params},
    Replacements={"metavar": "FROM=TO", "multiple": True},
    Values={"metavar": "VALUE", "multiple": True},
    RunNumber={"type": int, "metavar": "RUN"},
    SchedulerAddress={"metavar": "ADDRESS"},
    TableSource={"metavar": "FILE"},
    Tags={"metavar": "KEY=VALUE", "multiple": True, "callback": _parse_tags},
    Texts={"metavar": "TEXT", "multiple": True},
    Url={"metavar": "URL"},
)
# A repeatable option of these types is named in the singular: `uses` is --use.
_PLURAL_TYPES = ("Tags", "Params", "Texts")
_DOCSTRING_ENTRY = re.compile(r"^    (\w+): (.+(?:\n        .+)*)", re.MULTILINE)


def list_declarations(method: Callable[..., object]) -> Iterator[Declaration]:
    """Yield the parameters of `method`, with the keys of an unpacked TypedDict. Callbacks are left out.

    Annotations are read as text, because evaluating them would trigger the lazy imports that they name.
    """
    descriptions = _parse_descriptions(method)
    for name, parameter in inspect.signature(method, annotation_format=Format.STRING).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            if match := re.fullmatch(r"Unpack\[(\w+)\]", parameter.annotation):
                yield from _list_keys(getattr(option_declarations, match[1]))
        elif name != "self" and "Call" not in parameter.annotation:
            is_required = parameter.default is parameter.empty
            yield Declaration(name, parameter.annotation, descriptions.get(name, ""), is_required)


def _list_keys(typed_dict: Any) -> Iterator[Declaration]:
    """Yield the keys that `typed_dict` adds, then those that it inherits."""
    bases = [base for base in typed_dict.__orig_bases__ if is_typeddict(base)]
    descriptions = _parse_descriptions(typed_dict)
    for name, type_name in get_annotations(typed_dict, format=Format.STRING).items():
        if not any(name in base.__optional_keys__ for base in bases):
            yield Declaration(name, type_name, descriptions.get(name, ""))
    for base in bases:
        yield from _list_keys(base)


def _parse_descriptions(documented: object) -> dict[str, str]:
    return {name: " ".join(text.split()) for name, text in _DOCSTRING_ENTRY.findall(inspect.getdoc(documented) or "")}


def build_options(
    methods: Collection[Callable[..., object]], excluded_names: Collection[str | None]
) -> list[click.Option]:
    """Return an option for each parameter of `methods` whose name is not in `excluded_names`."""
    declarations = {declaration.name: declaration for method in methods for declaration in list_declarations(method)}
    return [_build_option(declaration) for name, declaration in declarations.items() if name not in excluded_names]


def _build_option(declaration: Declaration) -> click.Option:
    name, type_name = declaration.name, declaration.type_name.removesuffix(" | None")
    flag = "--" + (name.removesuffix("s") if type_name in _PLURAL_TYPES else name).replace("_", "-")
    settings = _SETTINGS_BY_TYPE.get(type_name, {"metavar": "TEXT"})
    if declaration.type_name == "bool | None":
        flag, settings = f"{flag}/--no-{flag[2:]}", {"default": None}
    description = declaration.description + " Repeatable." * (
        type_name in (*_PLURAL_TYPES, "FilePaths", "Replacements", "Values")
    )
    short_flags = ["-o"] if name == "output" else []
    return click.Option([*short_flags, flag, name], required=declaration.is_required, help=description, **settings)
