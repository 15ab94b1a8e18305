"""Every name that programs for the book's package import, with its arguments and defaults."""

import importlib
import inspect
import operator
import re

import numpy as np
import pytest

import dezero

CORE = """Variable(data, name=None) Parameter Function Config.enable_backprop Config.train
    using_config(name, value) no_grad() test_mode() as_array(x, array_module=np) as_variable(obj)
    setup_variable()"""
ARITHMETIC = "add sub rsub mul div rdiv neg pow"
WINDOWS = """conv2d(x, W, b=None, stride=1, pad=0) conv2d_simple pooling_simple
    deconv2d(x, W, b=None, stride=1, pad=0, outsize=None) pooling(x, kernel_size, stride=1, pad=0)
    average_pooling(x, kernel_size, stride=1, pad=0)
    im2col(x, kernel_size, stride=1, pad=0, to_matrix=True)
    col2im(x, input_shape, kernel_size, stride=1, pad=0, to_matrix=True)
    Conv2d Deconv2d Pooling AveragePooling Im2col Col2im"""
REDUCTION = "(x, axis=None, keepdims=False)"
METHOD = "(self, axis=None, keepdims=False)"
FILTERS = """(out_channels, kernel_size, stride=1, pad=0, nobias=False, dtype=np.float32,
    in_channels=None)"""

