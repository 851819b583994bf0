"""Each stage's time and memory on some synthetic speech and on ten times as much, on one core."""

import argparse
from pathlib import Path

from measure import cost_of_logs, require_new, run_workflow

RULES = (
    *("list_audio", "compute_features", "augment", "make_egs", "pack_egs", "train_network"),
    *("extract_xvectors", "train_backend", "score_trials", "evaluate_scores"),
    *("analyse_errors", "write_report"),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new working directory")
    root = parser.parse_args().folder
    for times in (1, 10):
        require_new(root / str(times))
        voices = {
            "train": {"speakers": 15 * times},
            "test": {"speakers": 6 * times, "first_speaker": 1000},
        }
        config: dict[str, object] = {
            "preset": "demo",
            "shards": 1,
            "datasets": {name: {"synthetic": each} for name, each in voices.items()},
            "egs": {"packed": True},
            "train": {"epochs": 2, "device": "cpu"},
            "backends": {"plda": {"lda_dim": 10}},
        }
        run_workflow(root / str(times), config, 1)
    for rule in RULES:
        logs = (root / times / "results/logs" for times in ("1", "10"))
        costs = (
            cost_of_logs([*each.glob(f"{rule}.log"), *each.glob(f"{rule}/**/*.log")])
            for each in logs
        )
        print(f"{rule:<20}", *(f"{seconds:7.1f} s {gb:5.2f} GB" for seconds, gb in costs))
