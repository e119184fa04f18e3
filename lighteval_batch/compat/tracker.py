"""lighteval's `EvaluationTracker`, which holds the results for a program and publishes them."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from lighteval_batch.analysis.exports.exporters import publish
from lighteval_batch.config.outputs import Outputs, switched_on
from lighteval_batch.errors import EvaluationError
from lighteval_batch.results.tracker import Tracker


class _ByTask(dict[str, Any]):
    """A section whose keys are `task:shots`, as in lighteval. `task|shots` finds them too."""

    def __missing__(self, key: str) -> Any:
        if "|" not in key:
            raise KeyError(key)
        return self[key.replace("|", ":")]


class EvaluationTracker(Tracker):
    """Says where a `Pipeline` saves its results. The arguments are a manifest's output keys."""

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        results_path_template: str | None = None,
        save_details: bool = True,
        push_to_hub: bool = False,
        *,
        hub_results_org: str | None = None,
        public: bool = False,
        details_columns: Literal["dunder", "bare"] = "dunder",
        push_to_tensorboard: bool = False,
        tensorboard_metric_prefix: str = "eval",
        use_wandb: bool = False,
        exports: Sequence[str] = (),
    ) -> None:
        switched = switched_on(output_dir, tensorboard=push_to_tensorboard, wandb=use_wandb)
        settings = {
            "output_dir": output_dir,
            "results_path_template": results_path_template,
            "save_details": save_details,
            "push_to_hub": push_to_hub,
            "hub_results_org": hub_results_org or None,
            "public": public,
            "details_columns": details_columns,
            "exports": [*([exports] if isinstance(exports, str) else exports), *switched],
            "tensorboard_metric_prefix": tensorboard_metric_prefix,
        }
        super().__init__(Outputs.parse(settings, "EvaluationTracker"))
        self.output_dir = self.outputs.output_dir
        self._exported = ""  # the URL of the results that `export` last sent

    def generate_final_dict(self) -> dict[str, Any]:
        """Returns the results with each task spelt `task:shots`."""
        return {
            name: _ByTask({key.replace("|", ":"): value for key, value in section.items()})
            for name, section in self.results.items()
        }

    def export(self) -> None:
        """Sends the results to the targets of `exports`, and spares `save` from doing it again."""
        self._publish(push_to_hub=False)
        self._exported = self.file.url

    def save(self) -> None:
        """Exports and pushes the results, if that was asked for. The files are already written."""
        self._publish(exports=[] if self._exported == self.file.url else self.outputs.exports)

    def _publish(self, **changed: Any) -> None:
        if errors := publish(self.outputs.model_copy(update=changed), self.file):
            raise errors[0] if len(errors) == 1 else EvaluationError("\n".join(map(str, errors)))
