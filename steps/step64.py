"""Step 64: attention.

A recurrent network squeezes the past into one state. Attention looks at the past directly: each
position compares its query with every key, turns the scores into weights with softmax, and takes
that mixture of the values. A causal mask hides the future. We check our version against the
package's, and then teach a transformer block to repeat the symbol that it saw three places earlier.
"""

import numpy as np

import dezero.functions as F
import dezero.layers as L
from dezero import Model, Variable, optimizers


def attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    past = np.tri(q.shape[-2], dtype=bool)
    return F.softmax(np.where(past, scores, -np.inf), axis=-1) @ v


np.random.seed(0)
q, k, v = Variable(np.random.randn(3, 2, 5, 4))
expected = F.scaled_dot_product_attention(q, k, v, causal=True)
assert np.allclose(attention(q, k, v).data, expected.data)


class Echo(Model):
    def __init__(self):
        super().__init__()
        self.symbols, self.places = L.EmbedID(6, 16), L.EmbedID(8, 16)
        self.block, self.head = L.TransformerBlock(16, 2, causal=True), L.Linear(6)

    def forward(self, ids):
        return self.head(self.block(self.symbols(ids) + self.places(np.arange(8))))[:, 3:]


model = Echo()
optimizer = optimizers.Adam(0.01).setup(model)
for ids in np.random.randint(6, size=(300, 16, 8)):
    model.cleargrads()
    F.softmax_cross_entropy(model(ids).reshape(-1, 6), ids[:, :-3]).backward()
    optimizer.update()

ids = np.random.randint(6, size=(100, 8))
echoes = model(ids).data.argmax(axis=-1)
print("heard:", ids[0], "\nsaid:       ", echoes[0])
assert (echoes == ids[:, :-3]).mean() > 0.98
