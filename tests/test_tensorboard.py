from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import api_pb2, metadata

from raytune_reg.config.loading import load_space
from raytune_reg.runs.events import RunOpened
from raytune_reg.runs.history import History
from raytune_reg.runs.store import Store
from raytune_reg.runs.tensorboard import TensorBoard


def test_hparams_columns_declare_their_types_and_domains(tmp_path):
    train = {
        "lr": {"loguniform": [1e-4, 1e-2]},
        "batch_size": {"choice": [32, 8, 16]},
        "optimizer": {"choice": ["sgd", "adamw"]},
        "balance_classes": {"choice": [False, True]},
    }
    blocks = [{"gce": {"q": {"uniform": ends}}} for ends in ([0.1, 0.5], [0.3, 0.9])]
    space, history = load_space({"train": train, "methods": {"choice": blocks}}, {}), History()
    history.apply(opened := RunOpened(time=1.0, space=space.tree))
    TensorBoard(Store(tmp_path), space).record(opened, history)

    content = EventAccumulator(str(tmp_path / "tensorboard")).Reload().PluginTagToContent("hparams")
    experiment = metadata.parse_experiment_plugin_data(content[metadata.EXPERIMENT_TAG])
    columns = {info.name: info for info in experiment.hparam_infos}
    numeric = {name for name, info in columns.items() if info.type == api_pb2.DATA_TYPE_FLOAT64}
    assert numeric == {"trial", "train.lr", "train.batch_size", "methods.gce.q"}
    for name, ends in {"train.lr": (1e-4, 1e-2), "train.batch_size": (8, 32), "methods.gce.q": (0.1, 0.9)}.items():
        assert (columns[name].domain_interval.min_value, columns[name].domain_interval.max_value) == ends
    assert list(columns["train.optimizer"].domain_discrete) == ["adamw", "sgd"]
    assert columns["train.balance_classes"].type == api_pb2.DATA_TYPE_BOOL
