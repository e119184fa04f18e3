"""What a command line can feed each parser. Each returns, or raises InputError."""

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.overrides import apply_override

BACKENDS = "transformers", "vllm", "sglang", "endpoint"


def accept(data):
    """An accepted manifest is saved with its run, so it must be writable too."""
    Manifest.parse(data, "manifest").to_yaml()


def model_args(text):
    model = {"backend": BACKENDS[len(text) % len(BACKENDS)], "model_args": text}
    accept({"models": [model], "tasks": "a"})


def task_specs(text):
    accept({"models": [{"model_args": "model_name=m"}], "tasks": text})


def overrides(text):
    data = {"models": [{"model_args": "model_name=m"}], "tasks": "a|1,b"}
    for override in text.split("\n\n"):
        apply_override(data, override)
    accept(data)


# Valid inputs, from which the fuzzer starts.
EXAMPLES = {
    model_args: [
        source + " " * spaces
        for source in (
            'model_name=m,generation_parameters={top_k:-1,stop_tokens:["},"]},dtype=auto',
            "model_name=~/m,chat_template_kwargs={a:[1.5e3,true,null]},system_prompt='Hi, x=1'",
            'model_name=m,base_url=http://h:80/v1?a=b,extra_body={"a":"\\u00e9"}',
            "model_name=./m,lora_path=[a],seed=0,quantization=fp8,reasoning_tags=[a,b]",
            "model.yaml",
        )
        for spaces in range(len(BACKENDS))
    ],
    task_specs: ["mmlu|5, arc:easy", "leaderboard|arc:challenge|25|0", "~/tasks.txt"],
    overrides: [
        "models.0.model_args.generation_parameters={temperature: 0.7, stop_tokens: [a]}",
        "models.0.backend=vllm\n\nmodels.0.model_args.hf_overrides.a=[1, {b: .5}]",
        "models=[&m {model_args: {model_parameters: {model_name: m}}}, {<<: *m, name: 'n'}]",
        'tasks.1.stop="\\n"\n\ntasks.0={task: a|1, metrics: [em], num_samples: 2}',
        "executor={kind: slurm, time: 1-2:30, sbatch: {hold: true}, setup: export A=1}",
        "executor={kind: kubernetes, env: {A: 1}, pod_spec: {a: [{name: b, value: c}]}}",
        "output_dir=~/out\n\nresults_path_template='{output_dir}/{model}'\n\nname=null",
        "judge.model_args=model_name=j\n\ncustom_tasks=[a, s3://b/c]\n\nshards=2",
    ],
}
