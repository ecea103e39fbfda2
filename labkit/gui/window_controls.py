"""The Tk widgets of a window's controls."""

import tkinter as tk
from collections.abc import Callable, Sequence
from functools import partial
from tkinter import ttk
from typing import Any

from labkit.gui.control import Control, Row, SubWindow
from labkit.gui.inputs import Inputs

_LEAST_WIDTH = 240
_SLIDER_SHARE, _CHANNEL_WIDTH, _PADDING = 0.45, 44, 6
_BACKGROUND, _RAISED, _ACCENT, _INK = "#1c2128", "#39424e", "#2d5c94", "#e8ecf1"
_DRAG_PIXELS = 4


def use_dark_style(root: tk.Tk) -> None:
    """Programs choose the colours of their text for a dark background."""
    style = ttk.Style(root)
    style.theme_use("clam")
    flat = dict.fromkeys(("lightcolor", "darkcolor", "bordercolor"), _RAISED)
    style.configure(".", background=_BACKGROUND, foreground=_INK, troughcolor=_RAISED, **flat)
    style.map(".", background=[("active", _RAISED)])
    style.configure("Title.TLabel", background=_ACCENT, padding=(_PADDING, 2))
    style.configure("TButton", padding=(_PADDING, 1), width=-6)
    for name in ("TButton", "TScale", "TScrollbar"):
        style.configure(name, background=_ACCENT, gripcount=0, sliderlength=10)
        style.map(name, background=[("active", "#3f7ac0")])
    style.map("TCheckbutton", background=[])


class _RowWidget(ttk.Frame):
    """One control."""

    def __init__(self, parent: tk.Misc, row: Row, edit: Callable[..., None], width: int) -> None:
        super().__init__(parent)
        self._edit = edit
        self._shown: Row | None = None
        self._variables: list[Any] = []
        self._caption: Any
        match row["kind"]:
            case "button":
                self._caption = ttk.Button(self, command=self._changed, takefocus=False)
            case "checkbox":
                self._variables = [checked := tk.BooleanVar(self)]
                self._caption = ttk.Checkbutton(
                    self, variable=checked, command=self._changed, takefocus=False
                )
            case "slider":
                self._add_scale(length := round(_SLIDER_SHARE * width))
                self._caption = ttk.Label(self, wraplength=max(width - length - _PADDING, 60))
            case "colour":
                for _ in "RGB":
                    self._add_scale(_CHANNEL_WIDTH)
                self._swatch = tk.Frame(self, width=14, height=14)
                self._swatch.pack(side="left", padx=(0, _PADDING))
                self._caption = ttk.Label(self, wraplength=max(width - 3 * _CHANNEL_WIDTH - 5 * _PADDING, 60))
            case _:
                self._caption = ttk.Label(self, wraplength=width)
        self._caption.pack(side="left")

    def show(self, row: Row) -> None:
        if row == self._shown:
            return
        self._shown, value = row, row["value"]
        self._caption["text"] = row["caption"]
        if row["kind"] == "text":
            self._caption["foreground"] = value
        elif row["kind"] == "colour":
            self._swatch["background"] = value
            for variable, byte in zip(self._variables, bytes.fromhex(value[1:]), strict=True):
                variable.set(byte / 255)
        elif self._variables:
            self._variables[0].set(value)

    def _changed(self, *_: object) -> None:
        values = [variable.get() for variable in self._variables]
        self._shown = None  # The widget has moved, even if the program then keeps its value.
        self._edit(values[0] if len(values) == 1 else values)

    def _add_scale(self, length: int) -> None:
        self._variables.append(share := tk.DoubleVar(self))
        scale = ttk.Scale(self, variable=share, length=length, command=self._changed, takefocus=False)

        def follow(event: Any) -> str:
            scale.set(scale.get(event.x, event.y))
            return "break"  # A click in the trough would otherwise step by 1, which is the whole range.

        scale.bind("<Button-1>", follow)
        scale.bind("<B1-Motion>", follow)
        scale.pack(side="left", padx=(0, _PADDING))


