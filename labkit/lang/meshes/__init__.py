"""Meshes: `ti.Patcher`, attributes, and loops over elements and their neighbours."""
