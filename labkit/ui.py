"""Makes `labkit.ui` and its submodules other names for those of `labkit.gui.ui`, for `import` statements."""

import sys
from types import ModuleType

from labkit.gui import ui

sys.modules.update(
    {f"{__name__}.{name}": each for name, each in vars(ui).items() if isinstance(each, ModuleType)}
)
sys.modules[__name__] = ui
