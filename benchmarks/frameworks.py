"""A whole training step in each framework, as its users would write it.

Each builder gives `(step, batches)`, where `float(step(*batch))` trains once and reads the loss.
"""


def dezero_step(workload, weights, batches, gpu=False, compiled=False):
    import dezero

    model, loss_of = workload.module.in_dezero(weights)
    if gpu:
        model.to_gpu()
        batches = [tuple(map(dezero.cuda.as_cupy, batch)) for batch in batches]
    kind = {"sgd": dezero.optimizers.SGD, "adam": dezero.optimizers.Adam}[workload.optimizer]
    optimizer = kind(workload.lr).setup(model)

    def step(*batch):
        loss = loss_of(*batch)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    return dezero.compile(step) if compiled else step, batches


def torch_step(workload, weights, batches, gpu=False):
    """Eager, with the fused Adam."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # as in CuPy
    device = "cuda" if gpu else "cpu"
    model, loss_of = workload.module.in_torch(weights)
    params = [p for p in model.to(device).parameters() if p.requires_grad]
    if workload.optimizer == "adam":
        optimizer = torch.optim.Adam(params, workload.lr, fused=True)
    else:
        optimizer = torch.optim.SGD(params, workload.lr)

    def step(*batch):
        loss = loss_of(*batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, [tuple(torch.from_numpy(x).to(device) for x in batch) for batch in batches]


def jax_step(workload, weights, batches, gpu=False):
    """The whole step under `jit`, with its state donated."""
    import jax
    import jax.numpy as jnp
    from jax.tree import map as each

    params, loss_of = workload.module.in_jax(weights)
    params, lr = each(jnp.array, params), workload.lr

    def sgd(grads, params):
        return (each(lambda p, g: p - lr * g, params, grads),)

    def adam(grads, params, m, v, t):
        t = t + 1
        m = each(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = each(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        rate = lr * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        return each(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), params, m, v), m, v, t

    update, state = sgd, (params,)
    if workload.optimizer == "adam":
        moments = each(jnp.zeros_like, (params, params))
        update, state = adam, (params, *moments, jnp.zeros(()))

    def pure(state, *batch):
        loss, grads = jax.value_and_grad(loss_of)(state[0], *batch)
        return update(grads, *state), loss

    compiled = jax.jit(pure, donate_argnums=0)

    def step(*batch):
        nonlocal state
        state, loss = compiled(state, *batch)
        return loss

    return step, each(jnp.array, batches)
