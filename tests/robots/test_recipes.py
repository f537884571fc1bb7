"""The manual's page on robots, run against the real rsl_rl and stable-baselines3."""

import copy
import importlib.metadata
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from urdfs import quadruped

import eqlayers as eq

PAGE = (Path(__file__).parents[2] / "docs" / "robots.md").read_text("utf-8")
SECTIONS = {section.partition("\n")[0]: section for section in ("Start\n" + PAGE).split("\n## ")}
JOINTS = [f"{leg}_{joint}" for joint in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")]
PPO = {"class_name": "PPO", "num_learning_epochs": 3, "num_mini_batches": 2, "learning_rate": 3e-3, "gamma": 0.8}

pytestmark = pytest.mark.filterwarnings("ignore")


def run(title, names):
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", SECTIONS[title], re.DOTALL | re.MULTILINE)), names)
    return names


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("start"))
        quadruped().write()
        return run("Start", {"joint_names": JOINTS, "__name__": __name__}) | {"folder": folder}


def by_onnx(path, *inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), inputs)}
    return [torch.from_numpy(y) for y in session.run(None, feed)]


class Follow:
    """The joints are to take a pose that the command sets. Commands lean to one side, and so would plain statistics."""

    cfg, device, max_episode_length = {}, "cpu", 12

    def __init__(self, robot, count):
        self.num_envs, self.num_actions = count, robot.joints.size
        self.pose = eq.EquivLinear(robot.planar_command, robot.joints, gain=0.4).weight.detach()
        self.episode_length_buf = torch.randint(12, (count,))
        self.state, self.command = torch.zeros(count, 3, self.num_actions), torch.randn(count, 3) + 0.5

    def observe(self):
        return torch.cat([torch.randn(self.num_envs, 6) + 1, self.command, self.state.flatten(1)], 1)

    def advance(self, actions):
        change = 0.5 * (actions - self.state[:, 0])
        self.state = torch.stack([self.state[:, 0] + change, change, actions], 1)
        rewards = -(self.state[:, 0] - self.command @ self.pose.T).square().mean(1)
        self.episode_length_buf = (self.episode_length_buf + 1) % self.max_episode_length
        dones = self.episode_length_buf == 0
        self.command = torch.where(dones[:, None], torch.randn(self.num_envs, 3) + 0.5, self.command)
        return rewards, dones

    def get_observations(self):
        return pytest.importorskip("tensordict").TensorDict({"policy": self.observe()}, [self.num_envs])

    def step(self, actions):
        rewards, dones = self.advance(actions)
        return self.get_observations(), rewards, dones, {}

    @torch.no_grad()
    def score(self, policy):
        rewards = [self.step(policy(self.get_observations()))[1] for _ in range(12)]
        return torch.stack(rewards).mean()


def runner_for(major, env, config):
    runners = pytest.importorskip("rsl_rl.runners")
    if (importlib.metadata.version("rsl-rl-lib")[0] == "3") != (major == 3):
        pytest.skip("`make test` has the current rsl_rl, and `make test-floor` the one of Isaac Lab")
    config = {"algorithm": dict(PPO), "num_steps_per_env": 12, "save_interval": 1000} | config()
    return runners.OnPolicyRunner(env, config, log_dir="log" if major == 3 else None)


def test_the_first_example_exports_its_policy(start):
    x, expected = start["x"][:1], start["actor"](start["x"][:1])
    assert_close(torch.jit.load(start["folder"] / "policy.pt")(x), expected)
    assert_close(by_onnx(start["folder"] / "policy.onnx", x)[0], expected)
    assert isinstance(start["actor"][1], eq.EquivMLP)


def test_the_data_check_agrees_with_the_environment(start):
    pytest.importorskip("lightning")
    env, rows = Follow(start["robot"], 100), []
    for _ in range(10):
        x, actions = env.observe(), torch.randn(100, 12)
        x[:, :9] = torch.randn(100, 9)
        env.advance(actions)
        rows.append(torch.cat([x, actions, env.state[:, 0]], 1))
    x, y = torch.stack(rows).split([57, 12], -1)
    recorded = {"recorded_inputs": x, "recorded_targets": y, "recorded_episodes": torch.arange(100)}
    (finding,) = run("Check the description against data", start | recorded)["findings"]
    assert (finding.column, finding.verdict) == ("next joint positions", "consistent")


