"""Error rates on conversations, with and without diarization, against their targets.

The folder is a working directory that recipe.py has finished, whose model is used; in a new one
the default model is trained first. The corpus is recipe.py's, with dev-conversations,
test-conversations, meetings and the lists of the four conditions. All tuning is on dev.
"""

import argparse
import time
from pathlib import Path

import torch
from measure import print_beside_target, run_workflow

from xvecflow.audio.loader import AudioLoader
from xvecflow.backend.backend import Backend
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.datasets import RttmSettings
from xvecflow.config.model_card import read_features
from xvecflow.config.yaml_files import read_yaml
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.recordings import read_recordings
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.rttm_stage import against_reference
from xvecflow.diarization.shards import SystemKey
from xvecflow.diarization.thresholds import read_diarization
from xvecflow.diarization.turns import Segment, find_turns
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.speech_times import SpeechTimes
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.metrics.der import total_errors
from xvecflow.models.weights import load_network

CONDITIONS = ("core-core", "core-multi", "assist-core", "assist-multi")
METHODS = {
    "plain": "No diarization",
    "whole": "Whole recording enrolled",
    "stretch": "Marked stretch enrolled",
    "diarized": "Diarized",
    "threshold": "Diarized, tuned threshold",
}


def lists_of(part: str, corpus: Path) -> dict[str, dict]:
    """Return the lists, named `part-condition-method`."""
    talks, lists = f"{part}-conversations", {}
    for condition in CONDITIONS:
        enrolled, tested = condition.split("-")
        file = part if condition == "core-core" else f"{part}-{condition}"
        common = {"list": str(corpus / "trials" / f"{file}.txt"), "tune_on": False}
        common["test"] = talks if tested == "multi" else part
        if enrolled == "core":
            methods = {"plain": {"enroll": part}, "diarized": {"enroll": part, "diarize": ["test"]}}
        else:
            whole = {"enroll": talks, "enrollments": f"{part}-whole.tsv"}
            marks = str(corpus / "trials" / f"{part}-assist-enroll.tsv")
            test_side = {"diarize": ["test"] if tested == "multi" else []}
            methods = {
                "plain": whole,
                "whole": whole | test_side,
                "stretch": {"enroll": f"{part}-marked"} | test_side,
                "diarized": {"enroll": talks, "assist": marks} | test_side,
            }
        tuned = {"stop": "threshold", "tune_on": f"dev-{condition}-threshold"}
        methods["threshold"] = methods["diarized"] | tuned
        lists |= {f"{part}-{condition}-{method}": common | each for method, each in methods.items()}
    return lists


def write_baselines(folder: Path, part: str, corpus: Path) -> None:
    """Write the marked stretches as a dataset, and their recordings as enrollments."""
    marks = list(read_tsv(corpus / "trials" / f"{part}-assist-enroll.tsv"))
    audio = corpus / f"{part}-conversations"
    stretches = [(m["model"], audio / m["recording"], m["start"], m["end"]) for m in marks]
    write_tsv(folder / f"{part}-marked.tsv", ("utterance", "path", "start", "end"), stretches)
    wholes = [(mark["model"], mark["recording"]) for mark in marks]
    write_tsv(folder / f"{part}-whole.tsv", ("model", "utterance"), wholes)


def run(folder: Path, corpus: Path, part: str, config: dict, cores: int) -> None:
    for each in dict.fromkeys(("dev", part)):
        write_baselines(folder, each, corpus)
        talks = f"{each}-conversations"
        config["datasets"][talks] = {"path": str(corpus / talks), "diarize": True}
        config["datasets"][f"{each}-marked"] = f"{each}-marked.tsv"
        lists = lists_of(each, corpus).items()
        config["trials"] |= {name: x for name, x in lists if each == part or "stop" in x}
    if part == "test":
        config["datasets"]["meetings"] = {"path": str(corpus / "meetings"), "diarize": True}
    config["diarization"] = config.get("diarization", {}) | {"tune_on": "dev-conversations"}
    run_workflow(folder, config, cores)


