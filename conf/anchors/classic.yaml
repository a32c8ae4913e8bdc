# 1,008 anchors at 256x256.
spans: [16, 32, 64]
aspects: [[1, 1], [1, 2], [2, 1]]
scales: [1]
clip: true