@pytest.mark.parametrize("memory", [None, "lstm", "gru"])
def test_ppo_keeps_the_whole_policy_equivariant_and_exports_it(start, memory):
    robot, observation, env = start["robot"], start["observation"], Follow(start["robot"], 128)

    def config():
        names = run("rsl_rl", dict(start))
        model = {"class_name": names["EquivMLPModel"], "hidden_dims": [64, 64], "obs_normalization": True}
        if memory:
            model |= {"class_name": names["EquivRNNModel"], "rnn_type": memory, "rnn_hidden_dim": 64}
        actor = model | {"distribution_cfg": {"class_name": names["EquivGaussian"], "init_std": 0.5, "std_type": "log"}}
        return {"actor": actor, "critic": model, "obs_groups": {"actor": ["policy"], "critic": ["policy"]}}

    runner = runner_for(5, env, config)
    before = env.score(policy := runner.alg.get_policy())
    policy.reset()
    runner.learn(25)
    runner.export_policy_to_jit(".")
    runner.export_policy_to_onnx(".")
    policy = runner.get_inference_policy()
    policy.reset()
    assert env.score(policy) > 0.6 * before and policy.obs_normalizer.count > 0

    @torch.no_grad()
    def distributions(sequence):
        policy.reset()
        steps = []
        for x in sequence:
            policy({"policy": x}, stochastic_output=True)
            steps.append(torch.stack([policy.output_mean, policy.output_std]))
        return torch.stack(steps).unbind(1)

    g, x = robot.group.generators[0], torch.stack([env.observe()[:1] for _ in range(5)])
    (mean, std), (moved_mean, moved_std) = distributions(x), distributions(observation.act(g, x))
    assert_close((moved_mean, moved_std), (robot.joints.act(g, mean), abs(robot.joints).act(g, std)), rtol=0, atol=1e-5)
    assert std.std() > 1e-3
    scripted, states = torch.jit.load("policy.pt"), [torch.zeros(1, 1, 64)] * [None, "gru", "lstm"].index(memory)
    for step, expected in zip(x, mean):
        action, *states = by_onnx("policy.onnx", step, *states)
        assert_close((scripted(step), action), (expected, expected), rtol=0, atol=1e-5)


def test_ppo_of_rsl_rl_3(start):
    robot, observation, env = start["robot"], start["observation"], Follow(start["robot"], 128)

    def config():
        run("rsl_rl 3, as in Isaac Lab 2.3", dict(start))
        policy = {"class_name": "EquivActorCritic", "activation": "elu", "init_noise_std": 0.5}
        for side in ("actor", "critic"):
            policy |= {f"{side}_hidden_dims": [64, 64], f"{side}_obs_normalization": True}
        return {"policy": policy, "obs_groups": {"policy": ["policy"], "critic": ["policy"]}}

    runner = runner_for(3, env, config)
    policy = runner.alg.policy
    before = env.score(policy.act_inference)
    runner.learn(25)
    assert env.score(policy.act_inference) > 0.6 * before and policy.actor_obs_normalizer.count > 0

    def distribution(x):
        policy.act({"policy": x})
        return policy.distribution

    eq.assert_equivariant(distribution, observation, robot.joints, tolerance=1e-5)
    frozen, x = eq.freeze(policy), env.observe()
    assert_close(frozen.actor(frozen.actor_obs_normalizer(x)), policy.act_inference({"policy": x}))


class Exporter(torch.nn.Module):
    """Holds copies of a policy's parts and reads their sizes, as Isaac Lab's exporter does."""

    def __init__(self, policy):
        super().__init__()
        self.normalizer, self.rnn, self.actor = (copy.deepcopy(policy[name]) for name in ("normalizer", "rnn", "actor"))

    def forward(self, x, h, c):
        y, (h, c) = self.rnn(self.normalizer(x).unsqueeze(0), (h, c))
        return self.actor(y.squeeze(0)), h, c


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("width", [64, 2048])
def test_a_policy_exports_at_opset_11_and_scripts(start, width, is_frozen):
    robot, hidden = start["robot"], 32 * start["robot"].group.regular_representation
    parts = {"rnn": eq.EquivLSTM(start["observation"], hidden), "actor": eq.EquivMLP(hidden, robot.joints, [width] * 2)}
    policy = torch.nn.ParameterDict(parts | {"normalizer": start["normalizer"]})
    exporter = Exporter(eq.freeze(policy) if is_frozen else policy)
    state = torch.randn(exporter.rnn.num_layers, 1, exporter.rnn.hidden_size)
    inputs = torch.randn(1, exporter.rnn.input_size), state, state + 1
    assert exporter.actor[0].in_features == 64
    torch.onnx.export(exporter, tuple(0 * x for x in inputs), "policy.onnx", opset_version=11, dynamo=False)
    expected = list(Exporter(policy)(*inputs))
    assert_close(by_onnx("policy.onnx", *inputs), expected)
    assert_close(list(torch.jit.script(exporter)(*inputs)), expected)


def test_sac_keeps_actor_and_critics_equivariant(start):
    gymnasium, baselines = pytest.importorskip("gymnasium"), pytest.importorskip("stable_baselines3")
    robot, observation, follow = start["robot"], start["observation"], Follow(start["robot"], 1)

    class Env(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observation.size,))
        action_space = gymnasium.spaces.Box(-1, 1, (robot.joints.size,))

        def reset(self, **options):
            return follow.observe()[0].numpy(), {}

        def step(self, action):
            reward, done = follow.advance(torch.tensor(action)[None])
            return follow.observe()[0].numpy(), reward.item(), False, done.item(), {}

    policy = run("stable-baselines3", dict(start))["EquivSACPolicy"]
    model = baselines.SAC(policy, Env(), batch_size=32, learning_starts=30, seed=0)
    before = copy.deepcopy(model.policy.state_dict())
    model.learn(80).save("sac")
    after = model.policy.state_dict()
    assert not any(torch.equal(before[name], after[name]) for name in before if name.endswith(".coefficients"))
    policy = baselines.SAC.load("sac").policy
    outputs = robot.joints, abs(robot.joints)
    eq.assert_equivariant(lambda x: policy.actor.get_action_dist_params(x)[:2], observation, outputs, tolerance=1e-5)
    for critic in (policy.critic, policy.critic_target):
        eq.assert_equivariant(critic, (observation, robot.joints), robot.scalar, tolerance=1e-5)
