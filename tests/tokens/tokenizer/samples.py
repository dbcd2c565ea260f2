"""Small tokenizers in the manner of published ones."""

import tokenizers

TEXTS = [f"Boat {i} waits for the tide, and the café {i % 7} is shut." for i in range(60)]
HINDI = ["किताब", "बारिश", "पानी", "लड़की", "दुकान", "हिन्दी", "विद्यालय", "सुबह", "नदी", "पहाड़ी"]


def byte_level(*specials):
    raw = tokenizers.ByteLevelBPETokenizer()
    raw.train_from_iterator(TEXTS, vocab_size=300, special_tokens=list(specials), show_progress=False)
    return tokenizers.Tokenizer.from_str(raw.to_str())


def with_template(raw, single):
    specials = [(name, raw.token_to_id(name)) for name in single.split() if name != "$A"]
    raw.post_processor = tokenizers.processors.TemplateProcessing(single=single, special_tokens=specials)
    return raw


def like_llama():
    return with_template(byte_level("<s>", "</s>"), "<s> $A")


def like_qwen():
    raw = byte_level("<|endoftext|>")
    raw.add_tokens(["<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|pad|>", "<tool_call>", "    ", "<b>"])
    return raw
