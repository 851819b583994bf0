"""The files of a synthetic corpus, known before they exist."""

from dataclasses import dataclass

from xvecflow.config.datasets import SynthesisSettings

MIN_VOICES, MAX_VOICES = 2, 4
"""The number of speakers in a conversation."""


@dataclass(frozen=True, slots=True)
class PlannedUtterance:
    voice_number: int
    session_number: int
    number: int

    @property
    def speaker(self) -> str:
        return speaker_name(self.voice_number)

    @property
    def session(self) -> str:
        return f"session{self.session_number}"

    @property
    def path(self) -> str:
        """Relative to the corpus's folder. The file name alone is unique too."""
        name = f"{self.speaker}-{self.session_number}-{self.number}.wav"
        return f"{self.speaker}/{self.session}/{name}"


def speaker_name(voice_number: int) -> str:
    return f"voice{voice_number:03d}"


def conversation_names(settings: SynthesisSettings) -> list[str]:
    """Return the conversations' file names, without `.wav`."""
    return [
        f"talk{settings.first_speaker}-{number:03d}" for number in range(settings.conversations)
    ]


def listed_files(settings: SynthesisSettings) -> list[tuple[str, str, str]]:
    """Return the path, speaker and session of each file, in order of path."""
    if settings.conversations:
        return sorted((f"{name}.wav", "", "") for name in conversation_names(settings))
    return sorted((each.path, each.speaker, each.session) for each in recordings(settings))


def mean_seconds(settings: SynthesisSettings) -> float:
    voices = (MIN_VOICES + min(MAX_VOICES, settings.speakers)) / 2
    return settings.seconds * (voices * settings.utterances if settings.conversations else 1)


def recordings(settings: SynthesisSettings) -> list[PlannedUtterance]:
    return [
        PlannedUtterance(voice, session, number)
        for voice in range(settings.first_speaker, settings.first_speaker + settings.speakers)
        for session in range(settings.sessions)
        for number in range(settings.utterances)
    ]
