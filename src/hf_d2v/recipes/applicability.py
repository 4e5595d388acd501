"""Refuses an option that the user chose and the run would ignore. The settings classes say which those are."""

from dataclasses import dataclass

from ..errors import UserError

# Options that 0 or false turns off, as it does any dropout. Turning off what a run does not have is no mistake.
SWITCHES = (
    "layerdrop drop_path_rate mask_noise_std cls_loss_weight mixup_prob gain_db label_smoothing_factor "
    "head_only_steps fsdp gradient_checkpointing torch_compile hub_overwrite drop_overlap keep_head"
)


@dataclass(frozen=True)
class Unread:
    """Options that a run does not read, and why."""

    names: str  # separated by spaces
    reason: str  # completes the sentence "--flag has no effect ..."
    meant: str | None = None  # the option that does the same job in this run

    def __contains__(self, name: str) -> bool:
        return name in self.names.split()


@dataclass(frozen=True)
class Command:
    """What a run is given beside its recipe."""

    sources: int  # how many times `--data` is given
    has_model: bool
    has_tokenizer: bool  # whether that model brings one
    has_validation: bool
    processes: int


@dataclass(frozen=True)
class Choice:
    """A value that the user gave, by a flag or in a recipe file of their own."""

    name: str
    value: object
    file: str | None  # None for a flag

    def __str__(self) -> str:
        return f"{self.name} in {self.file}" if self.file else f"--{self.name}"

    @property
    def is_off(self) -> bool:
        """Whether the value only clears the option or turns it off."""
        is_switch = self.name.endswith("_dropout") or self.name in SWITCHES.split()
        return self.value is None or (is_switch and not self.value)

    def refuse_if_in(self, unread: Unread) -> None:
        """Raises a `UserError` if this option is among the unread ones, unless it is turned off."""
        if self.name in unread and not self.is_off:
            advice = f"did you mean --{unread.meant}?" if unread.meant else "leave it out"
            raise UserError(f"{self} has no effect {unread.reason}; {advice}")
