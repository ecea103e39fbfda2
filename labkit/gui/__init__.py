"""`ti.GUI` and `ti.ui`: their canvases, and the notebook widget, window or folder that shows them."""
