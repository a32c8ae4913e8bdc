"""Video decoding, multi-object tracking, counting and redaction.

| Stage | Modules |
|---|---|
| Resolve `source=` | `sources`, `http_client` |
| Decode frames | `reader`, `capture`, `decoder`, `demuxer`, `hls`, `frames` |
| Extract features | `camera_motion`, `appearance` |
| Track | `tracker`, `association`, `motion`, `stitching`, `tracks` |
| Count | `regions`, `counters`, `counting`, `crops` |
| Select boxes to blur | `redaction_detector`, `redaction_tracker` |
| Encode | `writer` |

`pipeline` connects decoding, detection, tracking and redaction.
"""