class Column(ttk.Frame):
    """Controls, one under another. A control keeps its widget, so a drag goes on while others come and go."""

    def __init__(self, parent: tk.Misc, inputs: Inputs, width: int) -> None:
        super().__init__(parent)
        self._inputs, self._width = inputs, width
        self._rows: dict[int, _RowWidget] = {}

    def show(self, controls: Sequence[Control]) -> None:
        rows = [control.row() for control in controls]
        if list(self._rows) != [row["id"] for row in rows]:
            self._arrange(rows)
        for row in rows:
            self._rows[row["id"]].show(row)

    def _arrange(self, rows: list[Row]) -> None:
        old, self._rows = self._rows, {}
        for at, row in enumerate(rows):
            key, edit = row["id"], partial(self._inputs.edit, row["id"])
            self._rows[key] = (
                old.pop(key) if key in old else _RowWidget(self, row, edit, self._width - 2 * _PADDING)
            )
            self._rows[key].grid(row=at, sticky="w", padx=_PADDING, pady=2)
        for widget in old.values():
            widget.destroy()
        self.columnconfigure(0, minsize=self._width if rows else 0)


class SubWindowBox(ttk.Frame):
    """A sub-window on the picture. Dragging its title moves it, and a click there folds it."""

    def __init__(self, view: tk.Misc, inputs: Inputs, sub_window: SubWindow, size: tuple[int, int]) -> None:
        super().__init__(view)
        width = min(max(round(sub_window.width * size[0]), _LEAST_WIDTH), size[0])
        self._view, self._width, self._is_folded = view, width, False
        self._x, self._y = sub_window.x, sub_window.y
        self._placed: object = None
        self._grabbed: tuple[int, int, int, int] | None = None
        self._is_dragged = False
        self._title = ttk.Label(self, style="Title.TLabel", cursor="fleur")
        self._title.pack(fill="x")
        self._clip = tk.Canvas(self, background=_BACKGROUND, highlightthickness=0)
        self._scrollbar = ttk.Scrollbar(self._clip, command=self._clip.yview)
        self._clip.configure(yscrollcommand=self._scrollbar.set)
        self._clip.pack(fill="both", expand=True)
        self._column = Column(self._clip, inputs, width)
        self._clip.create_window(0, 2, window=self._column, anchor="nw")
        self._title.bind("<Button-1>", self._grab)
        self._title.bind("<B1-Motion>", self._drag)
        self._title.bind("<ButtonRelease-1>", self._drop)

    def show(self, sub_window: SubWindow) -> None:
        if self._title["text"] != (title := f"{'+' if self._is_folded else '-'}  {sub_window.title}"):
            self._title["text"] = title
        self._column.show(sub_window.controls)

    def fit(self) -> None:
        """Keep the box on the picture, with a scrollbar if its controls reach past the lower edge."""
        across, down, title = (
            self._view.winfo_width(),
            self._view.winfo_height(),
            self._title.winfo_reqheight(),
        )
        x = max(min(round(self._x * across), across - self._width), 0)
        y = max(min(round(self._y * down), down - title * (1 if self._is_folded else 3)), 0)
        wanted = 0 if self._is_folded or not self._column.children else self._column.winfo_reqheight() + 4
        if self._placed == (placed := (x, y, wanted, down)):
            return
        self._placed = placed
        self.place(x=x, y=y, width=self._width, height=min(title + wanted, down - y))
        self._clip.configure(scrollregion=(0, 0, 0, wanted))
        if title + wanted > down - y:
            self._scrollbar.place(relx=1, relheight=1, anchor="ne")
            self._scrollbar.lift()
        else:
            self._scrollbar.place_forget()
            self._clip.yview_moveto(0)

    def _grab(self, event: Any) -> None:
        self.lift()
        self._grabbed, self._is_dragged = (event.x_root, event.y_root, self.winfo_x(), self.winfo_y()), False

    def _drag(self, event: Any) -> None:
        if self._grabbed:
            from_x, from_y, x, y = self._grabbed
            dx, dy = event.x_root - from_x, event.y_root - from_y
            self._is_dragged |= abs(dx) + abs(dy) > _DRAG_PIXELS
            if self._is_dragged:
                self._x, self._y = (x + dx) / self._view.winfo_width(), (y + dy) / self._view.winfo_height()

    def _drop(self, _event: object) -> None:
        self._is_folded ^= not self._is_dragged
