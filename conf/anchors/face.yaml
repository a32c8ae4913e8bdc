# Faces are nearly square.
spans: [8, 16, 32, 64]
aspects: [[1, 1], [1.5, 1.5]]
scales: [1]
clip: false
