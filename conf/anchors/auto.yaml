# Spans and aspects are fitted to the training boxes and stored with the model.
fit: true
