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


def write_stopped(folder, name, right, asked=None, verdict=None, *, day=1, query="?", **general):
    """Writes a run of `g:a`, `g:b` and `c`, of 100 rows each, and the suite of the first two.

    The model gets `right` of every ten rows right. With `asked`, the suite stops after so many.
    """
    sizes = {"g:a|0": asked or 100, "g:b|0": asked or 100, "c|0": 100}
    kinds = [{"specific": {"kind": "x" if n < 5 else "y"}} for n in range(100)]
    rows = [sample(n, f"{n}{query}", {"acc": float(n % 10 < right)}, kinds[n]) for n in range(100)]
    tasks = {task: rows[:size] for task, size in sizes.items()}
    date, score, cut = f"2026-01-0{day}T00-00-00.000000", right / 10, ["g:a|0", "g:b|0"]
    file = write_run(folder, name, tasks, date=date, **{"model_hash": name} | general)
    data = json.loads(file.read_text())
    for task, size in sizes.items():
        data["config_tasks"][task]["effective_num_docs"] = size
    data["summary_tasks"] = {t: {"hashes": {"hash_examples": str(n)}} for t, n in sizes.items()}
    data["config_tasks"]["g:a|0"]["parts"] = {"g:a[kind=x]|0": 5}
    data["results"] |= {key: {"acc": score} for key in ["g:a[kind=x]|0", "g:_average|0", "all"]}
    data["results"]["suite:core"] = {"score": score, "score_stderr": 0.05}
    member = {"name": "g", "metric": "acc", "weight": 1, "tasks": dict.fromkeys(cut, 1)}
    data["config_suites"] = {"suite:core": {"higher_is_better": True, "members": [member]}}
    if asked:
        for task in cut:
            data["config_tasks"][task]["full_num_docs"] = 100
        data["config_general"]["stopped_early"] = {
            **{"goal": "best" if verdict else "precision", "verdict": verdict, "tasks": cut},
            **{"score": "suite:core", "metric": "score", "samples": 2 * asked, "of": 200},
            **{"interval": [score - 0.25, score + 0.25], "confidence": 0.95},
        }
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
