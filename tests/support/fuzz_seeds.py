"""Small intact files of every kind, for tools/fuzz.py to damage."""

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

import edgednn
from firmware_sim.formats import kmodel_v3, tflite
from tests.support import converted, families, kmodels, micro_cases, onnx_models, recordings, tflite_models, v4_cases
from tests.support.datasets import write

FACTS = {"stride": 32, "task": "detect", "imgsz": [64, 96], "names": dict(enumerate("abcde"))}
POST_PROCESS = {
    "num_classes": 2,
    "max_detections": 10,
    "x_scale": 10.0,
    "y_scale": 10.0,
    "w_scale": 5.0,
    "h_scale": 5.0,
}
_FAMILIES = (families.yolov8_pose, families.ssd, families.movenet, families.fomo, families.deeplab)
_KERAS_NETWORKS = 12


def make(seeds):
    """All that needs no TensorFlow. Each folder in sets/ holds a converted model, and samples that suit it."""
    for name, convert in {
        "colours": converted.colour_classifier,
        "line": converted.line,
        "binary": lambda folder: converted.line(folder, sigmoid=True),
        "detector": converted.cell_detector,
        "sound": recordings.beep_listener,
        "motion": _motion,
    }.items():
        (seeds / "sets" / name).mkdir(parents=True)
        convert(seeds / "sets" / name)
    for family in _FAMILIES:
        (folder := seeds / "sets" / family.__name__).mkdir()
        m = families.Detector()
        edgednn.convert(m.write(folder, family(m)), families.images(4), folder, input_range=(0, 1))
    write(seeds / "varied" / "model.onnx", onnx_models.varied_model())
    write(seeds / "varied" / "model.tflite", _float_tflite())
    write(seeds / "recurrent" / "lstm.tflite", _lstm_tflite())
    for kind, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
        write(seeds / "recurrent" / f"{kind}.onnx", _recurrent_onnx(kind, gates))
    for kind in micro_cases.BUILDERS:
        write(seeds / "compiled" / f"{kind}.tflite", tflite.dumps(micro_cases.random_model(kind, 0)))
    for seed in range(6):
        write(seeds / "compiled" / f"v3-{seed}.kmodel", kmodel_v3.dumps(kmodels.random_v3(np.random.default_rng(seed))))
    for number, case in enumerate(v4_cases.CASES):
        write(seeds / "compiled" / f"v4-{number}.kmodel", case.data)


def make_with_keras(seeds):
    import keras
    import tf_keras

    from tests.support import keras_networks, training

    (seeds / "keras").mkdir()
    for seed in range(_KERAS_NETWORKS):
        case = keras_networks.generate(tf_keras if seed % 3 == 0 else keras, seed)
        path = case.save(seeds / "keras" / f"{seed}{'.keras' if seed % 2 else '.h5'}")
        edgednn.convert(path, case.samples(8), seeds / "compiled", force=True)
    for k, name in (keras, "stack.keras"), (tf_keras, "stack.h5"):
        n, steps = k.layers, {"return_sequences": True}
        stack = k.Input((4, 3)), n.Bidirectional(n.GRU(2, **steps)), n.SimpleRNN(2, **steps), n.LSTM(2), n.Dense(2)
        keras_networks.save(k.Sequential(list(stack)), seeds / "recurrent" / name)
    training.shapes(seeds / "voc", 3)
    training.stripes(seeds / "stripes", (("across", 6), ("down", 6)))
    for name, data, task in ("anomaly", "motion", "anomaly"), ("trained", "sound", "classify"):
        edgednn.train(seeds / "sets" / data / "data", seeds / "sets" / name, task=task, training={"epochs": 8})


def _motion(folder):
    random = np.random.default_rng(0)
    for name, cycles in ("slow", 0.05), ("fast", 0.3):
        for number in range(10):
            recordings.write_log(folder / "data" / name / f"{number}.csv", recordings.vibration(random, cycles))
    source = recordings.dense_model(folder / "model.onnx", random.normal(0, 0.01, (48, 2)), [0, 0], [16, 3])
    edgednn.convert(source, folder / "data", folder, input_kind="motion", labels=["fast", "slow"], force=True)


