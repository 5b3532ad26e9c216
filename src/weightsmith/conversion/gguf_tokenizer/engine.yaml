# What llama.cpp b9222 has compiled in, and so what a GGUF file can only name.

# Values of tokenizer.ggml.model.
models: {byte_pairs: gpt2, pieces: llama, scored_lines: plamo2}

# Values of tokenizer.ggml.pre. `splits` are applied in order, and are spelt as in tokenizer.json. With `whole_words`,
# which is tokenizer.json's ignore_merges, a word that is itself a token skips the merges. We write the first name of
# the first entry that fits, and read them all. With `cuts_at_marks` the engine only approximates the splits: it takes
# no combining mark for part of a word.
splitters:
  - names: [llama-bpe, llama3, llama-v3, falcon3, falcon-h1, pixtral, midm-2.0, lfm2, jina-v5-nano]
    whole_words: true
    adds_bos: true
    splits: &three_digits
      - >-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [dbrx, smaug-bpe, glm4, chatglm-bpe]
    splits: *three_digits
  - names: [qwen2, deepseek-r1-qwen, kormo, f2llmv2, megrez, stablelm2, hunyuan, solar-open, grok-2]
    splits:
      - >-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [qwen35]
    splits:
      - >-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [deepseek-v3, hunyuan-dense, joyai-llm]
    splits:
      - '\p{N}{1,3}'
      - '[一-龥぀-ゟ゠-ヿ]+'
      - >-
        [!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [tekken]
    cuts_at_marks: true
    whole_words: true
    adds_bos: true
    splits:
      - >-
        [^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [gpt-4o, llama4, kanana2, minimax-m2]
    cuts_at_marks: true
    splits:
      - >-
        [^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [gpt-2, phi-2, gigachat, a.x-4.0, mellum, exaone4, mpt, olmo, jais, trillion, granite-docling]
    splits:
      - &byte_level >-
        's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
  - names: [smollm, refact, starcoder, command-r, codeshell, exaone, minerva-7b]
    splits: ['\p{N}', *byte_level]
  - names: [deepseek-coder]
    splits: ['[\r\n]', '\s?\p{L}+', '\s?\p{P}+', '[一-龥ࠀ-一가-퟿]+', '\p{N}']
  - names: [seed-coder]
    splits:
      - >-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [bailingmoe, bailingmoe2, llada-moe]
    splits:
      - >-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+
  - names: [default]  # Also what a file without the key gets.
    splits: ['[\p{P}\$\+<=>\^~\|]+', *byte_level, '\p{N}+', '[0-9][0-9][0-9]']

# The split of a ByteLevel step that has use_regex.
byte_level_split: *byte_level

# Other ways to write a part of a split.
spellings:
  "\r": '\r'
  "\n": '\n'
  '\p{N}{1}': '\p{N}'
  "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])": "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
  "'(?i:[sdmt]|ll|ve|re)": "(?i:'s|'t|'re|'ve|'m|'ll|'d)"

# Without tokenizer.json, the rules of vocab.json and merges.txt are in the code of the tokenizer's class.
classes:
  GPT2Tokenizer: {pre: gpt-2}
  Qwen2Tokenizer: {pre: qwen2, nfc: true}

# The class whose tokenizer.jsonl the `scored_lines` model reads.
scored_lines_class: Plamo2Tokenizer
scored_lines_marker: "<|plamo:"  # How its control tokens start.

# What published files of an architecture have. `pre` is taken only where it gives the same ids as the best fit, and
# a role only where the tokenizer has that token and names no other.
architectures:
  glm4moe: {pre: glm4, roles: {bos: "[gMASK]", unk: "<|endoftext|>"}}
  granite: {pre: refact}
  plamo2: {roles: {eot: "<|plamo:op|>"}}

# Added tokens that count as control tokens though their tokenizer does not call them special.
control_tokens: '<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]'

# Generation ends at these, whatever the file says.
stop_tokens: [
  "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>",
  "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<end_of_utterance>", "</s>", "<eos>", "<EOT>", "_<EOT>",
  "[EOT]", "[EOS]", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>",
]
# It never ends at one of these if the vocabulary has every token of one of its lists.
overruled_stop_tokens:
  "<|end|>": [["<|return|>", "<|call|>"], ["<|return|>", "<|calls|>"], ["<|flush|>", "<|call|>"], ["<|flush|>", "<|calls|>"]]
  "</s>": [["<|tool_response>"]]

# The ids of a file that gives none.
default_ids:
  llama: {unk: 0, bos: 1, eos: 2}
  plamo2: {unk: 0, bos: 1, eos: 2, pad: 3}
