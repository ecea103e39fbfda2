"""The results of a benchmark, as a frame and as files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from labkit.bench.chart import draw
from labkit.profiling import describe_machine
from labkit.runtime import config
from labkit.viz.picture import Picture


class Row(NamedTuple):
    """One figure. Rows of one `quantity` share a plot. A row with a `limit` checks ours <= limit."""

    quantity: str
    case: str
    ours: float
    published: float | None = None
    limit: float | None = None


class Findings(NamedTuple):
    """A benchmark's rows. `about` describes the problem, and `image` is RGB, with x first and y up."""

    about: str
    rows: Sequence[Row]
    image: NDArray[Any] | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """A finished benchmark. `frame` has the columns of `Row`, and `passed`, which only checks fill in."""

    name: str
    about: str
    frame: pd.DataFrame
    image: Image.Image | None

    @classmethod
    def of(cls, name: str, findings: Findings) -> "Report":
        quantities = [row.quantity for row in findings.rows]
        rows = sorted(findings.rows, key=lambda row: quantities.index(row.quantity))
        frame = pd.DataFrame(rows).astype(dict.fromkeys(("ours", "published", "limit"), float))
        frame["passed"] = (frame.ours <= frame.limit).astype("boolean").mask(frame.limit.isna())
        frame.attrs.update(describe_machine(), arch=config.current().backend)
        image = None
        if findings.image is not None:
            image = Image.fromarray(np.rot90(255 * findings.image.clip(0, 1)).round().astype(np.uint8))
        return cls(name, findings.about, frame, image)

    @property
    def passed(self) -> bool:
        return bool(self.frame.passed.all())

    @property
    def heading(self) -> str:
        machine = self.frame.attrs["machine"]
        on_cpu = f"{machine['cores']} cores of {machine['cpu']}"
        return f"{self.name} on {machine['gpu'] if self.frame.attrs['arch'] == 'cuda' else on_cpu}"

    def chart(self) -> Picture:
        return draw(self.frame, self.heading, self.about, self.image)

    def save(self, folder: Path) -> list[Path]:
        """Write the frame, the chart and any picture, named after the benchmark and the back end."""
        folder.mkdir(parents=True, exist_ok=True)
        stem = f"{self.name}-{self.frame.attrs['arch']}"
        paths = [folder / f"{stem}.csv", folder / f"{stem}.png"]
        self.frame.to_csv(paths[0], index=False)
        paths[1].write_bytes(self.chart().png)
        if self.image:
            paths.append(folder / f"{stem}-picture.png")
            self.image.save(paths[-1])
        return paths

    def __repr__(self) -> str:
        table = self.frame.assign(passed=self.frame.passed.map({True: "yes", False: "NO"}))
        text = table.set_index(["quantity", "case"]).to_string(na_rep="", float_format="{:.4g}".format)
        return f"{self.heading}\n{self.about}\n\n{text}"
