"""A network with its tokenizer and its settings for generation."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rushlight.core import dtypes, forks
from rushlight.core.devices import CPU
from rushlight.core.errors import ArgumentError, DTypeError, IndexRangeError, InputError, ShapeError
from rushlight.core.sizes import Size
from rushlight.llm.cache import Network
from rushlight.llm.generation import Generation
from rushlight.llm.options import read_options
from rushlight.llm.plans import Stepper
from rushlight.llm.scoring import Scoring
from rushlight.llm.snapshots import Snapshot
from rushlight.nn.module import Module
from rushlight.tensors.grad_mode import is_grad_enabled
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.llm.tokenizer import Tokenizer


class _Latest:
    """Holds the stepper for the weights as they were last seen. A copy of the model starts without one."""

    def __init__(self) -> None:
        self.lock = forks.new_lock()
        self.stepper: Stepper | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Latest, ()


class LanguageModel(Module):
    """A network that predicts tokens, with its tokenizer and the settings of its generation config."""

    def __init__(
        self,
        network: Network,
        tokenizer: Tokenizer | None = None,
        generation: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.tokenizer, self.generation = network, tokenizer, dict(generation or {})
        self._latest = _Latest()

    def forward(self, ids: Tensor) -> Tensor:
        """Return the float32 logits [batch, length, vocabulary] for ids [batch, length].

        They come from the program that generates, unless the model is being trained or traced.
        """
        if not isinstance(ids, Tensor) or not ids.dtype.is_integer:
            got = ids.dtype.name if isinstance(ids, Tensor) else type(ids).__name__
            raise DTypeError(f"ids must be a Rushlight tensor of integers, got {got}")
        if ids.ndim != 2 or ids.shape[1] == 0:
            raise ShapeError(
                f"ids must have the shape [batch, length], with a length above 0, got {ids.shape}"
            )
        self._check_length(ids.shape[1])
        ids = ids.to(dtypes.int64)
        if state.trace is not None:
            return self.network(ids)
        if ids.numel():
            self._check_ids(int(ids.min()), int(ids.max()))
        trained = [weight for weight in self.parameters() if weight.requires_grad and is_grad_enabled()]
        is_training = trained and any(module.training for module in self.modules())
        if is_training or ids.device != CPU or (stepper := self._stepper()).snapshot.has_users_code:
            return self.network(ids)
        return Scoring.apply(self, stepper, ids, *trained)

    def generate(
        self,
        text_or_ids: Any,
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
        ignore_eos: bool = False,
        speculate: bool = False,
    ) -> Generation:
        """Stream the tokens that follow a text or a list of ids, or each of a list of those.

        A temperature of 0 is greedy. Options that are None come from the model's generation config.
        """
        given = {
            "max_new_tokens": max_new_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
            "seed": seed,
            "stop": stop,
            "ignore_eos": ignore_eos,
            "speculate": speculate,
        }
        end_ids = self.tokenizer.end_ids if self.tokenizer else ()
        options = read_options(self.generation, self.network.vocabulary, self.network.context, end_ids, given)
        prompts = text_or_ids.tolist() if hasattr(text_or_ids, "tolist") else text_or_ids
        is_batch = isinstance(prompts, list | tuple) and prompts and not _is_id(prompts[0])
        return Generation(
            self, [self._ids_of(prompt) for prompt in (prompts if is_batch else [prompts])], options
        )

    def chat(
        self,
        messages: Sequence[Any],
        max_new_tokens: int | None = None,
        *,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Generation:
        """Stream the reply to messages with a "role" and a "content", or to each of a list of conversations.

        It takes the options of `generate`. The chat template also gets `template_variables`, such as `tools`.
        """
        tokenizer = self._required_tokenizer("a chat")
        is_batch = isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple)
        prompts = [
            tokenizer.encode_chat(conversation, **(template_variables or {}))
            for conversation in (messages if is_batch else [messages])
        ]
        return self.generate(prompts, max_new_tokens, **options)

    def explain(self) -> str:
        """Describe the programs that have generated so far, as `compile`'s `explain` does."""
        stepper = self._latest.stepper
        return "\n\n".join(stepper.explain() if stepper else ()) or "nothing has been compiled yet"

    def _stepper(self) -> Stepper:
        """Return the stepper for the network as it is now."""
        latest, snapshot = self._latest, Snapshot(self)
        with latest.lock:
            if latest.stepper is None or not latest.stepper.snapshot.matches(snapshot, in_values=True):
                latest.stepper = Stepper(snapshot, latest.stepper)
            return latest.stepper

    def _required_tokenizer(self, subject: str) -> Tokenizer:
        if self.tokenizer is None:
            raise ArgumentError(f"{subject} needs a tokenizer, and this model has none: give `generate` ids")
        return self.tokenizer

    def _ids_of(self, prompt: Any) -> list[int]:
        prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        if isinstance(prompt, str):
            prompt = self._required_tokenizer("a text").encode(prompt)
        elif not isinstance(prompt, list | tuple | range) or not all(map(_is_id, prompt)):
            hint = ". Messages go to `chat`" if isinstance(prompt, Mapping) else ""
            raise InputError(
                f"a prompt must be a text or a list of integer ids, got {reprlib.repr(prompt)}{hint}"
            )
        if not (ids := list(map(operator.index, prompt))):
            raise InputError("the prompt is empty, and a model needs at least one token to go on from")
        self._check_length(len(ids))
        if len(ids) == self.network.context:
            raise InputError(
                f"the prompt fills the context of {len(ids)} tokens, which leaves no room for more"
            )
        self._check_ids(min(ids), max(ids))
        return ids

    def _check_length(self, length: Size) -> None:
        if length > self.network.context:
            raise InputError(f"{length} tokens are past the model's context of {self.network.context}")

    def _check_ids(self, least: int, most: int) -> None:
        count = self.network.vocabulary
        if least < 0 or most >= count:
            wrong = least if least < 0 else most
            raise IndexRangeError(f"the token id {wrong} is outside the vocabulary, 0 to {count - 1}")


def _is_id(value: object) -> bool:
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
    return isinstance(value, int) and not isinstance(value, bool)
