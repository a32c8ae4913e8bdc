"""The training recipe of the packaged face-mask model. See README.md."""
