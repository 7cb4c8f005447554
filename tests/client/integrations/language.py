"""A tiny language model and its trainers, made without any download."""

import os

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import datasets
import tokenizers
import torch
import transformers
import trl

WORDS = ["<pad>", "<end>", *"abcdef"]


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<end>"
    )


def model(width=16, layers=1, seed=0, **options):
    transformers.set_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        pad_token_id=0,
        eos_token_id=1,
        bos_token_id=None,
        **options,
    )
    return transformers.LlamaForCausalLM(config)


def counting(rows=64, length=8):
    """Each word follows from the one before."""
    tokens = 2 + (torch.arange(rows)[:, None] + torch.arange(length)) % 6
    return datasets.Dataset.from_dict({"input_ids": tokens.tolist(), "labels": tokens.tolist()})


def arguments(kind, folder, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    return kind(str(folder), **quiet | plain | {"per_device_train_batch_size": 8} | options)


def share_of_a(completion_ids, **_):
    return [ids.count(WORDS.index("a")) / 4 for ids in completion_ids]


def grpo(folder, callbacks, policy=None, **options):
    """Its reward is 1 for a completion of four times "a"."""
    options = {"num_generations": 4, "max_completion_length": 4, **options}
    return trl.GRPOTrainer(
        policy or model(seed=options.get("seed", 0)),
        share_of_a,
        arguments(trl.GRPOConfig, folder, **options),
        datasets.Dataset.from_dict({"prompt": ["b c", "d"] * 32}),
        processing_class=tokenizer(),
        callbacks=callbacks,
    )
