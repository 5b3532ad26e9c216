# How llama.cpp reads a GGUF's tokenizer. engine.py says what each field means.
name: llama.cpp

no_tokenizer: [none, no_vocab]
models:
  llama: {method: scored_pairs, bos: 1, eos: 2, add_bos: true, add_space_prefix: true}
  gpt2: {method: byte_pairs, bos: 11, eos: 11}
  plamo2: {method: best_path, bos: 1, eos: 2, frames_text: false}
unmodelled_models: [bert, t5, rwkv, gemma4, hybriddna, whitespace, plamo3]

pre_tokenizers:
  - names: [default]
    patterns:
      - '[\p{P}$+<=>^~|]+'
      - &words |-
        's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
      - '\p{N}+'
      - '[0-9]{3}'
  - names: [gpt-2, phi-2, jina-es, jina-de, jina-v1-en, jina-v2-es, jina-v2-de, jina-v2-code, gigachat, a.x-4.0, mellum,
            modern-bert, roberta-bpe, exaone4, mpt, olmo, jais, trillion, granite-docling]
    patterns: [*words]
  - names: [smollm, starcoder, refact, command-r, codeshell, exaone, minerva-7b]
    patterns: ['\p{N}', *words]
    lost_by: GPT2Tokenizer
  - names: [falcon]
    patterns: ['[\p{P}$+<=>^~|`]+', *words, '[0-9]{3}']
  - names: [chameleon]
    patterns: ['<sentinel:[0-9]+>', 'IMGIMG[A-I]{1,4}Z', '[\t\n]|    |  ', '\p{N}', '[\p{P}!-/:-@\[-`{-~]', *words]
    add_bos: true
  - names: [llama-bpe, llama3, llama-v3, falcon3, falcon-h1, pixtral, midm-2.0, lfm2, jina-v5-nano]
    patterns:
      - &three_digits |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
    ignore_merges: true
    add_bos: true
  - names: [dbrx, smaug-bpe]
    patterns: [*three_digits]
  - names: [glm4, chatglm-bpe]
    patterns: [*three_digits]
    has_default_bos: false
  - names: [jais-2]
    patterns:
      - |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s{512}(?!\S)|\s{256}(?!\S)|\s{128}(?!\S)|\s{64}(?!\S)|\s{32}(?!\S)|\s{16}(?!\S)|\s{8}(?!\S)|\s{4}(?!\S)|\s{1,2}(?!\S)|\s
  - names: [qwen2, deepseek-r1-qwen, kormo, f2llmv2, megrez, stablelm2, hunyuan, solar-open, grok-2, bailingmoe,
            bailingmoe2, llada-moe]
    patterns:
      - |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [qwen35]
    patterns:
      - |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [seed-coder]
    patterns:
      - |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+|\s+(?!\S)|\s+
  - names: [exaone-moe]
    patterns:
      - |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+
  - names: [deepseek-v3, hunyuan-dense, joyai-llm]
    patterns:
      - '\p{N}{1,3}'
      - '[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+'
      - '[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+'
    flaw: does not count "~" as a symbol
  - names: [deepseek-coder]
    patterns:
      - '[\r\n]'
      - '\s?\p{L}+'
      - '\s?\p{P}+'
      - '[\x{4e00}-\x{9fa5}\x{800}-\x{4e00}\x{ac00}-\x{d7ff}]+'
      - '\p{N}'
    flaw: treats the spaces outside ASCII otherwise
  - names: [bloom, poro-chat, gpt3-finnish]
    patterns:
      - &clauses ' ?[^(\s|.,!?\x{2026}\x{3002}\x{ff0c}\x{3001}\x{964}\x{6d4}\x{60c})]+'
  - names: [viking]
    patterns: [*clauses, '\p{N}']
  - names: [tekken]
    patterns:
      - '[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+'
    ignore_merges: true
    add_bos: true
    flaw: &cases knows capitals only in ASCII, and parts a combining mark from its letter
  - names: [gpt-4o, llama4, kanana2, minimax-m2]
    patterns:
      - |-
        [^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+
    flaw: *cases
unmodelled_pre_tokenizers:
  [deepseek-llm, youtu, tiny_aya, superbpe, kimi-k2, afmoe, gemma4, sarvam-moe,
   # Only builds after b9222 have the rest.
   flint, minicpm5, spark2_5, granite-embed-multi-311m, granite-embed-multi-97m, mmbert, whitespace, domyn-edge,
   domyn-small, glm5, tekken-num3, talkie, inkling2, cohere2moe, hy_v4, ufakzeka, laguna, mellum2, k2-horizon,
   nemotron-3.5-embed, soprano, zonos3]

stop_texts: ['<|eot_id|>', '<|eom_id|>', '<|im_end|>', '<|end|>', '<|return|>', '<|call|>', '<|calls|>', '<|flush|>',
             '<end_of_turn>', '<end_of_utterance>', '<|endoftext|>', '<|end_of_text|>', '</s>', '<EOT>', '_<EOT>',
             '[EOT]', '[EOS]', '<eos>', '<turn|>', '<|tool_response>', '<｜end▁of▁sentence｜>']
reprieves:
  - {text: '<|end|>', beside: ['<|return|>', '<|call|>']}
  - {text: '<|end|>', beside: ['<|return|>', '<|calls|>']}
  - {text: '<|end|>', beside: ['<|flush|>', '<|call|>']}
  - {text: '<|end|>', beside: ['<|flush|>', '<|calls|>']}
  - {text: '</s>', beside: ['<|tool_response>']}
role_texts:
  fim_pre: ['<|fim_prefix|>', '<fim-prefix>', '<fim_prefix>', '<｜fim▁begin｜>', '<PRE>', '▁<PRE>', '<|code_prefix|>',
            '<|prefix|>']
  fim_suf: ['<|fim_suffix|>', '<fim-suffix>', '<fim_suffix>', '<｜fim▁hole｜>', '<SUF>', '▁<SUF>', '<|code_suffix|>',
            '<|suffix|>']
  fim_mid: ['<|fim_middle|>', '<fim-middle>', '<fim_middle>', '<｜fim▁end｜>', '<MID>', '▁<MID>', '<|code_middle|>',
            '<|middle|>']
  fim_pad: ['<|fim_pad|>', '<fim-pad>', '<fim_pad>', '<PAD>', '[PAD]']
  fim_rep: ['<|fim_repo|>', '<|repo_name|>', '<fim-repo>', '<REPO>', '<reponame>']
  fim_sep: ['<|file_sep|>']
printed_texts: ['<|channel|>', '<|message|>', '<|start|>', '<|constrain|>']
stripping:
  names: [phi-3, phi3]
  needs: ['</s>', '<unk>', '<s>', '<|endoftext|>']
  spares: ['<unk>', '<s>', '<|endoftext|>']

# What its converter does on purpose.
customary_stops: ['<|plamo:op|>', '▁<EOT>', '<|user|>', '<|observation|>']
customary_controls: '<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]'
