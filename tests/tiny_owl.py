"""A tiny OWL-ViT or OWLv2, with random weights."""

import string

from worlds import write_json


def build_owl(folder, kind="owlvit"):
    """Its 32 pixels make 4 × 4 patches, and each letter is a token."""
    import torch
    import transformers

    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {token: number for number, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(vocabulary), "max_position_embeddings": 32}
    vision = sizes | {"image_size": 32, "patch_size": 8}
    config = transformers.AutoConfig.for_model(kind, vision_config=vision, text_config=text, projection_dim=16)
    model = transformers.AutoModelForZeroShotObjectDetection.from_config(config)
    for weights in model.parameters():  # the usual start leaves biases at 0, and the heads' outputs saturated
        torch.nn.init.normal_(weights, std=0.3)
    model.save_pretrained(folder)
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    usual = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    write_json(folder / "preprocessor_config.json", usual)
    return folder