NAMES = {
    "": f"""{CORE} Layer Model Dataset DataLoader SeqDataLoader is_simple_core __version__ core
        core_simple cuda functions functions_conv layers models optimizers datasets dataloaders
        transforms utils""",
    ".core": f"""{CORE} {ARITHMETIC} Add Sub Mul Div Neg Pow(c) Variable.T Variable.ndim
        Variable.size Variable.set_creator Variable.unchain Variable.unchain_backward
        Variable.cleargrad Variable.backward(self, retain_grad=False, create_graph=False)
        Variable.reshape Variable.transpose Variable.sum{METHOD} Variable.max{METHOD}
        Variable.min{METHOD} Variable.matmul Variable.dot Variable.to_cpu Variable.to_gpu""",
    ".core_simple": f"{CORE} {ARITHMETIC}",
    ".cuda": "gpu_enable cupy get_array_module(x) as_numpy(x) as_cupy(x)",
    ".functions": f"""{ARITHMETIC} {WINDOWS} Function Variable as_variable as_array sin(x) cos(x)
        tanh(x) exp(x) log(x) sigmoid(x) relu(x) flatten(x) reshape(x, shape)
        transpose(x, axes=None) get_item(x, slices) expand_dims(x, axis) sum{REDUCTION}
        average{REDUCTION} mean{REDUCTION} max{REDUCTION} min{REDUCTION} sum_to(x, shape)
        broadcast_to(x, shape) matmul(x, W) linear(x, W, b=None) softmax(x, axis=1)
        log_softmax(x, axis=1) leaky_relu(x, slope=0.2) clip(x, x_min, x_max)
        mean_squared_error(x0, x1) softmax_cross_entropy(x, t) sigmoid_cross_entropy(x, t)
        binary_cross_entropy(p, t) accuracy(y, t) dropout(x, dropout_ratio=0.5) embed_id(x, W)
        batch_nrom(x, gamma, beta, mean, var, decay=0.9, eps=2e-5) batch_norm
        linear_simple(x, W, b=None) sigmoid_simple(x) softmax_simple(x, axis=1)
        mean_squared_error_simple(x0, x1) softmax_cross_entropy_simple(x, t) Sin Cos Tanh Exp Log
        Reshape(shape) Transpose(axes=None) GetItem(slices) Sum SumTo(shape) BroadcastTo(shape)
        MatMul Linear Sigmoid ReLU Softmax(axis=1) LogSoftmax(axis=1) LeakyReLU MeanSquaredError
        SoftmaxCrossEntropy BatchNorm Max Min Clip(x_min, x_max)""",
    ".functions_conv": f"""{WINDOWS} im2col_array(img, kernel_size, stride, pad, to_matrix=True)
        col2im_array(col, img_shape, kernel_size, stride, pad, to_matrix=True)""",
    ".layers": f"""Layer.forward Layer.params Layer.cleargrads Layer.to_cpu Layer.to_gpu
        Layer.save_weights(self, path) Layer.load_weights(self, path) Layer.inputs Layer.outputs
        Linear(out_size, nobias=False, dtype=np.float32, in_size=None) Conv2d{FILTERS}
        Deconv2d{FILTERS} RNN(hidden_size, in_size=None) LSTM(hidden_size, in_size=None)
        RNN.reset_state LSTM.reset_state EmbedID(in_size, out_size) BatchNorm()""",
    ".models": """Model.plot Sequential MLP(fc_output_sizes, activation=dezero.functions.sigmoid)
        VGG16(pretrained=False) VGG16.preprocess(image, size=(224, 224), dtype=np.float32)
        ResNet(n_layers=152, pretrained=False) ResNet50(pretrained=False)
        ResNet101(pretrained=False) ResNet152(pretrained=False)""",
    ".optimizers": """Optimizer.setup(self, target) Optimizer.update Optimizer.add_hook(self, f)
        Optimizer.update_one(self, param) SGD(lr=0.01) MomentumSGD(lr=0.01, momentum=0.9)
        AdaGrad(lr=0.001, eps=1e-8) AdaDelta(rho=0.95, eps=1e-6)
        Adam(alpha=0.001, beta1=0.9, beta2=0.999, eps=1e-8) WeightDecay(rate) ClipGrad(max_norm)
        FreezeParam""",
    ".datasets": """Dataset(train=True, transform=None, target_transform=None) Dataset.prepare
        get_spiral(train=True) Spiral SinCurve MNIST.labels() MNIST.show(self, row=10, col=10)
        CIFAR10.labels() CIFAR10.show CIFAR100.labels(label_type='fine') Shakespear
        ImageNet.labels()""",
    ".dataloaders": """DataLoader(dataset, batch_size, shuffle=True, gpu=False) DataLoader.max_iter
        DataLoader.reset DataLoader.next DataLoader.to_cpu DataLoader.to_gpu
        SeqDataLoader(dataset, batch_size, gpu=False)""",
    ".transforms": """Compose Convert(mode='RGB') Resize(size, mode=2) CenterCrop(size)
        ToArray(dtype=np.float32) ToPIL() RandomHorizontalFlip() Normalize(mean=0, std=1) Flatten()
        AsType(dtype=np.float32) ToFloat ToInt""",
    ".utils": """get_dot_graph(output, verbose=True) sum_to(x, shape) logsumexp(x, axis=1)
        plot_dot_graph(output, verbose=True, to_file='graph.png') max_backward_shape(x, axis)
        reshape_sum_backward(gy, x_shape, axis, keepdims) gradient_check(f, x) numerical_grad(f, x)
        array_equal(a, b) array_allclose(a, b, rtol=1e-4, atol=1e-5) get_file(url, file_name=None)
        cache_dir get_conv_outsize(input_size, kernel_size, stride, pad)
        get_deconv_outsize(size, k, s, p) pair(x)""",
}


@pytest.mark.parametrize("module", NAMES)
def test_names_and_signatures(module):
    namespace = importlib.import_module("dezero" + module)
    for name, arguments in re.findall(r"([\w.]+)(\((?:[^()]|\(.*?\))*\))?", NAMES[module]):
        found = operator.attrgetter(name)(namespace)
        if arguments:
            stub = eval(
                f"lambda {' '.join(arguments[1:-1].split())}: 0", {"np": np, "dezero": dezero}
            )
            want = [(p.name, p.default) for p in inspect.signature(stub).parameters.values()]
            signature = inspect.signature(found)
            assert [(p.name, p.default) for p in signature.parameters.values()][
                : len(want)
            ] == want, name
            signature.bind(*want)  # what was added has defaults
