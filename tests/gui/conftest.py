import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_a_display(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "LABKIT_FRAMES", "TI_GUI_SHOW"):
        monkeypatch.delenv(name, raising=False)
