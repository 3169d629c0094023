"""How a kernel says where each of its forms runs, and the order in which lowering tries them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeVar

from jsparse._kernels.runtime import choice, cpu
from jsparse._kernels.runtime.jax_compat import PLATFORMS, Target

Method = TypeVar("Method", bound=Callable[..., object])


@dataclasses.dataclass(frozen=True)
class Form:
    """A decorator that makes a method one of a kernel's forms, and says where it runs.

    The method takes the kernel's operands. It returns the results, or None for operands that it does
    not cover. A condition that is None does not matter.

    Attributes:
      platform: One of `PLATFORMS`, "accelerator" for all but a CPU, or "any". A form for "cpu" calls
        the C++, so it runs only where that can be used.
      opt_in: The value of `JSPARSE_KERNELS` that turns it on.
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

    def __call__(self, method: Method) -> Method:
        vars(method)["form"] = self
        return method


def declared_forms(cls: type) -> dict[str, Form]:
    """The forms of a class by method name, its own before its bases'. An override stays a form."""
    forms: dict[str, Form] = {}
    for base in cls.__mro__:
        for name, member in vars(base).items():
            form = getattr(member, "form", None)
            if isinstance(form, Form):
                forms.setdefault(name, form)
    return forms


def _platforms(target: Target, shards: bool) -> list[str]:
    """The platforms whose forms suit `target`, the narrowest first."""
    if target.platform != "cpu":
        return [target.platform, "accelerator", "any"]
    if choice.requested() == "accelerator":
        return ["accelerator", "any"]
    if target.exported or (target.partitioned and shards) or not cpu.in_use():
        return ["any"]
    return ["cpu", "any"]


def ranked_forms(
    forms: Mapping[str, Form], target: Target, *, batched: bool, shards: bool
) -> list[str]:
    """The names of the forms that suit `target`: by platform, and those that a user asked for first.

    `shards` says whether XLA can split the reference form over devices.
    """
    requested = choice.requested()
    platforms = _platforms(target, shards)

    def suits(name: str) -> bool:
        form = forms[name]
        return (
            form.platform in platforms
            and form.opt_in in (None, requested)
            and form.exported in (None, target.exported)
            and form.batched in (None, batched)
        )

    def rank(name: str) -> tuple[int, bool]:
        return platforms.index(forms[name].platform), forms[name].opt_in is None

    return sorted(filter(suits, forms), key=rank)
