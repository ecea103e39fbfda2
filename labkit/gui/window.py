"""A viewer's desktop window, made with Tk."""

import tkinter as tk
from typing import Any

from PIL import Image, ImageOps

from labkit.gui.inputs import WHEEL_NOTCH, Inputs
from labkit.gui.screens import Screen
from labkit.gui.window_controls import Column, SubWindowBox, use_dark_style
from labkit.io import images

_PANEL_WIDTH = 300
_WHEEL_BUTTONS = {4: WHEEL_NOTCH, 5: -WHEEL_NOTCH}
_SHIFT_MASK = 1
_KEYS = {"space": " ", "ISO_Left_Tab": "Tab", "Meta_L": "Alt_L", "Meta_R": "Alt_R"}


class WindowScreen(Screen):
    """The picture and its controls. Raises `ConnectionError` where there is no display."""

    is_watched = True

    def __init__(
        self,
        name: str,
        res: tuple[int, int],
        inputs: Inputs,
        fullscreen: bool,
        position: tuple[int, int] | None,
    ) -> None:
        try:
            self._root = root = tk.Tk(className="labkit")
        except tk.TclError as error:
            raise ConnectionError(error) from None
        desktop = root.winfo_screenwidth(), root.winfo_screenheight()
        shrink = min(1, desktop[0] / res[0], desktop[1] / res[1])
        self._size = width, height = max(round(res[0] * shrink), 1), max(round(res[1] * shrink), 1)
        self._inputs, self._fullscreen = inputs, fullscreen
        self._interrupt: BaseException | None = None
        self._boxes: dict[str, SubWindowBox] = {}
        self._released: Any = None
        old_mac = root.tk.call("tk", "windowingsystem") == "aqua" and tk.TkVersion < 8.7
        self._buttons = dict(enumerate(("LMB", "RMB", "MMB") if old_mac else ("LMB", "MMB", "RMB"), 1))
        self._wheel_scale = WHEEL_NOTCH if old_mac else 1

        root.title(name)
        if position:
            x, y = min(position[0], desktop[0] - width), min(position[1], desktop[1] - height)
            root.geometry(f"+{x}+{y}")
        root.resizable(fullscreen, fullscreen)
        root.attributes("-fullscreen", fullscreen)
        root.protocol("WM_DELETE_WINDOW", inputs.close)
        root.report_callback_exception = self._keep_exception
        use_dark_style(root)
        self._panel = Column(root, inputs, _PANEL_WIDTH)
        self._photo = tk.PhotoImage(master=root, width=width, height=height)
        self._view = tk.Label(root, image=self._photo, background="black", borderwidth=0, padx=0, pady=0)
        self._view.pack(side="left", fill="both", expand=True)

        self._view.bind("<Motion>", self._move)
        self._view.bind("<ButtonPress>", self._press_button)
        self._view.bind("<ButtonRelease>", self._release_button)
        self._view.bind("<MouseWheel>", lambda event: self._scroll(event, event.delta * self._wheel_scale))
        root.bind("<KeyPress>", self._press_key)
        root.bind("<KeyRelease>", self._release_key)
        root.bind("<FocusOut>", lambda _: inputs.release_all())

    def present(self, picture: Image.Image) -> None:
        room = self._size
        if self._fullscreen and self._view.winfo_ismapped():
            room = self._view.winfo_width(), self._view.winfo_height()
        if room != picture.size:
            resample = Image.Resampling.BILINEAR
            picture = (
                ImageOps.contain(picture, room, resample)
                if self._fullscreen
                else picture.resize(room, resample)
            )
        self._size = width, height = picture.size
        self._photo.configure(data=images.encode(picture, "ppm"), width=width, height=height)
        self.poll()

    def poll(self) -> None:
        self._show_controls()
        self._root.update()
        self._release_key(None)
        interrupt, self._interrupt = self._interrupt, None
        if interrupt:
            raise interrupt

    def close(self) -> None:
        self._root.destroy()

    def _keep_exception(self, _kind: object, error: BaseException, _traceback: object) -> None:
        """Saves an exception from a callback, such as Ctrl-C, which Tk would print and swallow."""
        self._interrupt = error

    def _show_controls(self) -> None:
        if self._inputs.controls and not self._panel.winfo_manager():
            self._panel.pack(side="right", fill="y", before=self._view)
        self._panel.show(self._inputs.controls)
        old, self._boxes = self._boxes, {}
        for each in self._inputs.sub_windows:
            box = old.pop(each.name, None) or SubWindowBox(self._view, self._inputs, each, self._size)
            box.show(each)
            self._boxes[each.name] = box
        for box in old.values():
            box.destroy()
        if self._boxes:
            self._root.update_idletasks()  # Tk then knows their sizes.
        for box in self._boxes.values():
            box.fit()

    def _press_key(self, event: Any) -> None:
        # X11 repeats a held key as a release and a press at the same instant.
        if self._released and (self._released.keycode, self._released.time) == (event.keycode, event.time):
            self._released = None
        self._release_key(None)
        self._inputs.press(_key_name(event), event.keycode)

    def _release_key(self, event: Any) -> None:
        """Reports the previous release, and holds this one back until it is known not to be a repeat."""
        if self._released:
            self._inputs.release(self._released.keycode)
        self._released = event

    def _move(self, event: Any) -> None:
        width, height = self._size
        x = (event.x - self._view.winfo_width() / 2) / width
        y = (self._view.winfo_height() / 2 - event.y) / height
        self._inputs.move(x + 0.5, y + 0.5)

    def _press_button(self, event: Any) -> None:
        self._release_key(None)
        self._move(event)
        if event.num in self._buttons:
            self._inputs.press(self._buttons[event.num])
        elif event.num in _WHEEL_BUTTONS:
            self._scroll(event, _WHEEL_BUTTONS[event.num])

    def _release_button(self, event: Any) -> None:
        self._inputs.release(self._buttons.get(event.num))

    def _scroll(self, event: Any, amount: int) -> None:
        """Handles the mouse wheel. Tk reports sideways scrolling as scrolling with Shift held."""
        self._inputs.scroll(*((amount, 0) if event.state & _SHIFT_MASK else (0, amount)))


def _key_name(event: Any) -> str:
    if event.keysym in _KEYS:
        return _KEYS[event.keysym]
    typed: str = event.char if event.char and event.char.isprintable() else event.keysym
    return typed.lower() if len(typed) == 1 else typed
