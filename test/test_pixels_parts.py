"""The image learner's parts, each against an answer worked out another way."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, special
from test_pixels_toys import TINY
from torch import distributions, nn

from arepo_core import InputError
from arepo_core.pixels import augmentations, pictures, trp
from arepo_core.pixels.learner import Learner
from arepo_core.pixels.networks import CONTRAST, Encoder, Observation, squashed
from arepo_core.pixels.objectives import follow
from arepo_core.pixels.replay import Replay
from arepo_core.pixels.settings import METHODS, Spaces, settings_for

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def noise_images(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator())


def test_shift_is_edge_padding_and_a_crop_at_every_offset():
    images = noise_images(200, 6, 7, 7)
    padded = np.pad(images.numpy(), ((0, 0), (0, 0), (2, 2), (2, 2)), "edge")
    offsets = set()
    for whole, shifted in zip(padded, augmentations.shift(images, 2, generator()), strict=True):
        (offset,) = [
            (y, x)
            for y, x in np.ndindex(5, 5)
            if np.array_equal(whole[:, y:, x:][:, :7, :7], shifted)
        ]
        offsets.add(offset)
    assert len(offsets) == 25


def test_convolution_is_scipys_with_one_kernel_for_all_frames():
    images = noise_images(2, 6, 5, 8)
    kernels = torch.randn(2, 3, 3, 3, 3, generator=generator()).numpy()
    found = augmentations.convolution(images, 3, generator()).numpy()
    for sample, frame, colour in np.ndindex(2, 2, 3):
        planes = images[sample, 3 * frame : 3 * frame + 3].numpy() / 255
        mixed = ndimage.correlate(planes, kernels[sample, colour], mode="nearest")[1]
        assert found[sample, 3 * frame + colour] == pytest.approx(special.expit(mixed), abs=1e-5)


def test_overlay_blends_one_picture_equally_into_all_frames():
    images, bank = noise_images(20, 6, 4, 4), noise_images(3, 3, 4, 4).flip(0)
    added = (2 * 255 * augmentations.overlay(images, bank, generator()) - images).round()
    used = [
        [torch.equal(each, p.repeat(2, 1, 1).float()) for p in bank].index(True) for each in added
    ]
    assert set(used) == {0, 1, 2}


def test_pictures_come_from_the_users_folder_or_are_refused(tmp_path):
    random = np.random.default_rng(0)
    with pytest.raises(InputError, match="no images"):
        pictures.from_folder(tmp_path, 4, 8, random)
    (tmp_path / "deeper").mkdir()
    Image.new("RGB", (30, 11), (200, 10, 20)).save(tmp_path / "deeper/red.PNG")
    Image.new("L", (3, 5), 77).save(tmp_path / "grey.png")
    crops = pictures.from_folder(tmp_path, 5, 8, random)
    assert crops.shape == (5, 8, 8, 3)
    assert set(map(tuple, crops.reshape(-1, 3))) == {(200, 10, 20), (77, 77, 77)}
    (tmp_path / "broken.jpg").write_text("not a picture")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        pictures.from_folder(tmp_path, 5, 8, random)


def test_equation_10_by_hand():
    returns = trp.truncated_return(torch.tensor([[1.0, 2, 4], [0, 0, 8]]), 0.5)
    assert returns.tolist() == [3, 2]
    features, actions = torch.tensor([[3.0], [0], [4], [0]]), torch.tensor([[[0.0]], [[2]]])
    loss = trp.trp_loss(lambda f, a: f[:, 0] + a[:, 0, 0], features, actions, returns)
    assert loss == 0.5 * (0 + 0) / 2 + 0.5 * (1 + 0) / 2


def test_the_transformer_equals_torchs_own_which_skips_no_token():
    ours = trp.TransformerPredictor(16, 2, 5)
    features, actions = torch.randn(3, 16), torch.randn(3, 5, 2)
    angles = np.arange(7)[:, None] / 10000 ** (np.arange(16) // 2 * 2 / 16)
    tokens = torch.cat([ours.token.expand(3, 1, 16), features[:, None], ours.embed(actions)], 1)
    tokens = (
        tokens + torch.tensor(np.where(np.arange(16) % 2, np.cos(angles), np.sin(angles))).float()
    )
    for block in ours.blocks:
        layer = nn.TransformerEncoderLayer(16, 4, 32, 0, "gelu", batch_first=True, norm_first=True)
        layer.self_attn.in_proj_weight.data = torch.cat(
            [block.query.weight, block.key_value.weight]
        )
        layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.mix, *block.mlp[1::2]
        tokens = layer(tokens)
    torch.testing.assert_close(ours(features, actions), ours.head(tokens[:, 0]))


@pytest.mark.parametrize("kind", ["transformer", "gru", "mlp"])
def test_a_prediction_reads_its_own_observation_and_every_action(kind):
    features, actions = (
        torch.randn(3, 16, requires_grad=True),
        torch.randn(3, 5, 2).requires_grad_(),
    )
    predicted = trp.make_predictor(kind, 16, 2, 5)(features, actions)
    predicted[1].backward()
    assert predicted.shape == (3,)
    assert features.grad.any(1).tolist() == [False, True, False]
    assert actions.grad.any(2).sum(1).tolist() == [0, 5, 0]


def test_the_squashed_density_is_torchs():
    mean, log_deviation, noise = torch.randn(3, 50, 2, dtype=torch.float64) * 0.7
    action, log_density = squashed(mean, log_deviation, noise)
    normal = distributions.Normal(mean, log_deviation.exp())
    reference = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(log_density, reference.log_prob(action).sum(1))


def test_equation_2_by_hand():
    target, online = nn.Linear(1, 1), nn.Linear(1, 1)
    nn.init.constant_(target.weight, 2), nn.init.constant_(online.weight, 6)
    follow(target, online, 0.25)
    assert (target.weight.item(), online.weight.item()) == (3, 6)


def test_differences_in_the_weights_equal_differences_of_the_frames():
    encoder = Encoder(settings_for("sac", "small", frames=3), Spaces(channels=2, actions=1))
    images = torch.rand(4, 6, 32, 32)
    newest = images[:, 4:]
    changed = torch.cat([images[:, :2] - newest, images[:, 2:4] - newest, newest - 0.5], 1)
    folded = nn.functional.conv2d(images, *encoder.first_layer(), encoder.convolutions[0].stride)
    torch.testing.assert_close(
        folded, encoder.convolutions[0](CONTRAST * changed), atol=1e-4, rtol=0
    )


def test_the_papers_trunk_has_14112_outputs_which_bfloat16_nearly_keeps():
    seen, outputs = Observation(noise_images(1, 9, 84, 84), torch.zeros(1, 0)), []
    for halved in (False, True):
        torch.manual_seed(0)
        chosen = settings_for("trp", "paper", bfloat16=halved)
        outputs.append(Encoder(chosen, Spaces(channels=3, actions=1))(seen).detach())
    assert outputs[0].shape == (1, 14112)
    assert 0 < (outputs[0] - outputs[1]).norm() < 0.05 * outputs[0].norm()


def filled(lanes, capacity):
    """A buffer whose frame, action and reward are all a serial number, and its episodes as lists.

    A lane is a list of steps, each "" or the way that it ends its episode.
    """
    chosen = settings_for("sac", "small", **TINY | {"frames": 3, "discount": 0.5})
    chosen = chosen.model_copy(update={"capacity": capacity * len(lanes)})
    replay = Replay(chosen, Spaces(channels=1, actions=1, numbers=1, dtype="float16"), len(lanes))
    serial, logs, terminal = iter(range(1, 2048)), [[] for _ in lanes], set()

    def frames(chosen):
        for lane in chosen:
            logs[lane][-1].append(next(serial))
        values = torch.tensor([logs[lane][-1][-1] for lane in chosen]).float()[:, None]
        return values[..., None, None].expand(-1, 1, 12, 12), values

    ends = ["start"] * len(lanes)
    for following in zip(*lanes, strict=False):
        if len(fresh := np.flatnonzero(np.array(ends) != "")):
            for lane in fresh:
                logs[lane].append([])
            replay.begin(*frames(fresh), fresh)
        ends, (images, values) = following, frames(range(len(lanes)))
        ended = np.array(ends) == "terminated"
        replay.add(values, values[:, 0].numpy(), ended, images, values)
        terminal |= set(values[ended, 0].tolist())
    return replay, logs, terminal


def futures(logs, capacity, steps):
    """For each stack of three that is still held and has `steps` after it, all that follows."""
    found = {}
    for episodes in logs:
        held = [frame for episode in episodes for frame in episode][-capacity:]
        for episode in episodes:
            for index in range(len(episode) - steps):
                stack = tuple(episode[max(index - back, 0)] for back in (2, 1, 0))
                if stack[0] in held:
                    found[stack] = episode[index + 1 :]
    return found


def stacks(seen):
    return list(map(tuple, seen.images[:, :, 0, 0].tolist()))


lane_steps = st.lists(
    st.sampled_from([""] * 5 + ["terminated", "truncated"]), min_size=9, max_size=60
)


@quick
@given(st.lists(lane_steps, min_size=1, max_size=3), st.integers(8, 25), st.integers(1, 6))
def test_windows_never_cross_an_end_or_the_write_position(lanes, capacity, horizon):
    replay, logs, _ = filled(lanes, capacity)
    expected, windows = futures(logs, capacity, horizon), replay.windows(1500, horizon)
    if not expected:
        assert windows is None
        return
    assert set(stacks(windows.seen)) == set(expected)
    following = [expected[stack][:horizon] for stack in stacks(windows.seen)]
    assert windows.rewards.tolist() == windows.actions[..., 0].tolist() == following


@quick
@given(st.lists(lane_steps, min_size=1, max_size=3), st.integers(8, 25))
def test_transitions_stop_at_an_end_and_bootstrap_unless_it_terminated(lanes, capacity):
    replay, logs, terminal = filled(lanes, capacity)
    expected, batch = futures(logs, capacity, 1), replay.transitions(40)
    for row, stack in enumerate(stacks(batch.seen)):
        ahead = expected[stack][:3]
        assert (batch.seen.numbers[row], batch.actions[row]) == (stack[-1], ahead[0])
        assert batch.returns[row] == sum(reward / 2**h for h, reward in enumerate(ahead))
        assert batch.discounts[row] == (0 if ahead[-1] in terminal else 0.5 ** len(ahead))
        assert stacks(batch.later)[row] == (*stack, *ahead)[-3:]


def test_windows_are_equally_likely_and_each_frame_is_held_once():
    replay, logs, _ = filled([["", "", "", "", "", "truncated"] * 3], 30)
    counts = Counter(stacks(replay.windows(6000, 3).seen))
    assert len(counts) == 12
    assert all(430 < count < 570 for count in counts.values())
    assert replay.written.tolist() == [sum(map(len, logs[0]))] == [21]


def batched(method, device="cpu", **changes):
    """A learner of five float channels and two numbers, and a buffer from four environments."""
    spaces = Spaces(channels=5, actions=3, numbers=2, dtype="float16")
    chosen = settings_for(method, "paper", **TINY | {"shift": 1, "horizon": 3} | changes)
    replay, side = Replay(chosen, spaces, 4, device), chosen.frame_size
    replay.begin(torch.rand(4, 5, side, side), torch.randn(4, 2))
    for _ in range(6):
        seen = torch.rand(4, 5, side, side), torch.randn(4, 2)
        replay.add(torch.rand(4, 3), np.ones(4), np.zeros(4, bool), *seen)
    return Learner(chosen, spaces, 0, device, lambda images, random: images.flip(-1)), replay


@pytest.mark.parametrize("method", METHODS)
def test_every_method_moves_all_its_networks_on_a_batch_of_float_images(method):
    learner, replay = batched(method)
    before = learner.state()
    losses = learner.update(replay)
    assert set(losses) == {"critic", "actor", learner.settings.auxiliary} - {"none"}
    after = learner.state()
    still = {name for name in before if torch.equal(before[name], after[name])}
    assert still == ({"networks/log_temperature"} if method == "drqv2" else set())
    actions = learner.explore(replay.latest())
    assert actions.shape == (4, 3)
    assert actions.abs().max() <= 1


@pytest.mark.parametrize(
    ("frozen", "moves"), [(("critic", "auxiliary"), False), (("critic", "actor"), True)]
)
def test_trp_trains_the_encoder_and_the_actor_does_not(frozen, moves):
    learner, replay = batched("trp")
    for name in frozen:
        learner.optimisers[name].param_groups[0]["lr"] = 0.0
    before = learner.encoder.convolutions[0].weight.clone()
    learner.update(replay)
    assert torch.equal(before, learner.encoder.convolutions[0].weight) != moves


def test_the_target_takes_the_lower_q_value():
    learner, replay = batched("drqv2")
    last = learner.networks.target_critic.layers[-1]
    last.weight.zero_(), last.bias.copy_(torch.tensor([7.0, 4.0]).view(2, 1, 1))
    batch = replay.transitions(3)._replace(
        discounts=torch.tensor([0.5, 0, 1]), returns=torch.ones(3)
    )
    assert learner.networks.targets(batch, torch.zeros(3, 3)).tolist() == [3, 1, 5]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", METHODS)
def test_cuda_graphs_give_the_losses_of_plain_calls(method, monkeypatch):
    def losses():
        torch.manual_seed(0)
        learner, replay = batched(method, "cuda", bfloat16=False, warm_up=1)
        return [loss.item() for _ in range(6) for loss in learner.update(replay).values()]

    graphed = losses()
    monkeypatch.setattr("arepo_core.pixels.learner.Graphed", lambda step, _: step)
    assert graphed == pytest.approx(losses(), rel=0.02, abs=1e-3)
