"""Fields, ndarrays and SNode trees: how they are declared, and how Python and kernels reach their cells."""