def print_error_rates(results: Path, model: str, part: str) -> None:
    rows = (row for row in read_tsv(results / "metrics.tsv") if row["model"] == model)
    eers = {row["trials"]: float(row["eer"]) for row in rows if row["chosen"] == "yes"}

    def eer(condition: str, method: str) -> float | None:
        return eers.get(f"{part}-{condition}-{method}")

    print(f"\n| EER %, {part} | {' | '.join(CONDITIONS)} |\n|{'---|' * 5}")
    for method, title in METHODS.items():
        cells = ("" if (x := eer(each, method)) is None else f"{x:.2f}" for each in CONDITIONS)
        print(f"| {title} | {' | '.join(cells)} |")
    single, multi = eer("core-core", "plain"), eer("core-multi", "diarized")
    print()
    print_beside_target("core-multi, to undiarized", multi / eer("core-multi", "plain"), 0.4)
    print_beside_target("core-multi, to single-speaker", multi / single, 1.5)
    print_beside_target("core-core, to undiarized", eer("core-core", "diarized") / single, 1.1)
    for condition in CONDITIONS[2:]:
        for method in ("stretch", "whole"):
            ratio = eer(condition, "diarized") / eer(condition, method)
            print_beside_target(f"{condition}, to the {method} enrolled", ratio, 1)


def alternative_stopping_rules(
    results: Path, model: str, audio: Path
) -> tuple[float, float, float]:
    """From the system folder alone, return the DER with no threshold and with the count known,
    and the ratio of diarized to plain extraction time."""
    system = results / "systems" / model
    choice, features = read_choice(system), read_features(system)
    settings, backend = (
        read_diarization(system).settings,
        Backend.load(system / "backend.safetensors"),
    )
    extractor = Extractor(load_network(system), [choice.layer], torch.device("cpu"))
    diarizer, loader = Diarizer(extractor, features, settings), AudioLoader(features.sample_rate)
    listed = list_dataset(audio).utterances
    heard = {
        each.id: FrontEnd(diarizer.features)(loader.load(each.audio).samples) for each in listed
    }
    heard = {name: each for name, each in heard.items() if len(each.values)}
    started = time.process_time()
    list(extractor.extract(each.values for each in heard.values()))
    plain, systems = time.process_time() - started, {SystemKey(choice.layer, ""): backend}
    analyses = {name: diarizer.analyse(each.values, systems) for name, each in heard.items()}
    ratio = (time.process_time() - started - plain) / plain
    own, counted = [], []
    for recording in read_recordings(results / "work" / "recordings" / f"{audio.name}.json"):
        (name,), speakers = recording.utterances, {turn.speaker for turn in recording.reference}
        segments = []
        if name in heard:
            times = SpeechTimes.of(heard[name].speech, features)
            segments = [Segment(analyses[name].windows[choice.layer], times, diarizer.spacing)]
        for errors, count in ((own, None), (counted, len(speakers))):
            turns = find_turns(segments, backend, settings, SpeakerCount.of(count))
            errors.append(against_reference(recording, turns, RttmSettings()).errors)
    return 100 * total_errors(own).rate, 100 * total_errors(counted).rate, ratio


def print_ders(results: Path, model: str, corpus: Path, part: str) -> None:
    rows = {r["dataset"]: r for r in read_tsv(results / "diarization.tsv") if r["model"] == model}
    talks, ratios = f"{part}-conversations", {}
    print(
        "\n| DER % | Tuned threshold | Missed | False alarm | Confusion | Untuned | Count known |"
    )
    print(f"|{'---|' * 7}")
    for name in [talks, *(["meetings"] if part == "test" else [])]:
        own, counted, ratios[name] = alternative_stopping_rules(results, model, corpus / name)
        tuned = (rows[name][column] for column in ("der", "missed", "false_alarm", "confusion"))
        print(f"| {name} | {' | '.join(tuned)} | {own:.2f} | {counted:.2f} |")
    print()
    print_beside_target("DER on the conversations, %", float(rows[talks]["der"]), 10)
    print_beside_target("diarized extraction's time, to plain", ratios[talks], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--config", type=Path, help="the folder's, if not its benchmark.yaml")
    parser.add_argument("--part", choices=("dev", "test"), default="test")
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    folder, corpus = arguments.folder.absolute(), arguments.corpus.absolute()
    config = {
        "datasets": {name: str(corpus / name) for name in ("train", "dev", "test")},
        "trials": {name: str(corpus / "trials" / f"{name}.txt") for name in ("dev", "test")},
        "augment": {name: str(corpus / name) for name in ("noise", "music", "rirs")},
        "train": {"device": "cpu"},
    }
    if arguments.config or (folder / "benchmark.yaml").exists():
        config = read_yaml(arguments.config or folder / "benchmark.yaml")
    run(folder, corpus, arguments.part, config, arguments.cores)
    torch.set_num_threads(1)
    model = next(iter(config.get("models") or ["default"]))
    print_error_rates(folder / "results", model, arguments.part)
    print_ders(folder / "results", model, corpus, arguments.part)


if __name__ == "__main__":
    main()
