"""The paths of all files, as Snakemake patterns relative to the working directory."""

from pathlib import Path

from xvecflow.analysis.system_name import SystemName

# The documented results.
METRICS = "results/metrics.tsv"
REPORT = "results/report.html"
ANALYSIS = "results/analysis/{file}"
SCORES = "results/scores/{model}/{layer}/{backend}/{trials}.txt"
LLRS = "results/scores/{model}/{layer}/{backend}/{trials}.llr"
XVECTORS = "results/xvectors/{model}/{layer}/{dataset}/{file}"
MODEL = "results/models/{model}/{file}"
SYSTEM = "results/systems/{model}"
DATA = "results/data/{dataset}/{file}"
RTTM = "results/diarization/{model}/{dataset}"
DER_TABLE = "results/diarization.tsv"
MADE_LIST = "results/trials/{trials}.txt"
PIN = Path("results/pinned.yaml")
HUB_PIN = Path("results/pinned-models.yaml")
LOGS = Path("results/logs")

# Named by a hash of all they depend on, and kept until pruned.
SYNTHETIC = "results/synthetic/{voices}"
DOWNLOAD = "results/downloads/{download}"
SOURCE_TABLE = "results/work/sources/{source}/utterances.tsv"
SOURCE_LEFT_OUT = "results/work/sources/{source}/left-out.tsv"
CLUSTERS = "results/work/clusters/{clustering}/speakers.tsv"
CLIPS = "results/work/clips/{clips}/utterances.tsv"
DETECTED = "results/work/detected/{detection}/{shard}-of-{shards}.safetensors"
QUALITY = "results/work/quality/{measurement}/{shard}-of-{shards}.safetensors"
CLEAN_SHARD = "results/features/{store}/{shard}-of-{shards}.feats"
AUGMENTED_SHARD = "results/features/{augmented}/{shard}-of-{shards}.feats"
ENCODED_SHARD = "results/features/{encoded}/{shard}-of-{shards}.feats"
EGS = "results/egs/{egs}"
# An empty file that lets a training start. See the rule open_gate.
GATE = "results/trained/{training}/gate"
PACKED = "results/egs/{egs}-packed/{shard}-of-{shards}"
TRAINED = "results/trained/{training}/finished"
IMPORTED = "results/imported/{imported}/finished"
SPEECH = "results/work/speech/{store}/{shard}-of-{shards}.safetensors"
SEGMENTATION_MODEL = "results/work/segmenters/{segmentation}/{file}"
ACTIVITY = "results/work/activity/{segmentation}/{source}/{shard}-of-{shards}.safetensors"

# Named by the config, and replaced when it changes.
RESOLVED_TRIALS = "results/work/trials/{trials}.safetensors"
CHECKED = "results/work/checked"
EXTRACT_CONFIG = "results/work/extract/{model}/{layer}.config"
XVECTOR_SHARD = "results/work/xvectors/{model}/{store}/{shard}-of-{shards}.safetensors"
BACKEND = "results/work/backends/{model}/{layer}/{backend}.safetensors"
EVALUATION = "results/work/evaluations/{model}/{layer}/{backend}/{trials}.json"
DURATIONS = "results/work/evaluations/{model}/{layer}/{backend}/{trials}.durations"
RECORDINGS = "results/work/recordings/{dataset}.json"
WINDOWS = "results/work/windows/{model}/{store}/{shard}-of-{shards}.safetensors"
CANDIDATES = "results/work/candidates/{model}/{store}/{shard}-of-{shards}.safetensors"
STOP_THRESHOLD = "results/work/thresholds/trials/{model}/{layer}/{backend}/{trials}.json"
RTTM_THRESHOLD = "results/work/thresholds/rttm/{model}/{layer}/{backend}.json"
DIARIZATION_OUTCOME = "results/work/diarization/{model}/{dataset}.json"

# The workflow's own records and caches.
IN_USE = Path("results/work/in-use.json")
RECORDS_MARK = Path(".snakemake/xvecflow/records-began")
SCAN_CACHE = Path(".snakemake/xvecflow/looks")
NETWORKS = Path(".snakemake/xvecflow/networks")
CLUSTER_NETWORKS = Path(".snakemake/xvecflow/held-networks.json")
CHECKSUM_CACHE = Path("results/work/checksums")


# In paths and in metrics.tsv, a fusion takes a model's place, with a fixed layer and back end.
ANY_FUSION = SystemName("{fusion}", "all", "fusion")
FUSED_SCORES = ANY_FUSION.path(SCORES, "{trials}")
FUSED_EVALUATION = ANY_FUSION.path(EVALUATION, "{trials}")

# A file of these kinds may be out of date, and only Snakemake's record of its job can tell.
NAMED_BY_CONFIG = frozenset(
    {RESOLVED_TRIALS, CHECKED, EXTRACT_CONFIG, XVECTOR_SHARD, BACKEND, SCORES, SYSTEM}
    | {EVALUATION, FUSED_EVALUATION, RECORDINGS, WINDOWS, STOP_THRESHOLD, RTTM_THRESHOLD}
)


def named(pattern: str, file: str) -> str:
    """Fill in a pattern's file name, and leave its wildcards."""
    return pattern.replace("{file}", file)


def folder_of(pattern: str) -> str:
    return pattern.rpartition("/")[0]


def shard_files(pattern: str, count: int, **names: str) -> list[str]:
    """Fill in a pattern for each of `count` shards, which are numbered from 1."""
    return [pattern.format(shard=n + 1, shards=count, **names) for n in range(count)]


def model_folder(finished: str) -> Path:
    """Return the model that a training or an import leaves beside its marker file."""
    return Path(finished).with_name("model")
