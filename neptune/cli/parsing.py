"""From a command line and YAML files to a command's `Options`."""

import dataclasses
import difflib
import json
import typing
from types import ModuleType
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, set_parsing_settings

from neptune.errors import NeptuneError
from neptune.plugins import load_plugin

_VALUELESS = ("-h", "--help", "--print_config")
_TITLES = ("common options", "further options", "reading and choosing events")


class _Parser(ArgumentParser):
    help_order: list[list[str]]

    def format_help(self, *arguments: Any) -> str:
        """argparse has no public way to move an option to another group."""
        groups: list[Any] = [self.add_argument_group(title) for title in _TITLES]
        for group, names in zip(groups, self.help_order, strict=True):
            for name in names:
                for action in [action for action in self._optionals._group_actions if action.dest == name]:
                    self._optionals._group_actions.remove(action)
                    group._group_actions.append(action)
        nested: list[Any] = [group for group in self._action_groups if group not in (*groups, self._optionals)]
        self._action_groups = [*groups, *nested, self._optionals]  # type: ignore[list-item]
        return super().format_help(*arguments)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise one line, where the library would print the whole usage first."""
        raise NeptuneError(f"{' '.join(message.split()).rstrip('.')}. See '{self.prog} --help'.")


def parse_options(command: str, summary: str, module: ModuleType, arguments: list[str]) -> Any:
    """Build `module.Options`. The fields named in `module.POSITIONAL` are also taken, in order, without a flag."""
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    positional = getattr(module, "POSITIONAL", ())
    types = typing.get_type_hints(module.Options)
    usage = " ".join(name.upper() + "..." * _is_list(types[name]) for name in positional)
    parser = _Parser(prog=f"neptune {command}", description=f"{summary}.", usage=f"%(prog)s {usage} [options]")
    parser.add_argument("--config", action="config", help="A YAML file of options. Flags override it.")
    parser.add_argument("--plugin", type=list[str], default=[], help="Your modules or .py files to import first.")
    parser.add_class_arguments(module.Options, as_group=False)
    parser.help_order = _in_help_order(module, positional)

    parsed = parser.parse_args(_as_flags(arguments, positional, types | {"plugin": list[str]}, parser))
    for name in parsed.plugin:
        load_plugin(name)
    try:
        values = parser.instantiate(parsed)
    except ValueError as error:
        raise (error.__cause__ if isinstance(error.__cause__, NeptuneError) else NeptuneError(error)) from None
    return module.Options(**{name: values[name] for name in types})


def _in_help_order(module: ModuleType, positional: tuple[str, ...]) -> list[list[str]]:
    """The options in three groups: those of most calls, the command's others, and those for reading files."""
    fields = dataclasses.fields(module.Options)
    needed = [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
    common = list(dict.fromkeys([*positional, *needed, *getattr(module, "COMMON", ()), "out", "overwrite"]))
    reading = {
        name
        for kind in module.Options.__mro__
        if kind.__name__ == "ReadOptions"
        for name in typing.get_type_hints(kind)
    }
    others = [field.name for field in fields if field.name not in common]
    return [common, [name for name in others if name not in reading], [name for name in others if name in reading]]


def _is_list(annotation: Any) -> bool:
    return typing.get_origin(annotation) is list


def _as_flags(arguments: list[str], positional: tuple[str, ...], types: dict[str, Any], parser: _Parser) -> list[str]:
    """Spell everything as --name=value, with config files first, since the parser lets later arguments win.

    This gives bare switches (`--overwrite`), lists as words (`--data a b`), and positionals that YAML can also set.
    """
    flags: list[str] = []
    words: list[str] = []
    lists: dict[str, list[str]] = {}
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        flag, equals, value = argument.partition("=")
        name = flag.removeprefix("--")
        if flag in _VALUELESS:
            flags.append(argument)
        elif not flag.startswith("--"):
            words.append(argument)
        elif name.split(".")[0] not in (*types, "config"):
            guess = difflib.get_close_matches(name, [*types, "config"], n=1)
            parser.error(f"There is no option {flag}" + "".join(f" (did you mean --{g}?)" for g in guess))
        elif types.get(name) in (bool, bool | None) and not equals:
            flags.append(f"{flag}={rest.pop(0) if rest[:1] in (['true'], ['false']) else 'true'}")
        elif not equals and (not rest or rest[0].startswith("--")):
            parser.error(f"{flag} needs a value")
        elif types.get(name) in (list[str], list[str] | str, list[float]):
            lists.setdefault(name, []).append(value if equals else rest.pop(0))
            while rest and not rest[0].startswith("--") and (name in positional or not positional):
                lists[name].append(rest.pop(0))
        else:
            flags.append(f"{flag}={value if equals else rest.pop(0)}")

    for name in positional:
        if words and _is_list(types[name]):
            lists[name], words = words, []
        elif words:
            flags.append(f"--{name}={words.pop(0)}")
    if words:
        parser.error(f"{words[0]!r} was not expected here")
    flags += [f"--{name}={json.dumps(values)}" for name, values in lists.items()]
    return sorted(flags, key=lambda flag: not flag.startswith("--config="))
