# 21 anchors per cell: 16,128 anchors at 256x192.
spans: [8]
aspects: [[1, 2], [1, 1], [2, 1]]
scales: [0.5, 1, 2, 3, 4, 5, 6]
clip: true
