"""The scene file."""

import json


class SimConfig:
    def __init__(self, scene_file_path):
        with open(scene_file_path, encoding="utf-8") as f:
            self.config = json.load(f)

    def get_cfg(self, name, default=None):
        return self.config["Configuration"].get(name, default)

    def get_fluid_blocks(self):
        return self.config.get("FluidBlocks", [])

    def get_rigid_blocks(self):
        return self.config.get("RigidBlocks", [])
