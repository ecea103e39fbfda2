"""A GUI's window, made with Tk."""

import tkinter as tk
from functools import partial
from tkinter import ttk
from typing import Any

from PIL import Image, ImageOps

from labkit.gui.inputs import WHEEL_NOTCH, Control, Inputs
from labkit.gui.screens import Screen
from labkit.io import images

_CONTROL_WIDTH = 180
_WHEEL_BUTTONS = {4: WHEEL_NOTCH, 5: -WHEEL_NOTCH}
_SHIFT_MASK = 1
_KEYS = {"space": " ", "ISO_Left_Tab": "Tab", "Meta_L": "Alt_L", "Meta_R": "Alt_R"}


class Window(Screen):
    """The picture, with the controls to its right. Raises `ConnectionError` where there is no display."""

    is_watched = True

    def __init__(self, name: str, res: tuple[int, int], inputs: Inputs, fullscreen: bool) -> None:
        try:
            self._root = root = tk.Tk(className="labkit")
        except tk.TclError as error:
            raise ConnectionError(error) from None
        self._inputs, self._fullscreen, self._size = inputs, fullscreen, res
        self._interrupt: BaseException | None = None
        self._rows: list[tuple[ttk.Label | ttk.Button, tk.DoubleVar]] = []
        old_mac = root.tk.call("tk", "windowingsystem") == "aqua" and tk.TkVersion < 8.7
        self._buttons = dict(enumerate(("LMB", "RMB", "MMB") if old_mac else ("LMB", "MMB", "RMB"), 1))
        self._wheel_scale = WHEEL_NOTCH if old_mac else 1

        root.title(name)
        root.resizable(fullscreen, fullscreen)
        root.attributes("-fullscreen", fullscreen)
        root.protocol("WM_DELETE_WINDOW", inputs.close)
        root.report_callback_exception = self._keep_exception
        self._panel = ttk.Frame(root)
        self._panel.pack(side="right", fill="y")
        self._photo = tk.PhotoImage(master=root, width=res[0], height=res[1])
        self._view = tk.Label(root, image=self._photo, background="black", borderwidth=0, padx=0, pady=0)
        self._view.pack(side="left", fill="both", expand=True)

        self._view.bind("<Motion>", self._move)
        self._view.bind("<ButtonPress>", self._press_button)
        self._view.bind("<ButtonRelease>", lambda event: inputs.release(self._buttons.get(event.num)))
        self._view.bind("<MouseWheel>", lambda event: self._scroll(event, event.delta * self._wheel_scale))
        root.bind("<KeyPress>", lambda event: inputs.press(_key_name(event), event.keycode))
        root.bind("<KeyRelease>", lambda event: inputs.release(event.keycode))
        root.bind("<FocusOut>", lambda _: inputs.release_all())

    def present(self, picture: Image.Image) -> None:
        if self._fullscreen and self._view.winfo_ismapped():
            picture = ImageOps.contain(picture, (self._view.winfo_width(), self._view.winfo_height()))
        self._size = width, height = picture.size
        self._photo.configure(data=images.encode(picture, "ppm"), width=width, height=height)
        self.poll()

    def poll(self) -> None:
        controls = self._inputs.controls
        self._rows += map(self._add_row, controls[len(self._rows) :])
        for control, (caption, share) in zip(controls, self._rows, strict=True):
            if caption["text"] != control.caption:
                caption["text"] = control.caption
                share.set(control.share)
        self._root.update()
        interrupt, self._interrupt = self._interrupt, None
        if interrupt:
            raise interrupt

    def close(self) -> None:
        self._root.destroy()

    def _keep_exception(self, _kind: object, error: BaseException, _traceback: object) -> None:
        """Saves an exception from a callback, such as Ctrl-C, which Tk would print and swallow."""
        self._interrupt = error

    def _add_row(self, control: Control) -> tuple[ttk.Label | ttk.Button, tk.DoubleVar]:
        share = tk.DoubleVar(self._root)
        caption: ttk.Label | ttk.Button
        if control.kind == "button":
            caption = ttk.Button(self._panel, command=partial(self._inputs.click, control), takefocus=False)
        else:
            caption = ttk.Label(self._panel, width=-24)
        caption.pack(fill="x", padx=8, pady=(8, 0))
        if control.kind == "slider":
            scale = ttk.Scale(self._panel, variable=share, length=_CONTROL_WIDTH, takefocus=False)
            scale.configure(command=lambda text: control.slide(float(text)))

            def follow(event: Any) -> str:
                scale.set(scale.get(event.x, event.y))
                return "break"  # A click in the trough would otherwise step by 1, which is the whole range.

            scale.bind("<Button-1>", follow)
            scale.bind("<B1-Motion>", follow)
            scale.pack(fill="x", padx=8)
        return caption, share

    def _move(self, event: Any) -> None:
        width, height = self._size
        x = (event.x - self._view.winfo_width() / 2) / width
        y = (self._view.winfo_height() / 2 - event.y) / height
        self._inputs.move(x + 0.5, y + 0.5)

    def _press_button(self, event: Any) -> None:
        self._move(event)
        if event.num in self._buttons:
            self._inputs.press(self._buttons[event.num])
        elif event.num in _WHEEL_BUTTONS:
            self._scroll(event, _WHEEL_BUTTONS[event.num])

    def _scroll(self, event: Any, amount: int) -> None:
        """Handles the mouse wheel. Tk reports sideways scrolling as scrolling with Shift held."""
        self._inputs.scroll(*((amount, 0) if event.state & _SHIFT_MASK else (0, amount)))


def _key_name(event: Any) -> str:
    if event.keysym in _KEYS:
        return _KEYS[event.keysym]
    typed: str = event.char if event.char and event.char.isprintable() else event.keysym
    return typed.lower() if len(typed) == 1 else typed
