"""A value of the `layout` knob: one preset for the set-up's own fields, and others for fields by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from labkit.layouts.presets import Preset, parse_preset

ALL_FIELDS = "*"


@dataclass(frozen=True)
class LayoutChoice:
    """Its text is as in `blocked:8; f=soa; x&v=aos`. The fields of one entry are arranged together."""

    default: Preset
    named: tuple[tuple[tuple[str, ...], Preset], ...]

    def __str__(self) -> str:
        entries = [f"{'&'.join(names)}={preset}" for names, preset in self.named]
        return "; ".join([str(self.default)] * (self.default != Preset() or not entries) + entries)

    @property
    def is_sparse(self) -> bool:
        return self.default.is_sparse or any(preset.is_sparse for _, preset in self.named)


def is_layout(text: Any) -> bool:
    try:
        parse_preset(str(text))
    except ValueError:
        return False
    return True


def parse_layout(value: Any) -> LayoutChoice:
    """Takes the text, or a mapping from names to presets. Raises a one-line `ValueError`."""
    if isinstance(value, Mapping):
        value = "; ".join(f"{_joined(names)}={preset}" for names, preset in value.items()) or "as_written"
    defaults, named = [], []
    for entry in str(value).split(";"):
        left, equals, text = entry.rpartition("=")
        names = tuple(name.strip() for name in left.split("&"))
        if not equals:
            defaults.append(parse_preset(text.strip()))
        elif all(names):
            named.append((names, parse_preset(text.strip())))
        else:
            raise ValueError(f"{entry.strip()!r} lacks a field's name; write it as in f=soa")
    every = [name for names, _ in named for name in names]
    if len(defaults) > 1 or len(set(every)) < len(every):
        raise ValueError(f"{value!r} gives a field two layouts; to compare them, put a comma between them")
    changed = sorted((each for each in named if each[1] != Preset()), key=lambda each: each[0])
    return LayoutChoice(defaults[0] if defaults else Preset(), tuple(changed))


def _joined(names: Any) -> str:
    every = names if isinstance(names, tuple) else (names,)
    if not all(isinstance(name, str) for name in every):
        raise ValueError(f'a field is given by its name, as in {{"f": "soa"}}, not as {names!r}')
    return "&".join(every)
