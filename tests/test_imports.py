"""`make check` holds the layers. This holds the modules inside each of them too."""

import graphlib

import grimp


def test_no_modules_import_each_other_even_lazily_or_for_types():
    graph = grimp.build_graph("labkit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "labkit.compiler.ir.ops" in imports["labkit.compiler.ir.builder"]
    graphlib.TopologicalSorter(imports).prepare()  # A `CycleError` names the modules.
