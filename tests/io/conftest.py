from tests.gui.conftest import in_an_empty_folder_without_a_display  # noqa: F401
