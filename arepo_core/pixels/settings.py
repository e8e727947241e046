"""The learner's settings. A method is a few of them, and a preset is all the rest."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from arepo_core.errors import InputError, describe

Count = Annotated[int, Field(ge=1, le=4096)]
Rate = Annotated[float, Field(gt=0, le=1)]
Layer = tuple[
    Annotated[int, Field(ge=1, le=512)],  # channels
    Annotated[int, Field(ge=1, le=16)],  # kernel
    Annotated[int, Field(ge=1, le=16)],  # stride
]
Predictor = Literal["transformer", "gru", "mlp"]
HEADS = 4  # of the Transformer's attention


class Spaces(BaseModel, frozen=True):
    """What the learner sees and does. Actions run from -1 to 1."""

    channels: int  # of one frame
    actions: int
    numbers: int = 0  # observed beside the image
    dtype: Literal["uint8", "float16"] = "uint8"  # of a stored frame; 255 as a byte is 1 as a float


class Settings(BaseModel):
    """All that shapes a learner. The defaults are the TRP paper's SAC. Steps are the agent's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    size: int = Field(84, ge=8, le=256)  # px, each way
    frames: int = Field(3, ge=1, le=16)  # in one observation
    differences: bool = False  # show earlier frames as their change from the newest
    layers: tuple[Layer, ...] = Field(((32, 3, 2), *[(32, 3, 1)] * 10), min_length=1, max_length=32)
    centre_taps: bool = True  # convolutions start as orthogonal maps of single pixels
    features: Count = 100  # after a projection
    shared_projection: bool = False  # the actor and TRP read the critic's, and have none
    hidden: Count = 1024
    bfloat16: bool | None = None  # for the convolutions; by default on CUDA only
    compile_after: int | None = Field(None, ge=1)  # updates on CUDA; it takes a minute

    capacity: int = Field(250_000, ge=64, le=10_000_000)  # frames
    batch: Count = 128
    warm_up: int = Field(1000, ge=1)  # steps of uniform actions
    update_every: Count = 1  # steps
    actor_every: Count = 2  # updates; the temperature and the targets move with the actor
    discount: Rate = 0.99
    reward_scale: float = Field(1.0, gt=0)  # on the rewards that the buffer is given
    lookahead: int = Field(1, ge=1, le=16)  # rewards in a Q target
    learning_rate: Rate = 1e-3
    critic_polyak: Rate = 0.01
    encoder_polyak: Rate = 0.05  # 1: no target encoder
    temperature: float = Field(0.1, gt=0)  # at the start
    temperature_rate: Rate = 1e-4
    noise_steps: int | None = Field(None, ge=1)  # DrQ-v2's fading noise, in place of SAC's entropy

    weak: Literal["none", "shift", "crop"] = "none"
    weak_next: bool = True  # the next observation gets it too
    shift: int = Field(4, ge=1, le=32)  # px; a crop leaves out twice this on each side
    strong: Literal["overlay", "convolution"] = "overlay"
    strong_critic: bool = False  # SVEA's second critic term

    auxiliary: Literal["none", "trp", "vae"] = "none"
    auxiliary_every: Count = 2  # updates
    auxiliary_batch: Count = 256
    auxiliary_rate: Rate = 3e-4
    predictor: Predictor = "transformer"
    horizon: int = Field(50, ge=1, le=500)  # TRP's H, in steps
    beta: float = Field(1e-7, ge=0)  # weight of the VAE's divergence, against one pixel's error

    @property
    def frame_size(self) -> int:
        """px of a stored frame, which leaves room for a crop."""
        return self.size + 4 * self.shift * (self.weak == "crop")

    @property
    def sides(self) -> list[int]:
        """px of the image, and after each convolution."""
        sides = [self.size]
        for _, kernel, stride in self.layers:
            sides.append((sides[-1] - kernel) // stride + 1)
        return sides

    @property
    def augments_strongly(self) -> bool:
        return self.strong_critic or self.auxiliary == "trp"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if min(self.sides) < 1:
            raise ValueError(f"the layers need an image larger than {self.size} px")
        if self.auxiliary == "trp" and self.predictor == "transformer" and self.features % HEADS:
            raise ValueError(f"features must be a multiple of the Transformer's {HEADS} heads")
        if self.capacity < 2 * (self.frames + self.lookahead):
            raise ValueError("the capacity must be twice frames and lookahead together")
        return self


METHODS: dict[str, dict[str, Any]] = {
    "sac": {},
    "rad": {"weak": "crop"},
    "drq": {"weak": "shift"},
    "svea": {"weak": "shift", "strong_critic": True},
    "trp": {"weak": "shift", "weak_next": False, "auxiliary": "trp"},
    "drqv2": {"weak": "shift", "noise_steps": 100_000, "lookahead": 3, "encoder_polyak": 1},
    "crl-vae": {"auxiliary": "vae", "auxiliary_every": 1, "auxiliary_rate": 1e-3},
}

# For each preset, what every method gets, and then what single methods get.
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "all": {"compile_after": 1500},
        "trp": {"batch": 256},
        "drqv2": {
            "layers": ((32, 3, 2), *[(32, 3, 1)] * 3),
            "centre_taps": False,
            "features": 50,
            "batch": 256,
            "warm_up": 2000,
            "update_every": 2,
            "actor_every": 1,
            "learning_rate": 1e-4,
        },
        "crl-vae": {"auxiliary_batch": 128},
    },
    "small": {
        "all": {
            "size": 32,
            "frames": 2,
            "differences": True,
            "layers": ((32, 4, 4), (32, 3, 1)),
            "centre_taps": False,
            "features": 32,
            "shared_projection": True,
            "hidden": 128,
            "capacity": 100_000,
            "batch": 64,
            "warm_up": 250,
            "discount": 0.97,
            "lookahead": 3,
            "critic_polyak": 0.05,
            "encoder_polyak": 1,
            "temperature_rate": 1e-3,
            "shift": 1,
            "auxiliary_batch": 32,
            "auxiliary_rate": 1e-3,
            "horizon": 10,
        },
        "drqv2": {"noise_steps": 5000},
    },
}
DEFAULT_STEPS = {"paper": 500_000, "small": 20_000}


def settings_for(method: str, preset: str, **changes: Any) -> Settings:
    for kind, name, known in (("method", method, METHODS), ("preset", preset, PRESETS)):
        if name not in known:
            raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    chosen = PRESETS[preset]
    return validated(METHODS[method] | chosen["all"] | chosen.get(method, {}) | changes)


def validated(fields: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"settings: {describe(error)}") from None
