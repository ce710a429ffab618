"""ELAN's annotation format, EAF 3.0."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import PurePath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from superfactor.data import Segment
from superfactor.io.annotations.tiers import build_tiers

SCHEMA_ATTRIBUTES = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
LINGUISTIC_TYPE = "default-lt"
#: The types that ELAN distinguishes. It opens any other file as generic media.
MIME_TYPES = {".wav": "audio/x-wav", ".mp4": "video/mp4", ".mpg": "video/mpeg"}


def format_eaf(segments: Iterable[Segment], media_url: str | None = None) -> str:
    """Return an EAF document of `segments`, linked to the recording at the relative `media_url`."""
    date = datetime.now(UTC).isoformat(timespec="seconds")
    root = Element(
        "ANNOTATION_DOCUMENT", SCHEMA_ATTRIBUTES, AUTHOR="", DATE=date, FORMAT="3.0", VERSION="3.0"
    )
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if media_url:
        SubElement(
            header,
            "MEDIA_DESCRIPTOR",
            MEDIA_URL=media_url,
            RELATIVE_MEDIA_URL=media_url,
            MIME_TYPE=MIME_TYPES.get(PurePath(media_url).suffix.lower(), "unknown"),
        )
    time_order = SubElement(root, "TIME_ORDER")
    # Each annotation has its own two slots, so moving one boundary in ELAN moves no other.
    time_slots: list[tuple[int, str, Element]] = []
    for tier in build_tiers(segments):
        tier_element = SubElement(
            root,
            "TIER",
            TIER_ID=tier.name,
            PARTICIPANT=tier.speaker,
            LINGUISTIC_TYPE_REF=LINGUISTIC_TYPE,
        )
        for start_ms, end_ms, label in tier.intervals:
            annotation = SubElement(
                SubElement(tier_element, "ANNOTATION"),
                "ALIGNABLE_ANNOTATION",
                ANNOTATION_ID=f"a{len(time_slots) // 2 + 1}",
            )
            SubElement(annotation, "ANNOTATION_VALUE").text = label
            time_slots += (
                (start_ms, "TIME_SLOT_REF1", annotation),
                (end_ms, "TIME_SLOT_REF2", annotation),
            )
    time_slots.sort(key=lambda slot: slot[0])
    for number, (time_ms, attribute, annotation) in enumerate(time_slots, 1):
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=f"ts{number}", TIME_VALUE=str(time_ms))
        annotation.set(attribute, f"ts{number}")
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(time_slots) // 2)
    SubElement(
        root,
        "LINGUISTIC_TYPE",
        LINGUISTIC_TYPE_ID=LINGUISTIC_TYPE,
        TIME_ALIGNABLE="true",
        GRAPHIC_REFERENCES="false",
    )
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
