"""Records a JAX twin of test_native_arrays.py's model, under each transformation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tensorprobe.native import Recorder, part_of

stored = dict(np.load("weights.npz"))


def layer(recorder, is_tanh, weight, bias, x):
    with recorder.scope("0") as scope:
        x = scope.output(scope.input(x) @ scope.parameter("weight", weight).T + bias)
    with recorder.scope("1") as scope:
        return scope.output(jax.nn.gelu(x, approximate=is_tanh))


def run(dump, transform=lambda f: f, of_layer=lambda f: f, is_tanh=False, dtype="float32"):
    weights = {name: jnp.asarray(array, dtype) for name, array in stored.items()}
    with Recorder(dump) as recorder:
        one_layer = of_layer(functools.partial(layer, recorder, is_tanh))

        @transform
        def model(x):
            for at in range(2):
                with recorder.scope(str(at)):
                    x = one_layer(weights[f"{at}.0.weight"], weights[f"{at}.0.bias"], x)
            return x.sum()

        for _ in range(2):
            result = model(weights["x"])
            recorder.step()
    return result


run("eager")
run("jit", jax.jit)
run("vmap", lambda f: jax.jit(jax.vmap(f)))
run("jit_layers", of_layer=jax.jit)
run("tanh", jax.jit, is_tanh=True)
run("bfloat16", jax.jit, dtype="bfloat16")
for dump, transform in {"grad": jax.grad, "jit_grad": lambda f: jax.jit(jax.grad(f))}.items():
    np.testing.assert_allclose(run(dump, transform), run(None, transform), rtol=1e-6)

with Recorder("values") as recorder:
    x = jnp.asarray(np.arange(6.0).reshape(2, 3))
    recorder.save("narrow", x.astype(jnp.bfloat16))
    recorder.save("narrow", np.asarray(x).astype(jnp.float8_e4m3fn).T)

    def on_row(at, row):
        recorder.save("row", part_of(row[None], x.shape, (at, 0)))
        return at + 1, None

    jax.lax.scan(on_row, 0, x)

    def add_row(total, row):
        return recorder.save("sum", total + row.sum()), None

    jax.grad(lambda rows: jax.lax.scan(add_row, 0.0, rows)[0])(x)
