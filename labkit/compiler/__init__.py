"""From IR and layouts to machine code. `pipeline.py` lists the stages."""
