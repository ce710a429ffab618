"""Codec augmentation: encode audio with FFmpeg, then decode it."""

import io

import numpy as np
from numpy.random import Generator

from superfactor.data import Audio
from superfactor.features.spectrum import resample_audio

#: FFmpeg's encoder, the sample rate, and the bit rates in kbit/s to choose from.
TELEPHONE_CODECS = (
    ("pcm_mulaw", 8000, (64,)),
    ("pcm_alaw", 8000, (64,)),
    ("g726", 8000, (16, 24, 32)),
    ("libopus", 8000, (6, 8, 12)),
    ("libopus", 8000, (7, 9)),
    ("libmp3lame", 8000, (8, 16)),
)
WIDEBAND_CODECS = (
    ("libmp3lame", 16000, (16, 32)),
    ("libmp3lame", 22050, (16, 32)),
    ("libopus", 16000, (8, 10, 12)),
    ("wmav2", 16000, (24, 32)),
    ("aac", 16000, (12, 16, 20)),
    ("g722", 16000, (64,)),
)
CONTAINERS = {"libopus": "ogg", "aac": "adts"}


def transcode_audio(audio: Audio, codec: str, rate: int, kilobits: float) -> Audio:
    """Return `audio` encoded with `codec` at `kilobits` kbit/s and decoded, at `rate` Hz."""
    import av

    samples = resample_audio(audio, rate).samples
    samples = samples * np.float32(0.5 / (np.abs(samples).max() + 1e-20))
    frame = av.AudioFrame.from_ndarray(
        np.asarray(samples[None], np.float32), format="flt", layout="mono"
    )
    frame.sample_rate = rate
    # An encoder's fastest mode gives the same kind of distortion as its slowest.
    codec_options = {"aac": {"aac_coder": "fast"}, "libopus": {"compression_level": "1"}}
    with av.open(buffer := io.BytesIO(), "w", CONTAINERS.get(codec, "wav")) as output:
        stream = output.add_stream(codec, rate, codec_options.get(codec), layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.bit_rate = round(1000 * kilobits)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(io.BytesIO(buffer.getvalue()), "r") as encoded:
        resampler = av.AudioResampler("flt", "mono", rate, frame_size=1 << 16)
        frames = [
            resampled
            for decoded_frame in [*encoded.decode(audio=0), None]
            for resampled in resampler.resample(decoded_frame)
        ]
    decoded = np.concatenate([resampled.to_ndarray()[0] for resampled in frames])
    return Audio(decoded.astype(np.float32, copy=False), rate)


def apply_random_codec(audio: Audio, rng: Generator, *, telephone: bool) -> Audio:
    codecs = TELEPHONE_CODECS if telephone else WIDEBAND_CODECS
    codec, rate, kilobits = codecs[rng.integers(len(codecs))]
    return transcode_audio(audio, codec, rate, float(rng.choice(kilobits)))