def _float_tflite():
    m = tflite_models.Builder([1, 8, 8, 3])
    x = m.CONV_2D(m.PAD(m.x, [[0, 0], [1, 1], [1, 1], [0, 0]]), m.weights(4, 3, 3, 3), m.weights(4), activation="RELU")
    x = m.ADD(x, m.DEPTHWISE_CONV_2D(x, m.weights(1, 3, 3, 4), m.weights(4), padding="SAME"))
    x = m.RESIZE_BILINEAR(m.MAX_POOL_2D(x, filter_h=2, filter_w=2, stride_h=2, stride_w=2), [6, 6])
    return m.dumps(m.SOFTMAX(m.FULLY_CONNECTED(m.MEAN(x, [1, 2]), m.weights(3, 4), m.weights(3))))


def _lstm_tflite():
    m, absent = tflite_models.Builder([1, 4, 3]), f"t{tflite.ABSENT}"
    kernels, recurrent, biases = ([m.weights(2, *size) for _ in range(4)] for size in ((3,), (2,), ()))
    operands = *kernels, *recurrent, *[absent] * 3, *biases, absent, absent, *np.zeros((2, 1, 2))
    return m.dumps(m.UNIDIRECTIONAL_SEQUENCE_LSTM(m.x, *operands, activation="TANH", cell_clip=10.0))


def _recurrent_onnx(kind, gates):
    m = onnx_models.Builder([1, 4, 3])
    operands = *(m.weights(2, 2 * gates, size) for size in (3, 2)), m.weights(2, 4 * gates), np.int32([4])
    activations = ["Sigmoid", "Tanh", "Tanh"][-max(gates - 1, 1) :] * 2
    options = {"hidden_size": 2, "direction": "bidirectional", "layout": 0, "activations": activations}
    steps = getattr(m, kind)(m.Transpose("x", perm=[1, 0, 2]), *operands, np.zeros((2, 1, 2)), **options)
    return m.proto(m.Transpose(steps, perm=[2, 0, 1, 3])).SerializeToString()


def post_processed_ssd(settings):
    """A .tflite that ends in the detection post-processing operator, whose options are these bytes."""
    m = tflite_models.Builder([1, 16, 16, 3])
    x = m.CONV_2D(m.x, m.weights(8, 4, 4, 3), m.weights(8), stride_h=4, stride_w=4, activation="RELU")
    terms, logits = (m.RESHAPE(m.CONV_2D(x, m.weights(n, 1, 1, 8), m.weights(n)), [1, 16, n]) for n in (4, 3))
    anchors = [[(row + 0.5) / 4, (column + 0.5) / 4, 0.3, 0.3] for row in range(4) for column in range(4)]
    finish = getattr(m, "CUSTOM:TFLite_Detection_PostProcess")
    return m.dumps(*finish(terms, m.LOGISTIC(logits), anchors, outputs=4, custom=settings))


def flexbuffer(document):
    return bytes(flexbuffers.Dumps(document))


def tflite_metadata(mean, std):
    """The flatbuffer that says how the first input is normalised."""
    b = flatbuffers.Builder()

    def table(fields):
        b.StartObject(max(fields) + 1)
        for slot, offset in fields.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return b.EndObject()

    def one(offset):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    options = table({slot: b.CreateNumpyVector(np.float32(values)) for slot, values in enumerate((mean, std))})
    b.StartObject(2)
    b.PrependUint8Slot(0, 1, 0)
    b.PrependUOffsetTRelativeSlot(1, options, 0)
    b.Finish(table({3: one(table({2: one(table({4: one(b.EndObject())}))}))}))
    return bytes(b.Output())


def teachable_onnx():
    m = onnx_models.Builder([1, 3, 16, 16])
    x = m.Flatten(m.GlobalAveragePool(m.Relu(m.Conv("sequential_1_input", m.weights(256, 3, 3, 3)))))
    proto = m.proto(m.Softmax(m.MatMul(m.Relu(m.MatMul(x, m.weights(256, 100) / 2)), m.weights(100, 2))))
    proto.graph.input[0].name = "sequential_1_input"
    return proto.SerializeToString()
