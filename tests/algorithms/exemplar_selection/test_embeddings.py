"""Texts through a sentence encoder."""

import numpy as np
from transformers import BertConfig, BertModel, BertTokenizer

from heliostat_algorithms.exemplar_selection.embeddings import Embeddings
from heliostat_algorithms.exemplar_selection.examples import Example


def test_a_special_token_in_a_text_is_text(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "sep"]
    BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path)
    texts = ["[SEP]", "[ sep ]"]
    np.testing.assert_allclose(*Embeddings(str(tmp_path), texts, []).of(list(map(Example, texts))), atol=1e-6)
