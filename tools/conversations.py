"""Rebuild the demo's conversations and transcripts with espeak-ng: `python -m tools.conversations`.

The story and its people are invented.
"""

import io
import subprocess

import numpy as np
import soundfile
import soxr

from superfactor.data.transcripts import TranscriptSegment
from superfactor.experiments.demo import CONVERSATION_DIRECTORY
from superfactor.io.transcripts.subtitles import format_srt

SAMPLE_RATE, PAUSE_SAMPLES = 16_000, 9_600
#: espeak-ng's voice and pitch, and a speed factor that changes the vocal tract's length.
VOICES = {
    "reporter": ("en-gb+f3", 60, 1.08),
    "councillor": ("en-us+m3", 30, 0.86),
    "builder": ("en-gb-scotland+klatt3", 45, 1.0),
    "clerk": ("en-us+f5", 80, 1.25),
}
SCRIPTS = {
    "1-radio-debate": """
reporter: Good evening, my name is Maya Lindqvist and our subject is the harbour contract.
councillor: Thank you, my name is Tom Adeyemi. The council voted in March, and it is all public.
reporter: The minutes mention three bids. We could only find two of them in the register.
councillor: The third was withdrawn before the deadline, so it was never entered.
builder: That is not how I remember it. I was in the room, and all three envelopes were there.
reporter: Who opened them? And was anyone taking notes at the time?
builder: The clerk did. She read out each figure, and I wrote them down in my own notebook.
councillor: I would like to see that notebook, because the audit found nothing of the kind.
builder: The audit looked at the payments. Nobody asked it to look at the bids.
""",
    "2-interview": """
reporter: You were the clerk of the committee when the harbour contract was awarded.
clerk: I was, for eleven years. Every bid that came in went across my desk.
reporter: How many envelopes did you open on the morning of the vote?
clerk: Three. The lowest one came from a family firm on the other side of the bay.
reporter: Then why does the register show only two? Did somebody ask you to change it?
clerk: I was told that the page had been spoiled, and that I should copy it out again.
""",
    "3-office-meeting": """
councillor: The radio station has been asking about the register again. Have they spoken to you?
clerk: They rang on Monday. I said that I would have to look through the old files.
councillor: There is no need for that. The survey of the sea wall was ordered a year earlier.
clerk: But the first invoice is dated a week before the vote, and it names the harbour.
councillor: Leave the invoice with me, and I will raise it with the auditors myself.
clerk: I have already made a copy. It is in the safe, with the third envelope.
""",
    "4-follow-up": """
reporter: Last week you told our listeners about a notebook. Have you brought it with you?
builder: Here it is. These are the three figures, in the order in which they were read out.
reporter: Your own bid is the lowest by a long way. What did the council tell you afterwards?
builder: That my envelope had arrived too late. I had handed it in two days early.
reporter: We will publish the notebook and the invoice tomorrow. Thank you for coming in.
builder: I only want the sea wall mended properly before the winter storms.
""",
}


def synthesize_line(role, text):
    """Return the samples of `text` in the voice of `role`, without trailing silence."""
    voice, pitch, speed = VOICES[role]
    rate_option = ["-s", str(round(165 / speed))]
    command = ["espeak-ng", "-v", voice, "-p", str(pitch), *rate_option, "-z", "--stdout", text]
    samples, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
    return 0.7 * soxr.resample(samples, rate * speed, SAMPLE_RATE)


def write_conversation(name, script):
    """Write the lines of `script` as NAME.opus, and their text without speakers as NAME.srt."""
    samples, segments = np.zeros(0), []
    for line in script.strip().splitlines():
        role, text = line.split(": ")
        start = (len(samples) + PAUSE_SAMPLES) / SAMPLE_RATE
        samples = np.concatenate([samples, np.zeros(PAUSE_SAMPLES), synthesize_line(role, text)])
        segments.append(TranscriptSegment(start, len(samples) / SAMPLE_RATE, "", text=text))
    samples += np.random.default_rng(0).normal(0, 3e-4, len(samples))
    path = CONVERSATION_DIRECTORY / f"{name}.opus"
    soundfile.write(path, samples, SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.95)
    path.with_suffix(".srt").write_text(format_srt(segments).rstrip() + "\n", "utf-8")


if __name__ == "__main__":
    CONVERSATION_DIRECTORY.mkdir(exist_ok=True)
    for name, script in SCRIPTS.items():
        write_conversation(name, script)
