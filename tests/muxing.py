"""Helpers that write containers with chosen timestamps and tracks."""

from fractions import Fraction

import av
import numpy as np

LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1"}


def write_container(
    path, tracks, rate, *, retime=lambda time: time, video_start=None, default=None, **options
):
    """Write `tracks` of (codec, samples), and move each packet from `time` to `retime(time)`.

    With `video_start`, a moment of video starts at that time. `default` is a track's index.
    """
    with av.open(str(path), "w", options=options) as container:
        packets = []
        if video_start is not None:
            video = container.add_stream("mpeg2video", rate=25, width=16, height=16)
        streams = [
            container.add_stream(
                codec, rate=rate, layout=LAYOUTS[samples[0].size], bit_rate=32000 * samples[0].size
            )
            for codec, samples in tracks
        ]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        if video_start is not None:
            for index in range(10):
                picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                picture.pts = round(video_start * 25) + index
                packets += video.encode(picture)
            packets += video.encode(None)
        for stream, (_, samples) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(
                samples.reshape(1, -1).astype(np.float32), "flt", LAYOUTS[samples[0].size]
            )
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            for packet in stream.encode(frame) + stream.encode(None):
                time = retime(float(packet.pts * packet.time_base))
                packet.pts = packet.dts = round(time / packet.time_base)
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path
