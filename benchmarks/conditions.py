"""Degraded recordings, made from clean ones with sounds and codecs that training did not use.

The recordings of a list are partitioned into groups, each with one sound or room. Only trials
within a group are used, so both sides of an impostor trial always have the same sound.
"""

import io
from dataclasses import replace

import numpy as np
import soundfile

import superfactor as sf
from superfactor.augmentation.codecs import transcode_audio
from superfactor.augmentation.effects import add_reverb, add_sound, upsample_audio
from superfactor.augmentation.filters import filter_spectrum
from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import read_chunks
from tools.sounds import select_sounds

GROUP_COUNT, RATE = 4, 16000
SAMPLE_TIMES = np.arange(5 * RATE) / RATE


class Conditions:
    """Audio transforms. Each takes the audio, its group index and a random generator."""

    def __init__(self, directory):
        held_out = select_sounds(directory, held_out=True)
        self.music, self.noise, rooms = (
            [sf.Audio(*soundfile.read(file, dtype="float32")) for file in files]
            for files in (held_out.music, held_out.noise, held_out.rooms)
        )
        self.rooms = rooms[:: len(rooms) // GROUP_COUNT]

    def keep_clean(self, audio, group, rng):
        return audio

    def prepend_beep(self, audio, group, rng):
        return _prepend_sound(np.sin(2 * np.pi * (440 + 320 * group) * SAMPLE_TIMES[:RATE]), audio)

    def prepend_ringing(self, audio, group, rng):
        frequencies = [(440, 480), (400, 450), (425, 425), (400, 416)][group]
        return _prepend_sound(
            sum(np.sin(2 * np.pi * frequency * SAMPLE_TIMES) for frequency in frequencies)
            * (SAMPLE_TIMES % 3 < 2),
            audio,
        )

    def prepend_hold_music(self, audio, group, rng):
        return _prepend_sound(self.music[group].samples[10 * RATE : 15 * RATE], audio)

    def add_background_music(self, audio, group, rng):
        return add_sound(audio, self.music[group], 10, rng)

    def add_buzz(self, audio, group, rng):
        sawtooth = SAMPLE_TIMES * (50, 60, 100, 217)[group] % 1 - 0.5
        return add_sound(audio, sf.Audio(np.float32(sawtooth), RATE), 15, rng)

    def add_background_noise(self, audio, group, rng):
        return add_sound(audio, self.noise[group], 10, rng)

    def add_room(self, audio, group, rng):
        return add_reverb(audio, self.rooms[group])

    def encode_gsm(self, audio, group, rng):
        samples, file = resample_audio(audio, 8000).samples, io.BytesIO()
        soundfile.write(file, 0.5 * samples / abs(samples).max(), 8000, "GSM610", format="WAV")
        file.seek(0)
        return sf.Audio(*soundfile.read(file, dtype="float32"))

    def encode_band_pass_gsm(self, audio, group, rng):
        def compute_gains(hertz):
            return (1 - 1 / (1 + (hertz / 300) ** 8)) / (1 + (hertz / 3400) ** 24)

        return self.encode_gsm(filter_spectrum(audio, compute_gains), group, rng)

    def encode_g723(self, audio, group, rng):
        return transcode_audio(audio, "g723_1", 8000, 6.3)

    def encode_mp3(self, audio, group, rng):
        return transcode_audio(audio, "libmp3lame", 16000, 24)

    def resample_to_11khz(self, audio, group, rng):
        return resample_audio(audio, 11025)

    def upsample_from_8khz(self, audio, group, rng):
        return upsample_audio(resample_audio(audio, 8000), RATE)


#: The names of the transforms for the enrolment and for the test.
CONDITIONS = {
    "Clean": ("keep_clean", "keep_clean"),
    "A beep first": ("prepend_beep", "prepend_beep"),
    "Ringing first": ("prepend_ringing", "prepend_ringing"),
    "Five seconds of hold music first": ("prepend_hold_music", "prepend_hold_music"),
    "Music 10 dB down": ("add_background_music", "add_background_music"),
    "Buzz 15 dB down": ("add_buzz", "add_buzz"),
    "Noise 10 dB down": ("add_background_noise", "add_background_noise"),
    "A real room": ("add_room", "add_room"),
    "GSM": ("encode_gsm", "encode_gsm"),
    "G.723.1": ("encode_g723", "encode_g723"),
    "MP3 at 24 kbit/s": ("encode_mp3", "encode_mp3"),
    "Recorded at 11 kHz": ("resample_to_11khz", "resample_to_11khz"),
    "8 kHz, upsampled by interpolation": ("upsample_from_8khz", "upsample_from_8khz"),
    "Noise, on one side": ("keep_clean", "add_background_noise"),
    "A room, on one side": ("keep_clean", "add_room"),
    "GSM, on one side": ("keep_clean", "encode_gsm"),
}


def _prepend_sound(sound, audio):
    level = 1.5 * audio.samples.std() / sound.std()
    return sf.Audio(np.concatenate([np.float32(level * sound), audio.samples]), RATE)


def transform_manifest(manifest, transform):
    """Return `manifest` with `transform`, a method of `Conditions`, applied to each recording."""

    def transform_recording(index, recording):
        (audio,) = read_chunks(recording)
        transformed = transform(audio, index % GROUP_COUNT, np.random.default_rng(index))
        return replace(recording, source=transformed)

    return sf.Manifest([transform_recording(*item) for item in enumerate(manifest)])


def select_group_trials(manifest, trials):
    """Return the enrolment rows, test rows and target flags of the within-group `trials`."""
    indices = {name: index for index, name in enumerate(manifest.ids)}
    enroll = np.array([indices[name] for name in trials.enroll_ids])[trials.enroll]
    test = np.array([indices[name] for name in trials.test_ids])[trials.test]
    mask = enroll % GROUP_COUNT == test % GROUP_COUNT
    return enroll[mask], test[mask], trials.target[mask]
