"""How a kernel says where each of its forms runs, and the order in which lowering tries them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

from jsparse._kernels.runtime import choice, cpu
from jsparse._kernels.runtime.jax_compat import PLATFORMS, Target

Method = TypeVar("Method", bound=Callable[..., object])


@dataclasses.dataclass(frozen=True)
class Form:
    """A decorator that makes a method one of a kernel's forms, and says where it runs.

    The method takes the kernel's operands. It returns the results, or None for operands that it does
    not cover. A condition that is None does not matter. Several of these may decorate one method.

    Attributes:
      platform: One of `PLATFORMS`, "accelerator" for all but a CPU, or "any". A form for "cpu" calls
        the C++, so it runs only where that can be used.
      opt_in: The value of `JSPARSE_KERNELS` that turns it on, which `choice.CHOICES` must list.
      exported: Whether the program must be one for `jax.export`, or must not.
      batched: Whether the operands must have batch axes, or must not.
    """

    platform: str
    _: dataclasses.KW_ONLY
    opt_in: str | None = None
    exported: bool | None = None
    batched: bool | None = None

    def __post_init__(self) -> None:
        known = (*PLATFORMS, "accelerator", "any")
        if self.platform not in known:
            raise ValueError(f"No platform is {self.platform!r}. Use one of {', '.join(known)}.")
        if self.opt_in not in (None, *choice.CHOICES):
            raise ValueError(
                f"JSPARSE_KERNELS cannot be {self.opt_in!r}. Add it to `choice.CHOICES`."
            )

    def __call__(self, method: Method) -> Method:
        vars(method).setdefault("runs_as", []).append(self)
        return method


def declared_forms(cls: type) -> list[tuple[str, Form]]:
    """The forms of a class with their methods' names, its own first. An override stays a form."""
    by_name: dict[str, list[Form]] = {}
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if hasattr(member, "runs_as"):
                by_name.setdefault(name, member.runs_as)
    return [(name, form) for name, forms in by_name.items() for form in forms]


def _platforms(target: Target, shards: bool) -> list[str]:
    """The platforms whose forms suit `target`, the narrowest first."""
    if target.platform != "cpu":
        return [target.platform, "accelerator", "any"]
    if target.interpreted:
        return ["cpu", "any"]
    if choice.requested() == "accelerator":
        return ["accelerator", "any"]
    if target.exported or (target.partitioned and shards) or not cpu.in_use():
        return ["any"]
    return ["cpu", "any"]


def ranked_forms(
    forms: Sequence[tuple[str, Form]], target: Target, *, batched: bool, shards: bool
) -> list[str]:
    """The names of the forms that suit `target`: by platform, and those that a user asked for first.

    `shards` says whether XLA can split the reference form over devices.
    """
    requested = choice.requested()
    platforms = _platforms(target, shards)

    def suits(form: Form) -> bool:
        return (
            form.platform in platforms
            and form.opt_in in (None, requested)
            and form.exported in (None, target.exported)
            and form.batched in (None, batched)
        )

    def rank(named: tuple[str, Form]) -> tuple[int, bool]:
        _, form = named
        return platforms.index(form.platform), form.opt_in is None

    suitable = [(name, form) for name, form in forms if suits(form)]
    return [name for name, _ in sorted(suitable, key=rank)]
