"""Learn to balance Gymnasium's CartPole with a deep Q-network. It needs `pip install gymnasium`.

An episode earns 1 for each step that the pole stays up, 500 at most. Random play gets about 22.
"""

import argparse
import copy
from collections import deque

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import dezero
import dezero.functions as F
from dezero.models import MLP
from dezero.optimizers import Adam
from dezero.utils.figures import save_figure
from dezero.utils.storage import user_path

DISCOUNT, BATCH = 0.98, 64
EXPLORATION = 2000  # steps over which the share of random actions falls to 5%
TARGET_EVERY, TEST_EVERY = 100, 1000


class Agent:
    def __init__(self, env):
        self.q = MLP((64, 64, int(env.action_space.n)), activation=F.relu)
        self.q(np.zeros((1, *env.observation_space.shape), np.float32))  # creates the weights
        self.target = copy.deepcopy(self.q)
        self.optimizer = Adam(0.001).setup(self.q)
        self.memory = deque(maxlen=50_000)

    def act(self, state):
        with dezero.no_grad():
            return int(self.q(state[None]).data.argmax())

    def learn(self):
        """Move Q(s, a) toward r + discount * Q'(s', a'), on moves drawn from memory."""
        moves = [self.memory[i] for i in np.random.randint(len(self.memory), size=BATCH)]
        state, action, reward, after, fell = map(np.array, zip(*moves, strict=True))
        rows = np.arange(BATCH)
        with dezero.no_grad():  # double DQN: one network picks a', the other values it
            future = self.target(after).data[rows, self.q(after).data.argmax(axis=1)]
        wanted = (reward + DISCOUNT * future * ~fell).astype(np.float32)
        self.q.cleargrads()
        F.mean_squared_error(self.q(state)[rows, action], wanted).backward()
        self.optimizer.update()
        if self.optimizer.t % TARGET_EVERY == 0:
            self.target.load_state_dict(self.q.state_dict())


def score(agent, episodes):
    """The mean return of the best-valued actions, in new episodes."""
    env, total = gymnasium.make("CartPole-v1"), 0.0
    for _ in range(episodes):
        state, done = env.reset(seed=np.random.randint(1 << 30))[0], False
        while not done:
            state, reward, fell, timed_out, _ = env.step(agent.act(state))
            total, done = total + reward, fell or timed_out
    return total / episodes


def train(agent, env, steps):
    """Learn until the task is solved, and return the score at each test.

    The agent keeps its best weights, as DQN can unlearn.
    """
    state, scores = env.reset(seed=np.random.randint(1 << 30))[0], {}
    for step in (progress := trange(1, steps + 1, unit="step")):
        explore = np.random.rand() < max(1 - step / EXPLORATION, 0.05)
        action = np.random.randint(env.action_space.n) if explore else agent.act(state)
        after, reward, fell, timed_out, _ = env.step(action)
        agent.memory.append((state, action, reward, after, fell))  # a time-out is no fall
        state = env.reset()[0] if fell or timed_out else after
        if step >= BATCH:
            agent.learn()
        if step % TEST_EVERY == 0 or step == steps:
            scores[step] = score(agent, 5)
            progress.set_postfix(score=scores[step])
            if scores[step] == max(scores.values()):
                best = copy.deepcopy(agent.q)
            if scores[step] >= env.spec.reward_threshold:
                break
    agent.q.load_state_dict(best.state_dict())
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000, help="at most")
    parser.add_argument(
        "--quick", action="store_const", dest="steps", const=2500, help="fewer steps"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=user_path, default="out", help="where the picture goes")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    args.out.mkdir(parents=True, exist_ok=True)

    np.random.seed(args.seed)
    env = gymnasium.make("CartPole-v1")
    agent = Agent(env)
    scores = train(agent, env, args.steps)
    print(f"mean return of 10 new episodes: {score(agent, 10):.0f}")
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(list(scores), list(scores.values()), ".-")
    axes.set(xlabel="step", ylabel="mean return", ylim=(0, 510))
    save_figure(figure, args.out / "dqn_returns.png")
    print(f"wrote {args.out / 'dqn_returns.png'}")


if __name__ == "__main__":
    main()
