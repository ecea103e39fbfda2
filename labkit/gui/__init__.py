"""`ti.GUI`: a canvas, and the notebook widget, window or folder that shows it."""
