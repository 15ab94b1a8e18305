"""Step 67: data parallelism.

The gradient of a mean loss is the mean of the gradients of its parts. So several processes can each
take a share of a batch, average their gradients, and make the same update. `DataParallel` does the
averaging through MPI. Run alone, this step first plays both workers in turn. Started with `mpiexec
-n 2 python step67.py` (the extra `mpi`), its second half really is shared out.
"""

import numpy as np

import dezero
import dezero.functions as F
from dezero import distributed, optimizers
from dezero.models import MLP

x, t = dezero.datasets.get_spiral()


def make_model():
    np.random.seed(0)
    model = MLP((10, 3))
    model(x)  # creates the weights
    return model


def gradients(model, part):
    model.cleargrads()
    F.softmax_cross_entropy(model(x[part]), t[part]).backward()
    return np.concatenate([p.grad.data.ravel() for p in model.params()])


alone = make_model()
halves = [gradients(alone, slice(worker, None, 2)) for worker in (0, 1)]
assert np.allclose(np.mean(halves, axis=0), gradients(alone, slice(None)), atol=1e-6)
optimizers.SGD(1.0).setup(alone).update()

shared = make_model()
optimizer = distributed.DataParallel(optimizers.SGD(1.0).setup(shared))
gradients(shared, slice(distributed.rank(), None, distributed.size()))
optimizer.update()
gap = max(abs(p.data - q.data).max() for p, q in zip(alone.params(), shared.params(), strict=True))
print(f"rank {distributed.rank()} of {distributed.size()}: {gap:.1e} from the single process")
assert gap < 1e-5
