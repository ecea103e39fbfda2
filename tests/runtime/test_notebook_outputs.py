"""What a real kernel leaves in a saved notebook."""

import json

import nbclient
import nbformat

SLOW = """
import labkit as ti
from labkit.runtime.progress import console_progress

with console_progress(-1) as progress:
    progress("half" + "way", 0.5)
    progress("nearly", 0.9)
"""
WRONG = """x = ti.field(ti.f32, 4)

@ti.kernel
def overrun(i: int):
    x[i] = 1

try:
    overrun(4)
except IndexError as error:
    print(error)
"""


def test_progress_is_seen_but_not_saved_and_errors_name_the_cell():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in (SLOW, WRONG)])
    sent = []

    class Client(nbclient.NotebookClient):
        def process_message(self, msg, cell, cell_index):
            sent.append(msg["content"].get("data"))
            return super().process_message(msg, cell, cell_index)

    slow, wrong = Client(notebook, timeout=120).execute().cells

    assert {"text/plain": "halfway"} in sent
    assert [output.get("data") for output in slow.outputs] == [{}]
    assert wrong.outputs[0].text.startswith("Cell In[2]:5: ") and "ipykernel" not in json.dumps(wrong.outputs)
