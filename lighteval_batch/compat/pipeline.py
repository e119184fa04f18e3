"""lighteval's Python API, over the same stages as the command."""

import contextlib
import copy
import sys
from collections.abc import Iterator
from typing import Any

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.compat.parameters import PipelineParameters
from lighteval_batch.compat.tracker import EvaluationTracker
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.models import ModelConfig, TransformersModelConfig
from lighteval_batch.driver import loop as driver
from lighteval_batch.errors import InputError
from lighteval_batch.models.loaded import TransformersModel
from lighteval_batch.results.details import Detail
from lighteval_batch.results.score_table import print_scores
from lighteval_batch.tasks.seeding import random_state_kept


class Pipeline:
    """Evaluates one model on some tasks from Python, as lighteval's class of this name does."""

    def __init__(
        self,
        tasks: str | list[Any] | None,
        pipeline_parameters: PipelineParameters,
        evaluation_tracker: EvaluationTracker,
        model_config: ModelConfig | None = None,
        model: Any = None,
        metric_options: dict[str, Any] | None = None,
        *,
        name: str | None = None,
        suites: dict[str, Any] | None = None,
    ) -> None:
        if any((metric_options or {}).values()):
            raise InputError("Set num_samples in the task's entry, and not in metric_options.")
        if model is not None and not isinstance(model, TransformersModel):
            if not isinstance(model_config, TransformersModelConfig):
                raise InputError("A loaded model needs a TransformersModelConfig beside it.")
            model = TransformersModel(model, model_config)
        if not (model or model_config):
            raise InputError("A Pipeline needs a model_config.")
        self._tasks, self._suites, self._loaded, self._name = tasks, suites, model, name
        self.model_config = model.config if model else model_config
        self.pipeline_parameters, self.evaluation_tracker = pipeline_parameters, evaluation_tracker
        self._tracked = copy.copy(evaluation_tracker)
        self._tracked.start()  # another pipeline's results are not this one's
        manifest = self._manifest({})
        if manifest.models[0].model_args.is_sweep:
            raise InputError("A Pipeline evaluates one model. For a glob, use a manifest.")
        if model and (manifest.executor.kind != "local" or manifest.shards > 1):
            raise InputError(
                "A loaded model runs in this process. Save it to use shards or a cluster."
            )

    def evaluate(self, step: int | None = None) -> None:
        """Runs the tasks and saves the results at once, so that no later error loses them.

        With a training `step`, it also exports them, as that step's point of the model's curve.
        """
        offered = self._loaded.offered() if self._loaded else contextlib.nullcontext({})
        with _generators_kept():
            with offered as model_args:
                manifest = self._manifest(model_args, step)
                outcome = driver.run(manifest, tracker=self.evaluation_tracker)
            for error in outcome.errors:
                raise error
            self._tracked = copy.copy(self.evaluation_tracker)  # another pipeline may use it next
            if step is not None:
                self._tracked.export()

    def get_results(self) -> dict[str, Any]:
        return self._tracked.generate_final_dict()

    def get_details(self) -> dict[str, list[Detail]]:
        return self._tracked.details_logger.details

    def show_results(self) -> None:
        print_scores(self._tracked.file.content)

    def save_and_push_results(self) -> None:
        with _generators_kept():  # a push's retries draw their pauses
            self._tracked.save()

    def is_main_process(self) -> bool:
        return True

    def _manifest(self, model_args: dict[str, Any], step: int | None = None) -> Manifest:
        config = self.model_config
        assert config
        model_args = config.model_dump(exclude_defaults=True) | model_args
        keys = self.pipeline_parameters.manifest_keys(config.BACKEND, model_args, self._tasks)
        name = self._name or config.model_name
        keys["models"][0] |= {"name": name, "step": step}
        # The name is how a second evaluation finds the first one's live jobs.
        suffix = "" if step is None else f"-{step}"
        asked = [repr(part) for part in (self._tasks, self._suites) if part]
        keys |= {"name": f"pipeline-{short_hash([name, *asked])}{suffix}", "suites": self._suites}
        outputs = self.evaluation_tracker.outputs.model_dump()
        return Manifest.parse(keys | outputs, "Pipeline")


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    """Restores the random generators after a block, so that training goes on as without it."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(random_state_kept())
        if torch := sys.modules.get("torch"):
            # Only this process's GPU: the others may be other ranks'.
            gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
        yield
