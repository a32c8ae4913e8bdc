"""Loading, splitting and writing of annotated image datasets. Does not import torch."""
