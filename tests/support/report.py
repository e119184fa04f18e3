"""Small outputs with known samples, written without a model."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from lighteval_batch.results.paths import details_name

DATE = "2026-01-02T03-04-05.000006"
HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><!-- {{ 7 * 7 }} &amp; \u2028"
# As lm-eval names them.
ODD_TASKS, ODD_METRIC = ["lm_eval/gsm8k|5", "lm_eval/a::b|0"], "exact_match,strict-match"


def sample(id_, query, metric, doc=None, **response):
    doc = {"id": str(id_), "query": query, "choices": [" yes", " no"], "gold_index": 0} | (
        doc or {}
    )
    blank = {"text": [], "reasonings": [], "logprobs": [], "finish_reasons": []}
    response = blank | {"input": f"A shot\n\n{query}", "truncated_tokens_count": 0} | response
    return {"__doc__": doc, "__model_response__": response, "__metric__": metric}


def write_run(folder, name, tasks, *, date=DATE, lower=(), **general):
    """`tasks` maps a name to its samples. Returns the results file."""
    data = {"config_general": {"format_version": 1, "model_name": name} | general}
    data |= {"config_tasks": {}, "results": {}}
    data["summary_general"] = {"requests": 40, "cached_requests": 10}
    details = folder / "details" / name / date
    details.mkdir(parents=True)
    for task, rows in tasks.items():
        metrics = list(rows[0]["__metric__"])
        described = [{"metric_name": m, "higher_is_better": m not in lower} for m in metrics]
        data["config_tasks"][task] = {"metrics": described}
        means = {m: sum(row["__metric__"][m] for row in rows) / len(rows) for m in metrics}
        data["results"][task] = means | {f"{metric}_stderr": 0.05 for metric in metrics}
        with (details / details_name(task, date)).open("wb") as file:
            pq.write_table(pa.Table.from_pylist(rows), file)
    file = folder / "results" / name / f"results_{date}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(data))
    return file


def write_odd_run(folder, name, value):
    rows = [sample(n, f"{n}?", {ODD_METRIC: value}) for n in range(10)]
    return write_run(folder, name, dict.fromkeys(ODD_TASKS, rows))


def gpu_usage(device="H100", **usage):
    """Two shards of four GPUs, for half an hour each."""
    worker = {"replica": 0, "state": "done", "load_seconds": 200, "busy_seconds": 1500}
    worker |= {"device": device, "gpus": 4}
    workers = [
        worker | {"shard": shard, "start_time": start, "end_time": start + 1800}
        for shard, start in enumerate((1000, 2800))
    ]
    totals = {"gpus_per_worker": 4, "worker_hours": 1, "gpu_hours": 4, "unreadable_workers": 0}
    totals |= {"saved_worker_hours": 0.5, "saved_gpu_hours": 2}
    return {"start_time": 1000, "workers": workers, "usage": totals | usage}
