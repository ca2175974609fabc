"""The methods of the Trainer that we override. Its private names are all in this file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from fastcass.errors import ConfigError
from fastcass.transformers._collation import Collation
from fastcass.transformers._evaluation import EvaluationBatches
from fastcass.transformers._loaders import evaluation_loader, is_scanned, training_loader
from fastcass.transformers._training import TrainingBatches

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = object


class TrainerMixin(_Base):  # type: ignore[misc]
    """Lets a subclass of Hugging Face's `Trainer` read tables, as `fastcass.transformers.Trainer`.

    Put it first among the bases. Datasets of other kinds are left to the class that follows it.

    Example:
        >>> import transformers
        >>> from fastcass.transformers import TrainerMixin
        >>> class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer):
        ...     pass
        >>> issubclass(Seq2SeqTrainer, transformers.Trainer)
        True
    """

    # These three are set only while `train` or `evaluation_loop` runs.
    _table_training: TrainingBatches | None = None
    _table_checkpoint: str | None = None
    _evaluates_table = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise ConfigError(
                "TrainerMixin has no effect after the Trainer. Put it first, as in "
                f"class {cls.__name__}(TrainerMixin, transformers.Trainer)."
            )

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **keywords: Any) -> Any:
        found = resume_from_checkpoint
        if found is True:
            found = get_last_checkpoint(self.args.output_dir)
        is_used = found and not self.args.ignore_data_skip
        with _set(self, "_table_checkpoint", found if is_used else None):
            try:
                return super().train(found or resume_from_checkpoint, *args, **keywords)
            finally:
                self._end_table_training()

    def get_train_dataloader(self) -> Any:
        if not is_scanned(self.train_dataset):
            return super().get_train_dataloader()
        loader = training_loader(
            self.train_dataset, self.args, self._train_batch_size, self._table_collation()
        )
        batches = TrainingBatches(loader, self.args.gradient_accumulation_steps)
        if self._table_checkpoint:
            batches.load(Path(self._table_checkpoint))
        return batches

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """The Trainer calls this with the loader that it is about to train from."""
        self._end_table_training()  # It starts over when it searches for a batch size.
        if isinstance(dataloader, TrainingBatches):
            self._table_training = dataloader
        elif is_scanned(self.train_dataset):
            raise ConfigError(
                f"{type(self).__name__}.get_train_dataloader() returns a loader of its own, whose "
                "position in the table cannot be saved. Let it return that of TrainerMixin."
            )
        return super().set_initial_training_values(args, dataloader)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not self._table_training:
            return super().get_resumed_dataloader(dataloader, num_batches)
        self._table_training.skip(num_batches)
        return dataloader

    def get_batch_samples(self, *args: Any, **keywords: Any) -> Any:
        if self._table_training and self.args.should_save:
            self._table_training.note_step(self.state.global_step)
        return super().get_batch_samples(*args, **keywords)

    def num_examples(self, dataloader: Any) -> Any:
        if isinstance(dataloader, TrainingBatches):
            return dataloader.rows()
        return super().num_examples(dataloader)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(eval_dataset, str):
            dataset = self.eval_dataset[eval_dataset]
        return self._table_evaluation(dataset) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._table_evaluation(test_dataset) or super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **keywords: Any) -> Any:
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **keywords)
        with (
            _set(self, "_evaluates_table", True),
            _set(self, "gather_function", dataloader.gather),
            # Otherwise the labels of one process's padding would count in the others' losses.
            _set(self.args, "average_tokens_across_devices", False),
        ):
            output = super().evaluation_loop(dataloader, *args, **keywords)
        return output._replace(
            predictions=dataloader.in_table_order(output.predictions),
            label_ids=dataloader.in_table_order(output.label_ids),
            num_samples=dataloader.rows,
        )

    def _validate_args(self) -> None:
        """The Trainer asks for `max_steps` if the dataset has no length. Our loader has one."""
        dataset = self.train_dataset
        with _set(self, "train_dataset", None if is_scanned(dataset) else dataset):
            super()._validate_args()

    def _get_num_items_in_batch(self, *args: Any, **keywords: Any) -> Any:
        """The Trainer divides this by the tensor-parallel size even if it has not summed it."""
        items = super()._get_num_items_in_batch(*args, **keywords)
        return items * self.get_tp_size() if self._evaluates_table and items is not None else items

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Write our file first, so that a checkpoint which the Trainer has finished has it."""
        if self._table_training and self.args.should_save:
            step = self.state.global_step
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            self._table_training.save(folder, step)
        super()._save_checkpoint(model, trial)

    def _end_table_training(self) -> None:
        batches, self._table_training = self._table_training, None
        if batches:
            batches.close()

    def _table_evaluation(self, dataset: object) -> EvaluationBatches | None:
        if not is_scanned(dataset):
            return None
        loader = evaluation_loader(dataset, self.args, self._table_collation())
        return EvaluationBatches(loader, self.accelerator)

    def _table_collation(self) -> Collation:
        self._set_signature_columns_if_needed()
        model_inputs = self._signature_columns if self.args.remove_unused_columns else None
        return Collation(self.data_collator, model_inputs, ["labels", *self.label_names])


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """Hugging Face's `Trainer`, which also takes a `Table` or a `mix` wherever it takes a dataset.

    Each process reads only its own shard. Training counts the rows once, gives each of them once
    in an epoch, and resumes from a checkpoint without reading any batch again. Evaluation and
    `predict` count each row exactly once. For a cache, a transform or another of a loader's
    options, pass a `fastcass.torch.CassandraIterableDataset` that has them.

    The arguments are those of `transformers.Trainer`.

    Example:
        >>> import transformers
        >>> from fastcass.transformers import Trainer
        >>> class Classifier(torch.nn.Linear):
        ...     def forward(self, features, labels):
        ...         logits = super().forward(features)
        ...         loss = torch.nn.functional.cross_entropy(logits, labels)
        ...         return {"loss": loss, "logits": logits}
        >>> table = fastcass.Table("shop.samples", {"features": "features", "labels": "label"})
        >>> args = transformers.TrainingArguments(
        ...     "run", num_train_epochs=2, per_device_train_batch_size=100, use_cpu=True
        ... )
        >>> trainer = Trainer(Classifier(64, 10), args, train_dataset=table)
        >>> trainer.remove_callback(transformers.ProgressCallback)
        >>> trainer.train().global_step
        12
        >>> trainer.predict(table).predictions.shape
        (600, 10)
    """


@contextmanager
def _set(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute another value while the block lasts."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
