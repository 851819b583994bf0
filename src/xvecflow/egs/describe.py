"""An egs folder's figures, for people."""

from xvecflow.egs.folder import EgsSummary


def describe_egs(summary: EgsSummary) -> str:
    examples = summary.archives * summary.examples_per_archive
    counts = sorted(summary.examples_per_speaker)
    middle = counts[len(counts) // 2]
    lines = {
        "archives": f"{summary.archives:,}",
        "examples per archive": f"{summary.examples_per_archive:,}",
        "examples": f"{examples:,}",
        "examples per speaker": f"{counts[0]:,} to {counts[-1]:,}, median {middle:,}",
        "speakers": f"{len(summary.speakers):,}, counting each speed",
        "utterances and copies": f"{summary.utterances:,}, {summary.heldout_utterances:,} held out",
        **{f"below {setting}": f"{count:,}" for setting, count in summary.left_out.items()},
        "chunk lengths": ", ".join(map(str, summary.lengths)) + " frames",
        "frames per epoch": f"{summary.frames_per_epoch:,}",
        "bytes": f"{summary.archive_bytes:,}",
    }
    width = max(map(len, lines))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in lines.items())
