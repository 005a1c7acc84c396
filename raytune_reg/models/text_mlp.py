"""RegSL's text model, three layers on a frozen sentence embedding, registered as a timm architecture."""

import math
from typing import Any

import torch.nn.functional as F
from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn

from raytune_reg.data import texts
from raytune_reg.settings import local_path

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class TextMlp(nn.Module):
    def __init__(
        self, encoder: str, embedding_width: int, num_classes: int = 2, width: int = 256, drop_rate: float = 0.25
    ) -> None:
        super().__init__()
        self.encoder, self.embedding_width = encoder, embedding_width
        self.num_classes, self.num_features = num_classes, width
        self.layer1 = nn.Linear(embedding_width, width)
        self.layer2 = nn.Linear(width, width)
        self.head = nn.Linear(width, num_classes)
        self.drop = nn.Dropout(drop_rate)
        self.feature_info = [{"module": f"layer{k}", "num_chs": width, "reduction": k} for k in (1, 2)]

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, embeddings: Tensor) -> Tensor:
        # Scale the entries to about 1 for any encoder, as the initial weights and the learning rate expect.
        hidden = F.normalize(embeddings) * math.sqrt(self.embedding_width)
        for layer in self.layer1, self.layer2:
            hidden = layer(self.drop(hidden)).relu()
        return self.head(self.drop(hidden))


@register_model
def text_mlp(
    pretrained: bool = False, encoder: str = ENCODER, embedding_width: int | None = None, **arguments: Any
) -> TextMlp:
    """Build the text model. It has pretrained weights only when it is loaded from an earlier run's folder."""
    stored = isinstance(arguments.get("pretrained_cfg"), dict)
    arguments["pretrained_cfg"] = arguments["pretrained_cfg"] if stored else {"classifier": "head", "first_conv": None}
    encoder = str(folder.resolve()) if (folder := local_path(encoder)).is_dir() else encoder
    embedding_width = embedding_width or texts.embed_cached(encoder, ["width"]).shape[1]
    arguments |= {"encoder": encoder, "embedding_width": embedding_width}
    return build_model_with_cfg(TextMlp, "text_mlp", pretrained and stored, kwargs_filter=("in_chans",), **arguments)
