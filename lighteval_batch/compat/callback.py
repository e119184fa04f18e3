"""A callback with which transformers' `Trainer` evaluates the model that it is training."""

import logging
import os
import tempfile
from typing import Any

from transformers import TrainerCallback

from lighteval_batch.compat.parameters import PipelineParameters
from lighteval_batch.compat.pipeline import Pipeline
from lighteval_batch.compat.tracker import EvaluationTracker
from lighteval_batch.config.models import TransformersModelConfig
from lighteval_batch.config.outputs import SERVICES
from lighteval_batch.errors import InputError, describe
from lighteval_batch.metrics.metric import check_count

logger = logging.getLogger(__name__)

# The Trainer pushes its folder to the Hub, but for names that start with an underscore.
OUTPUT_FOLDER = "_evaluation"


class EvaluationCallback(TrainerCallback):
    """Evaluates a `Trainer`'s model at the start, at each checkpoint and at the end, as one curve.

    `every` evaluates each so many steps, in place of each checkpoint. The other arguments are a
    `Pipeline`'s, and what is left out comes from the Trainer.
    """

    def __init__(
        self,
        tasks: str | list[Any] | None = None,
        pipeline_parameters: PipelineParameters | None = None,
        evaluation_tracker: EvaluationTracker | None = None,
        model_config: TransformersModelConfig | None = None,
        *,
        every: int | None = None,
        name: str | None = None,
        suites: dict[str, Any] | None = None,
    ) -> None:
        if every is not None:
            check_count("every", every)
        self._tasks, self._parameters = tasks, pipeline_parameters or PipelineParameters()
        self._tracker, self._config = evaluation_tracker, model_config
        self._every, self._name, self._suites = every, name, suites
        self._pipeline: Pipeline | None = None  # only on the main process
        self._last_step = -1

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """Evaluates at once, so that a mistake ends the program before it has trained."""
        _check_whole(model := parts["model"])
        if not state.is_world_process_zero:
            return
        self._pipeline = Pipeline(
            self._tasks,
            self._parameters,
            self._tracker or _tracker_for(args),
            self._config or self._config_for(parts["processing_class"], model),
            model,
            name=self._name or args.run_name or os.path.abspath(args.output_dir),
            suites=self._suites,
        )
        self._evaluate(self._pipeline, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._every and state.global_step % self._every == 0:
            self._add_point(state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if not self._every or control.should_training_stop:
            self._add_point(state.global_step)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        # By `on_train_end`, the best checkpoint may have replaced the last step's weights.
        if control.should_training_stop:
            self._add_point(state.global_step)

    def _add_point(self, step: int) -> None:
        """Evaluates a step once. A failure, such as a tracker's outage, costs no training."""
        if self._pipeline and step != self._last_step:
            try:
                self._evaluate(self._pipeline, step)
            except Exception as error:
                logger.error("Evaluating step %d: %s\nTraining goes on.", step, describe(error))

    def _evaluate(self, pipeline: Pipeline, step: int) -> None:
        self._last_step = step
        pipeline.evaluate(step)
        pipeline.save_and_push_results()

    def _config_for(self, tokenizer: Any, model: Any) -> TransformersModelConfig:
        """Names the Trainer's own tokenizer, which may have new tokens or a new chat template."""
        if tokenizer is not None:
            self._tokenizer_folder = tempfile.TemporaryDirectory()
            tokenizer.save_pretrained(source := self._tokenizer_folder.name)
        elif not (source := getattr(model, "name_or_path", "")):
            raise InputError("Give the Trainer the model's tokenizer, as processing_class.")
        return TransformersModelConfig(model_name=source)


def _tracker_for(args: Any) -> EvaluationTracker:
    """Returns a tracker that saves in the Trainer's folder, and exports where that reports to."""
    return EvaluationTracker(
        os.path.join(args.output_dir, OUTPUT_FOLDER),
        push_to_tensorboard="tensorboard" in args.report_to,
        exports=[service for service in SERVICES if service in args.report_to],
    )


def _check_whole(model: Any) -> None:
    """Raises InputError if the weights are spread over processes, where one alone would hang."""
    from torch.distributed.tensor import DTensor

    marks = {"ds_id", "_fsdp_flattened"}  # ZeRO-3's, and the first FSDP's
    if any(
        isinstance(weight, DTensor) or not marks.isdisjoint(vars(weight))
        for weight in model.parameters()
    ):
        raise InputError(
            "The model's weights are sharded, as by FSDP or ZeRO-3, and no process can evaluate "
            "it alone. Evaluate its saved checkpoints with a manifest."
        )
