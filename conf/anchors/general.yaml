# A span is the stride of a feature map in pixels. An aspect is an anchor's [width, height] in
# spans, multiplied by each scale.
spans: [8, 16, 32, 64]
aspects: [[1, 1], [1, 2], [2, 1]]
scales: [1]
clip: false # clip anchors to the image
