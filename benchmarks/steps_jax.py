"""Each workload's training step in JAX: the whole step under `jit`, with its state donated."""

import jax
import jax.numpy as jnp


def _sgd(params, grads, state, lr):
    return jax.tree.map(lambda p, g: p - lr * g, params, grads), state


def _adam(params, grads, state, lr):
    m, v, t = state
    t = t + 1
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
    rate = lr * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    params = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), params, m, v)
    return params, (m, v, t)


def _training_step(loss_of, params, optimizer, lr):
    def zeros():
        return jax.tree.map(jnp.zeros_like, params)

    update, state = (
        (_adam, (zeros(), zeros(), jnp.zeros(()))) if optimizer == "adam" else (_sgd, ())
    )

    def pure(carried, *batch):
        loss, grads = jax.value_and_grad(loss_of)(carried[0], *batch)
        return update(carried[0], grads, carried[1], lr), loss

    compiled, carried = jax.jit(pure, donate_argnums=0), (params, state)

    def step(*batch):
        nonlocal carried
        carried, loss = compiled(carried, *batch)
        return float(loss)

    return step


def _cross_entropy(logits, t):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), t[:, None], axis=1).mean()


def rosenbrock(start, lr):
    jax.config.update("jax_enable_x64", True)

    def loss_of(x):
        return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    return _training_step(loss_of, [jnp.array(x, jnp.float64) for x in start], "sgd", lr), [()]


def mlp(weights, batches, optimizer, lr):
    def loss_of(params, x, t):
        for W, b in params[:-1]:
            x = jax.nn.relu(x @ W + b)
        return _cross_entropy(x @ params[-1][0] + params[-1][1], t)

    params = [(jnp.array(W), jnp.zeros(W.shape[1])) for W in weights]
    return _training_step(loss_of, params, optimizer, lr), jax.tree.map(jnp.array, batches)
