"""A whole step in each framework, as its users would write it.

Each builder gives `(step, batches)`, where `float(step(*batch))` trains once and reads the loss.
A step of inference gives the mean square of the logits instead.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

WEIGHT_DECAY = 0.01


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def mean_square(logits):
    return (logits**2).mean()


def dezero_optimizer(workload):
    from dezero.optimizers import SGD, Adam, AdamW

    kinds = {"sgd": SGD, "adam": Adam, "adamw": partial(AdamW, weight_decay=WEIGHT_DECAY)}
    return kinds[workload.optimizer](workload.lr)


def dezero_step(workload, weights, batches, gpu=False, compiled=False):
    import dezero

    model, loss_of = workload.module.in_dezero(weights)
    if gpu:
        model.to_gpu()
        batches = [tuple(map(dezero.cuda.as_cupy, batch)) for batch in batches]
    prepare = dezero.compile if compiled else lambda function: function

    if workload.optimizer is None:

        @prepare
        def predict(x):
            with dezero.no_grad(), dezero.test_mode():
                return model(x)

        return lambda x, t: mean_square(predict(x).data), batches

    optimizer = dezero_optimizer(workload).setup(model)

    @prepare
    def step(*batch):
        loss = loss_of(*batch)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    return step, batches


def torch_step(workload, weights, batches, gpu=False, compiled=False):
    """With the fused Adam. `torch.compile` takes the forward and backward passes."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # as in CuPy
    device = "cuda" if gpu else "cpu"
    model, loss_of = workload.module.in_torch(weights)
    params = [p for p in model.to(device).parameters() if p.requires_grad]
    batches = [tuple(torch.from_numpy(x).to(device) for x in batch) for batch in batches]
    if workload.kind in ("images", "unet"):
        batches = [(x.contiguous(memory_format=torch.channels_last), t) for x, t in batches]

    if workload.optimizer is None:
        model.eval()
        if compiled:  # Freezing folds batch norm into the weights, and packs them once.
            torch._inductor.config.freezing = True
            model = torch.compile(model)
        return torch.no_grad()(lambda x, t: mean_square(model(x))), batches

    optimizer = {
        "sgd": torch.optim.SGD,
        "adam": partial(torch.optim.Adam, fused=True),
        "adamw": partial(torch.optim.AdamW, fused=True, weight_decay=WEIGHT_DECAY),
    }[workload.optimizer](params, workload.lr)
    if compiled:
        loss_of = torch.compile(loss_of)

    def step(*batch):
        loss = loss_of(*batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, batches


def onnxruntime_step(workload, weights, batches, gpu=False):
    """Inference on a fixed shape, with all of the default optimizations."""
    import onnxruntime
    from onnx import TensorProto, helper

    nodes, constants = workload.module.in_onnx(weights)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, batches[0][0].shape)
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "network", [x], [y], constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    options = onnxruntime.SessionOptions()
    # Its default counts physical cores only, and ignores the limits of a container.
    options.intra_op_num_threads = cores()
    provider = "CUDAExecutionProvider" if gpu else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])
    return lambda x, t: mean_square(session.run(None, {"x": x})[0]), batches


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


class Column(NamedTuple):
    title: str
    build: Callable
    imports: tuple[str, ...]  # the framework, and what it would import at its first step
    environment: tuple[tuple[str, str], ...] = ()


FAST, TORCH = ("dezero", "llvmlite.binding"), ("torch", "torch._dynamo")
COLUMNS = {
    "eager": Column("Eager", dezero_step, FAST),
    "plain": Column("Eager without `fast`", dezero_step, ("dezero",), (("DEZERO_FAST", "0"),)),
    "compiled": Column("Compiled", partial(dezero_step, compiled=True), FAST),
    "torch": Column("PyTorch", torch_step, TORCH),
    "torch.compile": Column("`torch.compile`", partial(torch_step, compiled=True), TORCH),
    "jax": Column("JAX", jax_step, ("jax",)),
    "onnxruntime": Column("ONNX Runtime", onnxruntime_step, ("onnx", "onnxruntime")),
}
OURS = ("eager", "plain", "compiled")
