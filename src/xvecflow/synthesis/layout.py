"""The files of a synthetic corpus, known before they exist."""

from dataclasses import dataclass

from xvecflow.config.synthesis import SynthesisSettings


@dataclass(frozen=True, slots=True)
class Recording:
    voice_number: int
    session_number: int
    number: int

    @property
    def speaker(self) -> str:
        return f"voice{self.voice_number:03d}"

    @property
    def session(self) -> str:
        return f"session{self.session_number}"

    @property
    def path(self) -> str:
        """Relative to the corpus's folder. The file name alone is unique too."""
        name = f"{self.speaker}-{self.session_number}-{self.number}.wav"
        return f"{self.speaker}/{self.session}/{name}"


def recordings(settings: SynthesisSettings) -> list[Recording]:
    return [
        Recording(voice, session, number)
        for voice in range(settings.first_speaker, settings.first_speaker + settings.speakers)
        for session in range(settings.sessions)
        for number in range(settings.utterances)
    ]
