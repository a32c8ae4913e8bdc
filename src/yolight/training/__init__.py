"""Training: the LightningModule, the LightningDataModule, and the run that joins them."""
