"""Reads and writes YAML, and finds the config files that ship with the package."""

import io
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from raytune_reg.errors import UserError, did_you_mean, first_line
from raytune_reg.settings import local_path
from raytune_reg.text import read_text

MAX_BYTES = 100_000
MAX_VALUES = 10_000
MAX_DEPTH = 30

_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_PACKAGE = Path(__file__).parents[1]

Kind = Literal["space", "experiment", "protocol"]
_SUBFOLDERS = {"space": "", "experiment": "experiments", "protocol": "fewshot"}


class _Constructor(SafeConstructor):
    pass


# A bare `sefar:` is an empty block, which switches the method on. Only an explicit `null` switches it off.
_Constructor.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else {})
# No setting is a date, but a folder may be named like one.
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def shipped(kind: Kind) -> dict[str, Path]:
    """Return the shipped files of this kind, by name."""
    # The folder is inside the package in a wheel, and beside it in a checkout.
    folder = next(root for root in (_PACKAGE, _PACKAGE.parent) if (root / "search_spaces").is_dir())
    return {path.stem: path for path in sorted((folder / "search_spaces" / _SUBFOLDERS[kind]).glob("*.yaml"))}


def read_file(name: str | Path, kind: Kind = "space") -> Any:
    """Read a YAML file or, if there is no such file, the shipped one of that name."""
    known = shipped(kind)
    path = local_path(name)
    if not path.is_file():
        if str(name) not in known:
            raise UserError(
                f"{name}: no such file, nor a shipped {kind} ({', '.join(known)})." + did_you_mean(path.stem, known)
            )
        path = known[str(name)]
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{name}: a config may hold at most {MAX_BYTES:,} bytes.")
    return parse_yaml(read_text(path), str(name))


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML text. `source` names the text in error messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        root = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "))  # common in text pasted from the web
        if root is None:
            return None
        _prepare(root, source)
        return yaml.constructor.construct_document(root)
    except UserError:
        raise
    except (YAMLError, ValueError, OverflowError, TypeError, LookupError, AssertionError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or first_line(error)
        raise UserError(f"{where}: not valid YAML: {problem}") from None


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Turn `key=value` strings, whose values are YAML, into overrides."""
    overrides = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if not key.strip() or not value.strip():
            raise UserError(f"--set {assignment}: write it as key=value, such as train.lr=3e-4.")
        parsed = parse_yaml(value, f"--set {key}")
        overrides[key.strip()] = (
            value.strip() if _holds_a_name(key.strip()) and type(parsed) in (int, float) else parsed
        )
    return overrides


def dump_yaml(tree: Any) -> str:
    yaml = YAML()
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    text = io.StringIO()
    yaml.dump(tree, text)
    return text.getvalue()


def _prepare(root: Node, source: str) -> None:
    """Tag names that look like numbers as strings, and enforce the limits on size and depth.

    This runs before the values are built, because aliases can make a short file huge or infinite.
    """
    pending = [(root, 0)]
    for _ in range(MAX_VALUES):
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            break
        if isinstance(node, MappingNode):
            for key, value in node.value:
                if isinstance(key, ScalarNode) and _holds_a_name(key.value) and value.tag in _NUMBER_TAGS:
                    value.tag = "tag:yaml.org,2002:str"
                pending += [(value, depth + 1), *([] if isinstance(key, ScalarNode) else [(key, depth + 1)])]
        elif isinstance(node, SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        if not pending:
            return
    raise UserError(f"{source}: a config may hold {MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep.")


def _holds_a_name(key: str) -> bool:
    """Return whether a key's value is a name, which must stay as typed: a folder may be called 007 or 2024.10."""
    return key.rpartition(".")[2] in "path image_folder corrections text label split group name weights".split()
